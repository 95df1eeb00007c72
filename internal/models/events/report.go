package events

import (
	"cmp"
	"fmt"
	"io"
	"path/filepath"
	"strconv"

	"github.com/millrace/millrace/internal/base/chart"
	"github.com/millrace/millrace/internal/base/durable"
	"github.com/millrace/millrace/internal/format/table"
	"github.com/millrace/millrace/internal/models/events/auc"
	"github.com/millrace/millrace/internal/trainer/model"
)

// aucRow is a code's AUC over some of its groups.
type aucRow struct {
	Code     string  `json:"code"`
	Name     string  `json:"name"`
	Cases    int     `json:"cases"`
	Controls int     `json:"controls"`
	AUC      float64 `json:"auc"`
	Low      float64 `json:"low"`
	High     float64 `json:"high"`
	Baseline float64 `json:"baseline"`
}

var aucColumns = []string{"code", "name", "cases", "controls", "auc", "low", "high", "baseline"}

func (m *Model) aucRow(id int, groups ...groupResult) aucRow {
	row := aucRow{Code: m.vocabulary.Codes[id].Code, Name: m.vocabulary.Codes[id].Name}
	var models, baselines []auc.Estimate
	for _, g := range groups {
		row.Cases, row.Controls = row.Cases+g.cases, row.Controls+g.controls
		models, baselines = append(models, g.model), append(baselines, g.baseline)
	}
	mean := auc.Mean(models)
	row.AUC, row.Baseline = mean.Area, auc.Mean(baselines).Area
	row.Low, row.High = mean.Interval()
	return row
}

// number words a figure for a table, in which one that does not exist is empty.
func number(x float64) string {
	if !model.Finite(x) {
		return ""
	}
	return strconv.FormatFloat(x, 'g', 6, 64)
}

func (r aucRow) fields(more ...string) []string {
	return append([]string{r.Code, r.Name, strconv.Itoa(r.Cases), strconv.Itoa(r.Controls), number(r.AUC), number(r.Low), number(r.High), number(r.Baseline)}, more...)
}

// report adds the figures of a scoring to e, and writes its tables and pictures.
func (m *Model) report(e *model.Evaluation, s *scoring, results []codeResult, whyNoAUC string) error {
	total := s.calibration.total()
	set := func(name string, value float64, known bool, whyNot string) {
		if e.Set(name, value); !known {
			e.Null(name, whyNot)
		}
	}
	const noEvents = "no event comes after an earlier day of its subject"
	for i, k := range topKs {
		set(fmt.Sprint("top_", k), float64(s.calibration.top[i])/float64(s.calibration.ranked), s.calibration.ranked > 0, noEvents)
	}
	set("observed_over_expected", total.observed/total.expected, total.observed > 0, noEvents)

	rows, points := []aucRow{}, chart.Series{Style: chart.Points}
	var areas, baselines float64
	for _, r := range results {
		row := m.aucRow(r.id, r.groups...)
		rows, areas, baselines = append(rows, row), areas+row.AUC, baselines+row.Baseline
		points.X, points.Y = append(points.X, row.Baseline), append(points.Y, row.AUC)
		points.Labels = append(points.Labels, cmp.Or(row.Name, row.Code))
	}
	set("auc", areas/float64(len(rows)), len(rows) > 0, whyNoAUC)
	set("auc_baseline", baselines/float64(len(rows)), len(rows) > 0, "there is no auc")
	e.Count("auc_codes", len(rows))
	e.Detail("codes", rows)

	if e.Plots == "" {
		return nil
	}
	if err := m.writeTables(e.Plots, s, results); err != nil || total.observed == 0 {
		return err
	}
	if err := e.Plot("calibration", s.calibration.figure(m.vocabulary)); err != nil || len(rows) == 0 {
		return err
	}
	return e.Plot("auc", chart.Figure{Width: 480, Height: 440, Panels: []chart.Panel{aucPanel("AUC of each code", points)}})
}

func aucPanel(title string, points chart.Series) chart.Panel {
	return chart.Panel{
		Title: title, X: chart.Axis{Label: "from age and sex", Max: 1}, Y: chart.Axis{Label: "from the model", Max: 1},
		Series: []chart.Series{{X: []float64{0, 1}, Y: []float64{0, 1}, Style: chart.Dashed}, points},
	}
}

func (m *Model) writeTables(dir string, s *scoring, results []codeResult) error {
	header := func(more ...string) [][]string {
		return [][]string{append(aucColumns[:len(aucColumns):len(aucColumns)], more...)}
	}
	codes, groups := header("observed", "expected"), header("sex", "age_from", "age_to")
	age := func(band int) string { return number((s.from + float64(band)*s.width) / daysPerYear) }
	for _, r := range results {
		counted := s.calibration.byCode[r.id]
		codes = append(codes, m.aucRow(r.id, r.groups...).fields(table.Number(counted.observed), number(counted.expected)))
		for _, g := range r.groups {
			sex := ""
			if g.sex < len(s.sexes) {
				sex = m.vocabulary.Codes[s.sexes[g.sex]].Label()
			}
			groups = append(groups, m.aucRow(r.id, g).fields(sex, age(g.band), age(g.band+1)))
		}
	}
	if err := writeCSV(filepath.Join(dir, "auc.csv"), codes); err != nil {
		return err
	}
	return writeCSV(filepath.Join(dir, "auc-groups.csv"), groups)
}

func writeCSV(path string, rows [][]string) error {
	return durable.Write(path, func(out io.Writer) error {
		w := table.NewWriter(out)
		for _, row := range rows {
			if err := w.Write(row...); err != nil {
				return err
			}
		}
		return w.Flush()
	})
}
