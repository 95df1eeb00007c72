package chart

import (
	"bytes"
	"image"
	"image/color"
	"image/draw"
	"image/png"
	"math"
	"os"
	"slices"
	"strings"
	"testing"
)

func render(t *testing.T, f Figure) image.Image {
	t.Helper()
	var out bytes.Buffer
	if err := f.WritePNG(&out); err != nil {
		t.Fatal(err)
	}
	picture, err := png.Decode(&out)
	if err != nil {
		t.Fatal(err)
	}
	return picture
}

// centreOf returns the mean position of the pixels of one colour, and their number.
func centreOf(picture image.Image, want color.NRGBA) (x, y, n int) {
	for py := range picture.Bounds().Dy() {
		for px := range picture.Bounds().Dx() {
			if color.NRGBAModel.Convert(picture.At(px, py)) == want {
				x, y, n = x+px, y+py, n+1
			}
		}
	}
	return x / max(n, 1), y / max(n, 1), n
}

func TestALabelKeepsItsColourInEveryPanel(t *testing.T) {
	both := Series{X: []float64{0, 1}, Y: []float64{0, 1}, Style: Points, Labels: []string{"a", "b"}}
	second := Series{X: []float64{1}, Y: []float64{1}, Style: Points, Labels: []string{"b"}}
	picture := render(t, Figure{Columns: 2, Panels: []Panel{{Series: []Series{both}}, {Series: []Series{second}}}})
	right := image.NewRGBA(image.Rect(0, 0, 640, 400))
	draw.Draw(right, right.Rect, picture, image.Pt(640, 0), draw.Src)
	_, _, first := centreOf(right, palette[0])
	if _, _, own := centreOf(right, palette[1]); own == 0 || first > 0 {
		t.Errorf("b has %d pixels of its own colour, and %d of a's", own, first)
	}
}

func TestAPanelRepeatsNoColourWhileOthersAreFree(t *testing.T) {
	figure := colours{}
	figure.assign(strings.Fields("a b c d e f g"))
	figure.assign([]string{"h"}) // which must share a colour with one of those
	for _, names := range []string{"i a", "i j b", "a h", "a b c d e f h"} {
		got := figure.assign(strings.Fields(names))
		if len(slices.Compact(slices.Sorted(slices.Values(got)))) != len(got) {
			t.Errorf("%s have the colours %v", names, got)
		}
	}
	if got := figure.assign([]string{"g", "a", "g"}); !slices.Equal(got, []int{6, 0, 6}) {
		t.Errorf("g, a and g now have the colours %v", got)
	}
}

// Set MILLRACE_GALLERY to a file name to look at the figure.
func TestEveryLayer(t *testing.T) {
	var steps, loss, alarms, misses, same, different []float64
	heat := &HeatMap{Columns: 300, Rows: 40, Width: 3}
	for i := range 300 {
		x := float64(i)
		steps, loss = append(steps, 10*x), append(loss, 1+9/(1+x/9)+math.Sin(x)/9)
		alarms, misses = append(alarms, Probit.inverse(x/100-3)), append(misses, Probit.inverse(-x/100))
		same, different = append(same, 0.6+math.Sin(x)*math.Cos(x*x)/3), append(different, math.Sin(x)*math.Cos(x*x)/2)
		for band := range 40 {
			heat.Values = append(heat.Values, float32(math.Exp(-math.Pow(float64(band)-x/8, 2)/9)))
		}
	}
	figure := Figure{Columns: 2, Width: 500, Height: 320, Panels: []Panel{
		{Title: "loss", X: Axis{Label: "step"}, Y: Axis{Scale: Log}, Spans: []Span{{500, 900}}, Series: []Series{
			{Name: "train", X: steps, Y: loss}, {Name: "val", X: []float64{0, 1000, 2990}, Y: []float64{10, 2.2, 1.6}, Style: LinePoints}}},
		{Title: "DET", X: Axis{Label: "false alarms (%)", Scale: Probit}, Y: Axis{Label: "misses (%)", Scale: Probit}, Series: []Series{
			{X: alarms, Y: misses}, {X: []float64{0.002, 0.5}, Y: []float64{0.002, 0.5}, Style: Dashed}}},
		{Title: "scores", Histograms: []Histogram{{Name: "same", Values: same}, {Name: "different", Values: different}}},
		{Title: "alignment", X: Axis{Label: "seconds"}, Heat: heat},
		{Title: "scatter", Series: []Series{{X: same, Y: different, Style: Points}}},
	}}
	if size := render(t, figure).Bounds().Size(); size != image.Pt(1000, 960) {
		t.Errorf("size %v", size)
	}
	if path := os.Getenv("MILLRACE_GALLERY"); path != "" {
		if err := figure.Save(path); err != nil {
			t.Fatal(err)
		}
	}
}

