package documents

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/millrace/millrace/internal/base/mem"
	"github.com/millrace/millrace/internal/base/pipeline"
	"github.com/millrace/millrace/internal/base/spool"
	"github.com/millrace/millrace/internal/format/sniff"
)

const (
	// chunkBytes is the usual size of one job, which stays in the processor's cache.
	chunkBytes = 256 << 10
	// excerptBytes is how much is searched at first for a place to end a chunk.
	excerptBytes = 4 << 10
	// MaxWord is the length at which text with no seam is cut regardless.
	MaxWord = 8 << 20
	// MaxLine is the length of the longest line of JSONL.
	MaxLine = 256 << 20
	// flightBytes bounds the text that is read and not yet consumed.
	flightBytes = 12 << 20
)

// Options says how to read.
type Options struct {
	Format  Format
	Field   string // of JSONL and tables; "" means "text"
	Workers int
	// RowFields, if set, has each row that holds no text in Field given to a [RowBatch].
	// They are the columns that it needs of a table.
	RowFields []string
	// Seam returns a place where an excerpt of a document may be cut, or -1.
	Seam func(text []byte) int
	// Progress is told how many more bytes of the input files are done.
	Progress func(bytes int64)
	// Warn receives what is odd but no reason to stop, from any goroutine.
	Warn func(message string)
}

func (o Options) field() string { return cmp.Or(o.Field, "text") }

// Batch takes consecutive text on one goroutine.
type Batch interface {
	// Add takes a stretch of a document; last says that it ends there. The
	// text is valid only during the call.
	Add(text []byte, last bool) error
}

// RowBatch is a Batch that also takes whole rows, such as conversations.
type RowBatch interface {
	// AddRow takes a JSON object in UTF-8. It may answer ErrOtherRow or ErrLeftOut.
	AddRow(object []byte) error
}

var (
	// ErrOtherRow has a row refused for its lack of text.
	ErrOtherRow = errors.New("the row is of another kind")
	// ErrLeftOut has a row counted in the Notes.
	ErrLeftOut = errors.New("the row is left out")
)

// Notes records what was not simply read.
type Notes struct {
	NotText     []string // files in folders that were left out
	Nulls       int64    // rows whose text is null, which were left out
	Windows1252 int64    // lines of JSONL that were not UTF-8

	LeftOut      int64         // rows that a RowBatch left out
	FirstLeftOut func() string // words the place of the first, which may take long to find
}

// job fills a batch on a worker: with text that has been read, by add, or else by run. scratch is that worker's buffer.
type job struct {
	text     *spool.Parcel
	add      func(batch Batch, text []byte, notes *Notes) error
	run      func(batch Batch, scratch *[]byte, notes *Notes) error
	progress int64
}

func (j job) fill(batch Batch, scratch *[]byte, notes *Notes) error {
	if j.text == nil {
		return j.run(batch, scratch, notes)
	}
	defer j.text.Release()
	text, err := j.text.Bytes(scratch)
	if err != nil {
		return err
	}
	return j.add(batch, text, notes)
}

// reader turns inputs into jobs.
type reader struct {
	Options
	send    func(j job, bytes int64) error
	lanes   int // sources that may be unpacked at once
	notices *notices
}

