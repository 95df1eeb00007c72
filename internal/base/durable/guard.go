package durable

import (
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/millrace/millrace/internal/base/mem"
)

// The guard keeps a command from destroying its own input. The command declares its outputs before it starts work,
// readers declare what they open, and whichever comes second is refused. Files are known by device and inode, so
// links and other spellings hide nothing. A program that uses our packages as a library has no guard.
var guard struct {
	sync.Mutex
	on      bool
	inputs  map[identity]string
	sizes   map[identity]int64 // of the named files, when they were first declared
	named   []string           // the inputs other than members
	outputs []output
	// shared has the folders whose members lie in no replaced output, and whether they lie in one that gains files.
	shared map[string]bool
}

type identity struct{ device, inode uint64 }

type output struct {
	flag, path string
	id         identity // zero if nothing is there yet
	whole      bool     // it is replaced, with all that it holds
	folder     bool
	sets       []identity // that it lies in
}

// PlaceError refuses an output for where it is or what it is called. It is a mistake in the command line.
type PlaceError struct{ error }

func refuse(format string, args ...any) error { return PlaceError{fmt.Errorf(format, args...)} }

// Guard turns the guard on for this process, with a file on stdin as its first input.
func Guard() {
	guard.Lock()
	defer guard.Unlock()
	guard.on, guard.named, guard.outputs = true, nil, nil
	guard.inputs, guard.sizes, guard.shared = map[identity]string{}, map[identity]int64{}, map[string]bool{}
	if info, err := os.Stdin.Stat(); err == nil && info.Mode().IsRegular() {
		guard.inputs[identify(info)] = "/dev/stdin"
	}
}

func identify(info fs.FileInfo) identity {
	stat := info.Sys().(*syscall.Stat_t)
	return identity{uint64(stat.Dev), stat.Ino} //nolint:unconvert // narrower on macOS
}

// realPath makes a path absolute and follows its links, as far as it exists.
func realPath(path string) string {
	if !filepath.IsAbs(path) {
		dir, _ := os.Getwd()
		path = dir + "/" + path // Join would cancel a link against the .. after it
	}
	if real, err := filepath.EvalSymlinks(path); err == nil {
		return real
	}
	dir, name := filepath.Split(strings.TrimRight(path, "/"))
	if dir == "" {
		return path
	}
	return filepath.Join(realPath(dir), name)
}

// above yields the existing folders that a real path lies in, from the nearest.
func above(real string) iter.Seq2[string, fs.FileInfo] {
	return func(yield func(string, fs.FileInfo) bool) {
		for dir := filepath.Dir(real); dir != real; real, dir = dir, filepath.Dir(dir) {
			if info, err := os.Stat(dir); err == nil && !yield(dir, info) {
				return
			}
		}
	}
}

// Inside reports whether path is the folder dir or lies in it, by whatever links.
func Inside(path, dir string) bool {
	folder, err := os.Stat(dir)
	if err != nil {
		return false
	}
	for _, info := range above(filepath.Join(realPath(path), "x")) {
		if os.SameFile(info, folder) {
			return true
		}
	}
	return false
}

// Reads declares files or folders that the command reads. One that does not exist is passed over, and one that
// has shrunk since it was first declared is an error, as two passes over it would not agree.
func Reads(paths ...string) error {
	guard.Lock()
	defer guard.Unlock()
	for _, path := range paths {
		if !guard.on || path == "-" {
			continue
		}
		info, err := os.Stat(path)
		if err != nil || !info.Mode().IsRegular() && !info.IsDir() {
			continue
		}
		id := identify(info)
		if earlier, known := guard.inputs[id]; known && Same(earlier, path) {
			if info.Size() < guard.sizes[id] && !info.IsDir() {
				return mem.Shorter(path)
			}
			continue
		}
		if err := spared(path, id, true); err != nil {
			return err
		}
		guard.inputs[id], guard.sizes[id], guard.named = path, info.Size(), append(guard.named, path)
	}
	return nil
}

// ReadsMember is Reads for each of the many files that a folder, a manifest or a stream leads to. It costs nothing
// unless an output is already there, so the outputs must have been declared.
func ReadsMember(path string) error {
	guard.Lock()
	atRisk := slices.ContainsFunc(guard.outputs, func(o output) bool { return o.id != identity{} })
	guard.Unlock()
	if !atRisk {
		return nil
	}
	info, err := os.Lstat(path)
	real := path
	if err == nil && info.Mode()&fs.ModeSymlink != 0 {
		real = realPath(path)
		info, err = os.Stat(path)
	}
	if err != nil {
		return nil
	}
	guard.Lock()
	defer guard.Unlock()
	dir, _ := filepath.Split(real)
	shared, seen := guard.shared[dir]
	if err := spared(path, identify(info), !seen); err != nil {
		return err
	}
	if !seen {
		shared = slices.ContainsFunc(guard.outputs, func(o output) bool { return o.folder && Inside(real, o.path) })
		guard.shared[dir] = shared
	}
	if shared { // a file that is named later may meet it
		guard.inputs[identify(info)] = path
	}
	return nil
}

func spared(input string, id identity, look bool) error {
	for _, o := range guard.outputs {
		if err := o.spares(input, id, look); err != nil {
			return err
		}
	}
	return nil
}

// spares returns an error if writing o would harm an input. Looking at the folders above the input is optional.
func (o output) spares(input string, id identity, look bool) error {
	same := id == o.id && Same(input, o.path) // the inode of a file that is removed is soon given to another
	switch {
	case same && o.folder && o.whole:
		return refuse("%s %s is also an input; choose another folder", o.flag, o.path)
	case same && !o.folder:
		return refuse("%s would replace the input %s; choose another name", o.flag, input)
	case slices.Contains(o.sets, id):
		return refuse("%s %s would write into the input %s; choose another place", o.flag, o.path, input)
	case look && o.folder && o.whole && Inside(input, o.path):
		return fmt.Errorf("%s %s would be replaced, and it holds the input %s; choose another folder", o.flag, o.path, input)
	}
	return nil
}

