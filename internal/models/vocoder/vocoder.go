// Package vocoder is UnivNet, which turns mel spectrograms into sound.
package vocoder

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/millrace/millrace/internal/data/frontend"
	"github.com/millrace/millrace/internal/engine/nn"
	"github.com/millrace/millrace/internal/engine/tensor"
	"github.com/millrace/millrace/internal/models/features"
	"github.com/millrace/millrace/internal/trainer/model"
)

// Kind is the vocoder, for the commands.
var Kind = &model.Kind{
	Name:     "vocoder",
	Summary:  "UnivNet, which turns mel spectrograms into sound",
	Examples: "train vocoder --data feats --val heldout --out runs/vocoder --set preset=tiny",
	Presets:  []string{"full", "tiny"},
	New:      func() model.Model { return &Model{} },
	Recognises: func(from *model.Source) bool {
		return from.Has(hubPredictor) || from.Has("*"+firstPredictor) && !from.Has("acoustic_model")
	},
	ReadsAudio:   true,
	EvalOptions:  newEvalOptions,
	InferOptions: newInferOptions,
}

// Config is the architecture of the generator and the discriminators.
type Config struct {
	Channels          int   `json:"channels" min:"1" max:"256" help:"the generator's width"`
	NoiseChannels     int   `json:"noise_channels" min:"1" max:"4096" help:"of the noise that the generator shapes"`
	PredictorChannels int   `json:"predictor_channels" min:"1" max:"4096" help:"the width of the kernel predictors"`
	Strides           []int `json:"strides" min:"2" max:"64" help:"even; their product is the features' hop"`
	Dilations         []int `json:"dilations" min:"1" max:"1024" help:"of each block's layers"`

	Periods            []int `json:"periods" min:"1" max:"256" help:"one discriminator for each"`
	PeriodChannels     []int `json:"period_channels" min:"1" max:"4096" help:"the widths of those discriminators' layers"`
	ResolutionChannels int   `json:"resolution_channels" min:"1" max:"1024" help:"the width of the spectrogram discriminators"`
}

func (c Config) hop() int { return tensor.Placeholder(c.Strides...).Len() }

type settings struct {
	Model   Config `json:"model"`
	Dataset struct {
		CropFrames int `json:"crop_frames" min:"4" max:"4096" help:"the length of a row"`
	} `json:"dataset"`
	Loss struct {
		STFT float64 `json:"stft" min:"0" help:"the weight of the STFT loss beside the adversarial one"`
	} `json:"loss"`
}

// facts is what a checkpoint keeps beside its settings.
type facts struct {
	Features features.Recipe `json:"features"`
}

type Model struct {
	settings
	facts
	generatorOnly bool // the discriminators are not needed, or a foreign model outside training has none

	generator      *generator
	discriminators []discriminator
	spectra        []spectrum
	mels           sync.Pool // of *dsp.Mel
}

// The phases of a step, which are also the optimiser groups.
const (
	generatorPhase = iota
	discriminatorPhase
)

func (m *Model) Settings() any { return &m.settings }

func (m *Model) Defaults(s *model.Settings) {
	m.Model = Config{
		Channels: 32, NoiseChannels: 64, PredictorChannels: 64, Strides: []int{8, 8, 4}, Dilations: []int{1, 3, 9, 27},
		Periods: []int{2, 3, 5, 7, 11}, PeriodChannels: []int{64, 128, 256, 512, 1024}, ResolutionChannels: 32,
	}
	m.Dataset.CropFrames, m.settings.Loss.STFT, m.Features = 64, 2.5, features.Default("tts", frontend.Settings{})
	s.Steps, s.Batch, s.MicroBatch, s.ValItems, s.ValAtStart = 500_000, 60, 6, 64, true
	o := &s.Optim
	o.LR, o.Betas, o.Clip, o.Schedule, o.Gamma, o.ByEpoch = 1e-4, [2]float64{0.5, 0.9}, 0.5, "exponential", 0.995, true
	if s.Preset == "tiny" {
		m.Model.Channels, m.Model.NoiseChannels, m.Model.PredictorChannels = 8, 16, 48
		m.Model.PeriodChannels, m.Model.ResolutionChannels, m.Dataset.CropFrames = []int{8, 16, 32, 32, 32}, 4, 16
		s.Steps, s.Batch, s.MicroBatch, s.ValEvery = 1500, 4, 0, model.Interval{Steps: 250}
		o.LR, o.Betas, o.Schedule, o.Floor, o.ByEpoch, o.WarmupSteps = 2e-3, [2]float64{0.8, 0.99}, "cosine", 0.05, false, 20
	}
}

