package tts

import (
	"math"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/engine/tensor"
	"github.com/millrace/millrace/internal/trainer/model"
)

// The logged figures. The loss is the sum of the terms, each averaged over the valid targets of the whole batch:
//
//	mel                      the mean absolute error
//	ssim                     1 − SSIM of the mels scaled to [0, 1], under an 11 × 11 Gaussian window; at most 1 for a clip
//	duration, pitch, energy  the squared error of each symbol's ln(duration + 1), mean pitch and mean energy
//	prosody                  the absolute error of the predicted against the encoded
//	forward sum              the CTC loss of the aligner's scores, with a beta-binomial prior, for each symbol
//	binarisation             −ln of the soft alignment along the best path
//
// Sharpness is the mean share of a frame's soft alignment that lies on that path.
const (
	melTerm          = "loss_mel"
	ssimTerm         = "loss_ssim"
	durationTerm     = "loss_duration"
	pitchTerm        = "loss_pitch"
	energyTerm       = "loss_energy"
	utteranceTerm    = "loss_utterance_prosody"
	phonemeTerm      = "loss_phoneme_prosody"
	forwardSumTerm   = "loss_forward_sum"
	binarisationTerm = "loss_binarisation"
	sharpnessTerm    = "sharpness"
)

// terms returns those that these settings compute.
func (s *Settings) terms() []model.Term {
	terms := slices.DeleteFunc([]model.Term{
		{Name: melTerm, Weight: 1}, {Name: ssimTerm, Weight: s.Loss.SSIM},
		{Name: durationTerm, Weight: 1}, {Name: pitchTerm, Weight: 1}, {Name: energyTerm, Weight: 1},
		{Name: utteranceTerm, Weight: s.Loss.Prosody}, {Name: phonemeTerm, Weight: s.Loss.Prosody},
	}, func(t model.Term) bool { return t.Weight == 0 })
	if s.Model.Aligner == learnedAligner {
		terms = append(terms, model.Term{Name: forwardSumTerm, Weight: 1}, model.Term{Name: binarisationTerm, Weight: 1}, model.Term{Name: sharpnessTerm})
	}
	return terms
}

func (n *network) computes(term string) bool {
	return slices.ContainsFunc(n.terms, func(t model.Term) bool { return t.Name == term })
}

// counts returns what divides each term's sum. The others are divided by the rows.
func (n *network) counts(b *batch) map[string]float64 {
	var symbols, frames, windows float64
	for row, m := range b.frames {
		symbols, frames, windows = symbols+float64(b.lengths[row]), frames+float64(m), windows+float64(patches(m)*min(1, patches(n.bands)))
	}
	return map[string]float64{
		melTerm: frames, ssimTerm: windows, binarisationTerm: frames, sharpnessTerm: frames,
		durationTerm: symbols, pitchTerm: symbols, energyTerm: symbols, phonemeTerm: symbols,
	}
}

// lesson is what a pass over recordings gives.
type lesson struct {
	sums      map[string]*tensor.Tensor // by term
	mels      *tensor.Tensor            // [B, M, bands]
	scores    *tensor.Tensor            // [B, M, P]; the soft alignment is their softmax; nil under the hmm
	durations [][]int
}