// Inputs returns the real paths of the files and sets that have been declared with Reads, for the next command of
// a pipe to declare. It leaves out those whose names are known, and other folders: their rows have paths.
func Inputs(known func(name string) bool) []string {
	const most = 1000
	guard.Lock()
	defer guard.Unlock()
	var paths []string
	for _, path := range guard.named {
		if known(path) || len(paths) == most {
			continue
		}
		if info, err := os.Stat(path); err == nil && (!info.IsDir() || exists(filepath.Join(path, "_set.json"))) {
			paths = append(paths, realPath(path))
		}
	}
	return paths
}

// Writes declares files that the command will write, or folders that it will add files to, as given by a flag such
// as "-o". It refuses one that is an input, lies in stored data or cannot be made. "" and "-" are passed over.
func Writes(flag string, paths ...string) error {
	for _, path := range paths {
		if path == "" || isStream(path) {
			continue
		}
		if err := declare(flag, path, false); err != nil {
			return err
		}
	}
	return nil
}

// WritesFile is Writes for one file in a folder that must exist. Its name may not promise a format other than the
// extensions given.
func WritesFile(flag, path string, extensions ...string) error {
	if path == "" || isStream(path) {
		return nil
	}
	if err := CheckFormat(flag, path, extensions...); err != nil {
		return err
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return errIsFolder(path)
	}
	if err := unix.Access(filepath.Dir(path), unix.W_OK); err != nil {
		return Explain(path, err)
	}
	return Writes(flag, path)
}

// WritesFolder is Writes for a path that can only be a folder.
func WritesFolder(flag, dir string) error { return declareFolder(flag, dir, false) }

// Replaces is WritesFolder for one that the command may replace whole, so that no input may lie in it either.
func Replaces(flag, dir string) error { return declareFolder(flag, dir, true) }

// NotStdout refuses "-" for a folder.
func NotStdout(flag, dir string) error {
	if dir == "-" {
		return refuse("%s names a folder, which cannot go to stdout; for a folder called -, write ./-", flag)
	}
	return nil
}

func declareFolder(flag, dir string, whole bool) error {
	if err := NotStdout(flag, dir); err != nil {
		return err
	}
	if extension := promised(dir); extension != "" && !exists(dir) {
		return refuse("%s %s would be a folder, not a %s file; give a name without that ending", flag, dir, extension)
	}
	return declare(flag, dir, whole)
}

func declare(flag, path string, whole bool) error {
	o, err := locate(flag, path, whole)
	if err != nil {
		return err
	}
	guard.Lock()
	defer guard.Unlock()
	if !guard.on {
		return nil
	}
	for _, look := range []bool{false, true} { // being an input is reported before holding one
		for id, input := range guard.inputs {
			if err := o.spares(input, id, look); err != nil {
				return err
			}
		}
	}
	guard.outputs = append(guard.outputs, o)
	clear(guard.shared)
	return nil
}

// locate finds what is at and above an output's path.
func locate(flag, path string, whole bool) (output, error) {
	o := output{flag: flag, path: path, whole: whole}
	real := realPath(path)
	info, missing := os.Stat(path)
	if missing == nil {
		if o.id, o.folder = identify(info), info.IsDir(); o.folder && !whole {
			real = filepath.Join(real, "x")
		}
	}
	for dir, info := range above(real) {
		if missing != nil { // this is the nearest that exists
			if missing = nil; !info.IsDir() {
				return o, Explain(path, syscall.ENOTDIR)
			} else if err := unix.Access(dir, unix.W_OK); err != nil {
				return o, Explain(path, err)
			}
		}
		if exists(filepath.Join(dir, "_checkpoint.json")) || exists(filepath.Join(dir, "_part.json")) {
			return o, refuse("%s %s would write into %s, and checkpoints and stored data are never changed; choose another place", flag, path, dir)
		}
		if exists(filepath.Join(dir, "_set.json")) {
			o.sets = append(o.sets, identify(info))
		}
	}
	return o, nil
}

// checkNotInput is the guard's last word, for a file whose name was not known at the start.
func checkNotInput(path string, info fs.FileInfo) error {
	guard.Lock()
	defer guard.Unlock()
	if input, ok := guard.inputs[identify(info)]; ok && Same(input, path) {
		return refuse("%s would replace the input %s; choose another name", path, input)
	}
	return nil
}

// formats are the extensions that promise a format. Any other may hold anything.
var formats = strings.Fields(`.aac .aif .aiff .ark .arrow .bin .bz2 .ckpt .csv .feather .flac .gguf .gif .gz .h5 .hdf5 .html .jpeg .jpg .json
	.jsonl .m4a .mat .mp3 .mp4 .npy .npz .ogg .onnx .opus .parquet .pdf .pickle .pkl .png .pt .pth .safetensors .svg .tar .tflite .tgz .tsv
	.txt .wav .webm .xls .xlsx .xml .xz .yaml .yml .zip .zst`)

func promised(path string) string {
	if extension := strings.ToLower(filepath.Ext(path)); slices.Contains(formats, extension) {
		return extension
	}
	return ""
}

// CheckFormat refuses a name that promises a format other than those written, which are extensions such as ".npy".
func CheckFormat(flag, path string, written ...string) error {
	if extension := promised(path); extension != "" && !slices.Contains(written, extension) {
		return refuse("cannot write %s here; give %s a name that ends in %s", extension, flag, strings.Join(written, " or "))
	}
	return nil
}