func (m *Model) Load(job *model.Job, from *model.Source) error {
	if m.generatorOnly = job.Unscored; m.generatorOnly {
		defer from.Drop("discriminator") // once a foreign model's have that name
	}
	if from.Foreign {
		return m.adopt(job, from)
	}
	m.Features = features.Recipe{}
	return from.Facts(&m.facts)
}

func (m *Model) Build(_ *model.Job, _ *nn.Network, root nn.Builder) (model.Plan, error) {
	c := m.Model
	switch {
	case len(c.Strides) == 0 || len(c.Strides) > 8 || len(c.Dilations) == 0 || len(c.PeriodChannels) == 0:
		return model.Plan{}, errors.New("model.strides needs 1 to 8 entries, and model.dilations and model.period_channels at least one")
	case slices.ContainsFunc(c.Strides, func(stride int) bool { return stride%2 != 0 }):
		return model.Plan{}, errors.New("model.strides must all be even")
	case c.hop() != m.Features.Mels.Hop:
		return model.Plan{}, fmt.Errorf("model.strides multiply to %d, and the features' hop is %d samples; make them agree", c.hop(), m.Features.Mels.Hop)
	case m.Dataset.CropFrames*c.hop() < resolutions[1].hop:
		return model.Plan{}, fmt.Errorf("dataset.crop_frames must cover at least %d samples", resolutions[1].hop)
	}
	m.generator = newGenerator(root.Group(generatorPhase), c, m.Features.Bands)
	for _, r := range resolutions {
		m.spectra = append(m.spectra, newSpectrum(r, true))
	}
	plan := model.Plan{Unit: "samples", Terms: []model.Term{{Name: "loss_stft", Weight: m.settings.Loss.STFT, Phase: generatorPhase}}}
	if !m.generatorOnly {
		m.discriminators = newDiscriminators(root.Sub("discriminator").Group(discriminatorPhase), c)
		plan.Terms = append(plan.Terms,
			model.Term{Name: "loss_adversarial", Weight: 1, Phase: generatorPhase},
			model.Term{Name: "loss_discriminator", Weight: 1, Phase: discriminatorPhase})
	}
	return plan, nil
}

func (m *Model) Save() (any, map[string][]byte, error) { return m.facts, nil, nil }

// Loss gives least-squares GAN losses, averaged over the discriminators. Each phase
// runs the generator itself, so the discriminators see the one that was just updated.
func (m *Model) Loss(p *model.Pass, data any) {
	b, c := data.(*batch), p.Context
	recorded := c.Floats(b.samples, b.rows, -1, 1)
	made := c.Scope(func() *tensor.Tensor {
		return m.generator.forward(c, c.Floats(b.mels, b.rows, -1, m.Features.Bands), c.Floats(b.noise, b.rows, -1, m.Model.NoiseChannels))
	})
	mean := func(name string, n int, term func(i int) *tensor.Tensor) {
		if n == 0 {
			return
		}
		sum := term(0)
		for i := 1; i < n; i++ {
			sum = c.Add(sum, term(i))
		}
		p.Sum(name, c.Scale(sum, 1/float32(n)))
	}
	ones := c.Full(1, b.rows, 1)
	if p.Phase != discriminatorPhase {
		mean("loss_stft", len(m.spectra), func(i int) *tensor.Tensor { return m.spectra[i].distance(c, recorded, made) })
		mean("loss_adversarial", len(m.discriminators), func(i int) *tensor.Tensor { return m.discriminators[i].errors(c, made, ones) })
	}
	if p.Phase != generatorPhase {
		both, truth := c.Concat(0, recorded, made), c.Concat(0, ones, c.Full(0, b.rows, 1))
		mean("loss_discriminator", len(m.discriminators), func(i int) *tensor.Tensor { return m.discriminators[i].errors(c, both, truth) })
	}
}

// Score picks the best checkpoint by the one term that does not move with the discriminators.
func (m *Model) Score(v *model.Validation) error {
	v.Best = "loss_stft"
	return nil
}
