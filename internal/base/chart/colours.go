package chart

import (
	"image/color"
	"slices"
)

// palette is Okabe and Ito's, which stays distinct with any colour vision.
var palette = []color.NRGBA{
	{0x00, 0x72, 0xb2, 0xff}, {0xd5, 0x5e, 0x00, 0xff}, {0x00, 0x9e, 0x73, 0xff}, {0xcc, 0x79, 0xa7, 0xff},
	{0xe6, 0x9f, 0x00, 0xff}, {0x56, 0xb4, 0xe9, 0xff}, {0x00, 0x00, 0x00, 0xff},
}

// colours remembers each name's place in the palette from one panel of a figure to the next.
type colours map[string]int

// assign gives a panel's layers their places. A name keeps the one that it had, unless another name of this panel
// has it too. The rest take the places that the panel has used least, beginning after those of earlier names.
func (c colours) assign(names []string) []int {
	here, uses := map[string]int{}, make([]int, len(palette))
	for _, name := range names {
		if place, known := c[name]; known && uses[place] == 0 {
			here[name], uses[place] = place, 1
		}
	}
	places, next := make([]int, len(names)), len(c)
	for i, name := range names {
		place, placed := here[name]
		if !placed {
			for uses[next%len(palette)] > slices.Min(uses) {
				next++
			}
			place = next % len(palette)
			uses[place]++
		}
		if places[i] = place; name == "" {
			continue
		}
		here[name] = place
		if _, known := c[name]; !known {
			c[name] = place
		}
	}
	return places
}
