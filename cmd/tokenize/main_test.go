package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/millrace/millrace/internal/data/bpe"
	"github.com/millrace/millrace/internal/data/eventdata"
	"github.com/millrace/millrace/internal/testing/testenv"
	"github.com/millrace/millrace/pkg/tokens"
)

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"tokenize": main}) }

func TestScripts(t *testing.T) {
	programs, root := testenv.Build(t, "shards"), testenv.Root(t)
	testscript.Run(t, testscript.Params{Dir: "testdata/script", Setup: func(env *testscript.Env) error {
		env.Setenv("PATH", env.Getenv("PATH")+string(os.PathListSeparator)+programs)
		env.Setenv("ROOT", root)
		return nil
	}})
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func run(t *testing.T, stdin []byte, args ...string) []byte {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.Command("tokenize", args...)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(stdin), &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("tokenize %v: %v\n%s", args, err, &stderr)
	}
	return out
}

// largeFile writes words, white space and random bytes, enough for several chunks.
func largeFile(t *testing.T) (path string, text []byte) {
	r := rand.New(rand.NewPCG(1, 1))
	words := strings.Split("mill|race|'s| |  |\n|\n\n|12|é|.|<|水", "|")
	for text = []byte("\xff\xfe"); len(text) < 1<<20; {
		if text = append(text, words[r.IntN(len(words))]...); r.IntN(20) == 0 {
			text = append(text, byte(r.Uint32()))
		}
	}
	path = filepath.Join(t.TempDir(), "large.txt")
	if err := os.WriteFile(path, text, 0o666); err != nil {
		t.Fatal(err)
	}
	return path, text
}

func TestOneLargeFileHasTheIDsOfTheWholeOnAnyThreads(t *testing.T) {
	path, text := largeFile(t)
	var want []byte
	for _, id := range append(must(bpe.GPT2().Encode(string(text))), 50256) {
		want = binary.LittleEndian.AppendUint16(want, uint16(id))
	}
	for _, args := range [][]string{{path, "--threads", "1"}, {path, "--threads", "5"}, {"-"}} {
		if run(t, text, append(args, "-o", path+".bin")...); !bytes.Equal(must(os.ReadFile(path+".bin")), want) {
			t.Errorf("%v gives other ids", args)
		}
	}
	if !bytes.Equal(run(t, nil, "decode", path+".bin"), text) {
		t.Error("the bytes do not survive a round trip")
	}
}

func TestEveryDocumentHasOneStartTokenWhereverTheChunksMeet(t *testing.T) {
	const start, end = 257, 256
	dir, r := t.TempDir(), rand.New(rand.NewPCG(1, 1))
	var rows, want []byte
	for range 20000 {
		text := strings.Repeat("ab ", 1+r.IntN(40))
		rows = fmt.Appendf(rows, "{\"text\": %q}\n", strings.Repeat("<s>", r.IntN(2))+text)
		want = binary.LittleEndian.AppendUint16(want, start)
		for _, b := range []byte(text) {
			want = append(want, b, 0)
		}
		want = binary.LittleEndian.AppendUint16(want, end)
	}
	vocabulary := `{"format": "millrace-vocabulary", "version": 1, "name": "bytes", "builtin": true, "split": "gpt2", "end_of_text": 256,
		"added": [{"id": 256, "special": true}, {"id": 257, "special": true}], "tokens": ["<s>"], "start": [257]}`
	if err := os.WriteFile(dir+"/started.vocab", []byte(vocabulary), 0o666); err != nil {
		t.Fatal(err)
	}
	for _, threads := range []string{"1", "5"} {
		if got := run(t, rows, "--format", "jsonl", "--special", "--vocab", dir+"/started.vocab", "--threads", threads, "-o", "-"); !bytes.Equal(got, want) {
			t.Errorf("%s threads give other ids: %d bytes, not %d", threads, len(got), len(want))
		}
	}
}

func TestIDsAbove65535TakeFourBytes(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(dir+"/wide.tiktoken", []byte("YQ== 0\nYg== 1\nYWI= 70000\n"), 0o666); err != nil {
		t.Fatal(err)
	}
	run(t, []byte("aab"), "--vocab", dir+"/wide.tiktoken", "-o", dir+"/a.bin")
	if want := must(binary.Append(nil, binary.LittleEndian, []uint32{0, 70000, 70001})); !bytes.Equal(must(os.ReadFile(dir+"/a.bin")), want) {
		t.Error("the ids are not uint32")
	}
}

func TestAKilledRunLeavesTheEarlierOutputOrTheNew(t *testing.T) {
	path, _ := largeFile(t)
	digest := func(out string) string {
		data, err := tokens.Open(out)
		if err != nil {
			return ""
		}
		defer data.Close()
		return data.Digest()
	}
	for _, out := range []string{path + ".bin", path + ".set"} {
		args, began := []string{path, "-o", out, "--overwrite"}, time.Now()
		run(t, nil, args...)
		took, clean := time.Since(began), digest(out)
		for tenth := 3; tenth <= 10; tenth++ {
			run(t, []byte("earlier"), "-o", out, "--vocab", "bytes", "--overwrite")
			allowed := []string{digest(out), clean}
			if out == path+".bin" {
				allowed = append(allowed, "") // a kill between the two renames leaves a pair that is refused
			}
			cmd := exec.Command("tokenize", args...)
			if err := cmd.Start(); err != nil {
				t.Fatal(err)
			}
			time.Sleep(took * time.Duration(tenth) / 10)
			_, _ = cmd.Process.Kill(), cmd.Wait()
			if !slices.Contains(allowed, digest(out)) {
				t.Errorf("%s holds neither run", out)
			}
		}
		if run(t, nil, args...); digest(out) != clean {
			t.Errorf("%s differs after a rerun", out)
		}
	}
}

func TestSynthea(t *testing.T) {
	dir, out := testenv.Data(t, "synthea"), t.TempDir()+"/all"
	run(t, nil, "events", dir+"/conditions.csv", dir+"/procedures.csv", dir+"/immunizations.csv", "-o", out,
		"--subject", "PATIENT", "--time", "START,DATE", "--code", "CODE", "--name", "DESCRIPTION",
		"--birth", dir+"/patients.csv:Id:BIRTHDATE", "--death", dir+"/patients.csv:Id:DEATHDATE", "--static", dir+"/patients.csv:Id:GENDER")
	data := must(eventdata.Open(out))
	defer data.Close()
	// Born on 2014-10-06, he has pharyngitis on 2023-01-27.
	history := data.History(slices.Index(must(data.Names()), "3edac2e3-d223-6fae-d515-daf96ef6bc76"))
	codes := data.Vocabulary.Codes
	if data.Subjects() != 27 || codes[history[0].Token].Code != "GENDER=M" || !slices.ContainsFunc(history, func(row eventdata.Row) bool {
		return row.Age == 3035 && codes[row.Token].Name == "Acute viral pharyngitis (disorder)"
	}) {
		t.Errorf("%d subjects; his history is %v", data.Subjects(), history)
	}
}