// Read hands the text of the inputs to batches, which start makes on the
// workers, and passes those to consume in the order of the text.
func Read[B Batch](ctx context.Context, inputs []Input, opts Options, start func(worker int) B, consume func(B) error) (Notes, error) {
	type result struct {
		batch    B
		notes    Notes
		progress int64
	}
	var all Notes
	var noticed notices
	scratch := make([][]byte, opts.Workers)
	err := pipeline.Run(ctx, pipeline.Options{Workers: opts.Workers, MaxBytes: min(flightBytes, int64(opts.Workers)*6*chunkBytes)},
		func(send func(job, int64) error) error {
			return (&reader{opts, send, lanesFor(opts.Workers), &noticed}).sendAll(inputs)
		},
		func(worker int, j job) (*result, error) {
			r := &result{batch: start(worker), progress: j.progress}
			err := j.fill(r.batch, &scratch[worker], &r.notes)
			if cap(scratch[worker]) > 4*chunkBytes {
				scratch[worker] = nil
			}
			return r, err
		},
		func(r *result) error {
			all.NotText = append(all.NotText, r.notes.NotText...)
			all.Nulls += r.notes.Nulls
			if all.LeftOut += r.notes.LeftOut; all.FirstLeftOut == nil {
				all.FirstLeftOut = r.notes.FirstLeftOut
			}
			all.Windows1252 += r.notes.Windows1252
			if opts.Progress != nil {
				opts.Progress(r.progress)
			}
			return consume(r.batch)
		})
	if err == nil {
		noticed.finish(inputs, opts)
	}
	return all, err
}

func (r *reader) sendAll(inputs []Input) error {
	for len(inputs) > 0 {
		var count int
		var size int64
		for count < min(len(inputs), 256) && size < chunkBytes && isSmall(inputs[count]) {
			size += inputs[count].Size
			count++
		}
		var err error
		if count > 0 {
			err = r.sendSmall(inputs[:count], size)
		} else {
			for count < len(inputs) && isPacked(inputs[count]) {
				count++
			}
			err = r.ahead(max(count, 1), func(lane *reader, i int) error { return lane.sendInput(inputs[i]) })
		}
		if err != nil {
			return err
		}
		inputs = inputs[max(count, 1):]
	}
	return nil
}

// isSmall reports whether a worker may read a file whole, with others.
func isSmall(in Input) bool {
	return in.Size >= 0 && in.Size <= 2*chunkBytes && in.To-in.From == in.Size && !isPacked(in)
}

// sendSmall leaves even the opening of small files to a worker.
func (r *reader) sendSmall(inputs []Input, size int64) error {
	return r.send(job{progress: size, run: func(batch Batch, scratch *[]byte, notes *Notes) error {
		inline := &reader{r.Options, func(j job, _ int64) error { return j.fill(batch, scratch, notes) }, 1, r.notices}
		for _, in := range inputs {
			text, err := readRange(in, 0, in.Size, scratch)
			if err != nil {
				return err
			}
			head := text[:min(len(text), headBytes)]
			if format, _ := formatOf(in, head, r.Options); format != Text || sniff.Compressed(head) || isWide(in, head, r.Options) {
				err = inline.sendInput(in)
			} else if err = r.addWhole(in, batch, text); err != nil {
				err = fmt.Errorf("%s: %w", in.Path, err)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}}, size)
}

func (r *reader) addWhole(in Input, batch Batch, text []byte) error {
	r.notices.see(in, Text, text[:min(len(text), headBytes)], r.Options)
	return batch.Add(text, true)
}

func readRange(in Input, from, to int64, scratch *[]byte) ([]byte, error) {
	f, err := os.Open(in.Path)
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", in.Path, errors.Unwrap(err))
	}
	defer f.Close()
	*scratch = slices.Grow((*scratch)[:0], int(to-from))[:to-from]
	return *scratch, readAt(f, *scratch, from)
}

func readAt(f *os.File, p []byte, offset int64) error {
	_, err := f.ReadAt(p, offset)
	if err == io.EOF {
		return mem.Shorter(f.Name())
	}
	return err
}

func (r *reader) sendInput(in Input) error {
	s, err := open(in, r.Options)
	if err != nil {
		return err
	}
	defer s.close()
	head, _ := s.content.Peek(s.content.Buffered())
	r.notices.see(in, s.format, head, r.Options)
	switch {
	case s.format == notText:
		return r.send(job{progress: in.Size, run: func(_ Batch, _ *[]byte, notes *Notes) error {
			notes.NotText = append(notes.NotText, in.Path)
			return nil
		}}, 0)
	case s.format != Text && s.format != JSONL:
		return r.sendTable(s)
	case s.seekable:
		return r.sendRanges(s)
	}
	return r.sendStream(s)
}
