package partset

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/zeebo/xxh3"

	"github.com/millrace/millrace/internal/base/durable"
)

type checksum struct{ *xxh3.Hasher }

func newChecksum() checksum { return checksum{xxh3.New()} }

func (c checksum) String() string { return fmt.Sprintf("%016x", c.Sum64()) }

// FileWriter writes one data file of a part. Give it large pieces.
type FileWriter struct {
	part *Writer
	file *os.File
	out  *durable.Appender
	name string
	sum  checksum
	size int64

	companion bool
}

// CreateCompanion starts a file that only makes reading quicker or safer. It does not count in the set's Digest.
func (w *Writer) CreateCompanion(name string) (*FileWriter, error) {
	f, err := w.Create(name)
	if err == nil {
		f.companion = true
	}
	return f, err
}

// Create starts a data file. Files are listed in the order they are closed.
func (w *Writer) Create(name string) (*FileWriter, error) {
	f := &FileWriter{part: w, name: name, sum: newChecksum()}
	var err error
	if f.file, err = os.OpenFile(filepath.Join(w.temp.Path, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666); err != nil {
		return nil, f.explain(err)
	}
	w.open, f.out = append(w.open, f.file), durable.NewAppender(f.file)
	return f, nil
}

func (f *FileWriter) Write(p []byte) (int, error) { return f.Lend(p, nil) }

// Lend is Write, as in a [durable.Appender].
func (f *FileWriter) Lend(p []byte, inUse *sync.WaitGroup) (int, error) {
	n, err := f.out.Lend(p, inUse)
	_, _ = f.sum.Write(p[:n])
	f.size += int64(n)
	if err != nil {
		return n, f.explain(err)
	}
	return n, nil
}

// Temp is where the file lies until its part is published.
func (f *FileWriter) Temp() string { return f.file.Name() }

// Size returns the bytes written so far.
func (f *FileWriter) Size() int64 { return f.size }

// Checksum returns the XXH3 of those bytes, in hexadecimal.
func (f *FileWriter) Checksum() string { return f.sum.String() }

// Close makes the file durable and lists it, with its rows, in the part's marker.
func (f *FileWriter) Close(rows int64) error {
	if err := f.out.Sync(); err != nil {
		return f.explain(err)
	}
	if err := f.file.Close(); err != nil {
		return f.explain(err)
	}
	m, file := &f.part.marker, File{Name: f.name, Bytes: f.size, Rows: rows, Checksum: f.Checksum()}
	if f.companion {
		m.Companions = append(m.Companions, file)
	} else {
		m.Files, m.Rows = append(m.Files, file), m.Rows+rows
	}
	return nil
}

func (f *FileWriter) explain(err error) error {
	return durable.Explain(filepath.Join(f.part.final(), f.name), err)
}
