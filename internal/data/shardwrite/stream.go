package shardwrite

import (
	"cmp"
	"errors"
	"io"
	"slices"
	"strconv"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/ipc"

	"github.com/millrace/millrace/internal/base/durable"
	"github.com/millrace/millrace/internal/base/mem"
	"github.com/millrace/millrace/internal/format/shardfile"
	"github.com/millrace/millrace/internal/format/sniff"
	"github.com/millrace/millrace/pkg/shard"
)

const (
	streamBatch = 256 << 10 // of rows that are copied
	leastLent   = 32 << 10  // shorter audio is cheaper to copy
	mostLent    = 4 << 20   // in a batch of several rows
)

// A Lender can also write pieces without copying them, if they then stay
// unchanged for a while.
type Lender interface {
	Lend(pieces [][]byte) error
}

// Stream writes an Arrow IPC stream, whose end marker only Commit writes.
//
// Audio is most of what passes down a pipe, so for a Lender it is not copied: a row's
// audio must stay unchanged until Sync has passed it on. Arrow wants a column in one
// buffer, so the library is given a stand-in of the right length, and the rows'
// own slices are written in its place.
type Stream struct {
	*batcher
	ipc     *ipc.Writer
	out     output
	started bool
}

// NewStream starts a stream. Nothing is written before the first batch.
func NewStream(out io.Writer, schema shard.Schema, job shard.Job) *Stream {
	s := &Stream{out: output{to: out}}
	s.out.lender, _ = out.(Lender)
	header := shardfile.Header{Part: job.Part, Parts: job.Parts, Inputs: job.Inputs}
	s.batcher = newBatcher(schema, header, streamBatch, func(batch arrow.RecordBatch) error {
		s.started = true
		return s.out.end(s.ipc.Write(batch))
	})
	var keys, values []string
	if job.Stamp != "" {
		keys, values = append(keys, shardfile.StampKey), append(values, job.Stamp)
	}
	if sources := durable.Inputs(sniff.AudioName); len(sources) > 0 {
		for i, path := range sources {
			sources[i] = strconv.Quote(path) // JSON's text must be UTF-8
		}
		keys, values = append(keys, shardfile.SourcesKey), append(values, string(mustJSON(sources)))
	}
	s.metadata = arrow.NewMetadata(keys, values)
	s.ipc = ipc.NewWriter(&s.out, ipc.WithSchema(s.schema))
	return s
}

func (s *Stream) Write(row *shard.Row) error {
	audio, o := mem.View[byte](row.Audio), &s.out
	lend := o.lender != nil && len(audio) >= leastLent && row.Mels.Bands == 0
	if lending := len(o.audio) > 0; s.rows > 0 && (lend != lending || lending && len(o.standIn)+len(audio) > mostLent) {
		if err := s.flush(); err != nil {
			return err
		}
	}
	if !lend {
		return s.batcher.Write(row)
	}
	if o.audio = append(o.audio, audio); len(o.audio) == 1 {
		o.standIn = audio
	} else {
		o.standIn = mem.View[byte](blank[:])[:len(o.standIn)+len(audio)]
	}
	// The audio column takes the stand-in as its whole buffer; the others copy.
	gathered := *row
	gathered.Audio = mem.View[float32](o.standIn)
	for i, c := range s.columns {
		c.add(&gathered, s.schema.Field(i).Name == shardfile.Audio)
	}
	s.rows++
	return nil
}

// blank is never read or written, so it takes no memory.
var blank [mostLent / 4]float32

// Sync writes the rows whose audio has not been copied.
func (s *Stream) Sync() error {
	if len(s.out.audio) == 0 {
		return nil
	}
	return s.flush()
}

// Commit writes the list of skipped inputs and the end marker.
func (s *Stream) Commit(skipped []shard.Skip) error {
	if err := durable.CheckSources(); err != nil { // the marker lets the next command publish
		return err
	}
	if s.rows > 0 || !s.started {
		if err := s.flush(); err != nil {
			return err
		}
	}
	for some := range slices.Chunk(skipped, 500) { // a header's size is limited
		s.metadata = arrow.NewMetadata([]string{shardfile.SkippedKey}, []string{string(mustJSON(some))})
		if err := s.flush(); err != nil {
			return err
		}
	}
	return s.out.end(s.ipc.Close())
}

// Abort does nothing: a stream without its end marker is already incomplete.
func (s *Stream) Abort() {}

// output turns the library's many writes for a message into one, as each wakes the reader.
type output struct {
	to      io.Writer
	lender  Lender   // to, if it can
	audio   [][]byte // what standIn stands for
	standIn []byte
	pieces  [][]byte
	small   []byte // fresh for each piece, because it is lent too
	failed  error
}

func (o *output) Write(data []byte) (int, error) {
	switch {
	case len(o.audio) > 0 && len(data) == len(o.standIn) && &data[0] == &o.standIn[0]:
		o.pieces = append(append(o.pieces, o.small), o.audio...)
		o.small, o.audio, o.standIn = nil, o.audio[:0], nil
	case len(data) < leastLent:
		o.small = append(o.small, data...)
	default:
		if o.send(); o.failed == nil {
			_, o.failed = o.to.Write(data)
		}
	}
	return len(data), o.failed
}

func (o *output) send() {
	if o.failed == nil && o.lender != nil {
		o.failed = o.lender.Lend(append(o.pieces, o.small))
	} else if o.failed == nil {
		_, o.failed = o.to.Write(o.small)
	}
	o.pieces, o.small = nil, nil
}

// end follows a call to the library, and prefers the output's own error to its wording.
func (o *output) end(err error) error {
	if err == nil && len(o.audio) > 0 {
		err = errors.New("the Arrow library did not write the audio column as it was given")
	}
	if err == nil {
		o.send()
	}
	return cmp.Or(o.failed, err)
}
