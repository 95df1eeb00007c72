package binfile

import (
	"bytes"
	"cmp"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// writeLarge returns a file with a mask that counts as too large to check when it is opened.
func writeLarge(t *testing.T) (path string, data []byte) {
	before := quickBytes
	t.Cleanup(func() { quickBytes = before })
	quickBytes, path, data = 0, filepath.Join(t.TempDir(), "x.bin"), make([]byte, 5*blockBytes+10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	w, err := Create(Target{Path: path}, Tokens, 2, nil)
	must(t, err)
	defer w.Abort()
	w.Description.Vocabulary = Vocabulary{Size: 1 << 16, EndOfText: new(int32)}
	_, errHead := w.Write(data[:blockBytes+7])
	_, errRest := w.Lend(data[blockBytes+7:], new(sync.WaitGroup))
	must(t, cmp.Or(errHead, errRest, w.WriteCompanion(Docs, make([]byte, 8)), w.WriteCompanion(Mask, data[len(data)/2:]), w.Commit(nil)))
	return path, data
}

// readAll reads a file as training does, by checked stretches.
func readAll(path string) (array, mask []byte, err error) {
	files, err := Open(path, Tokens)
	if err != nil {
		return nil, nil, err
	}
	defer files.Close()
	companion, err := files[0].LargeCompanion(Mask)
	if companion == nil {
		return nil, nil, err
	}
	defer companion.Close()
	for into, from := range map[*[]byte]*Checked{&array: files[0].Checked, &mask: companion} {
		for at := 0; at < len(from.Data); at += 50_000 {
			end := min(at+50_000, len(from.Data))
			if err := from.Check(at, end); err != nil {
				return nil, nil, err
			}
			*into = append(*into, from.Data[at:end]...)
		}
	}
	return array, mask, nil
}

func flip(t *testing.T, path string, bit int) {
	data, err := os.ReadFile(path)
	must(t, err)
	data[bit/8%len(data)] ^= 1 << (bit % 8)
	must(t, os.WriteFile(path, data, 0o666))
}

func TestAFlippedBitOfALargeFileIsNeverRead(t *testing.T) {
	path, data := writeLarge(t)
	random := rand.New(rand.NewPCG(1, 2))
	for _, suffix := range []string{"", "." + Mask, ".json", sumsSuffix} {
		for range 30 {
			bit := random.IntN(8 * len(data))
			flip(t, path+suffix, bit)
			if array, mask, err := readAll(path); err == nil && (!bytes.Equal(array, data) || !bytes.Equal(mask, data[len(data)/2:])) {
				t.Fatalf("bit %d of x.bin%s went unnoticed", bit, suffix)
			}
			flip(t, path+suffix, bit)
		}
	}
	if array, _, err := readAll(path); err != nil || !bytes.Equal(array, data) {
		t.Errorf("the sound file gave %v", err)
	}
}

func TestOnlyTheBlocksThatAreReadAreChecked(t *testing.T) {
	path, data := writeLarge(t)
	flip(t, path, 8*2*blockBytes)
	files, err := Open(path, Tokens)
	must(t, err)
	defer files.Close()
	must(t, cmp.Or(files[0].Check(0, 2*blockBytes), files[0].Check(3*blockBytes, len(data))))
	if files[0].Check(2*blockBytes-1, 2*blockBytes+1) == nil || files.Verify() == nil {
		t.Error("the damaged block passed")
	}
}

func TestTheSumsAreOptional(t *testing.T) {
	path, data := writeLarge(t)
	must(t, os.Remove(path+sumsSuffix))
	if array, _, err := readAll(path); err != nil || !bytes.Equal(array, data) {
		t.Errorf("got %v", err)
	}
}
