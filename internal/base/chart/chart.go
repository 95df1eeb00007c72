// Package chart draws figures as PNG files. A figure is plain data: panels of
// lines, points, histograms, heat maps and shaded spans. Values that an axis
// cannot show, such as NaN or zero on a logarithmic one, are left out.
package chart

import (
	"cmp"
	"errors"
	"fmt"
	"image/color"
	"image/png"
	"io"
	"math"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgimg"

	"github.com/millrace/millrace/internal/base/durable"
)

// Figure is a grid of panels, filled row by row.
type Figure struct {
	Panels        []Panel
	Columns       int // 1 if zero
	Width, Height int // of one panel in pixels; 640 by 400 if zero
}

// Panel is one pair of axes. Its layers are drawn in the order of its fields.
type Panel struct {
	Title      string
	X, Y       Axis
	Heat       *HeatMap
	Spans      []Span
	Histograms []Histogram
	Series     []Series

	counts countLayer // of Confusion
}

// Style is how a series is drawn.
type Style int

// The styles. A Dashed series is a grey guide, such as a diagonal or a threshold.
const (
	Line Style = iota
	Points
	LinePoints
	Dashed
	Bars // each pair of points is the two ends of an upright bar, as for a waveform
)

// Series is points (X[i], Y[i]). One with a name appears in the legend, and keeps its colour from panel to panel.
type Series struct {
	Name  string
	X, Y  []float64
	Style Style
	// Labels, if there are any, name the points. If they are few, the legend lists them.
	Labels []string
}

// Histogram counts values in equal bins. All of a panel's histograms span the same range.
type Histogram struct {
	Name    string
	Values  []float64
	Bins    int  // 50 if zero
	Density bool // scale to an area of 1
}

// Span shades the panel's whole height between two x values.
type Span struct{ From, To float64 }

// HeatMap shows Values[x*Rows+y], as frames of bands are stored, with y upwards.
// Its axes are linear.
type HeatMap struct {
	Values        []float32
	Columns, Rows int
	Width, Height float64 // what it covers from the origin, in axis units; Columns and Rows if zero
}

const (
	dpi   = 96
	pixel = vg.Inch / dpi
)

// Save publishes the figure at path, whole or not at all.
func (f Figure) Save(path string) error { return durable.Write(path, f.WritePNG) }

// WritePNG draws the figure.
func (f Figure) WritePNG(w io.Writer) error {
	if len(f.Panels) == 0 {
		return errors.New("a figure needs a panel")
	}
	columns := min(max(f.Columns, 1), len(f.Panels))
	rows := (len(f.Panels) + columns - 1) / columns
	plots := make([][]*plot.Plot, rows)
	for r := range plots {
		plots[r] = make([]*plot.Plot, columns)
	}
	given := colours{}
	for i, panel := range f.Panels {
		p, err := panel.plot(given)
		if err != nil {
			return fmt.Errorf("panel %q: %w", panel.Title, err)
		}
		plots[i/columns][i%columns] = p
	}
	width, height := columns*cmp.Or(f.Width, 640), rows*cmp.Or(f.Height, 400)
	canvas := vgimg.NewWith(vgimg.UseWH(vg.Length(width)*pixel, vg.Length(height)*pixel), vgimg.UseDPI(dpi))
	const pad = 12 * pixel
	tiles := draw.Tiles{Rows: rows, Cols: columns, PadX: 2 * pad, PadY: pad, PadTop: pad, PadBottom: pad, PadLeft: pad, PadRight: pad}
	for r, row := range plot.Align(plots, tiles, draw.New(canvas)) {
		for c, tile := range row {
			if plots[r][c] != nil {
				plots[r][c].Draw(tile)
			}
		}
	}
	return (&png.Encoder{CompressionLevel: png.BestSpeed}).Encode(w, canvas.Image())
}

