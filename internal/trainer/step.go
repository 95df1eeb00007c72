package trainer

import (
	"math"

	"github.com/millrace/millrace/internal/base/rng"
	"github.com/millrace/millrace/internal/base/simd"
	"github.com/millrace/millrace/internal/engine/device"
	"github.com/millrace/millrace/internal/engine/tensor"
	"github.com/millrace/millrace/internal/trainer/model"
	"github.com/millrace/millrace/internal/trainer/parallel"
)

// All that the host learns of a phase comes in one buffer, summed over the ranks
// and read once. These are its slots; each term's count follows them. A second
// part, which the device fills, holds each term's sum and the two sums of squares.
const (
	slotStop = iota // the votes that make all ranks act together
	slotSave
	slotRows
	slotUnits
	slotGigaFLOPs
	slotCounts
)

// readings is that buffer. Each part starts on a 64-byte boundary.
type readings struct {
	all, host, sums, gradSquares, stateSquares device.Buffer
	values                                     []float32
}

func newReadings(dev device.Device, terms int) *readings {
	const align = 16
	sums := ceilDiv(slotCounts+terms, align) * align
	squares := sums + ceilDiv(terms, align)*align
	all := dev.Alloc(squares + 2*align)
	return &readings{
		all: all, host: all.Slice(0, slotCounts+terms), sums: all.Slice(sums, sums+terms),
		gradSquares: all.Slice(squares, squares+1), stateSquares: all.Slice(squares+align, squares+align+1),
		values: make([]float32, all.Len),
	}
}

// of returns the values that were read from one part.
func (r *readings) of(part device.Buffer) []float32 {
	return r.values[(part.Addr-r.all.Addr)/4:][:part.Len]
}

// outcome is what a step came to, over all ranks.
type outcome struct {
	model.Tally
	norms   []float64 // of each phase's gradient before clipping; NaN if it was not applied
	fault   string    // what was not finite, if anything
	retried bool      // the gradients overflowed, and the loss scale was lowered

	rows, units, flops float64
	stop, save         bool
}

// step runs each phase over the micro-batches and updates its weights.
func (r *run) step(batches []model.MicroBatch, rate float64) (outcome, error) {
	out := outcome{Tally: model.NewTally(len(r.Plan.Terms))}
	for phase := range r.state.Updates {
		if err := r.gradients(batches, phase); err != nil {
			return out, err
		}
		if err := r.Layout.Finish(phase, r.apply(&out, phase, rate)); err != nil {
			return out, err
		}
	}
	host := r.readings.of(r.readings.host)
	out.rows, out.units, out.flops = float64(host[slotRows]), float64(host[slotUnits]), 1e9*float64(host[slotGigaFLOPs])
	out.stop, out.save = host[slotStop] > 0, host[slotSave] > 0
	return out, nil
}

// gradients leaves a phase's gradients in the layout, and the readings on the host.
func (r *run) gradients(batches []model.MicroBatch, phase int) error {
	dev, state := r.Device, r.Net.State.Buffer()
	parallel.CopyBuffer(dev, r.stateBefore, state, false)
	dev.Fill(r.readings.all, 0)

	host := make([]float32, r.readings.host.Len)
	targets, weights := make([]float32, len(r.Plan.Terms)), make([]float32, len(r.Plan.Terms))
	for i, term := range r.Plan.Terms {
		weights[i] = float32(term.Weight)
		for _, batch := range batches {
			targets[i] += float32(batch.Count(term.Name))
		}
	}
	for i, batch := range batches {
		c := r.trainingContext(dev, phase, batch.From)
		c.Ranks = r.Team.Collective()
		r.Layout.BeginPass(c, i == len(batches)-1)
		// The ranks' counts meet on the device, so that the host need not wait for them.
		scales := c.Div(c.Floats(weights, len(weights)), c.Apply(c.SumOverRanks(c.Floats(targets, len(targets))), tensor.Clamp(1, math.MaxFloat32)))
		c.Filler = batch.Filler()
		pass := r.NewPass(c, r.state.Step, phase)
		scale := float32(r.state.LossScale)
		if batch.Filler() {
			scale = 0
		}
		pass.Slopes = c.Scale(scales, scale)
		r.Model.Loss(pass, batch.Data)
		sums := pass.Joined()
		if !batch.Filler() {
			parallel.CopyBuffer(dev, r.readings.sums, sums.Buffer(), true)
			host[slotRows] += float32(batch.To - batch.From)
			host[slotUnits] += float32(batch.Units)
			host[slotGigaFLOPs] += float32(batch.FLOPs / 1e9)
		}
		for j, term := range r.Plan.Terms {
			if pass.Has(j) {
				host[slotCounts+j] += float32(batch.Count(term.Name))
			}
		}
		c.Backward(c.Total(c.Mul(sums, scales)), scale)
		r.Layout.EndPass()
	}
	if err := r.Layout.Reduce(phase); err != nil {
		return err
	}
	r.optimizer.sumSquares(phase, r.readings.gradSquares)
	if !state.Empty() {
		dev.SumSquares(state, r.readings.stateSquares)
	}
	host[slotStop], host[slotSave] = model.Vote(r.Ctx.Err() != nil), model.Vote(r.timeToSave())
	dev.Upload(r.readings.host, host)
	if ranks := r.Team.Collective(); ranks != nil {
		if err := ranks.AllReduce(r.readings.all).Wait(); err != nil {
			return err
		}
	}
	r.preloadNext(phase)
	dev.Download(r.readings.values, r.readings.all)
	return nil
}

