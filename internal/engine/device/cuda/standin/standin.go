// Package standin lets tests run the CUDA device without a GPU. It builds the C++ in
// testdata, which stands in for the driver, cuBLAS, NVRTC and NCCL, and runs the kernels'
// real source on the CPU.
//
// Each thread of a kernel is a fiber. Memory starts as NaN and lies between guard pages, streams do nothing until
// something waits for them, and cuBLAS checks its arguments and rounds its inputs. So it catches overruns, misaligned
// accesses, missing barriers, bank conflicts in ldmatrix, host pointers, a wrong context and results read too early.
// Its layouts of mma.sync and ldmatrix are held to the PTX ISA's formulas, and to CUTLASS's strides.
//
// Only tests import this package, and nothing that it runs is timed.
package standin

import (
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"

	"github.com/millrace/millrace/internal/engine/device/cuda/kernels"
	"github.com/millrace/millrace/internal/testing/testenv"
)

//go:embed testdata/*.cc testdata/*.h
var embedded embed.FS

// Env returns the variables under which a new process finds the stand-in, with one
// card. testdata/driver.cc lists those that change the machine.
func Env(t testing.TB) []string {
	t.Helper()
	if runtime.GOOS != "linux" || !cpu.X86.HasAVX2 {
		testenv.Missing(t, "the stand-in for CUDA needs Linux on x86-64 with AVX2")
	}
	toolkit := testenv.Env(t, "MILLRACE_CUDA13", "the CUDA headers")
	dir := build(t, toolkit, testenv.Env(t, "MILLRACE_NCCL", "NCCL's header"))
	// The cache is the stand-in's own, so that it never vouches for a real card. Its entries
	// are named by the source or the binary that they are for.
	return []string{"LD_LIBRARY_PATH=" + dir, "XDG_CACHE_HOME=" + filepath.Join(filepath.Dir(dir), "cache")}
}

const insideVariable = "STANDIN_TEST"

// Command returns a process that runs the calling test again, with the stand-in
// and the given variables. The loader reads its path only when a process starts.
func Command(t *testing.T, variables ...string) *exec.Cmd {
	t.Helper()
	pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	command := exec.CommandContext(t.Context(), os.Args[0], "-test.run="+pattern, "-test.timeout=5m", fmt.Sprint("-test.v=", testing.Verbose()))
	command.Env = os.Environ()
	if !Inside() {
		command.Env = slices.Concat(command.Env, Env(t), []string{insideVariable + "=1"})
	}
	command.Env = append(command.Env, variables...)
	return command
}

// Inside reports whether this process was started by Command.
func Inside() bool { return os.Getenv(insideVariable) != "" }

// Run runs body, which is all of a test, in a process that has the stand-in.
func Run(t *testing.T, body func(), variables ...string) {
	t.Helper()
	if Inside() {
		body()
		return
	}
	out, err := Command(t, variables...).CombinedOutput()
	if err != nil || !strings.Contains(string(out), "PASS") {
		t.Errorf("%v\n%s", err, out)
	} else if testing.Verbose() {
		t.Logf("%s", out)
	}
}

func sources(t testing.TB) map[string]string {
	entries := func(namespace, source string) (text string) {
		for _, k := range kernels.In(source) {
			text += fmt.Sprintf("ENTRY(%s, %s, %d)\n", namespace, k.Name, k.Threads)
		}
		return text
	}
	files := map[string]string{"source.inc": kernels.Portable(), "names.inc": entries("device_code", kernels.Portable())}
	for _, p := range kernels.Programs() {
		files["ampere.inc"] += fmt.Sprintf("namespace %s {\n%s}\n%s", p.Name, p.Portable, entries(p.Name, p.Portable))
	}
	paths, _ := fs.Glob(embedded, "testdata/*")
	for _, path := range paths {
		text, err := embedded.ReadFile(path)
		must(t, err)
		files[filepath.Base(path)] = string(text)
	}
	return files
}

// The check of alignment traps, as a card does, where the CPU would let an access pass.
// An object is kept under the checksum of all that goes into it, so a changed kernel rebuilds one.
const script = `set -e
compile() {
	set -- -std=c++17 -fPIC -mavx2 -mfma -mf16c -fno-semantic-interposition -fno-strict-aliasing -I. -isystem "$CUDA" -isystem "$NCCL" "$@"
	object=../$({ echo "$@"; g++ -E "$@"; } | sha256sum | cut -c-16).o
	[ -e "$object" ] || { g++ -c "$@" -o new.o; mv new.o "$object"; }
	objects="$objects $object"
}
for name in kernels ampere; do compile -O1 -fsanitize=alignment -fsanitize-undefined-trap-on-error $name.cc; done
for name in blas threads warp; do compile -O3 $name.cc; done
for name in driver nccl nvrtc; do compile -O1 $name.cc; done
g++ -shared -pthread -Wl,-Bsymbolic -o libstandin.so $objects
for name in libcuda.so.1 libcublas.so.12 libcublas.so.13 libnvrtc.so.13 libnccl.so.2; do ln -sf libstandin.so $name; done
touch complete`

// build returns the folder of the built libraries, which is kept for later tests.
func build(t testing.TB, toolkit, nccl string) string {
	testenv.Program(t, "g++")
	files := sources(t)
	cache, err := os.UserCacheDir()
	must(t, err)
	key := sha256.Sum256(fmt.Append(nil, files, script, toolkit, nccl))
	dir := filepath.Join(cache, "millrace-standin", fmt.Sprintf("%x", key[:8]))
	must(t, os.MkdirAll(dir, 0o777))

	// The tests of several packages may come here at once.
	lock, err := os.Open(dir)
	must(t, err)
	defer lock.Close()
	must(t, unix.Flock(int(lock.Fd()), unix.LOCK_EX))
	if _, err := os.Stat(filepath.Join(dir, "complete")); err == nil {
		return dir
	}
	for name, text := range files {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o666))
	}
	command := exec.Command("sh", "-c", script)
	command.Dir = dir
	command.Env = append(os.Environ(), "CUDA="+filepath.Join(toolkit, "targets/x86_64-linux/include"), "NCCL="+filepath.Join(nccl, "include"))
	if out, err := command.CombinedOutput(); err != nil {
		t.Fatalf("building the stand-in: %v\n%s", err, out)
	}
	return dir
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
