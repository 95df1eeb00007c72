package model

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/millrace/millrace/internal/base/chart"
	"github.com/millrace/millrace/internal/base/cli"
	"github.com/millrace/millrace/internal/base/durable"
	"github.com/millrace/millrace/internal/engine/device"
)

// Evaluation is the evaluate command at work on one data set. The figures that the
// model sets are printed as a table or as JSON, with the reason for each null on stderr.
type Evaluation struct {
	*Job
	Figures
	Options any // from the kind's EvalOptions
	Data    Data
	Sets    int // how many the command scores
	// Plots is an existing folder for this set's pictures and tables, or "" if none is wanted.
	Plots string
}

// Validate scores a set as training does, Scorer included, and adds the figures and
// plots to e. With items > 0 it scores a fixed sample of that many.
func (e *Evaluation) Validate(set Dataset, items int) (*Validation, error) {
	if set.Len() == 0 {
		return nil, fmt.Errorf("%s holds nothing to score", e.Data.Original)
	}
	if items <= 0 || items > set.Len() {
		items = set.Len()
	}
	progress := cli.NewProgress("rows", int64(items))
	defer progress.Stop()
	step := e.session.From.described.Step
	if e.session.From.Foreign {
		step = 1 << 30 // past any warm-up of the loss
	}
	v, err := e.session.Validate(set, items, e.Rows(), step, progress)
	if errors.Is(err, ErrInterrupted) {
		return nil, context.Cause(e.Ctx)
	} else if err != nil {
		return nil, err
	}
	for _, g := range v.List {
		e.put(g)
	}
	for _, p := range v.Plots {
		if err := e.Plot(p.Name, p.Figure); err != nil {
			return nil, err
		}
	}
	for _, sound := range v.Sounds {
		if e.Plots != "" {
			if err := durable.WriteFile(filepath.Join(e.Plots, sound.Name+".wav"), sound.WAV); err != nil {
				return nil, err
			}
		}
	}
	return v, nil
}

// Plot writes NAME.png, if pictures are wanted.
func (e *Evaluation) Plot(name string, figure chart.Figure) error {
	if e.Plots == "" {
		return nil
	}
	return figure.Save(filepath.Join(e.Plots, name+".png"))
}

// EvaluateOptions are the shared flags of evaluate.
type EvaluateOptions struct {
	Data, Where []string
	Plots       string
	JSON        bool
	Options     any
	Stdout      io.Writer
}

// Results are a model's figures on some data sets.
type Results struct {
	Names []string
	Sets  []*Figures
}

func (r *Results) add(name string, figures *Figures) {
	r.Names, r.Sets = append(r.Names, name), append(r.Sets, figures)
}

// joined returns a sole set's figures, or the means of several with each set's own under "sets".
func (r *Results) joined() *Figures {
	if len(r.Sets) == 1 {
		return r.Sets[0]
	}
	all, each := Combined(r.Sets), &Figures{}
	for i, name := range r.Names {
		each.Detail(name, r.Sets[i])
	}
	all.Detail("sets", each)
	return all
}

func writeJSON(w io.Writer, figures *Figures) error {
	text, err := figures.MarshalJSON()
	if err == nil {
		_, err = w.Write(append(text, '\n'))
	}
	return err
}

// Evaluate scores each data set and prints the figures.
func (l *Loaded) Evaluate(o EvaluateOptions) error {
	results, plotted, err := l.Score(o)
	if err != nil {
		return err
	}
	if o.Plots != "" && !plotted {
		cli.Warnf("a model of kind %s has no pictures of this data, so --plots wrote nothing", l.Kind.Name)
	}
	if o.JSON {
		return writeJSON(o.Stdout, results.joined())
	}
	return writeTable(o.Stdout, results.Names, results.Sets)
}

// Score scores each data set, and reports whether anything was written to o.Plots.
func (l *Loaded) Score(o EvaluateOptions) (results Results, plotted bool, err error) {
	defer device.Catch(&err)
	sets, err := ParseSets("--data", o.Data, "data")
	if err == nil {
		err = CheckReported("--data", sets, "")
	}
	if err != nil {
		return results, false, err
	}
	progress := cli.NewProgress("sets", int64(len(sets)))
	progress.Stop() // it only keeps the time; each set has a bar of its own
	existed := Exists(o.Plots)
	for _, set := range sets {
		e := &Evaluation{Job: l.Job, Options: o.Options, Data: Data{Path: set.Path, Original: set.Path, Where: o.Where}, Sets: len(sets), Plots: o.Plots}
		if o.Plots != "" {
			if len(sets) > 1 {
				e.Plots = filepath.Join(o.Plots, set.Name)
			}
			if err := os.MkdirAll(e.Plots, 0o777); err != nil {
				return results, false, durable.Explain(e.Plots, err)
			}
		}
		if err := l.Model.Evaluate(e); err != nil {
			return results, false, err
		}
		if files, _ := os.ReadDir(e.Plots); len(files) > 0 {
			plotted = true
		} else if e.Plots != o.Plots {
			_ = os.Remove(e.Plots)
		}
		e.explainNulls(set.Path)
		results.add(set.Name, &e.Figures)
	}
	if o.Plots != "" && !plotted && !existed {
		_ = os.Remove(o.Plots)
	}
	progress.Done("scored %s", l.Path)
	return results, plotted, nil
}

// explainNulls gives each reason once, with the figures that it concerns.
func (e *Evaluation) explainNulls(set string) {
	var reasons []string
	names := map[string][]string{}
	for _, g := range e.List {
		if g.Reason != "" && names[g.Reason] == nil {
			reasons = append(reasons, g.Reason)
		}
		names[g.Reason] = append(names[g.Reason], g.name)
	}
	for _, reason := range reasons {
		cli.Logf("%s: no %s: %s", set, strings.Join(names[reason], ", "), reason)
	}
}