func (panel Panel) plot(given colours) (*plot.Plot, error) {
	p := newPlot(panel.Title)
	if heat := panel.Heat; heat != nil {
		if heat.Columns < 0 || heat.Rows < 0 || len(heat.Values) != heat.Columns*heat.Rows {
			return nil, fmt.Errorf("a heat map of %d by %d has %d values", heat.Columns, heat.Rows, len(heat.Values))
		}
		p.Add(heatLayer{heat})
	} else if panel.counts != nil {
		panel.counts.add(p)
	} else {
		grid := plotter.NewGrid()
		grid.Vertical.Color, grid.Horizontal.Color = color.Gray{0xe4}, color.Gray{0xe4}
		p.Add(grid)
	}
	p.Add(spanLayer(panel.Spans))
	series := byLabel(panel.Series)
	var names []string
	for _, h := range panel.Histograms {
		names = append(names, h.Name)
	}
	for _, s := range series {
		if s.Style != Dashed {
			names = append(names, s.Name)
		}
	}
	assigned := given.assign(names)
	nextColour := func() (colour color.NRGBA) {
		colour, assigned = palette[assigned[0]], assigned[1:]
		return colour
	}
	var shown plotter.XYs
	low, high := histogramRange(panel.Histograms)
	for _, h := range panel.Histograms {
		fill := nextColour()
		fill.A = 0x90
		if bins := h.bins(low, high); bins != nil {
			bars := &plotter.Histogram{Bins: bins, FillColor: fill, LogY: panel.Y.Scale == Log}
			bars.Color = color.Transparent
			p.Add(bars)
			addLegend(p, h.Name, bars)
			for _, bin := range bins {
				if bin.Weight > 0 {
					shown = append(shown, plotter.XY{X: bin.Min, Y: bin.Weight}, plotter.XY{X: bin.Min, Y: bin.Weight / 8})
				}
			}
		}
	}
	for _, s := range series {
		if len(s.X) != len(s.Y) {
			return nil, fmt.Errorf("series %q has %d x and %d y values", s.Name, len(s.X), len(s.Y))
		}
		colour := color.NRGBA{0x80, 0x80, 0x80, 0xff}
		if s.Style != Dashed {
			colour = nextColour()
		}
		points := panel.visible(s)
		s.add(p, points, colour)
		shown = append(shown, points...)
	}
	panel.X.apply(&p.X, false)
	panel.Y.apply(&p.Y, panel.Heat == nil && len(panel.Histograms) == 0)
	placeLegend(p, shown)
	return p, nil
}

func newPlot(title string) *plot.Plot {
	sans := func(size font.Length) font.Font {
		return font.Font{Typeface: "Liberation", Variant: "Sans", Size: size}
	}
	p := plot.New()
	p.Title.Text, p.Title.TextStyle.Font, p.Title.Padding = title, sans(12), 4
	p.Legend.TextStyle.Font, p.Legend.Padding = sans(10), 2
	for _, axis := range []*plot.Axis{&p.X, &p.Y} {
		axis.Label.TextStyle.Font, axis.Tick.Label.Font = sans(10), sans(9)
		axis.Label.Padding, axis.Padding, axis.Tick.Length = 4, 2, 4
	}
	return p
}

// byLabel makes a series of each labelled point, unless they outnumber the colours.
func byLabel(all []Series) (series []Series) {
	for _, s := range all {
		if len(s.Labels) == 0 || len(s.Labels) > len(palette) {
			series = append(series, s)
			continue
		}
		for i, label := range s.Labels {
			series = append(series, Series{Name: fmt.Sprintf("%.24s", label), X: s.X[i : i+1], Y: s.Y[i : i+1], Style: s.Style})
		}
	}
	return series
}

// visible returns the points of s that both axes can show.
func (panel Panel) visible(s Series) plotter.XYs {
	points := make(plotter.XYs, 0, len(s.X))
	for i, x := range s.X {
		if panel.X.Scale.shows(x) && panel.Y.Scale.shows(s.Y[i]) {
			points = append(points, plotter.XY{X: x, Y: s.Y[i]})
		}
	}
	return points
}

func (s Series) add(p *plot.Plot, points plotter.XYs, colour color.Color) {
	if len(points) == 0 {
		return
	}
	if s.Style == Bars {
		p.Add(barLayer{points, colour})
		return
	}
	var samples []plot.Thumbnailer
	if s.Style != Points {
		line := &plotter.Line{XYs: points, LineStyle: draw.LineStyle{Color: colour, Width: 1.5 * pixel}}
		if s.Style == Dashed {
			line.Dashes, line.Width = []vg.Length{4, 3}, pixel
		}
		p.Add(line)
		samples = append(samples, line)
	}
	if s.Style == Points || s.Style == LinePoints || len(points) == 1 {
		dots := &plotter.Scatter{XYs: points, GlyphStyle: draw.GlyphStyle{Color: colour, Radius: 2.5 * pixel, Shape: draw.CircleGlyph{}}}
		p.Add(dots)
		samples = append(samples, dots)
	}
	addLegend(p, s.Name, samples...)
}

func addLegend(p *plot.Plot, name string, samples ...plot.Thumbnailer) {
	if name != "" {
		p.Legend.Add(name, samples...)
	}
}

// placeLegend chooses the corner that covers the fewest points, preferring the top right.
func placeLegend(p *plot.Plot, points plotter.XYs) {
	fewest := math.MaxInt
	for _, corner := range [][2]float64{{1, 1}, {0, 1}, {1, 0}, {0, 0}} {
		covered := 0
		for _, point := range points {
			if math.Abs(p.X.Norm(point.X)-corner[0]) < 0.3 && math.Abs(p.Y.Norm(point.Y)-corner[1]) < 0.25 {
				covered++
			}
		}
		if covered < fewest {
			fewest, p.Legend.Left, p.Legend.Top = covered, corner[0] == 0, corner[1] == 1
			p.Legend.XOffs, p.Legend.YOffs = vg.Length(4-8*corner[0]), vg.Length(4-8*corner[1])
		}
	}
}
