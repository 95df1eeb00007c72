//go:build linux

package safety

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// source returns the input that a file belongs to, or "" if the row does not list it as read.
func (r *trial) source(path string) string {
	for _, input := range r.reads {
		if within(path, input) || filepath.Ext(input) == ".bin" && strings.HasPrefix(path, input+".") {
			return input
		}
	}
	return ""
}

// requireNewOrRefused fails unless the command gave the undamaged result, or failed, named the input and wrote nothing.
func (r *trial) requireNewOrRefused(when, input string, got result) {
	r.t.Helper()
	if got.code == 0 {
		r.requireNew(when, got)
	} else if name, _, _ := strings.Cut(input, "/"); got.code != 1 || !strings.Contains(got.stderr, name) || len(r.view()) > 0 && !r.apart {
		r.t.Errorf("%s: exit code %d, leaving %v:\n%s", when, got.code, r.view(), got.stderr)
	}
}

// withAFlippedBit damages each file of the stored inputs in turn.
func withAFlippedBit(r *trial) {
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(r.files(r.inputs...))), func(name string) bool {
		input := r.source(name)
		isRun := strings.HasPrefix(stored[input], "train")
		return stored[input] == "" || r.read(name) == "" || isRun && !strings.Contains(name, "/checkpoints/")
	})
	for _, i := range r.some(len(names), len(names)) {
		name, sound := names[i], r.read(names[i])
		damaged, bit := []byte(sound), r.random.IntN(8*len(sound))
		damaged[bit/8] ^= 1 << (bit % 8)
		r.clear()
		r.write(name, string(damaged))
		around := damaged[max(0, bit/8-20):min(len(damaged), bit/8+20)]
		r.requireNewOrRefused(fmt.Sprintf("with bit %d of %s flipped, in %q", bit, name, around), r.source(name), r.run(r.new(), nil))
		r.write(name, sound)
	}
}

var failures = []string{"emptied", "halved", "cut after a line", "failing"}

// cut returns what is left of a file. Whole lines look like a sound table, so only the size can tell.
func cut(data, how string) string {
	half := data[:len(data)/2]
	switch how {
	case "emptied":
		return ""
	case "cut after a line":
		return half[:strings.LastIndexByte(half, '\n')+1]
	}
	return half
}

// withAnInputThatFails cuts an input short just before one of the calls that read it, or has its disk fail from then on.
func withAnInputThatFails(r *trial) {
	reads := func(c call) bool { return (c.name == "read" || c.name == "map") && r.source(c.path) != "" }
	calls := r.record(r.new(), reads)
	if len(calls) == 0 {
		r.t.Fatal("it read none of the inputs that its row lists")
	}
	for _, try := range r.some(len(failures)*len(calls), len(failures)) {
		r.restore()
		n, how := try/len(failures), failures[try%len(failures)]
		hit, seen := "", 0
		got := r.run(r.new(), func(c call) syscall.Errno {
			if !reads(c) {
				return 0
			}
			if seen++; seen == n+1 {
				if hit = c.path; how != "failing" {
					r.must(os.Truncate(r.path(hit), int64(len(cut(r.read(hit), how)))))
				}
			}
			if how == "failing" && c.path == hit {
				return syscall.EIO
			}
			return 0
		})
		r.requireNewOrRefused(fmt.Sprintf("with %s %s at read %d", hit, how, n), r.source(hit), got)
	}
}

// withAMappedInputCutLate takes the last byte off a mapped input as the output is first synced. That is no fault,
// since the page is still there, so only a look at the file can stop the output from appearing.
func withAMappedInputCutLate(r *trial) {
	mapped := r.record(r.new(), func(c call) bool { return c.name == "map" && r.source(c.path) != "" })
	for _, i := range r.some(len(mapped), 2) {
		r.restore()
		path := mapped[i].path
		got := r.run(r.new(), at(0, func(c call) bool { return c.name == "sync" }, func(call) syscall.Errno {
			r.must(os.Truncate(r.path(path), int64(len(r.read(path))-1)))
			return 0
		}))
		r.requireNewOrRefused("with the last byte of "+path+" cut", r.source(path), got)
	}
}
