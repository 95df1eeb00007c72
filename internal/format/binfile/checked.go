package binfile

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/zeebo/xxh3"

	"github.com/millrace/millrace/internal/base/mem"
)

// X.bin.sums lets a reader check only what it reads. It is optional, and the description does not list it:
//
//	sumsMagic; the description's Ends, in 16 characters; the XXH3 of the description's compact JSON
//	the CRC-32C of each block of the array, and then of each companion in the order of their names
const (
	sumsSuffix = ".sums"
	sumsMagic  = "millrace-sums-1\n"
	sumsHeader = len(sumsMagic) + 16 + 8
	blockBytes = 64 << 10
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func headerOf(d *Description, text []byte) []byte {
	var compact bytes.Buffer
	_ = json.Compact(&compact, text) // it has been parsed
	return binary.LittleEndian.AppendUint64([]byte(sumsMagic+d.Ends), xxh3.Hash(compact.Bytes()))
}

// blockSums gathers the checksums of what is written.
type blockSums struct {
	sums    []*uint32
	fill    int // of the last block
	summing sync.WaitGroup
}

// add leaves whole blocks to other goroutines if p is lent.
func (b *blockSums) add(p []byte, inUse *sync.WaitGroup) {
	for len(p) > 0 {
		if b.fill %= blockBytes; b.fill == 0 {
			b.sums = append(b.sums, new(uint32))
		}
		piece, sum := p[:min(len(p), blockBytes-b.fill)], b.sums[len(b.sums)-1]
		if b.fill, p = b.fill+len(piece), p[len(piece):]; inUse == nil || len(piece) < blockBytes {
			*sum = crc32.Update(*sum, castagnoli, piece)
			continue
		}
		inUse.Add(1)
		b.summing.Go(func() {
			defer inUse.Done()
			*sum = crc32.Checksum(piece, castagnoli)
		})
	}
}

func (b *blockSums) appendSums(data []byte) []byte {
	b.summing.Wait()
	for _, sum := range b.sums {
		data = binary.LittleEndian.AppendUint32(data, *sum)
	}
	return data
}

// openSums finds the checksums of the blocks, and holds the description to them. Those of other data are passed over.
func (f *File) openSums(description []byte) (err error) {
	if f.sumsFile, err = mem.Map(f.Path + sumsSuffix); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	d, data := f.Description, f.sumsFile.Data
	header := headerOf(d, description)
	if len(header) != sumsHeader || !bytes.HasPrefix(data, header[:sumsHeader-8]) {
		return nil
	}
	if !bytes.HasPrefix(data, header) {
		return f.explain(fmt.Errorf("%s.json does not match the checksum in %[1]s%s: one of them is damaged; run tokenize again", f.Path, sumsSuffix))
	}
	rest := mem.View[uint32](data[sumsHeader:])
	f.sums = map[string][]uint32{}
	for _, name := range append([]string{""}, slices.Sorted(maps.Keys(d.Companions))...) {
		size := d.Companions[name].Bytes
		if name == "" {
			size = d.Bytes
		}
		blocks := (size + blockBytes - 1) / blockBytes
		if size < 0 || blocks > int64(len(rest)) {
			return fmt.Errorf("%s%s is cut short; copy it again, or remove it", f.Path, sumsSuffix)
		}
		f.sums[name], rest = rest[:blocks], rest[blocks:]
	}
	return nil
}

// Checked is a mapped array or companion whose blocks are checked as they are first read.
type Checked struct {
	*mem.Mapping
	sums     []uint32        // nil if there are none
	editions []atomic.Uint32 // of the file, when each block was checked
	damaged  func(at int) error
}

func (f *File) checked(m *mem.Mapping, name, suffix string) *Checked {
	return &Checked{Mapping: m, sums: f.sums[name], editions: make([]atomic.Uint32, len(f.sums[name])), damaged: func(at int) error {
		return fmt.Errorf("%s%s does not match its checksum in the %d bytes from %d: it or %[1]s%[5]s is damaged; run tokenize again",
			f.Path, suffix, blockBytes, at, sumsSuffix)
	}}
}

// Check returns an error if Data[from:to] is not what was written. It may fault, as any read of Data may.
func (c *Checked) Check(from, to int) error {
	edition := c.Use()
	for block := from / blockBytes; block < len(c.sums) && block*blockBytes < to; block++ {
		if c.editions[block].Load() == edition {
			continue
		}
		if at := block * blockBytes; crc32.Checksum(c.Data[at:min(at+blockBytes, len(c.Data))], castagnoli) != c.sums[block] {
			return c.damaged(at)
		}
		c.editions[block].Store(edition)
	}
	return nil
}

// Bytes returns Data[from:to]. If Check fails, it panics with a mem.Unreadable.
func (c *Checked) Bytes(from, to int) []byte {
	if err := c.Check(from, to); err != nil {
		panic(mem.Unreadable{Err: err})
	}
	return c.Data[from:to]
}

// CheckAll reads the whole array and checks it, by its blocks or else by its description.
func (f *File) CheckAll() error {
	if f.sums == nil && f.Description != nil && !f.whole && Checksum(f.Data) != f.Description.Checksum {
		return f.mismatch("")
	}
	return f.Check(0, len(f.Data))
}

// LargeCompanion is Companion for one that grows with the array. Read it with Bytes.
func (f *File) LargeCompanion(name string) (*Checked, error) {
	m, err := f.mapCompanion(name, f.sums == nil)
	if m == nil {
		return nil, err
	}
	return f.checked(m, name, "."+name), nil
}