// learn runs the network with the durations, pitch and energy of the recordings.
func (n *network) learn(c *tensor.Context, b *batch, binarisation float32) lesson {
	e, frames := n.encode(c, b.script), newExtent(c, b.frames)
	target := c.Floats(b.mels, len(b.frames), -1, n.bands)
	heard := target
	if n.MelMean != nil {
		heard = frames.zero(c, c.Sub(target, c.Floats(n.MelMean, -1)))
	}
	out := lesson{sums: map[string]*tensor.Tensor{}}
	// meanError averages f of the differences over the last axis, and sums the valid steps.
	meanError := func(f tensor.Func, predicted, wanted *tensor.Tensor, valid extent) *tensor.Tensor {
		return c.Scale(valid.total(c, c.Apply(c.Sub(predicted, wanted.Detach()), f)), 1/float32(predicted.Dim(-1)))
	}

	utterance, phoneme := e.utterance, e.phoneme
	if n.computes(phonemeTerm) {
		recording, asking := withCoordinates(c, heard, frames), e.x
		if n.Prosody == predictedProsody {
			asking = e.x.Detach() // nothing comes back through a mere target
		}
		ofUtterance := n.utteranceEncoder.forward(c, recording, frames)
		ofPhonemes := n.phonemeEncoder.forward(c, asking, recording, &n.positions, e.symbols, frames)
		out.sums[utteranceTerm] = meanError(tensor.Abs, e.utterance, ofUtterance, extent{})
		out.sums[phonemeTerm] = meanError(tensor.Abs, e.phoneme, ofPhonemes, e.symbols)
		if n.Prosody == encodedProsody {
			utterance, phoneme = ofUtterance, ofPhonemes
		}
	}
	x := n.addProsody(c, e.x, utterance, phoneme)

	if out.durations = b.durations; n.Aligner == learnedAligner {
		keys := x
		if n.AlignKeys == symbolKeys {
			keys = e.embedded
		}
		out.scores = c.Add(n.aligner.forward(c, keys, heard, e.symbols, frames), c.Floats(b.prior, -1, frames.steps, e.symbols.steps))
		n.align(c, &out, b, frames, binarisation)
	}
	logDurations, pitch, energy := n.targets(c, b, out.durations)

	out.sums[durationTerm] = meanError(tensor.Square, n.durationPredictor.each(c, x.Detach(), e.symbols), logDurations, e.symbols)
	out.sums[pitchTerm] = meanError(tensor.Square, n.pitchPredictor.each(c, x, e.symbols), pitch, e.symbols)
	x = c.Add(x, n.pitchIn.Forward(c, pitch))
	out.sums[energyTerm] = meanError(tensor.Square, n.energyPredictor.each(c, x, e.symbols), energy, e.symbols)
	x = c.Add(x, n.energyIn.Forward(c, energy))

	out.mels = n.decode(c, x, e.voice, out.durations, frames)
	out.sums[melTerm] = meanError(tensor.Abs, out.mels, target, frames)
	if n.computes(ssimTerm) {
		out.sums[ssimTerm] = dissimilarity(c, out.mels, target, frames)
	}
	return out
}

// align finds the durations from out.scores, and the terms that train the aligner.
func (n *network) align(c *tensor.Context, out *lesson, b *batch, frames extent, binarisation float32) {
	scores, gradient := c.Read(out.scores), make([]float32, out.scores.Len())
	losses := make([]float64, len(b.frames))
	out.durations = make([][]int, len(b.frames))
	var workers errgroup.Group
	workers.SetLimit(n.threads)
	for row := range b.frames {
		workers.Go(func() error {
			g := b.grid(scores, row)
			out.durations[row], losses[row] = g.search(), g.forwardSum(b.grid(gradient, row))
			return nil
		})
	}
	_ = workers.Wait() // none fails
	var sum float64
	for _, loss := range losses {
		sum += loss
	}
	out.sums[forwardSumTerm] = c.HostLoss(out.scores, float32(sum), gradient)

	width := out.scores.Dim(2)
	path := alongPath(out.durations, frames.steps, func(b, t, j int) int { return (b*frames.steps+t)*width + j })
	chosen := c.Sub(c.Gather(out.scores.Reshape(-1, 1), c.Index(path, -1, frames.steps)), c.LogSumExp(out.scores))
	chosen = c.Apply(chosen, tensor.Clamp(float32(math.Log(1e-12)), 1))
	out.sums[binarisationTerm] = c.Scale(frames.total(c, chosen), -binarisation)
	out.sums[sharpnessTerm] = frames.total(c, c.Apply(chosen.Detach(), tensor.Exp))
}

// targets returns each symbol's ln(duration + 1), pitch and energy: [B, P, 1], zero on the padding.
func (n *network) targets(c *tensor.Context, b *batch, durations [][]int) (logDurations, pitch, energy *tensor.Tensor) {
	logs, pitches, energies := make([]float32, len(b.ids)), make([]float32, len(b.ids)), make([]float32, len(b.ids))
	for row, own := range durations {
		start := 0
		for j, duration := range own {
			at := row*len(b.ids)/len(durations) + j
			logs[at] = float32(math.Log1p(float64(duration)))
			if hertz := meanOfNonZero(b.pitch[row][start:][:duration]); hertz != 0 {
				pitches[at] = (hertz - n.PitchMean) / n.PitchStd
			}
			energies[at] = meanOfNonZero(b.energy[row][start:][:duration])
			start += duration
		}
	}
	upload := func(values []float32) *tensor.Tensor { return c.Floats(values, len(durations), -1, 1) }
	return upload(logs), upload(pitches), upload(energies)
}

func meanOfNonZero(values []float32) float32 {
	var sum, count float64
	for _, v := range values {
		if v != 0 {
			sum, count = sum+float64(v), count+1
		}
	}
	return float32(sum / max(1, count))
}
