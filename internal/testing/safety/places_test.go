//go:build linux

package safety

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/millrace/millrace/internal/format/partset"
)

// neverReplacesAnInput moves each input to where an output would go, or into it, and leaves a link in its place.
// It also names an output inside a set that is read.
func neverReplacesAnInput(r *trial) {
	type move struct{ input, to string }
	var moves []move
	for _, input := range r.reads {
		info, err := os.Stat(r.path(input))
		r.must(err)
		for _, name := range slices.Sorted(maps.Keys(r.after)) {
			switch _, notFolder := os.ReadDir(filepath.Join(r.replaced, name)); {
			case info.IsDir() == (notFolder == nil) && (!info.IsDir() || stored[input] != "" && name != "run"):
				moves = append(moves, move{input, name})
			case notFolder == nil && name != "run":
				moves = append(moves, move{input, filepath.Join(name, "part-00000", "00000.arrow")})
			}
			if name == "run" && info.IsDir() {
				moves = append(moves, move{input, "run/checkpoints/step-1"})
			}
		}
	}
	if input := r.reads[0]; partset.Is(r.path(input)) {
		before := r.files(input)
		if got := r.run(r.to(input+"/"+r.out), nil); got.code == 0 || !maps.Equal(r.files(input), before) {
			r.t.Errorf("inside %s: exit code %d:\n%s", input, got.code, got.stderr)
		}
	}
	for _, i := range r.some(len(moves), len(moves)) {
		m := moves[i]
		if r.restore(); strings.Contains(m.to, "/") {
			r.age()
		}
		r.must(os.RemoveAll(r.path(m.to)))
		r.must(os.MkdirAll(filepath.Dir(r.path(m.to)), 0o777))
		r.must(os.Rename(r.path(m.input), r.path(m.to)))
		r.must(os.Symlink(r.path(m.to), r.path(m.input)))
		before := r.files(m.to)
		if got := r.run(r.new(), nil); got.code == 0 || !maps.Equal(r.files(m.to), before) {
			r.t.Errorf("with %s at %s: exit code %d, and %v became %v\n%s", m.input, m.to, got.code, before, r.files(m.to), got.stderr)
		}
	}
}

// neighbours are files of the user's with names like ours.
var neighbours = []string{".tmp-draft/notes", ".tmp-0123456789abcdef", scratch + "/.tmp-draft", scratch + "/millrace-notes"}

const precious = "precious\n"

func (r *trial) requirePrecious(when any, names ...string) {
	r.t.Helper()
	for _, name := range names {
		if r.read(name) != precious {
			r.t.Errorf("%v: the user's %s is lost", when, name)
		}
	}
}

// leavesUsersFiles puts files in an output folder, and has another program's folder stand in its place.
func leavesUsersFiles(r *trial) {
	if _, notFolder := os.ReadDir(filepath.Join(r.replaced, r.out)); notFolder != nil {
		return
	}
	type layout struct {
		aged  bool
		names []string
	}
	layouts := []layout{
		{true, []string{"notes.txt", ".tmp-draft/notes", ".keys-old/notes", "notes/labels.txt"}},
		{true, []string{"part-00000/notes.txt", "val/part-00000/notes.txt", "plots/val.png"}},
		{false, []string{"part-00000", "part-00001", "_SUCCESS", "val/part-00000"}},
		{false, []string{"part-00000/data.parquet", "manifest.csv", "config.json", "checkpoints/step-1/model.pt"}},
	}
	for _, i := range r.some(len(layouts), 2) {
		if r.clear(); layouts[i].aged {
			r.age()
		}
		var names []string
		for _, name := range layouts[i].names {
			names = append(names, filepath.Join(r.out, name))
			r.write(filepath.Join(r.out, name), precious)
		}
		r.run(r.new(), nil) // which may refuse
		r.requirePrecious(layouts[i], names...)
	}
}

func refusesABadPlaceAtOnce(r *trial) {
	places := map[string]string{
		"notes/" + r.out:                "not a directory",
		"old/part-00000/" + r.out:       "never changed",
		"old/checkpoints/step/" + r.out: "never changed",
	}
	if r.out != "run" && !strings.Contains(r.line, "OUT/") { // a run is often named after a file, and a slash promises none
		places["out.xlsx"] = ".xlsx"
	}
	outs := slices.Sorted(maps.Keys(places))
	for _, i := range r.some(len(outs), 2) {
		r.clear()
		for _, name := range []string{"notes", "old/part-00000/_part.json", "old/checkpoints/step/_checkpoint.json"} {
			r.write(name, precious)
		}
		got := r.run(r.to(outs[i]), func(c call) syscall.Errno {
			// The first of a pipe cannot know, and a model says what formats there are.
			if c.name == "map" && within(c.path, r.reads[0]) && !strings.Contains(r.line, " | ") && !strings.HasPrefix(r.line, "train export") || c.name == "write" {
				r.t.Errorf("to %s: it had begun to work: %v", outs[i], c)
			}
			return 0
		})
		if got.code == 0 || !strings.Contains(got.stderr, places[outs[i]]) && !strings.Contains(got.stderr, filepath.Ext(r.out)+"\n") || len(r.files(r.outputs(r.dir)...)) != 3 {
			r.t.Errorf("to %s: exit code %d, leaving %v:\n%s", outs[i], got.code, r.files(r.outputs(r.dir)...), got.stderr)
		}
	}
}

// takesDashForStdout wants a file's output printed. A folder's may be refused.
func takesDashForStdout(r *trial) {
	got := r.run(strings.Replace(r.to("-"), " -/", " -", 1), nil)
	if _, err := os.Lstat(r.path("-")); err == nil {
		r.t.Error("it wrote something called -")
	}
	_, notFolder := os.ReadDir(filepath.Join(r.replaced, r.out))
	if printed := got.code == 0 && got.stdout != "" && got.stdout != r.printed; !printed && (notFolder != nil || got.code != 2) {
		r.t.Errorf("exit code %d, printing %.100q:\n%s", got.code, got.stdout, got.stderr)
	}
}

// withLinksInAFolder adds a second way to everything in a folder, and a loop.
func withLinksInAFolder(r *trial) {
	folder := r.reads[0]
	entries, err := os.ReadDir(r.path(folder))
	if err != nil || stored[folder] != "" {
		return
	}
	for _, entry := range entries {
		r.must(os.Symlink(entry.Name(), r.path(folder+"/latest-"+entry.Name())))
	}
	r.must(os.Symlink(".", r.path(folder+"/again")))
	r.must(os.Symlink("..", r.path(folder+"/up")))
	got := r.run(r.new(), nil)
	if r.requireNew("with links", got); !strings.Contains(got.stderr, "listed already") {
		r.t.Errorf("no warning of the links in:\n%s", got.stderr)
	}
}
