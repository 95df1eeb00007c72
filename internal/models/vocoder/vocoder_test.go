package vocoder

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/app/voices"
	"github.com/millrace/millrace/internal/base/rng"
	"github.com/millrace/millrace/internal/engine/device/plain"
	"github.com/millrace/millrace/internal/engine/nn"
	"github.com/millrace/millrace/internal/engine/tensor"
	"github.com/millrace/millrace/internal/testing/trainertest"
	"github.com/millrace/millrace/internal/trainer/model"
	"github.com/millrace/millrace/pkg/audio"
)

func TestMain(m *testing.M) { trainertest.Main(m, Kind) }

var sizes = []string{
	"preset=tiny", "model.channels=2", "model.noise_channels=3", "model.predictor_channels=4",
	"model.period_channels=[2,3,2]", "model.periods=[2,7]", "model.resolution_channels=2",
}

// withoutData is the golden file's model, which has 5 bands.
type withoutData struct{ Model }

func (m *withoutData) Build(job *model.Job, net *nn.Network, b nn.Builder) (model.Plan, error) {
	m.Features.Bands = 5
	return m.Model.Build(job, net, b)
}

func TestMatchesPyTorch(t *testing.T) {
	kind := *Kind
	kind.New = func() model.Model { return &withoutData{} }
	golden, p := trainertest.OpenGolden(t, "testdata/step.safetensors"), trainertest.NewProbe(t, &kind, sizes...)
	golden.Fill(p)
	m, c := &p.Model.(*withoutData).Model, p.Job.Context()
	b := &batch{rows: 2, mels: golden.Floats("mels"), noise: golden.Floats("noise"), samples: golden.Floats("samples")}
	trainertest.Near(t, "the generator's samples", c.Read(m.generator.forward(c, c.Floats(b.mels, 2, -1, 5), c.Floats(b.noise, 2, -1, 3))), golden.Floats("made"), 2e-5)
	c.Close()
	// The logarithms of faint bins amplify rounding: PyTorch's own float32 gradients are 2e-3 from these float64 ones.
	golden.Check(p, model.Batch{Data: b}, 2, generatorPhase, 1e-2)
	golden.Check(p, model.Batch{Data: b}, 2, discriminatorPhase, 1e-4)

	long := slices.Repeat(b.mels, 6)
	trainertest.Near(t, "synthesis in pieces", m.synthesise(c, long, rng.Seed(1), 17), m.synthesise(c, long, rng.Seed(1), pieceFrames), 1e-5)
	m.generator.stretchSteps = math.MaxInt
	whole := m.synthesise(c, long, rng.Seed(1), pieceFrames)
	m.generator.stretchSteps = 1
	trainertest.Near(t, "layers in stretches", m.synthesise(c, long, rng.Seed(1), pieceFrames), whole, 1e-5)
}

func TestFullSize(t *testing.T) {
	m := &Model{}
	m.Defaults(&model.Settings{Preset: "full"})
	net, root := nn.NewNetwork()
	newGenerator(root, m.Model, 100)
	if got, _ := net.Count(); got/10_000 != 1486 { // the UnivNet paper's c32 has 14.86 million
		t.Errorf("the generator has %d parameters", got)
	}
}

func corpus(t *testing.T) string {
	dir := t.TempDir()
	if err := (voices.Corpus{Speakers: 2, Clips: 2, Seconds: 0.6, Rates: []int{16000, 22050}}).Write(dir); err != nil {
		t.Fatal(err)
	}
	return dir
}

func small(data string, more ...string) []string {
	args := []string{"vocoder", "--data", data, "--set", "dataset.crop_frames=4", "--batch", "2"}
	for _, size := range sizes {
		args = append(args, "--set", size)
	}
	return append(args, more...)
}

