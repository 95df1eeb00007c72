package cpu

import (
	"github.com/millrace/millrace/internal/base/simd"
	"github.com/millrace/millrace/internal/engine/device"
)

// narrowMatMul multiplies bf16 as it lies if the processor can, and otherwise widens it.
func (d *Device) narrowMatMul(op device.MatMul) {
	d.whole(func(s *stage) {
		op.Bias = s.all(op.Bias)
		if op.A.Type == device.BFloat16 && d.pairs && !decoding(op) {
			s.pairedMatMul(op)
			return
		}
		gaps := op.C.Len != op.Batch*op.M*op.N // which must be kept
		inPlace := !op.Addend.Empty() && op.Addend.Addr == op.C.Addr
		if op.C.Buffer = s.allTarget(device.Target{Buffer: op.C.Buffer, Add: gaps || inPlace}).Buffer; inPlace {
			op.Addend = op.C.Buffer
		} else {
			op.Addend = s.all(op.Addend)
		}
		op.A.Buffer = s.all(op.A.Buffer)
		d.MatMul(op)
	})
}

// pairedMatMul pairs the terms of b as it packs them, and rounds a narrow c while it is in the cache.
func (s *stage) pairedMatMul(op device.MatMul) {
	b, c, terms := narrowOperand{op.B}, narrowOperand{op.C}, op.K
	op.A, op.K, op.Addend = s.paired(op.A, op.Batch, op.M, terms, !op.A.Transposed), ceilDiv(terms, 2), s.all(op.Addend)
	if b.Transposed {
		op.B = s.paired(op.B, op.Batch, op.N, terms, true)
	}
	var narrowC *narrowOperand
	if c.Type.Narrow() {
		narrowC, op.C.Buffer = &c, s.Alloc(c.Len) // only a sum of several blocks touches it
		defer s.Free(op.C.Buffer)
	}
	p := newProduct(op)
	if p.pairs, p.narrowC = true, narrowC; !b.Transposed {
		p.packB = func(w *worker, batch, k, depth, col, cols int) panels {
			return w.packPairs(min(2*depth, terms-2*k), cols, b.from(batch, 2*k, col), b.Stride)
		}
	}
	s.product(p)
}

// packPairs is pack for a terms × cols matrix of bf16, each two rows of which become one.
func (w *worker) packPairs(terms, cols int, b []uint16, stride int) panels {
	const together = 8
	depth := ceilDiv(terms, 2)
	packed, rows := w.takePanels(depth, cols), strided(w.take(together*cols), cols)
	words := halves(device.Buffer{Addr: device.HostBuffer(rows.Data).Addr, Len: 2 * together * cols, Type: device.BFloat16})
	for k := 0; k < depth; k += together {
		n := min(together, depth-k)
		for i := range n {
			if next := 2 * (k + i + together); next+1 < terms {
				simd.Prefetch(b[next*stride:][:cols])
				simd.Prefetch(b[(next+1)*stride:][:cols])
			}
			pairRows(words[2*i*cols:][:2*cols], b, stride, k+i, terms)
		}
		packed.each(cols, func(strip simd.Rows, col, width int) {
			simd.Copy(n, width, strip.From(k, 0), rows.From(0, col), absent)
		})
	}
	return packed
}

// pairRows interleaves rows 2i and 2i+1 of a matrix. After its last row come zeros.
func pairRows(dst, matrix []uint16, stride, i, rows int) {
	even := matrix[2*i*stride:][:len(dst)/2]
	if 2*i+1 < rows {
		simd.Interleave(dst, even, matrix[(2*i+1)*stride:])
		return
	}
	for j, bits := range even {
		dst[2*j], dst[2*j+1] = bits, 0
	}
}

// paired returns a batch of bf16 matrices with terms 2i and 2i+1 of each sum in one word. A product of those is laid
// out just as one of float32 with half the terms, so only its tiles differ. With along, terms are neighbours already.
func (s *stage) paired(m device.Matrix, batch, size, terms int, along bool) device.Matrix {
	if along && (terms|m.Stride|m.BatchStride|int(m.Addr/2))%2 == 0 {
		return device.Matrix{Buffer: m.Words(), Stride: m.Stride / 2, BatchStride: m.BatchStride / 2, Transposed: m.Transposed}
	}
	if m.BatchStride == 0 {
		batch = 1
	}
	pairs := ceilDiv(terms, 2)
	rows, width := pairs, size
	if along {
		rows, width = size, pairs
	}
	words := device.Allocate(s, device.BFloat16, 2*batch*rows*width)
	s.copies = append(s.copies, words)
	src, dst := halves(m.Buffer), halves(words)
	s.split(batch*rows, width, func(_ *worker, first, count int) {
		for i := first; i < first+count; i++ {
			out, matrix, row := dst[2*i*width:][:2*width], src[i/rows*m.BatchStride:], i%rows
			if along {
				out[len(out)-1] = 0
				copy(out, matrix[row*m.Stride:][:terms])
			} else {
				pairRows(out, matrix, m.Stride, row, terms)
			}
		}
	})
	return device.Matrix{Buffer: words.Words(), Stride: width, BatchStride: min(1, batch-1) * rows * width, Transposed: m.Transposed}
}
