package cpu

import (
	"math"

	"github.com/millrace/millrace/internal/base/simd"
	"github.com/millrace/millrace/internal/engine/device"
)

// functions holds the kernels of each device.FuncKind.
var functions = [device.FuncKinds]struct {
	value func(rows, cols int, y, x, factor simd.Rows, a, b float32)
	grad  func(rows, cols int, dx, dxAddend, dfactor, dfactorAddend, dy, x, factor simd.Rows, a, b float32)
}{
	device.Affine:     {simd.Affine, simd.AffineGrad},
	device.LeakyReLU:  {simd.LeakyReLU, simd.LeakyReLUGrad},
	device.Sigmoid:    {simd.Sigmoid, simd.SigmoidGrad},
	device.Tanh:       {simd.Tanh, simd.TanhGrad},
	device.SiLU:       {simd.SiLU, simd.SiLUGrad},
	device.GELU:       {simd.GELU, simd.GELUGrad},
	device.GELUTanh:   {simd.GELUTanh, simd.GELUTanhGrad},
	device.Softsign:   {simd.Softsign, simd.SoftsignGrad},
	device.Softplus:   {simd.Softplus, simd.SoftplusGrad},
	device.Exp:        {simd.Exp, simd.ExpGrad},
	device.Log:        {simd.Log, simd.LogGrad},
	device.Sqrt:       {simd.Sqrt, simd.SqrtGrad},
	device.Square:     {simd.Square, simd.SquareGrad},
	device.Reciprocal: {simd.Reciprocal, simd.ReciprocalGrad},
	device.Abs:        {simd.Abs, simd.AbsGrad},
	device.Clamp:      {simd.Clamp, simd.ClampGrad},
	device.Greater:    {simd.Greater, simd.GreaterGrad},
}

// Fill implements device.Ops.
func (d *Device) Fill(dst device.Buffer, value float32) {
	if anyNarrow(dst) {
		d.narrowFill(dst, value)
		return
	}
	y, x := rowsOf(dst, 0), strided([]float32{value}, 0)
	d.splitFlat(dst.Len, func(_ *worker, i, n int) { simd.Spread(1, n, y.From(0, i), x) })
}

// Unary implements device.Ops.
func (d *Device) Unary(op device.Unary) {
	if anyNarrow(op.X, op.Y) {
		d.narrowUnary(op)
		return
	}
	f, x, y := op.Func, rowsOf(op.X, 0), rowsOf(op.Y, 0)
	d.splitFlat(op.X.Len, func(_ *worker, i, n int) {
		functions[f.Kind].value(1, n, y.From(0, i), x.From(0, i), absent, f.A, f.B)
	})
}

// UnaryGrad implements device.Ops.
func (d *Device) UnaryGrad(op device.Unary, dy device.Buffer, dx device.Target) {
	if anyNarrow(op.X, dy, dx.Buffer) {
		d.narrowUnaryGrad(op, dy, dx)
		return
	}
	f, x, grad := op.Func, rowsOf(op.X, 0), rowsOf(dy, 0)
	out, addend := targetRows(dx, 0)
	d.splitFlat(op.X.Len, func(_ *worker, i, n int) {
		functions[f.Kind].grad(1, n, out.From(0, i), addend.From(0, i), absent, absent, grad.From(0, i), x.From(0, i), absent, f.A, f.B)
	})
}

// gateShape makes one long row of a gate whose rows have no gaps.
func gateShape(op device.Gate) (rows, cols int) {
	if op.Stride == op.Width {
		return 1, op.Rows * op.Width
	}
	return op.Rows, op.Width
}

// Gate implements device.Ops.
func (d *Device) Gate(op device.Gate) {
	if anyNarrow(op.A, op.B, op.Y) {
		d.narrowGate(op)
		return
	}
	f, a, b, y := op.Func, rowsOf(op.A, op.Stride), rowsOf(op.B, op.Stride), rowsOf(op.Y, op.Width)
	rows, cols := gateShape(op)
	d.splitRows(rows, cols, func(_ *worker, i, j, rows, cols int) {
		functions[f.Kind].value(rows, cols, y.From(i, j), a.From(i, j), b.From(i, j), f.A, f.B)
	})
}

// GateGrad implements device.Ops.
func (d *Device) GateGrad(op device.Gate, dy device.Buffer, da, db device.Target) {
	if anyNarrow(op.A, op.B, dy, da.Buffer, db.Buffer) {
		d.narrowGateGrad(op, dy, da, db)
		return
	}
	f, a, b, grad := op.Func, rowsOf(op.A, op.Stride), rowsOf(op.B, op.Stride), rowsOf(dy, op.Width)
	outA, addendA := targetRows(da, op.Stride)
	outB, addendB := targetRows(db, op.Stride)
	rows, cols := gateShape(op)
	d.splitRows(rows, cols, func(_ *worker, i, j, rows, cols int) {
		functions[f.Kind].grad(rows, cols, outA.From(i, j), addendA.From(i, j), outB.From(i, j), addendB.From(i, j),
			grad.From(i, j), a.From(i, j), b.From(i, j), f.A, f.B)
	})
}

// noiseFrom returns a mask as the kernels take it, from element first on, with rows that are stride elements apart.
func noiseFrom(m device.Mask, first, stride int) simd.Noise {
	return simd.Noise{Low: m.Low + uint32(first), High: m.High, Threshold: m.Threshold, Stride: uint32(stride)}
}

