package release

import (
	"encoding/json"
	"fmt"
	"math"
	"path/filepath"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/app/voices"
	"github.com/millrace/millrace/internal/testing/trainertest"
)

// prepare makes every form of stored data.
const prepare = `
trim clips | segment --seconds 0.5 | mels -o feats
trim clips -o audio
shards split feats -o halves --val 34% --by label
printf 'path\tspeaker\ttext\nclips/voice000/00.wav\ta\tRace\nclips/voice001/00.wav\tb\tMill.\nclips/voice002/00.wav\ta\tGo\n' >speech.tsv
mels speech.tsv --preset tts -o spoken
for i in $(seq 60); do echo "A race leads water to wheel $i."; done >text.txt
tokenize learn text.txt --size 270 -o vocabulary
tokenize text.txt --vocab vocabulary -o tokens.bin
tokenize text.txt --vocab vocabulary -o tokens
printf 'id,age,code\n1,90,a\n1,700,b\n1,700,c\n1,9000,a\n2,40,c\n2,3000,b\n3,500,b\n3,20000,d\n' >events.csv
tokenize events events.csv --subject id --time age --code code -o events.bin
tokenize events events.csv --subject id --time age --code code -o events`

var stored = []string{"feats", "audio", "halves/val", "spoken", "tokens.bin", "tokens", "events.bin", "events"}

// kinds gives each a run that is as small as can be.
var kinds = []struct{ name, data, settings, infer string }{
	{"speaker", "feats", "model.channels=[12,16,16,20,24] model.hidden=16 model.embedding=8", "clips/voice000 --json"},
	{"lm", "tokens", "model.context_length=20 model.d_model=32 model.num_layers=2 model.num_heads=4 model.d_ff=40", "--prompt A --max-tokens 4 --json"},
	{"events", "events", "model.d_model=16 model.num_heads=2 model.dropout=0.1", "events.bin --json"},
	{"tts", "spoken", "model.width=16 model.encoder_layers=1 model.decoder_layers=1 model.reference_channels=[8,8,8,8,8,8]", "--prompt go --speaker a -o said.wav"},
	{"audiolm", "speech.tsv", "prompt=what dataset.window_seconds=0.3 model.conv.width=16 model.conv.blocks=1 model.audio.num_heads=2 model.audio.d_ff=16 " +
		"model.cross.num_heads=2 model.cross.head_width=8 model.text.d_model=16 model.text.num_heads=2 model.text.d_ff=16", "speech.tsv --max-tokens 4 --json"},
	{"vocoder", "audio", "dataset.crop_frames=4 model.channels=4 model.noise_channels=3 model.predictor_channels=4 model.dilations=[1,3] " +
		"model.periods=[2,7] model.period_channels=[2,4,3] model.resolution_channels=2", "clips/voice000/00.wav -o remade.wav"},
}

// checkStored has the release make data and start a run of each kind. Today's commands must
// read them as the release does, and carry the runs on as it would have.
func checkStored(t *testing.T, released, today version) {
	dir := t.TempDir()
	if err := (voices.Corpus{Speakers: 3, Clips: 3, Seconds: 0.6, Rates: []int{16000}}).Write(filepath.Join(dir, "clips")); err != nil {
		t.Fatal(err)
	}
	today.run(t, dir, "mkdir again; cp -R clips again; cd again"+prepare)
	released.run(t, dir, prepare)
	sameFields := func(t *testing.T, line string) (got, want string) {
		got, want = today.run(t, dir, line), released.run(t, dir, line)
		keepsFields(t, line, got, want)
		return got, want
	}
	for _, path := range stored {
		today.run(t, dir, "shards verify "+path)
		sameFields(t, "shards info --json "+path)
	}
	for _, path := range stored[:4] {
		if got, want := sameFields(t, "shards cat --data "+path); got != want {
			t.Errorf("the rows of %s are not what they were", path)
		}
	}
	today.run(t, dir, "cmp tokens.bin again/tokens.bin; cmp events.bin again/events.bin; tokenize text.txt --vocab vocabulary -o later.bin; cmp tokens.bin later.bin")

	for _, kind := range kinds {
		t.Run(kind.name, func(t *testing.T) {
			train := fmt.Sprintf("set -f; train %s --data %s --val %[2]s --batch 3 --log-every 1 --threads 1 --device cpu --set preset=tiny --set %s",
				kind.name, kind.data, strings.Join(strings.Fields(kind.settings), " --set "))
			run, copied := filepath.Join(dir, kind.name+"-run"), filepath.Join(dir, kind.name+"-copy")
			released.run(t, dir, train+" --steps 2 --out "+run+"; cp -a "+run+" "+copied)

			got, want := sameFields(t, "evaluate "+run+" --device cpu --json --data "+kind.data)
			for _, name := range []string{"loss", "eer"} {
				if w, ok := fields(t, want)[name].(float64); ok {
					if g, _ := fields(t, got)[name].(float64); !(math.Abs(g-w) <= 1e-4*max(1, w)) {
						t.Errorf("evaluate gives the %s %v, and gave %v", name, g, w)
					}
				}
			}
			sameFields(t, "infer "+run+" --device cpu "+kind.infer)

			released.run(t, dir, train+" --steps 4 --out "+copied)
			today.run(t, dir, train+" --steps 4 --out "+run)
			if kind.name != "vocoder" {
				trainertest.SameMetrics(t, 1e-4, run, copied)
				return
			}
			// Its gradients amplify rounding: the release's own norm at step 4 moves by 7e-4 with the instruction set.
			trainertest.SameMetrics(t, 2e-3, run, copied)
			lines := trainertest.Metrics(t, run, "")
			for i, line := range trainertest.Metrics(t, copied, "") {
				for name, want := range line {
					if got := lines[i][name]; (strings.HasPrefix(name, "loss") || name == "lr") && !(math.Abs(got-want) <= 1e-4*math.Abs(want)) {
						t.Errorf("%s of line %d is %v, and was %v", name, i+1, got, want)
					}
				}
			}
		})
	}
}

// keepsFields requires JSON lines to have every field that they had, with its type.
func keepsFields(t *testing.T, command, got, want string) {
	t.Helper()
	now := fields(t, got)
	for name, value := range fields(t, want) {
		if today, ok := now[name]; !ok || value != nil && today != nil && fmt.Sprintf("%T", today) != fmt.Sprintf("%T", value) {
			t.Errorf("%s: the field %s was %v, and is %v", command, name, value, today)
		}
	}
}

// fields flattens JSON lines into paths such as next[].code, each with one of its values.
func fields(t *testing.T, lines string) map[string]any {
	t.Helper()
	found := map[string]any{}
	var add func(path string, value any)
	add = func(path string, value any) {
		switch value := value.(type) {
		case map[string]any:
			for name, inner := range value {
				add(strings.TrimPrefix(path+"."+name, "."), inner)
			}
		case []any:
			for _, inner := range value {
				add(path+"[]", inner)
			}
		default:
			found[path] = value
		}
	}
	for decoder := json.NewDecoder(strings.NewReader(lines)); decoder.More(); {
		var value any
		if err := decoder.Decode(&value); err != nil {
			t.Fatalf("%v in %.200q", err, lines)
		}
		add("", value)
	}
	return found
}
