package durable

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/millrace/millrace/internal/testing/testenv"
)

func randomBytes(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

// appendAll writes or lends data in pieces of random length, calling between after each, and returns what the file then holds.
func appendAll(t *testing.T, data []byte, between func(*Appender)) ([]byte, error) {
	t.Helper()
	file, err := os.Create(filepath.Join(t.TempDir(), "x"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	a, random := NewAppender(file), rand.New(rand.NewPCG(1, uint64(len(data))))
	for len(data) > 0 {
		n := min(len(data), random.IntN(4<<random.IntN(21)))
		piece, inUse := slices.Clone(data[:n]), []*sync.WaitGroup{nil, {}}[random.IntN(2)]
		if _, err := a.Lend(piece, inUse); err != nil {
			return nil, err
		} else if inUse == nil {
			clear(piece)
		} else {
			go func() {
				inUse.Wait()
				clear(piece)
			}()
		}
		between(a)
		data = data[n:]
	}
	if err := a.Sync(); err != nil {
		return nil, err
	}
	return os.ReadFile(file.Name())
}

// needsDirect skips a test that would pass without a single direct write. The file system is asked in a way of its own.
func needsDirect(t *testing.T) {
	t.Helper()
	out, _ := exec.Command("df", "--output=fstype", t.TempDir()).Output()
	if kind := strings.Fields(string(out)); len(kind) != 2 || kind[1] != "ext4" && kind[1] != "xfs" {
		testenv.Missing(t, "needs TMPDIR on ext4 or XFS, for direct writes; df says %q", out)
	}
}

func TestAppenderBypassesTheCacheAfterTheStart(t *testing.T) {
	needsDirect(t)
	data, blocks := randomBytes(cachedBytes+5*blockBytes+1), int64(0)
	got, err := appendAll(t, data, func(a *Appender) {
		if a.direct != (a.offset >= cachedBytes) {
			t.Fatalf("direct is %v at %d", a.direct, a.offset)
		}
		blocks = (a.offset-cachedBytes)/blockBytes + int64(len(a.sent))
	})
	if err != nil || !bytes.Equal(got, data) || blocks != 5 {
		t.Errorf("read %d of %d bytes back, after %d direct blocks (%v)", len(got), len(data), blocks, err)
	}
}

func TestAppenderKeepsEveryByte(t *testing.T) {
	data := randomBytes(flushBytes + blockBytes + 4097)
	for _, size := range []int{0, 1, cachedBytes - 1, cachedBytes, cachedBytes + 1, cachedBytes + blockBytes, cachedBytes + 2*blockBytes - 1, len(data)} {
		got, err := appendAll(t, data[:size], func(*Appender) {})
		if err != nil || !bytes.Equal(got, data[:size]) {
			t.Errorf("%d bytes: read %d back, not the same (%v)", size, len(got), err)
		}
	}
}

func TestAppenderUsesTheCacheOnceABlockIsRefused(t *testing.T) {
	needsDirect(t)
	data, misaligned, refused := randomBytes(cachedBytes+9*blockBytes+5), false, false
	got, err := appendAll(t, data, func(a *Appender) {
		if a.direct && !misaligned {
			a.copies.Wait()
			a.filling, misaligned = append(make([]byte, 1, 1+blockBytes)[1:], a.filling...), true
		}
		refused = misaligned && !a.direct
	})
	if err != nil || !bytes.Equal(got, data) || !refused {
		t.Errorf("read %d of %d bytes back (%v); a block was refused: %v", len(got), len(data), err, refused)
	}
}

// The kernel tells only the first sync of a failure, and that may be the one in the background.
func TestAppenderReportsAFlushThatFailed(t *testing.T) {
	unsyncable, other, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer unsyncable.Close()
	defer other.Close()
	_, err = appendAll(t, randomBytes(1), func(a *Appender) {
		file := a.file
		a.file = unsyncable
		a.flush()
		a.flushing.Lock()
		defer a.flushing.Unlock()
		a.file = file
	})
	if !errors.Is(err, syscall.EINVAL) && !errors.Is(err, syscall.ENOTSUP) {
		t.Errorf("got %v", err)
	}
}

// A limit on the size of files fails a write as a full disk does.
func TestAppenderReportsAFullDiskInAnyBlock(t *testing.T) {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit); err != nil {
		t.Fatal(err)
	}
	data := randomBytes(cachedBytes + (blocksAtOnce+2)*blockBytes + 100)
	for _, room := range []uint64{cachedBytes - 1, cachedBytes, cachedBytes + 100, cachedBytes + blockBytes + 4096, cachedBytes + 3*blockBytes - 1, uint64(len(data) - 1)} {
		t.Run("", func(t *testing.T) {
			if err := syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: room, Max: limit.Max}); err != nil {
				t.Fatal(err)
			}
			_, err := appendAll(t, data, func(*Appender) {})
			if err := syscall.Setrlimit(syscall.RLIMIT_FSIZE, &limit); err != nil {
				t.Fatal(err)
			}
			if !errors.Is(err, syscall.EFBIG) {
				t.Errorf("with room for %d bytes: got %v", room, err)
			}
		})
	}
}
