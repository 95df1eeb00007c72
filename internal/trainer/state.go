package trainer

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/base/cli"
	"github.com/millrace/millrace/internal/base/simd"
	"github.com/millrace/millrace/internal/engine/nn"
	"github.com/millrace/millrace/internal/trainer/model"
	"github.com/millrace/millrace/internal/trainer/parallel"
	"github.com/millrace/millrace/pkg/checkpoint"
)

const stateFile = "trainer.json"

// state is all that a run has come to beside its tensors. It holds no random
// generator and no place in the data, which follow from the seed and the step.
type state struct {
	Step    int     `json:"step"`
	Updates []int   `json:"updates"` // by phase, skipped ones left out
	Rate    float64 `json:"lr"`      // the peak, once auto has been settled
	// Unreported is set when this step's validation was cut short.
	Unreported bool `json:"unreported"`
	Snapshots  int  `json:"snapshots,omitempty"` // summed so far, under optim.average

	Skips     int     `json:"skips_in_a_row"`
	Precision string  `json:"precision"`
	LossScale float64 `json:"loss_scale"`
	Calm      int     `json:"updates_at_loss_scale"`

	Window window  `json:"since_last_log"`
	Best   contest `json:"best"`
	// Kept lists checkpoints that were the best on earlier validation data.
	Kept []int `json:"kept,omitempty"`

	Data []setRecord `json:"data"`
	Val  []setRecord `json:"val"`
	Init string      `json:"init"`
}

// window sums the steps since the last line of training metrics.
type window struct {
	model.Tally
	Norms   model.Tally `json:"grad_norms"` // by phase
	Skipped int         `json:"skipped"`
}

func newWindow(plan model.Plan) window {
	return window{Tally: model.NewTally(len(plan.Terms)), Norms: model.NewTally(plan.Phases())}
}

// contest follows the validation figure that picks the best checkpoint.
type contest struct {
	Figure   string  `json:"figure"`
	Value    float64 `json:"value"`
	Step     int     `json:"step"` // -1 before the first
	Previous int     `json:"previous_step"`
	Rounds   int     `json:"validations"`
	Stale    int     `json:"validations_without_a_best"` // those within the grace period left out
}

var noContest = contest{Step: -1, Previous: -1}

type setRecord struct {
	Path   string  `json:"path"`
	Items  int     `json:"items"`
	Digest string  `json:"digest"`
	Weight float64 `json:"weight"`
}

func recordSets(sets []model.NamedSet) (records []setRecord) {
	for _, set := range sets {
		records = append(records, setRecord{set.Path, set.Len(), set.Digest(), set.Weight})
	}
	return records
}

// sameSets compares contents, so that data may move.
func sameSets(a, b []setRecord) bool {
	return slices.EqualFunc(a, b, func(a, b setRecord) bool {
		a.Path = b.Path
		return a == b
	})
}

func describeSets(records []setRecord) string {
	var parts []string
	for _, r := range records {
		parts = append(parts, fmt.Sprintf("%s (%s, digest %.12s, weight %g)", r.Path, cli.Count(r.Items, "item"), r.Digest, r.Weight))
	}
	return strings.Join(parts, " and ")
}

// save publishes a checkpoint of the current step. All ranks call it.
func (r *run) save() error {
	weights, moments := r.entries()
	if r.folder == nil {
		r.savedStep = r.state.Step
		if r.Layout.Copies() == r.Team.Size() {
			return nil
		}
		// Rank 0 fetches each tensor from the shares as it writes it.
		return errors.Join(checkpoint.WriteSafetensors(io.Discard, weights), checkpoint.WriteSafetensors(io.Discard, moments))
	}
	if err := r.folder.checkLock(); err != nil {
		return err
	}
	began := time.Now()
	if err := r.write(weights, moments); err != nil {
		if r.savedStep >= 0 {
			return fmt.Errorf("%w\nThe checkpoint of step %d is intact, and the same command resumes from it", err, r.savedStep)
		}
		return err
	}
	r.savedStep, r.savedAt = r.state.Step, time.Now()
	r.Log.File.Printf("saved step %d in %s", r.state.Step, cli.Duration(time.Since(began).Seconds()))
	return r.tidy()
}