func TestScalesPlacePoints(t *testing.T) {
	// Each value lies at the middle of its axis.
	middles := map[float64]Axis{5: {Min: 0, Max: 10}, 10: {Scale: Log, Min: 1, Max: 100}, 0.158655: {Scale: Probit, Min: 0.02275, Max: 0.5}}
	var places []int
	for value, axis := range middles {
		axis.Ticks = []Tick{{value, "middle"}}
		x, _, n := centreOf(render(t, Figure{Width: 300, Height: 120, Panels: []Panel{{X: axis, Series: []Series{{X: []float64{value}, Y: []float64{1}}}}}}), palette[0])
		if n == 0 {
			t.Fatalf("%+v: no point drawn", axis)
		}
		places = append(places, x)
	}
	if slices.Max(places)-slices.Min(places) > 1 {
		t.Errorf("the middles are at pixels %v", places)
	}
}

func TestHeatMapHasFirstBandAtTheBottom(t *testing.T) {
	lastFrameFirstBand := &HeatMap{Columns: 3, Rows: 2, Values: []float32{0, 0, 0, 0, 1, 0}}
	x, y, n := centreOf(render(t, Figure{Width: 200, Height: 200, Panels: []Panel{{Heat: lastFrameFirstBand}}}), heatColour(1))
	if n == 0 || x < 140 || y < 110 {
		t.Errorf("%d bright pixels around (%d, %d)", n, x, y)
	}
}

func TestAwkwardValuesStillDraw(t *testing.T) {
	nan, inf := math.NaN(), math.Inf(1)
	for _, values := range [][]float64{nil, {0}, {nan, inf, -inf}, {0.5, 0.5}, {1, 1 + 1e-15}, {0, 5e-324}, {-1e308, 1e308}, {-1, 0, 1e-9, 1e30}} {
		figure := Figure{Width: 160, Height: 100}
		for _, scale := range []Scale{Linear, Log, Probit} {
			figure.Panels = append(figure.Panels, Panel{X: Axis{Scale: scale}, Y: Axis{Scale: scale}, Series: []Series{{Name: "s", X: values, Y: values}}})
		}
		heat := &HeatMap{Columns: len(values), Rows: 1}
		for _, v := range values {
			heat.Values = append(heat.Values, float32(v))
		}
		histograms := []Histogram{{Values: values}}
		figure.Panels = append(figure.Panels, Panel{Histograms: histograms}, Panel{Histograms: histograms, Y: Axis{Scale: Log}}, Panel{Heat: heat})
		if height := render(t, figure).Bounds().Dy(); height != 600 {
			t.Errorf("%v: height %d", values, height)
		}
	}
}

func TestTickLabels(t *testing.T) {
	for _, c := range []struct {
		scale     Scale
		low, high float64
		want      []string
	}{
		{Linear, -0.21, 0.3, []string{"-0.2", "-0.1", "0", "0.1", "0.2", "0.3"}},
		{Log, 1e-6, 0.011, []string{"1e-06", "1e-05", "0.0001", "0.001", "0.01"}},
		{Probit, 0.01, 0.2, []string{"1", "2", "5", "10", "20"}},
	} {
		var got []string
		for _, tick := range c.scale.ticks(c.low, c.high) {
			got = append(got, tick.Label)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%v to %v: %v, want %v", c.low, c.high, got, c.want)
		}
	}
}