func TestLearnsAndResynthesises(t *testing.T) {
	data := corpus(t)
	run := trainertest.Train(t, small(data, "--val", data, "--steps", "40", "--lr", "0.02")...)
	lines, figures := trainertest.Metrics(t, run, "val"), trainertest.Evaluate(t, run, "--data", data)
	if !(figures["loss_stft"] < 0.9*lines[0]["loss_stft"]) || !(figures["mcd"] > figures["mcd_griffin_lim"] && figures["pitch_error_griffin_lim"] < 2) || figures["clips"] != 4 {
		t.Errorf("from %v to %v", lines[0], figures)
	}

	if log, err := os.ReadFile(filepath.Join(run, "train.log")); err != nil || strings.Contains(string(log), "bands are empty") {
		t.Errorf("some of the recordings fill every band (%v):\n%s", err, log)
	}
	narrow := t.TempDir()
	if err := (voices.Corpus{Speakers: 1, Clips: 2, Seconds: 0.6, Rates: []int{8000}}).Write(narrow); err != nil {
		t.Fatal(err)
	}
	trainertest.Fails(t, 0, "29 of the 100 bands are empty", "train", small(narrow, "--steps", "0", "--out", filepath.Join(t.TempDir(), "run"))...)

	out := t.TempDir()
	trainertest.Run(t, "infer", run, data, "-o", filepath.Join(out, "all"))
	trainertest.Fails(t, 2, "several clips", "infer", run, data, "-o", filepath.Join(out, "one.wav"))
	trainertest.Fails(t, 2, "would replace the input", "infer", run, out+"/all", "-o", out+"/all/")
	want, err := os.ReadFile(filepath.Join(out, "all", "voice000_01.wav"))
	if info, _ := audio.Stat(filepath.Join(out, "all", "voice000_01.wav")); err != nil || info.Rate != 22050 || info.Frames < 10000 || info.Frames%256 != 0 {
		t.Fatalf("%v, %+v", err, info)
	}
	forms := strings.NewReplacer("weight_g", "parametrizations.weight.original0", "weight_v", "parametrizations.weight.original1")
	trainertest.CheckPyTorch(t, Kind, run, trainertest.Foreign{
		Rename: func(name string) string {
			if strings.HasPrefix(name, "discriminator") {
				return ""
			}
			return "univnet." + forms.Replace(name)
		},
		Use: func(path string) {
			trainertest.Run(t, "infer", path, filepath.Join(data, "voice000/01.wav"), "-o", filepath.Join(out, "one.wav"))
			if got, _ := os.ReadFile(filepath.Join(out, "one.wav")); !slices.Equal(got, want) {
				t.Errorf("%s sounds different", path)
			}
		},
	})
}

func TestAVoiceLoadsOnlyTheGenerator(t *testing.T) {
	run := trainertest.Train(t, small(corpus(t), "--steps", "0")...)
	whole := trainertest.Load(t, Kind, run)
	m := whole.Model.(*Model)
	v, err := Open(whole.Job, run, m.Features.Mels.MelSettings)
	if err != nil {
		t.Fatal(err)
	}
	defer v.Close()
	mels := make([]float32, 9*m.Features.Bands)
	trainertest.Near(t, "the samples", v.Synthesise(mels, 1), m.synthesise(whole.Job.Context(), mels, rng.Seed(1), pieceFrames), 0)
	if len(m.discriminators) == 0 || len(v.model.discriminators) > 0 {
		t.Errorf("%d discriminators for scoring, and %d for speaking", len(m.discriminators), len(v.model.discriminators))
	}
}

func TestSilenceDoesNotSwampTheLoss(t *testing.T) {
	c := &tensor.Context{Device: plain.New()}
	defer c.Close()
	hum := make([]float32, 600)
	for i := range hum {
		hum[i] = float32(0.01 * math.Sin(float64(i)))
	}
	if got := c.Read(newSpectrum(resolutions[2], true).distance(c, c.Full(0, 1, 600, 1), c.Floats(hum, 1, 600, 1)))[0]; !(got > 0.5 && got < 5) {
		t.Errorf("a faint hum in a pause costs %g", got)
	}
}

func TestFileNamesStayInTheFolder(t *testing.T) {
	for id, want := range map[string]string{"../../etc/x.flac": "etc_x.wav", "a.wav": "a~2.wav", "..": "~2.wav", "a.wav#1": "a.wav#1.wav"} {
		if got := fileName(id, map[string]bool{"a.wav": true}); got != want {
			t.Errorf("%q gave %q, want %q", id, got, want)
		}
	}
}

func TestKilled(t *testing.T) { trainertest.CheckKilled(t, 20, small(corpus(t), "--steps", "40")...) }

func TestMicroBatchesAndRecomputing(t *testing.T) {
	trainertest.CheckSame(t, 1e-4, small(corpus(t), "--steps", "2"), "--micro-batch", "1", "--recompute")
}

func TestRanks(t *testing.T) {
	trainertest.CheckRanks(t, 1e-4, small(corpus(t), "--steps", "1"), "--nproc 2", "--nproc 2 --shard full")
}
