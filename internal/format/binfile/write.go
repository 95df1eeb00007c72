package binfile

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/zeebo/xxh3"

	"github.com/millrace/millrace/internal/base/durable"
	"github.com/millrace/millrace/internal/base/mem"
	"github.com/millrace/millrace/internal/format/partset"
)

// Target says where to write: one file if Path ends in .bin, the bare array on stdout if it is "-", else a part of a set.
type Target struct {
	Path string
	// The rest is for a set, and means what it does in a partset.Task.
	Part, Parts   int
	Inputs, Stamp string
	Overwrite     bool
	Group         *partset.Group
}

// Declare tells the guard of durable what -o will replace. A command calls it before it reads anything.
func (t Target) Declare() error {
	switch {
	case t.Path == "-":
		return nil
	case !IsFile(t.Path):
		return durable.Replaces("-o", t.Path)
	}
	return durable.Writes("-o", Names(t.Path)...)
}

// Names lists the file at path and every companion that it may have.
func Names(path string) []string {
	names := []string{path, path + ".json", path + sumsSuffix}
	for _, name := range []string{Docs, Vocab, Subjects, Mask, "spans", "clock"} {
		names = append(names, path+"."+name)
	}
	return names
}

// IsFile reports whether path names one file rather than a set.
func IsFile(path string) bool { return strings.EqualFold(filepath.Ext(path), ".bin") }

// partFile is the name of the array in each part of a set.
const partFile = "00000.bin"

// stream is one file being written, with its checksum.
type stream struct {
	*bufio.Writer
	path  string // where it will lie
	temp  string // where it lies now; empty for stdout
	to    lender
	alone *durable.File
	out   *durable.Appender // to alone
	part  *partset.FileWriter
	sum   *xxh3.Hasher // unused with part, which keeps its own
	size  int64
	blockSums
}

// lender is [durable.Appender.Lend].
type lender func(p []byte, inUse *sync.WaitGroup) (int, error)

