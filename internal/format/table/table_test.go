package table

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"reflect"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"unicode/utf8"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"

	"github.com/millrace/millrace/internal/format/textio"
)

// readRows returns the header, if any, and then the rows.
func readRows(text string, opts Options) (rows [][]string, err error) {
	r, err := NewReader(iotest.HalfReader(strings.NewReader(text)), "t.csv", opts)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	if r.Header != nil {
		rows = append(rows, r.Header)
	}
	for r.Next() {
		rows = append(rows, r.Fields())
	}
	return rows, r.Err()
}

func encoded(e encoding.Encoding, text string) string {
	out, _ := e.NewEncoder().String(text)
	return out
}

func gzipped(text string) string {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, _ = io.WriteString(w, text)
	w.Close()
	return b.String()
}

func zstded(text string) string {
	w, _ := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1))
	return string(w.EncodeAll([]byte(text), nil))
}

const clean = "path,speaker,text\na.wav,José,\"one, two\"\nb.wav,007,\n"

var forms = map[string]string{
	"clean":             clean,
	"no final newline":  strings.TrimSpace(clean),
	"byte-order mark":   textio.ByteOrderMark + clean,
	"CRLF and Ctrl-Z":   strings.ReplaceAll(clean, "\n", "\r\n") + "\x1a",
	"CR":                strings.ReplaceAll(clean, "\n", "\r"),
	"Windows-1252":      encoded(charmap.Windows1252, clean),
	"UTF-16":            encoded(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), clean),
	"unmarked UTF-16BE": encoded(unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM), clean),
	"UTF-32":            encoded(utf32.UTF32(utf32.LittleEndian, utf32.UseBOM), clean),
	"gzip":              gzipped(clean[:20]) + gzipped(clean[20:]),
	"zstd":              zstded(clean),
	"semicolons":        "path;speaker;text\na.wav;José;one, two\nb.wav;007;\n",
	"sep line":          "sep=;\npath;speaker;text\na.wav;José;one, two\nb.wav;007;\n",
	"tabs":              "path\tspeaker\ttext\na.wav\tJosé\t\"one, two\"\nb.wav\t007\t\n",
	"pipes":             "path|speaker|text\na.wav|José|one, two\n\"b.wav\"|\"007\"|\n",
	"titles":            "Recordings; May,,\nPath\n,,\n\n" + clean + ",,\n\n",
	"spaces":            "path , speaker, text\n a.wav ,\u00a0José, \"one, two\" \nb.wav,007, \n",
	"empty columns":     "path,speaker,text,,\na.wav,José,\"one, two\",,\nb.wav,007,,,\n",
	"joined files":      "path,speaker,text\na.wav,José,\"one, two\"\n" + textio.ByteOrderMark + "path,speaker,text\n# more\nb.wav,007,\n",
}

func TestEveryFormGivesTheCleanRows(t *testing.T) {
	want := [][]string{{"path", "speaker", "text"}, {"a.wav", "José", "one, two"}, {"b.wav", "007", ""}}
	for name, text := range forms {
		for _, opts := range []Options{{}, {Want: []string{"PATH"}}} {
			if got, err := readRows(text, opts); err != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("%s, %+v: %q, %v", name, opts, got, err)
			}
		}
	}
}

func TestStrayQuotesAreText(t *testing.T) {
	for text, want := range map[string][]string{
		"a\tb\n\"open\tx\nclose\"\ty\n":  {`"open`, "x"},
		"a\tb\n\"open\tclose\"\n":        {`"open`, `close"`},
		"a|b\nx|\"whole\"\n":             {"x", `"whole"`},
		"a,b\n\"Stop\" she said,5\"\n":   {`"Stop" she said`, `5"`},
		"a,b\n\"two\r\nlines\",\"\"\"\"": {"two\nlines", `"`},
	} {
		if got, err := readRows(text, Options{Want: []string{"a"}}); err != nil || !reflect.DeepEqual(got[1], want) {
			t.Errorf("%q: %q, %v", text, got, err)
		}
	}
}

