package durable

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/millrace/millrace/internal/base/mem"
)

// Steadily calls open, which opens the data called name, and again if that fails while one of the paths in or below
// dir is being replaced. A reader so gets the old data or the new, and never calls sound data damaged.
func Steadily(dir, name string, paths []string, open func() error) error {
	type state struct {
		identity
		modified int64
	}
	look := func() (states []state) {
		for _, path := range paths {
			var s state
			if info, err := os.Stat(path); err == nil {
				s = state{identify(info), info.ModTime().UnixNano()}
			}
			states = append(states, s)
		}
		return states
	}
	if err := Settle(dir); err != nil {
		return err
	}
	for range 10 {
		before := look()
		if err := open(); err == nil || Settle(dir) != nil || slices.Equal(before, look()) {
			return err
		}
	}
	return Replaced(name)
}

// Open is os.Open for an input, which it declares with Reads.
func Open(path string) (*os.File, error) {
	if err := Reads(path); err != nil {
		return nil, err
	}
	return os.Open(path)
}

// ReadFile reads a file or pipe that should be small, such as what = "a vocabulary", and refuses one of more than limit bytes.
func ReadFile(path string, limit int64, what string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	var data bytes.Buffer
	info, err := f.Stat()
	if err == nil && info.Size() <= limit {
		data.Grow(int(info.Size()) + bytes.MinRead)
		_, err = data.ReadFrom(io.LimitReader(f, limit+1))
	}
	if err == nil && max(info.Size(), int64(data.Len())) > limit {
		return nil, &fs.PathError{Op: "read", Path: path, Err: fmt.Errorf("it is too large to be %s; the limit is %d MiB", what, limit>>20)}
	}
	if err == nil && int64(data.Len()) < info.Size() {
		return nil, mem.Shorter(path)
	}
	return data.Bytes(), err
}

// Named puts the name of an input before an error in reading it, unless the error has it.
func Named(name string, err error) error {
	if failure := (*fs.PathError)(nil); errors.As(err, &failure) && failure.Path == name {
		return err
	}
	return fmt.Errorf("%s: %w", name, err)
}

// Replaced is the error for data that another command has replaced or removed since it was opened.
func Replaced(path string) error {
	return fmt.Errorf("%s was replaced or removed while it was read; run the command again", path)
}
