package trainer

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/millrace/millrace/internal/base/cli"
	"github.com/millrace/millrace/internal/base/durable"
	"github.com/millrace/millrace/internal/base/mem"
	"github.com/millrace/millrace/internal/trainer/model"
	"github.com/millrace/millrace/internal/trainer/report"
)

// train takes steps until the run ends or is stopped.
func (r *run) train() error {
	if r.state.Rate == float64(model.AutoRate) {
		if err := r.adoptRate(); err != nil {
			return err
		}
	}
	r.CloseSources()
	if r.Job.Resuming && r.ended() && !r.state.Unreported && model.Exists(filepath.Join(r.Settings.Out, successFile)) {
		r.Log.Printf("%s has already finished, at step %d", r.Settings.Out, r.state.Step)
		return errors.Join(r.tidy(), r.markFinished())
	}
	if err := durable.CheckSources(); err != nil { // before --restart discards anything
		return err
	}
	if err := r.announce(); err != nil {
		return err
	}
	r.progress = cli.NewProgress("steps", int64(max(0, r.schedule.steps)))
	r.progress.Resume(int64(r.state.Step))
	if r.state.Unreported || !r.Job.Resuming && (r.Settings.ValAtStart || r.ended()) {
		if err := r.afterStep(outcome{}); err != nil {
			return err
		}
	}
	if err := r.takeSteps(); err != nil {
		return err
	}
	if err := errors.Join(r.closeReporter(), r.markFinished()); err != nil {
		return err
	}
	r.summarise()
	return nil
}

func (r *run) takeSteps() error {
	if r.ended() {
		return nil
	}
	defer durable.TrustSources()() // the feed checks each batch
	last, began := r.schedule.steps, time.Now()
	if last == model.NoLimit {
		last = math.MaxInt
	}
	for batches, err := range r.batchesUntil(last) {
		if err != nil {
			return r.rescue(err)
		}
		out, err := r.step(batches, r.rate(r.state.Step))
		if err != nil {
			return err
		}
		r.state.Step++
		if err := r.average(); err != nil {
			return err
		}
		r.meter.add(out, time.Since(began))
		r.progress.Add(1)
		if err := r.account(out); err != nil {
			return err
		}
		if err := r.afterStep(out); err != nil || r.ended() {
			return err
		}
		began = time.Now()
	}
	return nil
}

func (r *run) rate(step int) float64 { return r.state.Rate * r.schedule.factor(step) }

func (r *run) outOfSteps() bool {
	return r.schedule.steps != model.NoLimit && r.state.Step >= r.schedule.steps
}

func (r *run) ended() bool {
	return r.outOfSteps() || r.Settings.Patience > 0 && r.state.Best.Stale >= r.Settings.Patience
}

// account adds a step to the window, and ends a run that keeps going wrong.
func (r *run) account(out outcome) error {
	window := &r.state.Window
	window.Add(out.Tally)
	for phase, norm := range out.norms {
		if model.Finite(norm) {
			window.Norms.Sums[phase] += norm
			window.Norms.Counts[phase]++
		}
	}
	if out.retried {
		window.Skipped++
		r.Log.File.Printf("step %d: the gradients overflowed fp16; the loss scale is now %g", r.state.Step, r.state.LossScale)
		return nil
	}
	if out.fault == "" {
		r.state.Skips = 0
		return nil
	}
	window.Skipped++
	r.state.Skips++
	r.Job.Warnf("step %d: %s is not finite, so the update is skipped", r.state.Step, out.fault)
	// A run that ends in the middle of a streak has not recovered either.
	if r.state.Skips < r.Settings.MaxSkips && (!r.outOfSteps() || r.state.Skips == 1) {
		return nil
	}
	kept := "nothing was saved"
	if r.savedStep >= 0 {
		kept = fmt.Sprintf("the last checkpoint is from step %d", r.savedStep)
	}
	return fmt.Errorf("%d updates in a row were not finite, up to step %d; %s. Check the data, lower --lr, or set optim.clip", r.state.Skips, r.state.Step, kept)
}

// afterStep reports, validates, saves and stops, as each is due.
func (r *run) afterStep(out outcome) error {
	s, step := &r.Settings, r.state.Step
	validating := len(r.val) > 0 && (r.outOfSteps() || r.due(s.ValEvery) || step == 0 || r.state.Unreported)
	window := r.state.Window
	r.state.Unreported = false
	if step > 0 && (step%s.LogEvery == 0 || r.outOfSteps() || validating) {
		if err := r.folder.checkLock(); err != nil {
			return err
		}
		if err := r.reportTraining(); err != nil {
			return err
		}
	}
	if validating {
		if err := mem.Try(r.validateAll); err != nil {
			r.state.Window, r.state.Unreported = window, true // the next start reports this step again
			if errors.Is(err, model.ErrInterrupted) {         // a scheduler does not wait for a long validation
				return r.stop()
			}
			return r.rescue(err)
		}
	}
	if !r.ended() && (out.stop || r.Ctx.Err() != nil && r.Team.Size() == 1) {
		return r.stop()
	}
	// During a streak of skips the weights may be beyond saving, and must not push out good ones.
	routine := step > 0 && r.state.Skips == 0 && (out.save || r.due(s.SaveEvery) || r.due(model.Interval{Steps: s.KeepEvery}))
	if step == r.savedStep {
		return r.tidy()
	} else if routine || r.ended() || r.state.Best.Step == step {
		return r.save()
	}
	return nil
}