func TestHeaderless(t *testing.T) {
	want := [][]string{{"1", "a,1.wav", "b c.wav"}, {"0", "d.wav", "e.wav"}}
	for _, text := range []string{
		"# trials\n1  a,1.wav\t\"b c.wav\" \n\n0 d.wav e.wav\n",
		"1\ta,1.wav\tb c.wav\r\n0\td.wav\te.wav\r\n",
		"1,\"a,1.wav\",b c.wav\n0, d.wav, e.wav\n",
	} {
		if got, err := readRows(text, Options{Headerless: true}); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: %q, %v", text, got, err)
		}
	}
}

func TestErrorsNameTheLine(t *testing.T) {
	long := "a,b\né,1\n" + strings.Repeat("x,1\n", 100_000)
	for want, text := range map[string]string{
		"t.csv: line 4: the row has 3 fields": "a,b\n1,2\n\n1,2,3\n",
		"line 4: the row has 1 fields":        "a,b\n\"1\n\",2\n3",
		"line 2: a quote opens":               "a,b\n1,\"x\n2,y\n",
		"line 3: a quote opens":               "a,b\n0,w\n1,\"x\n2,\"y\"\n",
		"line 100003: the text mixes":         long + "\xe9,1\n",
		"line 3: the text mixes":              "a,b\né,1\n\xe9,1\n",
		"line 2 is longer":                    "a,b\n" + strings.Repeat("x", MaxLine+1),
		"line 1: two columns":                 "a,a\n1,2\n",
		"line 3: the last row holds":          "a,b,c\nx,1,y\nTotal,1,\n",
		"gzip data is damaged or cut short":   gzipped(long)[:300],
		"zstd data is damaged or cut short":   zstded(long)[:40],
		"save the sheet as CSV":               "PK\x03\x04...",
		"the file is empty":                   "\n\n",
	} {
		if _, err := readRows(text, Options{Want: []string{"a"}}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	r, err := NewReader(io.MultiReader(strings.NewReader(long), iotest.ErrReader(syscall.EIO)), "t", Options{})
	if err != nil {
		t.Fatal(err)
	}
	for r.Next() {
	}
	if !errors.Is(r.Err(), syscall.EIO) {
		t.Errorf("a failing disk gives %v", r.Err())
	}
	if _, err := r.Require("c", "d"); err == nil || !strings.Contains(err.Error(), `c or d; the header has "a, b"`) {
		t.Error(err)
	}
}

func TestEncodingIsSettledWhereItFirstShows(t *testing.T) {
	for pad := textio.TextBlock - 3; pad <= textio.TextBlock; pad++ {
		want := strings.Repeat("x", pad) + "€ é"
		for _, raw := range []string{want, encoded(charmap.Windows1252, want)} {
			if got, err := textio.DecodeBytes([]byte(raw)); err != nil || string(got) != want {
				t.Errorf("after %d bytes: %q, %v", pad, got[min(len(got), pad):], err)
			}
		}
	}
}

func TestNumbers(t *testing.T) {
	for text, want := range map[string]string{
		"x;y\n1,5;\n1,234;\n1.234,5;\n1 234,5;\n−2e3;": "[1.5 1.234 1234.5 1234.5 -2000]",
		"x;y\n1,234;":                      "[1.234]",
		"x;y\n1.234;\n20.000;\n3;":         `[1.234 20 3]t: line 2: column x: "1.234" is read as 1.234`,
		"x;y\n1.234;\n0.5;":                "[1.234 0.5]",
		"x,y\n1.234,":                      "[1.234]",
		"x\ty\n1,234\t\n0,25\t":            "[1.234 0.25]",
		"x\ty\n1,234\t\n0.25\t\n1,234.5\t": "[1234 0.25 1234.5]",
		"x,y\n\"1,234\",\n7,":              `line 2: column x: "1,234" could be 1234 or 1.234`,
		"x;y\n0,5;\n1.234;":                `line 3: column x: "1.234" could be`,
		"x,y\nNaN,":                        "not a number",
		"x,y\n1_0,":                        "not a number",
		"x;y\n1,2,3;":                      "not a number",
	} {
		warnings := ""
		r, err := NewReader(strings.NewReader(text), "t", Options{Want: []string{"x"}, Warn: func(message string) {
			fact, _, _ := strings.Cut(message, ";")
			warnings += fact
		}})
		var got []float64
		for err == nil && r.Next() {
			var v float64
			v, err = r.Float(0)
			got = append(got, v)
		}
		if err == nil && fmt.Sprint(got)+warnings != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v%s, %v; want %s", text, got, warnings, err, want)
		}
	}
}

// Whatever encoding/csv writes comes back, across many buffers.
func TestRandomTablesReadBack(t *testing.T) {
	pieces := []string{"a", "é", "語", ",", ";", "|", "\t", " ", `"`, "\n", "0"}
	for seed := range uint64(40) {
		r := rand.New(rand.NewPCG(seed, 0))
		want := [][]string{[]string{"first", "second", "third", "fourth"}[:2+r.IntN(3)]}
		for range max(r.IntN(50), 30_000*(1-int(seed))) {
			row := make([]string, len(want[0]))
			for i := range row {
				for range r.IntN(8) {
					row[i] += pieces[r.IntN(len(pieces))]
				}
				row[i] = "<" + row[i] + ">"
			}
			want = append(want, row)
		}
		var text strings.Builder
		w := csv.NewWriter(&text)
		w.Comma, w.UseCRLF = rune(",;"[seed%2]), seed%3 == 0
		if err := w.WriteAll(want); err != nil {
			t.Fatal(err)
		}
		if got, err := readRows(text.String(), Options{Want: want[0][:1]}); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("seed %d: %d of %d rows, %v", seed, len(got), len(want), err)
		}
	}
}

