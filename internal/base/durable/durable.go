// Package durable publishes files and folders whole or not at all: write under
// a temporary name, fsync, rename, fsync the parent.
//
// Every output goes through it. A command declares its outputs with [Writes] or one of its kin before it starts
// work, and then makes a file with [Write] or [Create], files that belong together with [CommitTogether], a folder
// with [CreateFolder] and working space with [Scratch]. Readers declare their inputs with [Reads].
package durable

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// File is a file being written, which appears at its path on Commit.
type File struct {
	*os.File
	path    string
	release func()
}

// Create starts a file that will replace path. Defer its Discard.
func Create(path string) (*File, error) {
	if isStream(path) {
		return nil, fmt.Errorf("cannot write %s: it is a device or a pipe; name a file", path)
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return nil, errIsFolder(path)
	} else if err == nil {
		if err := checkNotInput(path, info); err != nil {
			return nil, err
		}
	}
	sweepNowAndThen(filepath.Dir(path))
	return create(path)
}

func errIsFolder(path string) error {
	return fmt.Errorf("cannot write %s: it is a folder; name a file", path)
}

func create(path string) (*File, error) {
	held, release, err := claim(filepath.Dir(path), "", func(temp string) (*os.File, error) {
		return os.OpenFile(temp, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o666)
	})
	if err != nil {
		return nil, Explain(path, err)
	}
	// Some file systems report a failure only on closing, so the lock stays with a second descriptor.
	fd, err := unix.FcntlInt(held.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		_ = os.Remove(held.Name())
		release()
		return nil, Explain(path, err)
	}
	return &File{File: os.NewFile(uintptr(fd), held.Name()), path: path, release: release}, nil
}

func (f *File) finish() error {
	if err := cmp.Or(f.Sync(), f.Close()); err != nil {
		return Explain(f.path, err)
	}
	return CheckSources()
}

// Commit makes the file's bytes durable and publishes it.
func (f *File) Commit() error {
	if err := f.finish(); err != nil {
		return err
	}
	defer f.release()
	return Rename(f.Name(), f.path)
}

// Discard removes the file unless it was committed.
func (f *File) Discard() {
	_ = f.Close()
	f.release()
	_ = os.Remove(f.Name())
}

// Write publishes at path what fill writes. If anything fails, path is untouched.
// A device or a pipe is not replaced, but written to, and "-" is stdout.
func Write(path string, fill func(io.Writer) error) error {
	if isStream(path) {
		return writeStream(path, fill)
	}
	f, err := Create(path)
	if err != nil {
		return err
	}
	defer f.Discard()
	w := bufio.NewWriterSize(f, 1<<16)
	if err := fill(w); err != nil {
		if pe := (*fs.PathError)(nil); errors.As(err, &pe) && pe.Path == f.Name() {
			return Explain(path, err)
		}
		return err
	}
	if err := w.Flush(); err != nil {
		return Explain(path, err)
	}
	return f.Commit()
}

// WriteFile publishes data at path.
func WriteFile(path string, data []byte) error { return Write(path, writeBytes(data)) }

func writeBytes(data []byte) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	}
}

// WriteAfter is Write for a file that describes another output, which may lie anywhere and which publish makes appear.
// An earlier file at path goes first, so that it is never found beside that output.
func WriteAfter(path string, fill func(io.Writer) error, publish func() error) error {
	release := func() {}
	defer func() { release() }()
	return Write(path, func(w io.Writer) error {
		if err := cmp.Or(fill(w), CheckSources()); err != nil {
			return err
		}
		if !isStream(path) {
			release = Hold(filepath.Join(filepath.Dir(path), TempPrefix+"millrace-after.lock"))
			if err := ignoreMissing(os.Remove(path)); err != nil {
				return Explain(path, err)
			}
			if err := SyncDir(filepath.Dir(path)); err != nil {
				return err
			}
		}
		return publish()
	})
}

// Symlink makes path a symbolic link to target, replacing any link there in one step.
func Symlink(target, path string) error {
	temp, err := MkdirTemp(filepath.Dir(path), "")
	if err != nil {
		return Explain(path, err)
	}
	defer temp.Discard()
	link := filepath.Join(temp.Path, "link")
	if err := os.Symlink(target, link); err != nil {
		return Explain(path, err)
	}
	return Rename(link, path)
}

// Rename publishes a file or folder whose contents are already synced.
func Rename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return Explain(to, err)
	}
	return SyncDir(filepath.Dir(to))
}

// SyncDir makes a folder's entries durable. File systems that cannot sync a
// folder (some network mounts) are not an error.
func SyncDir(dir string) error {
	d, err := os.Open(dir)
	if err != nil {
		return Explain(dir, err)
	}
	defer d.Close()
	if err := d.Sync(); err != nil && !errors.Is(err, syscall.EINVAL) && !errors.Is(err, syscall.ENOTSUP) {
		return Explain(dir, err)
	}
	return nil
}

// Explain words a failure to write path for the user: the final name instead
// of the temporary one, and a remedy where there is a usual one.
func Explain(path string, err error) error {
	var errno syscall.Errno
	if !errors.As(err, &errno) {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	remedy := ""
	switch errno {
	case syscall.ENOSPC, syscall.EDQUOT, syscall.EFBIG:
		remedy = "; free some space and run the same command again"
	case syscall.ENOENT:
		remedy = "; create its folder first"
	case syscall.EACCES, syscall.EROFS:
		remedy = "; choose a place that you can write to"
	}
	return fmt.Errorf("cannot write %s: %w%s", path, errno, remedy)
}
