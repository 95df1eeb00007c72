package events

import (
	"cmp"
	"math"

	"github.com/millrace/millrace/internal/base/chart"
	"github.com/millrace/millrace/internal/data/eventdata"
)

// topKs are the k of top-k accuracy.
var topKs = [...]int{1, 5, 10}

// tally is the events that rates promised over a stretch of time, and those that came.
type tally struct{ days, expected, observed float64 }

// calibration compares the rates at the end of each day that has a token with the events
// of the next such day.
type calibration struct {
	event  []bool // by id: it is counted
	byCode []tally
	byRate [256]tally      // by the rate's binary exponent
	top    [len(topKs)]int // the events that were among the k with the highest rates
	ranked int             // out of so many
}

func newCalibration(event []bool) *calibration {
	return &calibration{event: event, byCode: make([]tally, len(event))}
}

func exponent(rate float32) uint8 { return uint8(math.Float32bits(rate) >> 23) }

func (c *calibration) add(p prediction) {
	if len(p.hazards) > 0 {
		c.addMixture(p)
		return
	}
	for t := p.first; t < len(p.tokens); t++ {
		from, next := p.source(t, 0), p.tokens[t]
		if from < 0 {
			continue
		}
		rates := p.rates[from*len(c.event):][:len(c.event)]
		if from == t-1 {
			days := next.age - p.tokens[from].age
			for id, rate := range rates {
				if c.event[id] {
					c.expect(id, rate, days, float64(rate)*days)
				}
			}
		}
		if c.event[next.id] {
			c.observe(rates, next.id)
			c.rank(rates, next.id)
		}
	}
}

// addMixture compares each event, of the same day too, with the chances of the days up to it.
func (c *calibration) addMixture(p prediction) {
	size, weights := len(c.event), make([]float64, len(p.hazards[0].totals))
	for t := p.first; t < len(p.tokens); t++ {
		h, rates, next := &p.hazards[t-1], p.rates[(t-1)*size:][:size], p.tokens[t]
		days := next.age - p.tokens[t-1].age
		if c.event[next.id] {
			days++
			c.observe(rates, next.id)
			if from := p.source(t, 0); from >= 0 {
				c.rank(p.rates[from*size:][:size], next.id)
			}
		}
		h.exposure(days, weights)
		for id, rate := range rates {
			if c.event[id] {
				c.expect(id, rate, days, h.of(int32(id), weights))
			}
		}
	}
}

func (c *calibration) expect(id int, rate float32, days, expected float64) {
	bin := &c.byRate[exponent(rate)]
	bin.days, bin.expected = bin.days+days, bin.expected+expected
	c.byCode[id].expected += expected
}

func (c *calibration) observe(rates []float32, id int32) {
	c.byRate[exponent(rates[id])].observed++
	c.byCode[id].observed++
}

func (c *calibration) rank(rates []float32, id int32) {
	c.ranked++
	place := 0 // ties count against it
	for other, rate := range rates {
		if c.event[other] && !(rate < rates[id]) {
			place++
		}
	}
	for i, k := range topKs {
		if place <= k {
			c.top[i]++
		}
	}
}

func (c *calibration) total() (all tally) {
	for _, t := range c.byCode {
		all.expected, all.observed = all.expected+t.expected, all.observed+t.observed
	}
	return all
}

// figure plots what came against what was promised, by rate and by code. Some event must have come.
func (c *calibration) figure(v *eventdata.Vocabulary) chart.Figure {
	panel := func(title, x, y string, style chart.Style, tallies []tally, scale func(tally) float64) chart.Panel {
		points, low, high := chart.Series{Style: style}, math.Inf(1), 0.0
		for id, t := range tallies {
			if t.observed > 0 && t.expected > 0 {
				if style == chart.Points {
					points.Labels = append(points.Labels, cmp.Or(v.Codes[id].Name, v.Codes[id].Code))
				}
				x, y := t.expected*scale(t), t.observed*scale(t)
				points.X, points.Y, low, high = append(points.X, x), append(points.Y, y), min(low, x, y), max(high, x, y)
			}
		}
		diagonal := chart.Series{X: []float64{low, high}, Y: []float64{low, high}, Style: chart.Dashed}
		return chart.Panel{Title: title, X: chart.Axis{Label: x, Scale: chart.Log}, Y: chart.Axis{Label: y, Scale: chart.Log}, Series: []chart.Series{diagonal, points}}
	}
	return chart.Figure{Columns: 2, Width: 480, Height: 440, Panels: []chart.Panel{
		panel("Calibration by predicted rate", "predicted events a year", "observed events a year", chart.LinePoints, c.byRate[:], func(t tally) float64 { return daysPerYear / t.days }),
		panel("Calibration by code", "expected events", "observed events", chart.Points, c.byCode, func(tally) float64 { return 1 }),
	}}
}