func TestWrittenTextStaysText(t *testing.T) {
	var out strings.Builder
	w := NewWriter(&out)
	if err := errors.Join(w.Write("=1+1", "+x", "-2+3", "@a", " =b", "\t1", Number(-1.5e-7), "a,b", ""), w.Flush()); err != nil {
		t.Fatal(err)
	}
	if want := "'=1+1,'+x,'-2+3,'@a,' =b,'\t1,-1.5e-07,\"a,b\",\n"; out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}

func FuzzTable(f *testing.F) {
	for _, text := range forms {
		f.Add(text, false)
	}
	f.Add("1 \"a b\" 1,234\n", true)
	f.Fuzz(func(t *testing.T, text string, headerless bool) {
		r, err := NewReader(strings.NewReader(text), "t", Options{Want: []string{"path"}, Headerless: headerless})
		if err != nil {
			return
		}
		defer r.Close()
		for line := 0; r.Next(); line = r.Line() {
			if r.Line() <= line || !headerless && r.Len() != len(r.Header) {
				t.Fatalf("line %d follows %d, with %d fields for %d columns", r.Line(), line, r.Len(), len(r.Header))
			}
			for i := range r.Len() {
				if v, _ := r.Float(i); !utf8.Valid(r.Bytes(i)) || v != v {
					t.Fatalf("field %q gives %v", r.Bytes(i), v)
				}
			}
		}
	})
}

func BenchmarkRead(b *testing.B) {
	text := "START,STOP,PATIENT,CODE,DESCRIPTION\n" +
		strings.Repeat("2014-10-06,,3edac2e3-d223-6fae-d515-daf96ef6bc76,444814009,Viral sinusitis (disorder)\n", 200_000)
	b.SetBytes(int64(len(text)))
	b.ReportAllocs()
	for b.Loop() {
		r, err := NewReader(strings.NewReader(text), "t", Options{})
		if err != nil {
			b.Fatal(err)
		}
		for r.Next() {
		}
	}
}
