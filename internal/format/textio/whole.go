package textio

import (
	"errors"
	"io"
	"os"

	"github.com/millrace/millrace/internal/base/mem"
)

// Whole makes it an error if r is a file that ends before the size that it has now. [Decompress] does this by itself,
// so only those need it who read from a file, or wrap it, before that.
func Whole(r io.Reader) io.Reader {
	if file, ok := r.(*os.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			return wholeFile{file, info.Size()}
		}
	}
	return r
}

type wholeFile struct {
	file *os.File
	size int64
}

func (f wholeFile) Read(p []byte) (int, error) {
	n, err := f.file.Read(p)
	if errors.Is(err, io.EOF) {
		if at, failed := f.file.Seek(0, io.SeekCurrent); failed == nil && at < f.size {
			err = mem.Shorter(f.file.Name())
		}
	}
	return n, err
}
