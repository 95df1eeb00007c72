package frontend

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/zeebo/xxh3"

	"github.com/millrace/millrace/internal/base/mem"
	"github.com/millrace/millrace/internal/base/simd"
	"github.com/millrace/millrace/internal/data/augment"
	"github.com/millrace/millrace/pkg/audio"
	"github.com/millrace/millrace/pkg/dsp"
	"github.com/millrace/millrace/pkg/shard"
)

// heldSamples is how much raw audio Recordings keep in memory: 1 GiB.
var heldSamples = 1 << 28

// Recordings are an input's audio with random access, as augment.Sounds. Nothing is written:
// a set is read in place, and files that do not fit in memory are read again for each excerpt.
type Recordings struct {
	Schema shard.Schema
	digest string
	rows   []recording

	set   *shard.Set
	trims sync.Pool // of *[]*dsp.Trimmer, which a set's rows still need
}

type recording struct {
	label   string
	index   int        // in the set
	row     *shard.Row // otherwise; without its audio if that is not held
	samples int
	channel int
}

// OpenRecordings opens an input as these settings' trim leaves it. A row for which the optional
// flaw gives a reason is skipped, and counts as unusable.
func (s Settings) OpenRecordings(ctx context.Context, in Input, flaw func(*shard.Row) string) (*Recordings, error) {
	source, err := Open(in)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	if !source.Schema.Audio {
		return nil, fmt.Errorf("%s has no audio column; give the audio, what trim wrote, or features made with mels --keep-audio", in.Paths[0])
	}
	if flaw == nil {
		flaw = func(*shard.Row) string { return "" }
	}
	r := &Recordings{Schema: source.Schema}
	if len(in.Paths) == 1 && len(in.Where) == 0 && IsStored(in.Paths[0]) {
		err = r.index(source.input, s.Trim, flaw)
	} else {
		err = r.read(ctx, source, s.Trim, flaw)
	}
	if err != nil {
		_ = r.Close()
		return nil, err
	}
	return r, nil
}

// stillToTrim returns the passes of trim that rows of a schema have not had.
func stillToTrim(name string, schema shard.Schema, trims []dsp.TrimSettings) ([]dsp.TrimSettings, error) {
	found, err := SettingsOf(schema)
	done := len(found.Trim)
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s: %w", name, err)
	case len(trims) > 0 && (done > len(trims) || !slices.Equal(found.Trim, trims[:done])):
		return nil, Settings{Trim: trims}.compare(name, Settings{Trim: found.Trim})
	}
	return trims[min(done, len(trims)):], nil
}

func (r *Recordings) index(in Input, trims []dsp.TrimSettings, flaw func(*shard.Row) string) (err error) {
	if trims, err = stillToTrim(in.Paths[0], r.Schema, trims); err != nil {
		return err
	}
	r.trims.New = func() any {
		trimmers := make([]*dsp.Trimmer, len(trims))
		for i, settings := range trims {
			trimmers[i], _ = dsp.NewTrimmer(settings) // validated below
		}
		return &trimmers
	}
	for _, settings := range trims {
		if err := settings.Validate(); err != nil {
			return err
		}
	}
	if r.set, err = shard.Open(in.Paths[0]); err != nil {
		return err
	}
	r.digest = r.set.Digest()
	err = r.set.Index(func(i int, row *shard.Row) error {
		reason := "it holds no samples, or has no usable sample_rate"
		if len(row.Audio) > 0 && row.SampleRate >= 1 && row.SampleRate <= dsp.MaxRate {
			reason = flaw(row)
		}
		if reason == "" {
			r.rows = append(r.rows, recording{label: row.Label, index: i, samples: len(row.Audio)})
		} else {
			in.Warn("skipped %s: %s", row.ID, reason)
		}
		return nil
	})
	if err != nil {
		return err
	} else if len(r.rows) == 0 {
		return fmt.Errorf("%s has no usable row", in.Paths[0])
	}
	return in.MaxSkipped.check(r.set.Len()-len(r.rows), r.set.Len(), r.set.Len())
}

// vetting is the stage that skips the rows in which it finds a flaw.
type vetting func(*shard.Row) string

func (flaw vetting) bind(in shard.Schema) (shard.Schema, func() worker, error) {
	return in, func() worker {
		return func(out []shard.Row, row shard.Row, _ *memory) ([]shard.Row, error) {
			if reason := flaw(&row); reason != "" {
				return out, unusable(reason)
			}
			return append(out, row), nil
		}
	}, nil
}

