package model

import (
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/base/rng"
	"github.com/millrace/millrace/internal/base/simd"
	"github.com/millrace/millrace/internal/engine/nn"
	"github.com/millrace/millrace/internal/trainer/parallel"
)

// mismatch lists where a source and the network differ.
type mismatch struct {
	missing, unexpected, reshaped []string
	excused                       []string // differences that the model expects
}

func (m mismatch) lines() (lines []string) {
	for _, part := range []struct {
		what  string
		names []string
	}{{"missing", m.missing}, {"unexpected", m.unexpected}, {"reshaped", m.reshaped}} {
		if len(part.names) > 0 {
			lines = append(lines, fmt.Sprintf("  %s (%d): %s", part.what, len(part.names), some(part.names)))
		}
	}
	return lines
}

// fits reports whether the source can fill p, wholly or by its leading rows.
func (s *Source) fits(p *nn.Param) bool {
	t, ok := s.tensors[p.Name]
	want := p.Tensor.Shape()
	switch {
	case !ok:
		return false
	case slices.Equal(t.shape, want):
		return true
	case p.Tensor.Len() == 1: // programs store a single number as [] or as [1]
		return !slices.ContainsFunc(t.shape, func(size int) bool { return size != 1 })
	}
	return matchesAny(s.growing, p.Name) && len(t.shape) == len(want) && slices.Equal(t.shape[1:], want[1:])
}

// sourceOf returns the first source that can fill p, or nil.
func (s *Session) sourceOf(p *nn.Param) *Source {
	for _, source := range append([]*Source{s.From}, s.borrowed...) {
		if source != nil && source.fits(p) {
			return source
		}
	}
	return nil
}

func (s *Session) compare(source *Source) (m mismatch) {
	for _, p := range s.Net.Params {
		t, present := source.tensors[p.Name]
		shapes := fmt.Sprintf("%s %v, now %v", p.Name, t.shape, p.Tensor.Shape())
		switch {
		case source.fits(p):
			if p.Tensor.Len() > 1 && !slices.Equal(t.shape, p.Tensor.Shape()) {
				m.excused = append(m.excused, shapes)
			}
		case matchesAny(source.optional, p.Name):
			m.excused = append(m.excused, p.Name)
		case present:
			m.reshaped = append(m.reshaped, shapes)
		case source == s.From && s.sourceOf(p) == nil && !p.Integer: // older files have no counters
			m.missing = append(m.missing, p.Name)
		}
	}
	m.unexpected = slices.DeleteFunc(source.Names(), func(name string) bool { return s.Net.Param(name) != nil })
	return m
}

// CheckSources refuses or reports the differences between the network and its sources.
func (s *Session) CheckSources(strict bool, remedy string) error {
	for _, source := range s.borrowed {
		if m := s.compare(source); len(m.reshaped) > 0 {
			return fmt.Errorf("%s does not fit the model: %s", source.Path, some(m.reshaped))
		}
	}
	if s.From == nil {
		return nil
	}
	m := s.compare(s.From)
	if len(m.excused) > 0 && s.Job.Training {
		s.Log.Printf("starting afresh, wholly or in part: %s", some(m.excused))
	}
	lines := strings.Join(m.lines(), "\n")
	switch {
	case lines == "":
		return nil
	case !slices.ContainsFunc(s.Net.Params, s.From.fits):
		return fmt.Errorf("no tensor of %s fits this %s model:\n%s", s.From.Path, s.Kind.Name, lines)
	case strict:
		return fmt.Errorf("the tensors of %s are not the model's:\n%s\n%s", s.From.Path, lines, remedy)
	}
	s.Log.Printf("warning: loading what fits of %s:\n%s", s.From.Path, lines)
	s.Log.File.Printf("in full: missing %q; unexpected %q; reshaped %q", m.missing, m.unexpected, m.reshaped)
	return nil
}

// Fill gives every tensor its values, from a source or else from the seed.
func (s *Session) Fill() error {
	key := rng.Seed(s.Settings.Seed).Named("init")
	s.Origins = map[string]origin{}
	for _, p := range s.Net.Params {
		if p.Stored {
			continue
		}
		p.Arena.Written(false)
		source := s.sourceOf(p)
		if source == nil || !source.covers(p) {
			p.EachInitial(key, func(start int, values []float32) { s.upload(s.Layout.Held(p.Arena), p.Offset+start, values) })
		}
		if source != nil {
			if err := s.copyIn(p, source); err != nil {
				return err
			}
		}
	}
	return s.Layout.Start()
}

// covers reports whether a source that fits p has just as many elements for it.
func (s *Source) covers(p *nn.Param) bool {
	return p.Tensor.Len() == 1 && s.Dim(p.Name, 0) <= 1 || slices.Equal(s.Shape(p.Name), p.Tensor.Shape())
}

func (s *Session) copyIn(p *nn.Param, source *Source) error {
	t := source.tensors[p.Name]
	if err := source.checkUnchanged(t); err != nil {
		return err
	}
	for start, values := range t.pieces {
		if !p.Frozen && !simd.AllFinite(values) {
			return notFinite(source, p)
		}
		if room := p.Tensor.Len() - start; room > 0 {
			s.upload(s.Layout.Held(p.Arena), p.Offset+start, values[:min(room, len(values))])
		}
	}
	if from := t.origin; s.Job.Training && !s.Settings.SaveFrozen && p.Frozen && !p.State && from.Path != "" && source.covers(p) {
		if from.XXH3 == "" {
			from.XXH3 = t.checksum()
		}
		s.Origins[p.Name] = from
	}
	return nil
}

func notFinite(source *Source, p *nn.Param) error {
	return fmt.Errorf("%s: the tensor %s holds NaN or infinity; use an earlier checkpoint", source.Path, p.Name)
}

// upload copies to a piece what it holds of values, which start at offset in its arena.
func (s *Session) upload(piece parallel.Piece, offset int, values []float32) {
	if part, start := piece.Part(offset, offset+len(values)); !part.Empty() {
		s.Device.Upload(part, values[start-offset:][:part.Len])
	}
}