func (r *run) write(weights, moments []checkpoint.Entry) error {
	d := model.Description{Version: model.DescriptionVersion, Millrace: cli.VersionString(), Kind: r.Kind.Name, Step: r.state.Step, Facts: r.facts, Borrowed: r.Origins}
	var err error
	if d.Settings, err = model.MergedJSON(&r.Settings, r.Model.Settings()); err != nil {
		return err
	}
	files := map[string][]byte{}
	maps.Copy(files, r.files)
	for name, value := range map[string]any{checkpoint.ConfigFile: d, stateFile: r.state} {
		text, err := json.MarshalIndent(value, "", "  ")
		if err != nil {
			return err
		}
		files[name] = append(text, '\n')
	}
	if err := r.reporter.Sync(); err != nil {
		return err
	}
	w, err := checkpoint.Create(checkpoint.StepDir(r.folder.dir, r.state.Step))
	if err != nil {
		return err
	}
	defer w.Discard()
	// After a failure the writer does nothing more, and Commit reports it.
	_ = w.WriteTensors(checkpoint.ModelFile, weights)
	_ = w.WriteTensors(checkpoint.OptimizerFile, moments)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		_ = w.WriteFile(name, files[name])
	}
	return w.Commit()
}

// tidy points the links at the saved step and its best, and removes old checkpoints.
func (r *run) tidy() error {
	if r.folder == nil {
		return nil
	}
	best := r.state.Best
	if err := r.folder.link(r.state.Step, best.Step); err != nil {
		return err
	}
	spared := append([]int{best.Step}, r.state.Kept...)
	if best.Step == r.state.Step && r.Settings.KeepLast > 1 { // should this one be damaged, the one before needs its best
		spared = append(spared, best.Previous)
	}
	return r.folder.prune(&r.Settings, spared...)
}

// entries lists the tensors of a checkpoint's two files.
func (r *run) entries() (weights, moments []checkpoint.Entry) {
	for _, p := range r.Net.Params {
		if _, lent := r.Origins[p.Name]; !lent {
			weights = append(weights, r.entry(p.Name, p, r.Layout.Held(p.Arena)))
		}
		for m, name := range momentNames {
			if p.Trained() {
				moments = append(moments, r.entry(p.Name+"."+name, p, r.optimizer.moments[p.Unit.Index][m]))
			}
		}
	}
	return weights, append(moments, r.sumEntries()...)
}

// entry streams p's elements of piece's arena through a small host buffer.
func (r *run) entry(name string, p *nn.Param, piece parallel.Piece) checkpoint.Entry {
	e := checkpoint.Entry{Name: name, DType: checkpoint.F32, Shape: p.Tensor.Shape()}
	if p.Integer {
		e.DType = checkpoint.I64
	}
	e.Write = func(w io.Writer) error {
		const chunk = 1 << 20
		for done := 0; done < p.Tensor.Len(); done += chunk {
			n := min(chunk, p.Tensor.Len()-done)
			r.scratch = slices.Grow(r.scratch[:0], n)[:n]
			if err := r.Layout.Fetch(r.scratch, piece, p.Offset+done); err != nil {
				return err
			}
			if r.folder != nil && !p.Frozen && !simd.AllFinite(r.scratch) {
				return fmt.Errorf("%s is no longer finite, so it is not saved; lower --lr", name)
			}
			if err := writeElements(w, r.scratch, p.Integer); err != nil {
				return err
			}
		}
		return nil
	}
	return e
}

func writeElements(w io.Writer, values []float32, integer bool) error {
	if !integer {
		_, err := w.Write(model.BytesOf(values))
		return err
	}
	whole := make([]int64, len(values))
	for i, value := range values {
		whole[i] = int64(value)
	}
	return checkpoint.Int64Entry("", nil, whole).Write(w)
}
