package simd

import "math"

// wholeLanes returns how many of n elements the assembly takes; the Go twin does the rest.
func wholeLanes(n int) int { return n - n%Lanes }

// ScaledLog sets x = scale·ln(max(x, floor)) + offset. floor is a positive normal number.
func ScaledLog(x []float32, floor, scale, offset float32) {
	n := wholeLanes(len(x))
	dspKernel(scaledLogAVX2, scaledLogGo)(x[:n], floor, scale, offset)
	scaledLogGo(x[n:], floor, scale, offset)
}

func scaledLogGo(x []float32, floor, scale, offset float32) {
	for i, v := range x {
		x[i] = scale*float32(math.Log(float64(max(v, floor)))) + offset
	}
}

// OffsetRoot sets x = √(x + offset).
func OffsetRoot(x []float32, offset float32) {
	n := wholeLanes(len(x))
	dspKernel(offsetRootAVX2, offsetRootGo)(x[:n], offset)
	offsetRootGo(x[n:], offset)
}

func offsetRootGo(x []float32, offset float32) {
	for i, v := range x {
		x[i] = float32(math.Sqrt(float64(v + offset)))
	}
}

// RaiseTo sets x = max(x, floor).
func RaiseTo(x []float32, floor float32) {
	n := wholeLanes(len(x))
	dspKernel(raiseToAVX2, raiseToGo)(x[:n], floor)
	raiseToGo(x[n:], floor)
}

func raiseToGo(x []float32, floor float32) {
	for i, v := range x {
		x[i] = max(v, floor)
	}
}

// Recentre sets x = (x − centre)·scale.
func Recentre(x []float32, centre, scale float32) {
	n := wholeLanes(len(x))
	dspKernel(recentreAVX2, recentreGo)(x[:n], centre, scale)
	recentreGo(x[n:], centre, scale)
}

func recentreGo(x []float32, centre, scale float32) {
	for i, v := range x {
		x[i] = (v - centre) * scale
	}
}

// SampleRange returns the least and greatest of x, or +Inf and −Inf when it is empty.
func SampleRange(x []float32) (least, greatest float32) {
	n := len(x) - len(x)%(4*Lanes)
	least, greatest = sampleRangeGo(x[n:])
	if n > 0 {
		lo, hi := dspKernel(sampleRangeAVX2, sampleRangeGo)(x[:n])
		least, greatest = min(least, lo), max(greatest, hi)
	}
	return least, greatest
}

func sampleRangeGo(x []float32) (least, greatest float32) {
	least, greatest = float32(math.Inf(1)), float32(math.Inf(-1))
	for _, v := range x {
		least, greatest = min(least, v), max(greatest, v)
	}
	return least, greatest
}

// CentredSums returns Σ(x − centre) and Σ(x − centre)², in double precision.
func CentredSums(x []float32, centre float64) (sum, squares float64) {
	n := len(x) - len(x)%(2*Lanes)
	sum, squares = dspKernel(centredSumsAVX2, centredSumsGo)(x[:n], centre)
	tailSum, tailSquares := centredSumsGo(x[n:], centre)
	return sum + tailSum, squares + tailSquares
}

// AllFinite reports whether x holds no NaN and no infinity. Its sum is in float64, which finite values cannot overflow.
func AllFinite(x []float32) bool {
	sum, _ := CentredSums(x, 0)
	return !math.IsNaN(sum) && !math.IsInf(sum, 0)
}

func centredSumsGo(x []float32, centre float64) (sum, squares float64) {
	for _, v := range x {
		d := float64(v) - centre
		sum += d
		squares += d * d
	}
	return sum, squares
}

// BlockEnergies sets dst[b] = Σx² over x[b·block : (b+1)·block]. block is a multiple of 16.
func BlockEnergies(dst []float64, x []float32, block int) {
	if block < 16 || block%16 != 0 || len(x) < len(dst)*block {
		panic("simd: BlockEnergies: lengths disagree")
	}
	dspKernel(blockEnergiesAVX2, blockEnergiesGo)(dst, x, block)
}

func blockEnergiesGo(dst []float64, x []float32, block int) {
	for b := range dst {
		_, dst[b] = centredSumsGo(x[b*block:][:block], 0)
	}
}

// PackHalves rounds src to IEEE half precision, ties to even.
func PackHalves(dst []uint16, src []float32) {
	n := wholeLanes(len(src))
	dspKernel(packHalvesAVX2, packHalvesGo)(dst[:n], src[:n])
	packHalvesGo(dst[n:len(src)], src[n:])
}

func packHalvesGo(dst []uint16, src []float32) {
	for i, v := range src {
		bits := math.Float32bits(v)
		sign, size := uint16(bits>>16)&0x8000, bits&0x7fffffff
		switch {
		case size > 0x7f800000: // NaN
			dst[i] = sign | 0x7e00 | uint16(size>>13)&0x3ff
		case size >= 0x47800000: // 65536 or more
			dst[i] = sign | 0x7c00
		case size < 0x38800000: // subnormal: adding ½ rounds to a multiple of 2⁻²⁴
			dst[i] = sign | uint16(math.Float32bits(math.Float32frombits(size)+0.5)-0x3f000000)
		default:
			dst[i] = sign | uint16((size-(127-15)<<23+0xfff+size>>13&1)>>13)
		}
	}
}

// UnpackHalves widens IEEE half-precision numbers.
func UnpackHalves(dst []float32, src []uint16) {
	n := wholeLanes(len(src))
	dspKernel(unpackHalvesAVX2, unpackHalvesGo)(dst[:n], src[:n])
	unpackHalvesGo(dst[n:len(src)], src[n:])
}

func unpackHalvesGo(dst []float32, src []uint16) {
	for i, h := range src {
		sign, size := uint32(h&0x8000)<<16, uint32(h&0x7fff)
		switch {
		case size >= 0x7c00:
			size = size<<13 | 0x7f800000
		case size < 0x400:
			size = math.Float32bits(float32(size) * 0x1p-24)
		default:
			size = size<<13 + (127-15)<<23
		}
		dst[i] = math.Float32frombits(sign | size)
	}
}