// Dropout implements device.Ops.
func (d *Device) Dropout(op device.Dropout) {
	if anyNarrow(op.X, op.Addend, op.Y) {
		d.narrowDropout(op)
		return
	}
	x, addend, y := rowsOf(op.X, op.Width), rowsOf(op.Addend, op.Width), rowsOf(op.Y, op.Width)
	d.splitRows(op.Rows, op.Width, func(_ *worker, first, j, rows, cols int) {
		for i := first; i < first+rows; i++ {
			simd.Dropout(1, cols, y.From(i, j), x.From(i, j), addend.From(i, j), op.Scale, noiseFrom(op.Noise.Row(i), j, 0))
		}
	})
}

// Gather implements device.Ops.
func (d *Device) Gather(op device.Gather) {
	if anyNarrow(op.Src, op.Dst) {
		d.narrowGather(op)
		return
	}
	gather(d, floats(op.Dst), floats(op.Src), ints(op.Index), op.Width)
}

func gather[T float32 | uint16](d *Device, dst, src []T, index []int32, width int) {
	d.split(len(index), width+line, func(_ *worker, first, count int) {
		for r, run := first, 0; r < first+count; r += run {
			source := int(index[r])
			for run = 1; source >= 0 && r+run < first+count && int(index[r+run]) == source+run; { // rows in order are one copy
				run++
			}
			switch rows := dst[r*width:][:run*width]; {
			case source < 0:
				clear(rows)
			case len(rows) == 1:
				rows[0] = src[source]
			default:
				copy(rows, src[source*width:][:len(rows)])
			}
		}
	})
}

// ScatterAdd implements device.Ops.
func (d *Device) ScatterAdd(op device.ScatterAdd) {
	if anyNarrow(op.Src, op.Dst) {
		d.narrowScatterAdd(op)
		return
	}
	rows, starts, members := ints(op.Rows), ints(op.Starts), ints(op.Members)
	if len(rows) == 0 {
		return
	}
	src, dst := rowsOf(op.Src, op.Width), rowsOf(op.Dst, op.Width)
	d.split(len(rows), (op.Width+line)*ceilDiv(len(members), len(rows)), func(_ *worker, first, count int) {
		for g := first; g < first+count; g++ {
			sum := dst.From(int(rows[g]), 0)
			for _, member := range members[starts[g]:starts[g+1]] {
				if op.Width == 1 {
					sum.Data[0] += src.Data[member]
				} else {
					simd.Copy(1, op.Width, sum, src.From(int(member), 0), sum)
				}
			}
		}
	})
}

// AdamW implements device.Ops.
func (d *Device) AdamW(op device.AdamW) {
	w, grads, m, v := rowsOf(op.Weights, 0), rowsOf(op.Grads, 0), rowsOf(op.M, 0), rowsOf(op.V, 0)
	d.splitFlat(op.Weights.Len, func(_ *worker, i, n int) {
		simd.AdamW(1, n, w.From(0, i), grads.From(0, i), m.From(0, i), v.From(0, i),
			float32(op.GradScale), float32(op.Beta1), float32(1-op.Beta1), float32(op.Beta2), float32(1-op.Beta2),
			float32(1-op.Rate*op.Decay), float32(op.Rate/op.Correction1), float32(1/math.Sqrt(op.Correction2)), float32(op.Eps))
		if anyNarrow(op.Narrow) {
			formatOf(op.Narrow).Narrow(halves(op.Narrow)[i:], w.Data[i:i+n])
		} else if !op.Narrow.Empty() {
			copy(floats(op.Narrow)[i:], w.Data[i:i+n])
		}
	})
}

// Rotate implements device.Ops. It is y = x·cos + partner·sin, with the tables laid out as a head is, the sign of
// each channel's sine included.
func (d *Device) Rotate(op device.Rotate) {
	if anyNarrow(op.X, op.Y) {
		d.narrowRotate(op)
		return
	}
	turned, token := 2*op.Pairs, op.Heads*op.Width
	tables := d.memory.alloc(2*op.Steps*turned + 1)
	defer d.memory.free(tables)
	cosines, sines := strided(tables, turned), strided(tables[op.Steps*turned:], turned)
	gap, step, sign := op.Pairs, 1, float32(1)
	if op.Interleaved {
		gap, step = 1, 2
	}
	if op.Inverse {
		sign = -1
	}
	for t := range op.Steps {
		cos, sin := cosines.From(t, 0).Data, sines.From(t, 0).Data
		given := floats(op.Sin)[t*op.Pairs:]
		for p, c := range floats(op.Cos)[t*op.Pairs:][:op.Pairs] {
			i, s := p*step, sign*given[p]
			cos[i], cos[i+gap], sin[i], sin[i+gap] = c, c, -s, s
		}
	}
	d.split(op.Batch*op.Steps, token, func(w *worker, first, count int) {
		together := max(1, 2048/token) // tokens, whose partners stay in the first-level cache
		partners := strided(w.take(together*token), op.Width)
		for row, n := first, 0; row < first+count; row += n {
			t := row % op.Steps
			n = min(together, op.Steps-t, first+count-row)
			x, y := rowsOf(op.X.From(row*token), op.Width), rowsOf(op.Y.From(row*token), op.Width)
			if op.Interleaved {
				simd.SwapPairs(n*op.Heads, turned, partners, x)
			} else {
				simd.Copy(n*op.Heads, op.Pairs, partners, x.From(0, op.Pairs), absent)
				simd.Copy(n*op.Heads, op.Pairs, partners.From(0, op.Pairs), x, absent)
			}
			simd.Copy(n*op.Heads, op.Width-turned, y.From(0, turned), x.From(0, turned), absent)
			for h := range op.Heads {
				head := func(m simd.Rows) simd.Rows { return strided(m.Data[h*op.Width:], token) }
				simd.MulPairs(n, turned, head(y), head(x), cosines.From(t, 0), head(partners), sines.From(t, 0))
			}
		}
	})
}
