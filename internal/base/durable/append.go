package durable

import (
	"cmp"
	"errors"
	"os"
	"sync"
	"syscall"

	"github.com/millrace/millrace/internal/base/mem"
)

const (
	cachedBytes    = 8 << 20 // of each file, so that small ones need no buffers and are quick to read back
	blockBytes     = 2 << 20 // of a direct write; a multiple of any disk's sector
	writebackBytes = 4 << 20
	blocksAtOnce   = 4        // enough to work on through a flush
	flushBytes     = 32 << 20 // more often, flushes hold up a writer of one thread
)

// Appender writes a new file from start to end and keeps the disk going meanwhile, so that Sync has little to wait for.
//
// On a local disk, all but the start of the file bypasses the page cache: getting fresh pages costs the kernel more
// than making their contents costs us. A few blocks are then being written while the next is filled, so a failure
// may be returned by a later call than the one that brought the bytes.
type Appender struct {
	file    *os.File
	offset  int64 // where the next write to the file goes
	started int64 // up to where the kernel has been asked to write its cache back
	err     error

	direct  bool
	filling []byte
	copies  *sync.WaitGroup // into filling
	unused  []byte          // room for further blocks
	sent    []*block        // from offset on

	flushing sync.Mutex // held while the disk empties its own cache
	flushErr error
}

// block is a direct write that is under way.
type block struct {
	data []byte
	done chan struct{}
	err  error
}

// NewAppender writes to an empty file. The caller closes it, and may abandon the Appender at any time.
func NewAppender(file *os.File) *Appender { return &Appender{file: file} }

func (a *Appender) Write(p []byte) (int, error) { return a.Lend(p, nil) }

// Lend is Write that may leave the copying to other goroutines, so p must stay as it is until inUse is done.
// With many cores, that copy is what a writer's one goroutine would spend its time on.
func (a *Appender) Lend(p []byte, inUse *sync.WaitGroup) (int, error) {
	rest := p
	for len(rest) > 0 && a.err == nil {
		n := len(rest)
		switch {
		case a.direct:
			n = min(n, blockBytes-len(a.filling))
			if a.fill(rest[:n], inUse); len(a.filling) == blockBytes {
				a.sendBlock()
			}
		case a.offset < cachedBytes:
			n = min(n, int(cachedBytes-a.offset))
			if a.writeCached(rest[:n]); a.offset == cachedBytes {
				a.beginDirect()
			}
		default:
			a.writeCached(rest)
		}
		rest = rest[n:]
	}
	if a.err != nil {
		return 0, a.err
	}
	return len(p), nil
}

func (a *Appender) fill(p []byte, inUse *sync.WaitGroup) {
	room := a.filling[len(a.filling):][:len(p)]
	if a.filling = a.filling[:len(a.filling)+len(p)]; inUse == nil {
		copy(room, p)
		return
	}
	inUse.Add(1)
	a.copies.Go(func() {
		defer inUse.Done()
		copy(room, p)
	})
}

// Sync makes all that was written durable.
func (a *Appender) Sync() error {
	for len(a.sent) > 0 {
		a.awaitBlock()
	}
	if a.direct {
		a.endDirect()
	}
	a.flushing.Lock()
	defer a.flushing.Unlock()
	if a.err = cmp.Or(a.err, a.flushErr); a.err == nil { // the kernel reports a failure only once
		a.err = a.file.Sync()
	}
	return a.err
}

func (a *Appender) writeCached(p []byte) {
	if a.err != nil {
		return
	}
	_, a.err = a.file.WriteAt(p, a.offset)
	if a.offset += int64(len(p)); a.offset-a.started >= writebackBytes {
		startWriteback(a.file, a.started, a.offset-a.started)
		a.started = a.offset
	}
}

func (a *Appender) beginDirect() {
	if a.direct = isLocal(a.file) && setDirect(a.file, true) == nil; !a.direct {
		return
	}
	memory := mem.Huge(blocksAtOnce * blockBytes)
	a.filling, a.unused, a.copies = memory[:0:blockBytes], memory[blockBytes:], new(sync.WaitGroup)
}

// endDirect sends what is in any block through the cache, which takes any length.
func (a *Appender) endDirect() {
	for _, b := range a.sent {
		<-b.done
	}
	a.copies.Wait()
	if a.direct = false; a.err == nil {
		a.err = setDirect(a.file, false)
	}
	for _, b := range a.sent {
		a.writeCached(b.data)
	}
	a.writeCached(a.filling)
	a.filling, a.unused, a.sent = nil, nil, nil
}

// sendBlock starts writing the full block, and finds an empty one.
func (a *Appender) sendBlock() {
	b, before, copies := &block{data: a.filling, done: make(chan struct{})}, a.sent, a.copies
	at := a.offset + int64(len(before))*blockBytes
	a.filling, a.copies, a.sent = nil, new(sync.WaitGroup), append(before, b)
	go func() {
		defer close(b.done)
		if copies.Wait(); len(before) > 0 { // a write past the end of the file would have the gap zeroed first
			<-before[len(before)-1].done
		}
		if _, b.err = a.file.WriteAt(b.data, at); (at+blockBytes)%flushBytes == 0 {
			a.flush()
		}
	}()
	if len(a.unused) > 0 {
		a.filling, a.unused = a.unused[:0:blockBytes], a.unused[blockBytes:]
	} else if free := a.awaitBlock(); a.direct {
		a.filling = free
	}
}

// awaitBlock waits for the oldest write, and returns its memory.
func (a *Appender) awaitBlock() []byte {
	b := a.sent[0]
	<-b.done
	// The kernel refuses a length or an address that does not suit the disk, as when a size limit cuts a block short.
	if errors.Is(b.err, syscall.EINVAL) {
		a.endDirect()
		return nil
	}
	a.offset, a.sent, a.err = a.offset+blockBytes, a.sent[1:], cmp.Or(a.err, b.err)
	return b.data[:0]
}

// flush has the disk empty its own cache in the background, unless it is still doing so. A direct write may only
// reach that cache, and a virtual disk's holds a whole file, for which Sync would then wait with every core idle.
func (a *Appender) flush() {
	if a.flushing.TryLock() {
		go func() {
			defer a.flushing.Unlock()
			a.flushErr = cmp.Or(a.flushErr, a.file.Sync())
		}()
	}
}
