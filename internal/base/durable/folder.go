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
	"strconv"
	"strings"
	"syscall"
)

// FolderMark is the file in which a Folder lists what it wrote, a quoted name to a line. Only those are ever replaced.
const FolderMark = ".millrace-export"

// Folder is a folder of files for other programs, which appears whole on Commit.
type Folder struct {
	FolderOptions
	path, real string
	temp       *TempDir
	names      []string
	folders    map[string]bool
}

// FolderOptions says what a Folder may replace.
type FolderOptions struct {
	Overwrite bool // replace an earlier Folder, if nothing has been added to it
	// Unlisted, if set, names the files of a folder whose mark is empty, as earlier releases left it.
	Unlisted func(dir string) []string
}

// CreateFolder starts the folder that -o names, making its parents. It refuses at once a place that holds an
// input, or anything that an earlier Folder did not write. Defer its Discard.
func CreateFolder(path string, options FolderOptions) (*Folder, error) {
	if err := Replaces("-o", path); err != nil {
		return nil, err
	}
	f := &Folder{FolderOptions: options, path: path, real: realPath(path), folders: map[string]bool{".": true}}
	parent := filepath.Dir(f.real)
	Sweep(parent)
	if err := f.checkPlace(); err != nil {
		return nil, err
	}
	err := os.MkdirAll(parent, 0o777)
	if err == nil {
		f.temp, err = MkdirTemp(parent, "")
	}
	if err != nil {
		return nil, Explain(path, err)
	}
	return f, nil
}

func (f *Folder) checkPlace() error {
	if entries, err := os.ReadDir(f.real); len(entries) == 0 {
		if ignoreMissing(err) != nil {
			return Explain(f.path, err)
		}
		return nil
	}
	mark, err := os.ReadFile(filepath.Join(f.real, FolderMark))
	if err != nil {
		return fmt.Errorf("%s is not empty; give -o a new folder", f.path)
	}
	var names []string
	for line := range strings.Lines(string(mark)) {
		name, _ := strconv.Unquote(strings.TrimSpace(line))
		names = append(names, name)
	}
	if len(mark) == 0 && f.Unlisted != nil {
		names = f.Unlisted(f.real)
	}
	if stranger, err := Stranger(f.real, append(names, FolderMark)); err != nil {
		return Explain(f.path, err)
	} else if stranger != "" {
		return fmt.Errorf("%s holds %s, which the earlier export did not write; move it away, or give -o a new folder", f.path, stranger)
	}
	if !f.Overwrite {
		return fmt.Errorf("%s holds an earlier export; add --overwrite to replace it, or give -o a new folder", f.path)
	}
	return nil
}

// Stranger returns a file below dir that is not among the names, or "". What file managers and NFS leave behind does not count.
func Stranger(dir string, names []string) (stranger string, err error) {
	ours := make(map[string]bool, len(names))
	for _, name := range names {
		ours[name] = true
	}
	err = filepath.WalkDir(dir+string(filepath.Separator), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		name, _ := filepath.Rel(dir, path)
		if ours[name] || entry.Name() == ".DS_Store" || strings.HasPrefix(entry.Name(), ".nfs") || strings.HasPrefix(entry.Name(), "._") {
			return nil
		}
		stranger = name
		return fs.SkipAll
	})
	return stranger, err
}

// Create adds a file that fill writes, and may seek in. Its name may include folders.
func (f *Folder) Create(name string, fill func(*os.File) error) error {
	if name = filepath.Clean(name); !filepath.IsLocal(name) {
		return fmt.Errorf("cannot write %s: %q is not a name inside it", f.path, name)
	}
	path := filepath.Join(f.temp.Path, name)
	var file *os.File
	var err error
	for folder := filepath.Dir(name); !f.folders[folder] && err == nil; folder = filepath.Dir(folder) {
		f.folders[folder], err = true, os.MkdirAll(filepath.Join(f.temp.Path, folder), 0o777)
	}
	if err == nil {
		file, err = os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o666)
	}
	if err == nil {
		f.names = append(f.names, name)
		err = cmp.Or(fill(file), file.Sync(), file.Close())
	}
	if failure := (*fs.PathError)(nil); errors.As(err, &failure) && strings.HasPrefix(failure.Path, f.temp.Path) {
		return Explain(filepath.Join(f.path, name), err)
	}
	return err
}

// Write is Create through a buffer.
func (f *Folder) Write(name string, fill func(io.Writer) error) error {
	return f.Create(name, func(file *os.File) error {
		w := bufio.NewWriterSize(file, 1<<16)
		return cmp.Or(fill(w), w.Flush())
	})
}

// WriteFile adds a file that holds data.
func (f *Folder) WriteFile(name string, data []byte) error { return f.Write(name, writeBytes(data)) }

// Commit publishes the folder.
func (f *Folder) Commit() error {
	var mark []byte
	for _, name := range f.names {
		mark = append(strconv.AppendQuote(mark, name), '\n')
	}
	if err := cmp.Or(CheckSources(), f.WriteFile(FolderMark, mark)); err != nil {
		return err
	}
	for folder := range f.folders {
		if err := SyncDir(filepath.Join(f.temp.Path, folder)); err != nil {
			return err
		}
	}
	defer Hold(filepath.Join(filepath.Dir(f.real), TempPrefix+"millrace-folder.lock"))()
	if err := f.checkPlace(); err != nil { // it may have been filled since
		return err
	}
	err := Replace(f.temp.Path, f.real)
	if errors.Is(err, syscall.EBUSY) { // a mount point
		return fmt.Errorf("%w; give -o a new folder inside it", err)
	}
	return err
}

// Discard removes the folder unless it was committed.
func (f *Folder) Discard() { f.temp.Discard() }
