// Package simd holds the assembly kernels and their pure Go twins.
//
// A kernel family NAME consists of a generator (gen/NAME), the files that it writes (NAME_amd64.s and
// NAME_stubs_amd64.go), and Go files with the exported functions, which check lengths and choose between the
// assembly and the twin by the variables below.
//
// The generators are a module of their own: in gen, "go run ./NAME", and commit what it writes. A kernel that sweeps
// rows is written once, in gen/rows/kernels.go, and the tests then compare its three forms by themselves. They run
// under every instruction set that the machine has, and with MILLRACE_SLOW=1 NEON's under qemu-aarch64. The bf16 tiles
// also run in an interpreter, and GNU's disassembler checks their bytes, so that any machine can test them.
package simd

import (
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/cpu"
)

// The instruction sets that kernels may use. The environment variable MILLRACE_SIMD caps them: "go" forces the pure
// Go twins and "avx2" leaves AVX-512 off. After start-up only tests assign to them, while no kernel runs.
var (
	// AVX2 includes FMA, BMI2 and F16C.
	AVX2 bool
	// AVX512 means the F, DQ, BW and VL subsets, and implies AVX2.
	AVX512 bool
	// NEON is set on every arm64 processor.
	NEON bool
)

// Package variables are initialised before any init function, so those can rely on the detection.
var _ = detect(os.Getenv("MILLRACE_SIMD"))

func detect(limit string) (level string) {
	x := &cpu.X86
	AVX2 = runtime.GOARCH == "amd64" && x.HasAVX2 && x.HasFMA && x.HasBMI2
	AVX512 = AVX2 && x.HasAVX512F && x.HasAVX512DQ && x.HasAVX512BW && x.HasAVX512VL
	NEON = runtime.GOARCH == "arm64"
	switch limit {
	case "go":
		AVX2, AVX512, NEON = false, false, false
	case "avx2":
		AVX512 = false
	case "", "avx512", "neon":
	default:
		fmt.Fprintf(os.Stderr, "warning: ignoring MILLRACE_SIMD=%s: use go, avx2, avx512 or neon\n", limit)
	}
	return Level()
}

// Level names the widest instruction set in use: "avx512", "avx2", "neon" or "go".
func Level() string {
	switch {
	case AVX512:
		return "avx512"
	case AVX2:
		return "avx2"
	case NEON:
		return "neon"
	}
	return "go"
}

// EachLevel calls f under every instruction set that is available, from the widest down to the Go twins, and then
// restores the widest. It is for tests, which must not run in parallel with other users of this package.
func EachLevel(f func(level string)) {
	avx2, avx512, neon := AVX2, AVX512, NEON
	defer func() { AVX2, AVX512, NEON = avx2, avx512, neon }()
	for _, feature := range []*bool{&AVX512, &AVX2, &NEON} {
		if *feature {
			f(Level())
			*feature = false
		}
	}
	f(Level())
}