func (r *Recordings) read(ctx context.Context, source *Source, trims []dsp.TrimSettings, flaw vetting) error {
	trims, err := stillToTrim(fmt.Sprint(source.input.Paths), r.Schema, trims)
	if err != nil {
		return err
	}
	var stages []Stage
	for _, trim := range trims {
		stages = append(stages, Trim{trim})
	}
	plan, err := source.Through(append(stages, flaw)...)
	if err != nil {
		return err
	}
	var channels sync.Map // by id, for clips that are files
	units := source.units
	source.units = func(ctx context.Context, send func(unit) error) error {
		return units(ctx, func(u unit) error {
			if u.clip != nil {
				channels.Store(u.clip.ID, source.channelOf(u.clip))
			}
			return send(u)
		})
	}
	held, sum := 0, xxh3.New()
	_, err = plan.Run(ctx, func(row *shard.Row) error {
		fmt.Fprintf(sum, "%q %q %d %x", row.Label, row.Text, row.SampleRate, xxh3.Hash(mem.View[byte](row.Audio)))
		kept := recording{label: row.Label, samples: len(row.Audio), row: &shard.Row{
			ID: row.ID, Path: row.Path, Label: row.Label, Text: row.Text,
			SampleRate: row.SampleRate, Spans: slices.Clone(row.Spans), Strings: slices.Clone(row.Strings),
		}}
		channel, isFile := channels.LoadAndDelete(row.ID)
		if held += len(row.Audio); held <= heldSamples {
			kept.row.Audio = slices.Clone(row.Audio)
		} else if _, err := audio.Stat(row.Path); err != nil || !isFile {
			return fmt.Errorf("%s is not a file of its own, and there is too much audio to keep in memory; store it with trim -o DIR, and give that", row.ID)
		} else {
			kept.channel = channel.(int)
		}
		r.rows = append(r.rows, kept)
		return nil
	})
	r.digest = fmt.Sprintf("%x", sum.Sum128().Bytes())
	return err
}

// Len returns the number of recordings.
func (r *Recordings) Len() int { return len(r.rows) }

// Digest identifies the contents, wherever they lie.
func (r *Recordings) Digest() string { return r.digest }

// Label returns that of recording i.
func (r *Recordings) Label(i int) string { return r.rows[i].label }

// Samples returns the length of recording i, before any trim that a set still needs.
func (r *Recordings) Samples(i int) int { return r.rows[i].samples }

// Row returns the columns of recording i. Its audio may be missing: Excerpt gives that.
func (r *Recordings) Row(i int) (shard.Row, error) {
	if r.set == nil {
		return *r.rows[i].row, nil
	}
	return r.set.Row(r.rows[i].index)
}

// Index calls visit with each Row in order, without reading a set's audio.
func (r *Recordings) Index(visit func(i int, row *shard.Row) error) error {
	if r.set == nil {
		for i, kept := range r.rows {
			if err := visit(i, kept.row); err != nil {
				return err
			}
		}
		return nil
	}
	next := 0
	return r.set.Index(func(index int, row *shard.Row) error {
		if next == len(r.rows) || r.rows[next].index != index {
			return nil
		}
		next++
		return visit(next-1, row)
	})
}

// Excerpt implements augment.Sounds.
func (r *Recordings) Excerpt(i int, at, seconds float64) (x []float32, rate int, err error) {
	row, err := r.Row(i)
	if err != nil {
		return nil, 0, err
	}
	if x, rate = row.Audio, row.SampleRate; x == nil {
		x, err = r.rows[i].reread(at, seconds)
		return x, rate, err
	}
	if r.set != nil {
		x = r.trimmed(x, rate)
	}
	from, to := augment.Place(len(x), rate, at, seconds)
	if !simd.AllFinite(x[from:to]) {
		return nil, 0, fmt.Errorf("row %s has a sample that is NaN or infinite; leave it out", row.ID)
	}
	return x[from:to], rate, nil
}

func (r *Recordings) trimmed(x []float32, rate int) []float32 {
	trimmers := r.trims.Get().(*[]*dsp.Trimmer)
	defer r.trims.Put(trimmers)
	for _, trimmer := range *trimmers {
		var joined []float32
		for _, span := range trimmer.Spans(nil, x, rate) {
			joined = append(joined, x[span.Start:span.End]...)
		}
		if len(joined) > 0 {
			x = joined
		}
	}
	return x
}

// reread decodes only the stretch of the file that an excerpt comes from.
func (kept recording) reread(at, seconds float64) ([]float32, error) {
	row, rate := kept.row, float64(kept.row.SampleRate)
	from, to := augment.Place(kept.samples, row.SampleRate, at, seconds)
	spans := sourceSpans(row.Spans, dsp.Span{Start: from, End: to})
	first, end := spans[0].Start, spans[len(spans)-1].End
	sound, err := audio.ReadInto(nil, row.Path, audio.Options{Channel: kept.channel, Offset: float64(first) / rate, Duration: float64(end-first) / rate})
	if int64(len(sound.Samples)) < end-first {
		if err == nil {
			err = fmt.Errorf("%s has changed since the command began", row.Path)
		}
		return nil, err
	}
	x := sound.Samples[:0]
	for _, span := range spans {
		x = append(x, sound.Samples[span.Start-first:span.End-first]...)
	}
	return x, nil
}

// Close unmaps a set.
func (r *Recordings) Close() error {
	if r.set == nil {
		return nil
	}
	return r.set.Close()
}