// due reports whether an interval of steps or epochs ends with the step just taken.
func (r *run) due(every model.Interval) bool {
	step := r.state.Step
	if every.Epochs > 0 && step > 0 {
		return r.sampler.epochOf(step)/every.Epochs > r.sampler.epochOf(step-1)/every.Epochs
	}
	return every.Steps > 0 && step%every.Steps == 0
}

func (r *run) timeToSave() bool {
	every := r.Settings.SaveEvery.Time
	return every > 0 && r.Team.Rank() == 0 && time.Since(r.savedAt) >= every
}

// rescue saves the steps that a failure between two of them would lose, such as a
// file server's. One rank of several cannot, as the others do not know to take part.
func (r *run) rescue(cause error) error {
	if r.Team.Size() > 1 || r.state.Step <= max(0, r.savedStep) || r.state.Skips > 0 || r.save() != nil {
		return cause
	}
	return fmt.Errorf("%w\nStep %d is saved, and the same command resumes from it", cause, r.state.Step)
}

// stop saves the run and returns the error that exits with 75.
func (r *run) stop() error {
	if r.savedStep != r.state.Step {
		if err := r.save(); err != nil {
			return err
		}
	}
	if err := r.closeReporter(); err != nil {
		return err
	}
	// No rank leaves before the save is done: a launcher may then kill the others.
	votes, err := r.Team.Exchange([]byte{byte(model.Vote(r.preempted()))})
	if err != nil {
		return err
	}
	if model.AnyYes(votes) && r.Requeue != nil && r.Team.Rank() == 0 {
		if err := r.Requeue(); err != nil {
			r.Job.Warnf("%v", err)
		}
	}
	cause := context.Cause(r.Ctx)
	if cause == nil {
		cause = errors.New("stopped with another rank")
	}
	return cli.Stopped("%v at step %d; the same command carries on", cause, r.state.Step)
}

// announce opens the reports and records this start of the run.
func (r *run) announce() (err error) {
	all, trained := r.Net.Count()
	info := r.Device.Info()
	where := info.Name
	if r.Team.Size() > 1 {
		where = strconv.Itoa(r.Team.Size()) + " × " + where
	}
	r.Log.Printf("%s with %s parameters (%s trained), on %s in %s", r.Kind.Name, grouped(all), grouped(trained), where, r.Precision)
	if r.Team.Size() > 1 {
		r.Log.Printf("%v", r.Team)
	}
	if r.Job.Resuming {
		r.Log.Printf("resuming from step %d", r.state.Step)
	}
	if r.folder == nil {
		return nil
	}
	r.Log.File.Printf("Millrace %s: %q\ndata: %s", cli.VersionString(), os.Args, describeSets(r.state.Data))
	if r.Restart {
		if err := r.folder.clear(); err != nil {
			return err
		}
	}
	if err := errors.Join(durable.Remove(r.folder.path(successFile)), durable.Remove(r.folder.path(earlyStopsFile))); err != nil {
		return err
	}
	if err := r.folder.record(start{
		Step: r.state.Step, Device: info.Name, Precision: r.Precision, Ranks: r.Team.Size(), Parameters: all, Trainable: trained,
	}, r.Tree.YAML()); err != nil {
		return err
	}
	reported := r.savedStep
	if r.state.Unreported {
		reported--
	}
	if r.reporter, err = report.Open(r.folder.dir, reported); err != nil {
		return err
	}
	if r.JSON {
		r.reporter.Echo = r.Stdout
	}
	if r.Job.Resuming {
		return r.tidy()
	}
	return r.folder.link(-1, -1)
}

func (r *run) closeReporter() error {
	reporter := r.reporter
	if r.reporter = nil; reporter == nil {
		return nil
	}
	return reporter.Close()
}

// markFinished writes the target for make. No rank returns before it is there.
func (r *run) markFinished() error {
	if r.folder != nil {
		if err := durable.WriteFile(r.folder.path(successFile), nil); err != nil {
			return err
		}
	}
	_, err := r.Team.Exchange([]byte{0})
	return err
}

func (r *run) summarise() {
	summary := "finished " + cli.Count(r.state.Step, "step")
	if !r.outOfSteps() {
		summary = fmt.Sprintf("stopped early at step %d, after %s without a new best", r.state.Step, cli.Count(r.state.Best.Stale, "validation"))
	}
	summary += " in " + cli.Duration(time.Since(r.began).Seconds()) + r.latest
	if best := r.state.Best; best.Step >= 0 {
		summary += fmt.Sprintf("; best validation %s %s at step %d", best.Figure, model.Brief(best.Value), best.Step)
	}
	r.progress.Stop()
	r.Log.Printf("%s", summary)
}

// grouped writes a whole number with commas.
func grouped(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", grouped(n/1000), n%1000)
}
