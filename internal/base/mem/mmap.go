package mem

import (
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"maps"
	"os"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Mapping is a mapped file. Data is valid until Close, and must not be written to.
//
// If the file shrinks or its disk fails, reading Data is a fault, which [Guard] turns into an error. If it is
// written over in place, Data changes with it, which [Changed] notices.
type Mapping struct {
	Data []byte

	path    string
	start   uintptr
	info    fs.FileInfo
	ends    uint32 // the checksum of the first and last page
	used    atomic.Bool
	touches atomic.Uint32
	spoilt  error
}

var mappings struct {
	sync.Mutex
	open map[*Mapping]bool
	used []*Mapping // since the last call of Changed
	// closed has the latest that were unmapped, as deferred calls do that between a fault and its Guard.
	closed []*Mapping
	spoilt error // of the first that was found changed when it was closed
}

// Map maps the whole of a regular file.
func Map(path string) (*Mapping, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() { // opening a pipe would wait for its writer
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	m := &Mapping{path: path}
	if m.info, err = f.Stat(); err != nil {
		return nil, err
	} else if m.info.Size() == 0 {
		return m, nil
	}
	if m.ends, err = sumEnds(f, m.info.Size()); errors.Is(err, io.EOF) {
		return nil, Shorter(m.path)
	} else if err != nil {
		return nil, err
	}
	// Private, because FUSE mounts with direct I/O have no shared mappings. Nothing is written, so nothing is copied.
	if m.Data, err = unix.Mmap(int(f.Fd()), 0, int(m.info.Size()), unix.PROT_READ, unix.MAP_PRIVATE); err != nil {
		return nil, &os.PathError{Op: "mmap", Path: path, Err: err}
	}
	mappings.Lock()
	defer mappings.Unlock()
	if mappings.open == nil {
		mappings.open = map[*Mapping]bool{}
	}
	mappings.open[m], m.start = true, uintptr(unsafe.Pointer(&m.Data[0]))
	return m, nil
}

func sumEnds(f *os.File, size int64) (uint32, error) {
	n := min(size, 4096)
	ends := make([]byte, 2*n)
	_, errHead := f.ReadAt(ends[:n], 0)
	_, errTail := f.ReadAt(ends[n:], size-n)
	return crc32.ChecksumIEEE(ends), errors.Join(errHead, errTail)
}

// Close unmaps the file.
func (m *Mapping) Close() error {
	if m.Data == nil {
		return nil
	}
	looking.Lock()
	spoilt := m.changed()
	looking.Unlock()
	mappings.Lock()
	mappings.spoilt = cmp.Or(mappings.spoilt, spoilt)
	data := m.Data
	m.Data = nil
	delete(mappings.open, m)
	mappings.closed = append(mappings.closed[max(0, len(mappings.closed)-4096):], m)
	if m.used.Load() {
		mappings.used = slices.DeleteFunc(mappings.used, func(other *Mapping) bool { return other == m })
	}
	mappings.Unlock()
	return unix.Munmap(data)
}

// Replaced reports whether the file's name now leads to another, or to none.
func (m *Mapping) Replaced() bool {
	looking.Lock()
	defer looking.Unlock()
	info, err := os.Stat(m.path)
	return errors.Is(err, fs.ErrNotExist) || err == nil && !os.SameFile(info, m.info)
}

// Forget takes a stretch out of the process's resident memory; reading it again brings it back.
func (m *Mapping) Forget(from, to int) {
	_ = unix.Madvise(m.Data[from&^(os.Getpagesize()-1):to], unix.MADV_DONTNEED)
}

// Sparse says that only scattered pages will be read until done is called, so that the system does not read ahead.
func (m *Mapping) Sparse() (done func()) {
	_ = unix.Madvise(m.Data, unix.MADV_RANDOM)
	return func() { _ = unix.Madvise(m.Data, unix.MADV_NORMAL) }
}

// Use notes that Data is being read, so that the next call of Changed looks at the file. It returns the file's
// edition, which is never 0: a checksum that was tested under another must be tested again.
func (m *Mapping) Use() (edition uint32) {
	if !m.used.Load() && m.start != 0 && !m.used.Swap(true) {
		mappings.Lock()
		mappings.used = append(mappings.used, m)
		mappings.Unlock()
	}
	return 1 + m.touches.Load()
}

// Changed returns an error if a file that has been used since the last call was written over in place. One that has
// a new time but the same size and ends may only have been touched, and starts a new edition.
func Changed() error {
	looking.Lock()
	defer looking.Unlock()
	mappings.Lock()
	used := mappings.used
	mappings.used = nil
	mappings.Unlock()
	var first error
	for _, m := range used {
		m.used.Store(false)
		if err := m.changed(); err != nil {
			first = cmp.Or(first, err)
			m.Use() // other goroutines may have read it too
		}
	}
	return first
}

// EverChanged is Changed for the end of a command. It covers every file that has been mapped, closed or not.
func EverChanged() error {
	looking.Lock()
	defer looking.Unlock()
	mappings.Lock()
	defer mappings.Unlock()
	err := mappings.spoilt
	for m := range mappings.open {
		err = cmp.Or(err, m.changed())
	}
	return err
}

var looking sync.Mutex // guards each mapping's info and spoilt

func (m *Mapping) changed() error {
	if m.spoilt == nil {
		m.spoilt = m.compare()
	}
	return m.spoilt
}

func (m *Mapping) compare() error {
	info, err := os.Stat(m.path)
	switch {
	case err != nil || !os.SameFile(info, m.info): // the mapping keeps the file that it had
		return nil
	case info.Size() < m.info.Size():
		return Shorter(m.path)
	case info.ModTime().Equal(m.info.ModTime()):
		return nil
	}
	f, err := os.Open(m.path)
	if err != nil {
		return nil // it has just been removed
	}
	defer f.Close()
	if ends, err := sumEnds(f, m.info.Size()); err != nil || ends != m.ends {
		return fmt.Errorf("%s was written over while it was read; %s", m.path, keepStill)
	}
	if info.Size() == m.info.Size() {
		m.info = info
		m.touches.Add(1)
	}
	return nil
}

const keepStill = "put it back, and replace a file that is in use with mv rather than cp"

// ErrShorter is why a file that has been cut since the command first saw it cannot be read.
var ErrShorter = errors.New("the file became shorter while it was read; " + keepStill)

// Shorter is [ErrShorter] with the file's name.
func Shorter(path string) error { return &os.PathError{Op: "read", Path: path, Err: ErrShorter} }

// Unreadable is the panic of a function that finds mapped data damaged, and has no error to return.
type Unreadable struct{ Err error }

func (u Unreadable) Error() string { return u.Err.Error() }
func (u Unreadable) Unwrap() error { return u.Err }

// Guard turns a fault in a mapped file, or an [Unreadable], into the error of the calling function. Each goroutine
// that reads mapped data needs its own:
//
//	defer mem.Guard()(&err)
func Guard() func(*error) {
	before := debug.SetPanicOnFault(true)
	return func(err *error) {
		debug.SetPanicOnFault(before)
		if p := recover(); p != nil {
			if *err = Fault(p); *err == nil {
				panic(p)
			}
		}
	}
}

// Try calls do under a Guard.
func Try(do func() error) (err error) {
	defer Guard()(&err)
	return do()
}

// Fault returns the error that a recovered panic stands for if a mapped file caused it, and otherwise nil.
func Fault(p any) error {
	if u, ok := p.(Unreadable); ok {
		return u.Err
	}
	fault, ok := p.(interface{ Addr() uintptr })
	if !ok {
		return nil
	}
	looking.Lock()
	defer looking.Unlock()
	mappings.Lock()
	defer mappings.Unlock()
	for _, m := range slices.Backward(slices.AppendSeq(slices.Clone(mappings.closed), maps.Keys(mappings.open))) {
		if at := fault.Addr() - m.start; at < uintptr(m.info.Size()) {
			return cmp.Or(m.changed(), fmt.Errorf("%s cannot be read at byte %d: it was cut short for a while, or its disk or file server failed", m.path, at))
		}
	}
	return nil
}
