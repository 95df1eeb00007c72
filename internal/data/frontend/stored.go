package frontend

import (
	"context"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strconv"

	"github.com/millrace/millrace/internal/base/durable"
	"github.com/millrace/millrace/internal/base/jsondiff"
	"github.com/millrace/millrace/internal/base/simd"
	"github.com/millrace/millrace/internal/data/corpus"
	"github.com/millrace/millrace/internal/format/arrowio"
	"github.com/millrace/millrace/internal/format/partset"
	"github.com/millrace/millrace/pkg/dsp"
	"github.com/millrace/millrace/pkg/shard"
)

// Filter returns the test of --where terms for rows of a schema.
func Filter(schema shard.Schema, terms []string) (func(*shard.Row) bool, error) {
	where, err := corpus.ParseWhere(terms)
	if err != nil {
		return nil, err
	}
	names := slices.Concat([]string{"id", "path", "label", "text"}, schema.Strings, []string{"sample_rate"})
	columns, err := where.Bind(names)
	return func(row *shard.Row) bool {
		return where.Match(columns, func(column int) string {
			if column == len(names)-1 {
				return strconv.Itoa(row.SampleRate)
			}
			value, _ := schema.Value(row, names[column])
			return value
		})
	}, err
}

// splitter returns a function that sends a batch's selected rows as units small
// enough to share out: another program may have put a whole corpus in one batch.
func (s *Source) splitter() (func(*shard.Batch, func(unit) error) error, error) {
	const unitBytes = 1 << 20
	if s.input.Channel > 0 {
		return nil, errors.New("--channel applies to audio files, and these rows are already mono; give it to the first command")
	}
	if len(s.input.Columns) > 0 || s.input.LabelDepth > 1 {
		s.input.Warn("--column and --label-depth have no effect on rows that are already made; give them to the command that reads the audio")
	}
	if len(s.input.Where) > 0 {
		s.Job.Inputs = partset.DigestOf([]any{s.Job.Inputs, s.input.Where})
	}
	selected, err := Filter(s.Schema, s.input.Where)
	return func(batch *shard.Batch, send func(unit) error) error {
		var u unit
		for i := range batch.Len() {
			if u.bytes >= unitBytes {
				if err := send(u); err != nil {
					return err
				}
				u = unit{}
			}
			row := batch.Row(i)
			if s.IsStream { // the command before may have read it from there
				if err := durable.ReadsMember(row.Path); err != nil {
					return err
				}
			}
			if selected(&row) {
				u.rows = append(u.rows, row)
			}
			u.count, u.bytes = u.count+1, u.bytes+1+batch.Size()/batch.Len()
		}
		u.last = batch
		large := batch.Size() > mostInFlight
		if err := send(u); err != nil || !large {
			return err
		}
		return send(unit{bytes: mostInFlight}) // which has room only once the batch has gone, so that two are never held
	}, err
}

func (s *Source) openStream(name string, pipe io.Reader) error {
	explain := func(err error) error {
		if errors.Is(err, arrowio.ErrCut) {
			return fmt.Errorf("%s: %w, so rows are missing: the command that wrote it failed or was killed; run the pipe again", name, err)
		}
		return fmt.Errorf("%s: %w", name, err)
	}
	reader, err := shard.NewReader(pipe)
	if err != nil {
		return explain(err)
	}
	batch, readErr := reader.Next() // the stamp comes with it
	if readErr != nil && !errors.Is(readErr, io.EOF) {
		return explain(readErr)
	}
	s.Schema, s.Job, s.IsStream, s.uncounted, s.earlier = reader.Schema(), reader.Job(), true, true, reader.Skipped
	if in := s.input; in.Parts > 1 && (in.Parts != s.Job.Parts || in.Part != s.Job.Part) {
		return fmt.Errorf("the stream on %s is part %d of %d, and cannot be divided again; give --parts to the first command of the pipe", name, s.Job.Part, s.Job.Parts)
	}
	split, err := s.splitter()
	s.units = func(_ context.Context, send func(unit) error) error {
		for ; readErr == nil; batch, readErr = reader.Next() {
			if err := split(batch, send); err != nil {
				return err
			}
		}
		if errors.Is(readErr, io.EOF) {
			return nil
		}
		return explain(readErr)
	}
	return err
}

func (s *Source) openSets() error {
	var sets []*shard.Set
	var digests []string
	var skipped []shard.Skip
	for i, path := range s.input.Paths {
		set, err := shard.Open(path)
		if err != nil {
			return err
		}
		if s.closers = append(s.closers, set); set.Unmarked() {
			s.input.Warn("%s: the Arrow stream has no end marker; if its writer was stopped early, rows are missing", path)
		}
		if i == 0 {
			s.Schema = set.Schema()
		} else if !reflect.DeepEqual(s.Schema, set.Schema()) {
			return fmt.Errorf("%s and %s cannot be read as one (%s); read them in separate runs", s.input.Paths[0], path,
				list(jsondiff.Describe(s.Schema, set.Schema(), "in the first", "in the second")))
		}
		if slices.Contains(digests, set.Digest()) {
			return fmt.Errorf("%s has the same rows as an earlier input; name it once", path)
		}
		sets, digests = append(sets, set), append(digests, set.Digest())
		skipped, s.inputs = append(skipped, set.Skipped()...), s.inputs+set.Len()
	}
	if s.input.Part == 0 {
		s.earlier = func() []shard.Skip { return skipped }
	}
	s.Job = shard.Job{Part: s.input.Part, Parts: s.input.Parts, Inputs: partset.DigestOf(digests), Stamp: partset.DigestOf(digests)}
	from, to := partset.Range(s.inputs, s.input.Parts, s.input.Part)
	s.Total = to - from
	split, err := s.splitter()
	s.units = func(_ context.Context, send func(unit) error) error {
		first := 0
		for _, set := range sets {
			for batch, err := range set.Scan(from-first, to-first) {
				if err == nil {
					err = split(batch, send)
				}
				if err != nil {
					return err
				}
			}
			first += set.Len()
		}
		return nil
	}
	return err
}

// checkStored refuses audio that a stage cannot work on, and gives spans to a
// row from elsewhere.
func (s *Source) checkStored(row *shard.Row, mem *memory) error {
	if row.SampleRate < 1 || row.SampleRate > dsp.MaxRate {
		return unusable(fmt.Sprintf("its sample_rate is %d", row.SampleRate))
	}
	if len(row.Spans) == 0 {
		row.Spans = []shard.Span{{End: int64(len(row.Audio))}}
	}
	if !s.IsStream || s.Job.Stamp == "" { // else the command before has looked
		if !simd.AllFinite(row.Audio) {
			return unusable("a sample is NaN or infinite")
		}
	}
	if len(row.Audio) > 0 && hasStep(s.Schema, segmentStep) {
		return nil // a crop of a pause is silent, and nothing is wrong
	}
	return checkSound(row, mem)
}
