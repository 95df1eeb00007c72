package frontend

import (
	"cmp"
	"encoding/binary"
	"os"
	"sort"

	"github.com/millrace/millrace/internal/base/mem"
	"github.com/millrace/millrace/internal/base/spool"
	"github.com/millrace/millrace/pkg/audio"
	"github.com/millrace/millrace/pkg/dsp"
)

// A sound is the samples of a long clip, wherever they lie. It is safe for concurrent use.
type sound interface {
	Len() int
	// read fills dst from a sample on. It fails by panicking with a mem.Unreadable.
	read(dst []float32, from int)
}

// heldSound came as a row.
type heldSound []float32

func (x heldSound) Len() int                     { return len(x) }
func (x heldSound) read(dst []float32, from int) { copy(dst, x[from:]) }

// fileSound is a stretch of a file that is cheap to seek in.
type fileSound struct {
	file          *audio.File
	channel, rate int
	start         int64
	samples       int
}

func (x fileSound) Len() int { return x.samples }

func (x fileSound) read(dst []float32, from int) {
	if len(dst) == 0 {
		return
	}
	rate := float64(x.rate)
	clip, err := x.file.ReadInto(dst[:0:len(dst)], audio.Options{Channel: x.channel, Offset: float64(x.start+int64(from)) / rate, Duration: float64(len(dst)) / rate})
	if err != nil || len(clip.Samples) != len(dst) {
		panic(mem.Unreadable{Err: cmp.Or(err, mem.ErrShorter)})
	}
	if &clip.Samples[0] != &dst[0] {
		copy(dst, clip.Samples)
	}
}

// keptSound is some spans of another, joined.
type keptSound struct {
	whole sound
	spans []dsp.Span
	ends  []int // of each span, once they are joined
}

func keep(whole sound, spans []dsp.Span) keptSound {
	x, end := keptSound{whole, spans, make([]int, len(spans))}, 0
	for i, span := range spans {
		end += span.End - span.Start
		x.ends[i] = end
	}
	return x
}

func (x keptSound) Len() int { return x.ends[len(x.ends)-1] }

func (x keptSound) read(dst []float32, from int) {
	for i := sort.SearchInts(x.ends, from+1); len(dst) > 0; i++ {
		left := x.ends[i] - from
		n := min(len(dst), left)
		x.whole.read(dst[:n], x.spans[i].End-left)
		dst, from = dst[n:], from+n
	}
}

// signalOf returns a view of a sound for one goroutine.
func signalOf(x sound) dsp.Signal {
	if held, ok := x.(heldSound); ok {
		return dsp.Held(held)
	}
	return &view{sound: x}
}

type view struct {
	sound
	piece []float32
}

func (v *view) Slice(from, to int) []float32 {
	if cap(v.piece) < to-from {
		v.piece = make([]float32, to-from, (to-from)*9/8)
	}
	v.read(v.piece[:to-from], from)
	return v.piece[:to-from]
}

// unpacked is a temporary WAV file of decoded samples, each at the time that it has in its source.
type unpacked struct {
	file    *os.File
	rate    int
	samples int64
}

// wavHeader is RF64's, whose sizes have 64 bits, for mono float32.
type wavHeader struct {
	Start                  [20]byte
	RIFF, Data, Samples    int64
	Format                 [16]byte
	Rate, BytesEverySecond int32
	End                    [12]byte
}

var wavHeaderBytes = int64(binary.Size(wavHeader{}))

func (u *unpacked) add(piece audio.Clip) (err error) {
	if u.file == nil {
		if u.file, err = spool.Temp(); err != nil {
			return err
		}
	}
	u.rate, u.samples = piece.Rate, piece.Start+int64(len(piece.Samples))
	if _, err := u.file.WriteAt(mem.View[byte](piece.Samples), wavHeaderBytes+4*piece.Start); err != nil {
		return spool.NoRoom(err)
	}
	return nil
}

// open ends the writing. The result lasts until Close.
func (u *unpacked) open() (*audio.File, error) {
	size := wavHeaderBytes + 4*u.samples
	err := binary.Write(u.file, binary.LittleEndian, wavHeader{
		Start: [20]byte([]byte("RF64\xff\xff\xff\xffWAVEds64\x1c\x00\x00\x00")),
		RIFF:  size - 8, Data: 4 * u.samples, Samples: u.samples,
		Format: [16]byte([]byte("\x00\x00\x00\x00fmt \x10\x00\x00\x00\x03\x00\x01\x00")),
		Rate:   int32(u.rate), BytesEverySecond: int32(4 * u.rate),
		End: [12]byte([]byte("\x04\x00\x20\x00data\xff\xff\xff\xff")),
	})
	if err != nil {
		return nil, spool.NoRoom(err)
	}
	return audio.NewFile(u.file, size, ""), nil
}

func (u *unpacked) Close() {
	if u.file != nil {
		_ = u.file.Close()
	}
}