func (r *run) trainingContext(dev device.Device, phase, firstRow int) *tensor.Context {
	return &tensor.Context{
		Device: dev, Compute: dev.Info().Compute, Training: true, Record: true, Offload: r.Settings.Offload, Group: phase, FirstRow: firstRow,
		Key: rng.Seed(r.Settings.Seed).Named("step").At(r.state.Step),
	}
}

// readTally returns the sums and counts among the readings.
func (r *run) readTally() model.Tally {
	t := model.NewTally(len(r.Plan.Terms))
	for i, sum := range r.readings.of(r.readings.sums) {
		t.Sums[i], t.Counts[i] = float64(sum), float64(r.readings.of(r.readings.host)[slotCounts+i])
	}
	return t
}

// Under fp16 the loss is scaled up so that small gradients survive. The scale
// halves at each overflow, and doubles after this many updates without one.
const calmUpdates = 2000

// apply updates a phase's weights, unless its readings are not finite or it had no targets.
func (r *run) apply(out *outcome, phase int, rate float64) (updated bool) {
	t, state := r.readTally(), &r.state
	norm := math.Sqrt(float64(r.readings.of(r.readings.gradSquares)[0])/float64(r.Layout.Copies())) / state.LossScale
	fault := ""
	for i, term := range r.Plan.Terms {
		if model.Finite(t.Sums[i]) {
			continue
		}
		if t.Sums[i], t.Counts[i] = 0, 0; term.Weight != 0 && fault == "" {
			fault = term.Name
		}
	}
	switch {
	case fault != "":
	case !simd.AllFinite(r.readings.of(r.readings.stateSquares)):
		fault = "a running statistic"
	case !model.Finite(norm) && state.LossScale > 1:
		state.LossScale, state.Calm, out.retried = max(1, state.LossScale/2), 0, true
	case !model.Finite(norm):
		fault = "the gradient"
	}
	if fault != "" || !model.Finite(norm) || math.IsNaN(t.Loss(r.Plan.Terms)) {
		if fault != "" {
			out.fault = fault
		}
		out.norms = append(out.norms, math.NaN())
		r.optimizer.discard(phase)
		parallel.CopyBuffer(r.Device, r.Net.State.Buffer(), r.stateBefore, false)
		return false
	}

	scale := 1 / state.LossScale
	if clip := r.Settings.Optim.Clip; clip > 0 {
		scale *= min(1, clip/(norm+1e-6))
	}
	state.Updates[phase]++
	r.optimizer.update(phase, state.Updates[phase], rate, scale)
	if r.Precision == "fp16" {
		if state.Calm++; state.Calm == calmUpdates {
			state.LossScale, state.Calm = min(2*state.LossScale, 1<<24), 0
		}
	}
	out.Add(t)
	out.norms = append(out.norms, norm)
	return true
}
