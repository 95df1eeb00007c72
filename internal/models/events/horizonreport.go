package events

import (
	"cmp"
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"

	"github.com/millrace/millrace/internal/base/chart"
	"github.com/millrace/millrace/internal/base/cli"
	"github.com/millrace/millrace/internal/trainer/model"
)

// reportHorizons sets each horizon's means over the outcomes with at least that many cases and controls, and writes the tables and pictures.
func reportHorizons(e *model.Evaluation, q *question, byHorizon [][]*horizonRow, least int) error {
	all := append([]*horizonRow{}, slices.Concat(byHorizon...)...)
	for h, rows := range byHorizon {
		whyNot := fmt.Sprintf("no code has %s and as many controls within the horizon", cli.Count(least, "case"))
		if len(q.outcomes) == 0 {
			whyNot = "no code is common enough; name some with --codes, or lower --min-count"
		} else if len(rows) == 0 {
			whyNot = "nobody is followed from the index time to the horizon"
		}
		rows = slices.DeleteFunc(rows, func(r *horizonRow) bool {
			return min(r.Cases, r.Subjects-r.Censored-r.Cases) < least
		})
		byHorizon[h] = rows
		if noisy := slices.DeleteFunc(slices.Clone(rows), func(r *horizonRow) bool { return !(r.NoiseShare > 0.1) }); len(noisy) > 0 {
			e.Warnf("for %s within %s, such as %q, simulation noise is over a tenth of the risks' variance, which worsens the AUC and the Brier score; raise --paths from %d",
				cli.Count(len(noisy), "code"), years(q.horizons[h]), noisy[0].Code, q.paths)
		}
		named := func(name string) string { return fmt.Sprintf("%s_%gy", name, q.horizons[h]) }
		sum := func(of func(*horizonRow) known) (total float64) {
			for _, r := range rows {
				total += float64(of(r))
			}
			return total
		}
		set := func(name string, of func(*horizonRow) known, over float64) {
			if e.Set(named(name), sum(of)/over); len(rows) == 0 {
				e.Null(named(name), whyNot)
			}
		}
		n, expected := float64(len(rows)), sum(func(r *horizonRow) known { return r.Predicted * known(r.Subjects) })
		interval := func(name string, over float64, of func(*horizonRow) [3]known) {
			for i, suffix := range []string{"", "_low", "_high"} {
				if i == 0 || len(q.outcomes) == 1 && n > 0 { // a mean of intervals is none
					set(name+suffix, func(r *horizonRow) known { return of(r)[i] }, over)
				}
			}
		}
		interval("auc", n, func(r *horizonRow) [3]known { return [3]known{r.AUC, r.AUCLow, r.AUCHigh} })
		set("auc_baseline", func(r *horizonRow) known { return r.AUCBaseline }, n)
		interval("brier", n, func(r *horizonRow) [3]known { return [3]known{r.Brier, r.BrierLow, r.BrierHigh} })
		set("brier_baseline", func(r *horizonRow) known { return r.BrierBaseline }, n)
		interval("observed_over_expected", expected, func(r *horizonRow) [3]known {
			return [3]known{r.Observed * known(r.Subjects), r.ObservedLow * known(r.Subjects), r.ObservedHigh * known(r.Subjects)}
		})
		e.Count(named("codes"), len(rows))
	}
	e.Detail("horizons", all)
	if e.Plots == "" {
		return nil
	}
	if err := writeHorizonTables(e.Plots, all); err != nil {
		return err
	}
	calibration, areas := chart.Figure{Columns: 3, Width: 380, Height: 350}, chart.Figure{Columns: 3, Width: 480, Height: 440}
	for h, rows := range byHorizon {
		if len(rows) == 0 {
			continue
		}
		points := chart.Series{Style: chart.Points}
		for _, r := range rows {
			points.X, points.Y = append(points.X, float64(r.AUCBaseline)), append(points.Y, float64(r.AUC))
			points.Labels = append(points.Labels, cmp.Or(r.Name, r.Code))
		}
		areas.Panels = append(areas.Panels, aucPanel(fmt.Sprintf("AUC of each code within %s", years(q.horizons[h])), points))
		slices.SortStableFunc(rows, func(a, b *horizonRow) int { return cmp.Compare(b.Cases, a.Cases) })
		for _, r := range rows[:min(len(rows), max(1, mostPanels/len(byHorizon)))] {
			calibration.Panels = append(calibration.Panels, r.calibrationPanel())
		}
	}
	if len(areas.Panels) == 0 {
		return nil
	}
	return cmp.Or(e.Plot("horizon-calibration", calibration), e.Plot("horizon-auc", areas))
}

// mostPanels bounds the picture of calibration, which takes the codes with the most cases.
const mostPanels = 12

func years(n float64) string {
	if n == 1 {
		return "1 year"
	}
	return fmt.Sprintf("%g years", n)
}

func (r *horizonRow) calibrationPanel() chart.Panel {
	points, top := chart.Series{Style: chart.Points}, 0.0
	var bars []chart.Series
	for _, g := range r.groups {
		points.X, points.Y, top = append(points.X, g.Predicted), append(points.Y, g.Observed.Value), max(top, g.Predicted)
		if low, high := g.Observed.LogInterval(); g.Observed.Value > 0 {
			bars, top = append(bars, chart.Series{X: []float64{g.Predicted, g.Predicted}, Y: []float64{low, high}, Style: chart.Dashed}), max(top, high)
		}
	}
	return chart.Panel{
		Title: fmt.Sprintf("%.24s within %s", cmp.Or(r.Name, r.Code), years(r.Horizon)),
		X:     chart.Axis{Label: "predicted risk"}, Y: chart.Axis{Label: "observed risk, with 95% interval"},
		Series: append(bars, chart.Series{X: []float64{0, top}, Y: []float64{0, top}, Style: chart.Dashed}, points),
	}
}

// cells returns the names that JSON has for a struct's fields, and their values as a table has them.
func cells(row any) (names, values []string) {
	v := reflect.Indirect(reflect.ValueOf(row))
	for i := range v.NumField() {
		if name := v.Type().Field(i).Tag.Get("json"); name != "" {
			text := fmt.Sprint(v.Field(i))
			if v.Field(i).CanFloat() {
				text = number(v.Field(i).Float())
			}
			names, values = append(names, name), append(values, text)
		}
	}
	return names, values
}

func writeHorizonTables(dir string, rows []*horizonRow) error {
	header, _ := cells(horizonRow{})
	figures, groups := [][]string{header}, [][]string{{"code", "name", "horizon", "subjects", "predicted", "observed", "observed_low", "observed_high"}}
	for _, r := range rows {
		_, values := cells(r)
		figures = append(figures, values)
		for _, g := range r.groups {
			low, high := g.Observed.LogInterval()
			groups = append(groups, []string{r.Code, r.Name, number(r.Horizon), strconv.Itoa(g.Subjects), number(g.Predicted), number(g.Observed.Value), number(low), number(high)})
		}
	}
	return cmp.Or(writeCSV(filepath.Join(dir, "horizon.csv"), figures), writeCSV(filepath.Join(dir, "horizon-calibration.csv"), groups))
}