func lenderOf(w io.Writer) lender {
	return func(p []byte, _ *sync.WaitGroup) (int, error) { return w.Write(p) }
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func (s *stream) write(p []byte, inUse *sync.WaitGroup) (int, error) {
	if s.part == nil {
		_, _ = s.sum.Write(p)
	}
	s.size += int64(len(p))
	s.add(p, inUse)
	n, err := s.to(p, inUse)
	if err != nil && s.part == nil {
		return n, durable.Explain(s.path, err)
	}
	return n, err
}

// finish makes the bytes durable, though not yet published.
func (s *stream) finish(rows int64) (Sum, error) {
	err := s.Flush()
	if err == nil && s.part != nil {
		return Sum{s.size, s.part.Checksum()}, s.part.Close(rows)
	} else if err == nil && s.out != nil {
		if err = s.out.Sync(); err != nil {
			err = durable.Explain(s.path, err)
		}
	}
	return Sum{s.size, fmt.Sprintf("%016x", s.sum.Sum64())}, err
}

// ends reads them back from a finished file, which is cheaper than keeping the last bytes of every write.
func (s *stream) ends() (sum string, err error) {
	if s.temp == "" {
		return "", nil
	}
	defer mem.Guard()(&err)
	file, err := mem.Map(s.temp)
	if err != nil {
		return "", err
	}
	defer file.Close()
	defer file.Sparse()()
	return EndsChecksum(file.Data), nil
}

// Writer writes an array with its companions, which all appear on Commit.
type Writer struct {
	// Description is for the caller to complete with its counts.
	Description Description
	path        string
	set         *partset.Writer
	streams     []*stream // the array, then the companions
}

// Create starts an array of integers of width bytes. For a set, settings are
// what its parts must agree on, and the error may be partset.ErrUpToDate.
// Defer the Writer's Abort.
func Create(target Target, kind string, width int, settings any) (*Writer, error) {
	w := &Writer{path: target.Path, Description: Description{
		Format: formatPrefix + kind, Version: Version, DType: fmt.Sprint("uint", 8*width), Companions: map[string]Sum{},
	}}
	switch {
	case target.Path == "-":
	case IsFile(target.Path):
		if info, err := os.Stat(target.Path); err == nil && !info.Mode().IsRegular() {
			return nil, fmt.Errorf("cannot write %s: it is not a regular file; give -o another name", target.Path)
		}
		if err := os.MkdirAll(filepath.Dir(target.Path), 0o777); err != nil {
			return nil, durable.Explain(target.Path, err)
		}
		durable.Sweep(filepath.Dir(target.Path))
		if _, err := earlierCompanions(target.Path); err != nil {
			return nil, err
		}
	default:
		encoded, err := json.Marshal(settings)
		if err != nil {
			return nil, err
		}
		w.set, err = partset.Begin(partset.Task{
			Dir: target.Path, Part: target.Part, Stamp: target.Stamp, Overwrite: target.Overwrite, Group: target.Group,
			Description: partset.Description{Kind: kind, Parts: max(1, target.Parts), Settings: encoded, Inputs: target.Inputs},
		})
		if err != nil {
			return nil, err
		}
		w.path = filepath.Join(target.Path, partset.PartName(target.Part), partFile)
	}
	if _, err := w.create(""); err != nil {
		w.Abort()
		return nil, err
	}
	return w, nil
}

// earlierCompanions lists the files that belong to an earlier array at path. A description that tokenize did not write is an error.
func earlierCompanions(path string) (names []string, err error) {
	d, text, err := describe(path)
	if sums, _ := durable.ReadFile(path+sumsSuffix, 1<<30, ""); bytes.HasPrefix(sums, []byte(sumsMagic)) {
		names = append(names, path+sumsSuffix)
	}
	if err != nil && names == nil && !bytes.Contains(text, []byte(`"`+formatPrefix)) {
		return nil, notOurs(path+".json", path)
	}
	for _, name := range Names(path)[3:] {
		// A damaged description may have listed any of them.
		if err != nil || d != nil && d.Companions[strings.TrimPrefix(name, path+".")] != (Sum{}) {
			names = append(names, name)
		}
	}
	return names, nil
}

func notOurs(name, path string) error {
	return fmt.Errorf("%s would be replaced along with %s, and tokenize did not write it; move it away, or give -o another name", name, path)
}

func (w *Writer) create(suffix string) (s *stream, err error) {
	s = &stream{path: w.path + suffix, sum: xxh3.New()}
	s.Writer = bufio.NewWriterSize(writerFunc(func(p []byte) (int, error) { return s.write(p, nil) }), 64<<10)
	switch {
	case w.path == "-" && suffix == "":
		s.to, s.path = lenderOf(os.Stdout), "stdout"
	case w.path == "-":
		s.to = lenderOf(io.Discard)
	case w.set != nil && suffix == sumsSuffix:
		s.part, err = w.set.CreateCompanion(partFile + suffix)
	case w.set != nil:
		s.part, err = w.set.Create(partFile + suffix)
	default:
		if err := checkCompanion(w.path, s.path); err != nil {
			return nil, err
		}
		if s.alone, err = durable.Create(s.path); err == nil {
			s.out = durable.NewAppender(s.alone.File)
			s.to, s.temp = s.out.Lend, s.alone.Name()
		}
	}
	if err != nil {
		return nil, err
	} else if s.part != nil {
		s.to, s.temp = s.part.Lend, s.part.Temp()
	}
	w.streams = append(w.streams, s)
	return s, nil
}

// checkCompanion refuses to replace a file that only happens to have a companion's name. It lies beside no array.
func checkCompanion(path, name string) error {
	_, errArray := os.Lstat(path)
	if _, err := os.Lstat(name); err != nil || errArray == nil || name == path+".json" {
		return nil
	}
	earlier, err := earlierCompanions(path)
	if err == nil && !slices.Contains(earlier, name) {
		return notOurs(name, path)
	}
	return err
}

// Write appends to the array.
func (w *Writer) Write(p []byte) (int, error) { return w.streams[0].Write(p) }

// Lend is Write for bytes that stay as they are until inUse is done.
func (w *Writer) Lend(p []byte, inUse *sync.WaitGroup) (int, error) {
	s := w.streams[0]
	if len(p) < s.Size() {
		return s.Write(p)
	} else if err := s.Flush(); err != nil {
		return 0, err
	}
	return s.write(p, inUse)
}

// Companion starts the companion of that name. It is buffered.
func (w *Writer) Companion(name string) (io.Writer, error) { return w.create("." + name) }

// WriteCompanion writes the whole of a companion.
func (w *Writer) WriteCompanion(name string, data []byte) error {
	companion, err := w.Companion(name)
	if err == nil {
		_, err = companion.Write(data)
	}
	return err
}

// Commit publishes everything.
func (w *Writer) Commit(skipped []partset.Skip) (err error) {
	d, array := &w.Description, w.streams[0]
	if d.Sum, err = array.finish(d.Tokens + d.Events); err != nil {
		return err
	}
	if d.Ends, err = array.ends(); err != nil {
		return durable.Explain(array.path, err)
	}
	companions := slices.SortedFunc(slices.Values(w.streams[1:]), func(a, b *stream) int { return strings.Compare(a.path, b.path) })
	sums := array.appendSums(nil)
	for _, s := range companions {
		if d.Companions[strings.TrimPrefix(s.path, w.path+".")], err = s.finish(0); err != nil {
			return err
		}
		sums = s.appendSums(sums)
	}
	text, err := json.MarshalIndent(d, "", "  ")
	if err != nil {
		return err
	}
	for _, file := range []struct {
		suffix string
		data   []byte
	}{{sumsSuffix, append(headerOf(d, text), sums...)}, {".json", append(text, '\n')}} {
		s, err := w.create(file.suffix)
		if err != nil {
			return err
		}
		_, _ = s.Write(file.data) // finish reports a failure
		if _, err := s.finish(0); err != nil {
			return err
		}
	}
	switch {
	case w.set != nil:
		return w.set.Commit(skipped, nil)
	case w.path == "-":
		return nil
	}
	return w.publish()
}

// publish renames the description first and the array last. The array then never appears bare, and a program that
// reads nothing else always finds one.
func (w *Writer) publish() error {
	change := durable.Change{Dir: filepath.Dir(w.path)}
	for _, s := range slices.Backward(w.streams) {
		if err := change.Add(s.alone); err != nil {
			return err
		}
	}
	earlier, err := earlierCompanions(w.path)
	if err != nil {
		return err
	}
	change.Remove = slices.DeleteFunc(earlier, func(name string) bool {
		return slices.ContainsFunc(w.streams, func(s *stream) bool { return s.path == name })
	})
	return change.Commit()
}

// Abort removes what has not been committed. It is safe after Commit.
func (w *Writer) Abort() {
	if w.set != nil {
		w.set.Abort()
		return
	}
	for _, s := range w.streams {
		if s.alone != nil {
			s.alone.Discard()
		}
	}
}
