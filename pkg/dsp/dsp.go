package dsp

import (
	"math"
	"slices"

	"github.com/millrace/millrace/internal/base/simd"
)

// MaxRate is the highest sampling rate accepted, in hertz.
const MaxRate = 1 << 22

// Samples converts milliseconds to samples, rounding halves to even.
func Samples(rate int, ms float64) int {
	return int(math.RoundToEven(float64(rate) * ms / 1000))
}

// ToFloat16 appends src as IEEE half-precision bits, rounding ties to even.
// Magnitudes of 65520 or more become infinite.
func ToFloat16(dst []uint16, src []float32) []uint16 {
	dst, tail := extend(dst, len(src))
	simd.PackHalves(tail, src)
	return dst
}

// FromFloat16 appends the values of IEEE half-precision bits.
func FromFloat16(dst []float32, src []uint16) []float32 {
	dst, tail := extend(dst, len(src))
	simd.UnpackHalves(tail, src)
	return dst
}

// extend lengthens s by n elements of any value, and returns those too.
func extend[T any](s []T, n int) (whole, tail []T) {
	whole = slices.Grow(s, n)[:len(s)+n]
	return whole, whole[len(s):]
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

func roundUp(n, multiple int) int { return ceilDiv(n, multiple) * multiple }

// within is false for NaN.
func within(v, least, greatest float64) bool { return v >= least && v <= greatest }
