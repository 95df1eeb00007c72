// Package cpu runs the op set on the host's cores, with the kernels of internal/base/simd.
//
// Results do not depend on the number of threads: work is divided by that number only where each output is still
// computed in the same way, and every sum over pieces uses pieces that the shapes alone decide.
//
// # Products
//
// A tile keeps 6 rows of C in registers, 64 columns wide under AVX-512 and otherwise 16. It broadcasts A from wherever
// it lies, so A is copied only when it is transposed. B is packed into strips as wide as a tile, in blocks that fill
// half of the second-level cache, unless it is read too seldom to repay that. Decoding uses dot products.
//
// Only products and one-tap convolutions have bf16 tiles. Every other op widens its inputs, so that Toom-Cook does not
// magnify bf16's rounding.
//
// # Convolutions
//
// No im2col matrix is made. One tap is a product; see toomcook.go for wide 1-D layers of 3, 5 or 7 taps, depthwise.go,
// and thin.go for one output channel. Any other is a product whose tiles loop over the taps, on a padded copy of the input.
//
// # Attention
//
// A task is one head, which takes a strip of queries at a time. The gradient runs one task for each row and KV head,
// which limits the threads that a very small batch can use.
package cpu
