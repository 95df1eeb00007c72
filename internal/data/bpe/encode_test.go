package bpe

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/pkoukk/tiktoken-go-loader/assets"

	"github.com/millrace/millrace/internal/base/simd"
	"github.com/millrace/millrace/internal/testing/testenv"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func sameIDs(t *testing.T, v *Vocabulary, got, want []int32) {
	t.Helper()
	if slices.Equal(got, want) {
		return
	}
	at := 0
	for at < min(len(got), len(want)) && got[at] == want[at] {
		at++
	}
	got, want = got[at:min(at+6, len(got))], want[at:min(at+6, len(want))]
	t.Fatalf("%s, %s: from id %d got %v %q, want %v %q", v.Name(), v.split, at, got, v.Decode(got), want, v.Decode(want))
}

var fragments = strings.Split("the|mill|Race|a|0|42|1999|.|,|--|'s|'S|'t|'re|'ve|'LL|'ll|'d|'|'\u017f| | | |  |\t|\n|\r\n|\v|\x1c|\x00|<tool>", "|")

// randomText mixes stretches of ASCII with code points from everywhere.
func randomText(seed uint64, size int) string {
	r := rand.New(rand.NewPCG(seed, 0))
	rare := []string{"\u00a0", "\u0085", "\u3000", "e\u0301", "\u0338", "\u1100", "\u1161", "\u0663", "\u212b", "<|endoftext|>", "<|user|>", "<mask>", "<sep>", "solo", "/", spaceMark}
	var text strings.Builder
	for text.Len() < size {
		for range r.IntN(1 << r.IntN(7)) {
			text.WriteString(fragments[r.IntN(len(fragments))])
		}
		if r.IntN(3) == 0 {
			text.WriteString(rare[r.IntN(len(rare))])
		} else {
			text.WriteRune(r.Int32N([]int32{0x80, 0x3000, 0x20000, 0x110000}[r.IntN(4)]))
		}
	}
	return text.String()
}

func testVocabularies() []*Vocabulary {
	all := []*Vocabulary{GPT2(), Bytes(), GPT2().WithSplit(SplitCL100K)}
	for _, name := range []string{"gpt2", "llama3", "qwen2", "smollm", "tekken", "pieces-first", "pieces-always", "pieces-forced", "pieces-never"} {
		all = append(all, must(Load("testdata/"+name+".json")))
	}
	return all
}

// exact reports whether v's ids give back the very text.
func exact(v *Vocabulary) bool { return !v.nfc && v.pieces == nil && !v.matcher(true).touchy }

func TestIDsMatchTheGoldenFile(t *testing.T) {
	var golden map[string]json.RawMessage
	var texts []string
	if json.Unmarshal(must(os.ReadFile("testdata/ids.json")), &golden) != nil || json.Unmarshal(golden["texts"], &texts) != nil {
		t.Fatal("cannot read ids.json")
	}
	delete(golden, "texts")
	for key, raw := range golden {
		name, special := strings.CutSuffix(key, " special")
		v := GPT2()
		if name != "builtin" {
			v = must(Load("testdata/" + name + ".json"))
		}
		var want [][]int32
		if err := json.Unmarshal(raw, &want); err != nil {
			t.Fatal(err)
		}
		for _, v := range []*Vocabulary{v, must(Unmarshal(v.Marshal())), newVocabulary(must(parseFile(must(v.TokenizerJSON()), nil)))} {
			for i, text := range texts {
				sameIDs(t, v, must(v.encode(text, special)), want[i])
			}
		}
	}
}

// compareWithTiktoken encodes text with GPT-2's ranks, and cl100k's under the other rules.
func compareWithTiktoken(t *testing.T, text string, splits ...Split) {
	dir := t.TempDir()
	write := func(name string, data []byte) string {
		if err := os.WriteFile(filepath.Join(dir, name), data, 0o666); err != nil {
			t.Fatal(err)
		}
		return filepath.Join(dir, name)
	}
	args := []string{filepath.Join(testenv.Root(t), "bench/peer/tiktoken_ids.py"), write("text", []byte(text))}
	var vocabularies []*Vocabulary
	for _, split := range splits {
		name := "cl100k_base.tiktoken"
		if split == SplitGPT2 {
			name = "r50k_base.tiktoken"
		}
		path := write(name, must(assets.Assets.ReadFile(name)))
		v := must(Load(path)).WithSplit(split)
		v.nfc = false // tiktoken only splits
		args, vocabularies = append(args, path, string(split)), append(vocabularies, v)
	}
	out := must(exec.Command(testenv.Python(t), args...).Output())
	want := make([]int32, len(out)/4)
	must(binary.Decode(out, binary.LittleEndian, want))
	for _, v := range vocabularies {
		end := slices.Index(want, -1)
		sameIDs(t, v, must(v.Encode(text)), want[:end])
		want = want[end+1:]
	}
}

func TestIDsMatchTiktokenOnRandomUnicodeAndLongWords(t *testing.T) {
	text := randomText(1, 400_000)
	r := rand.New(rand.NewPCG(2, 0))
	for _, alphabet := range []string{"a", " ", "\n", "=-", "ACGT", "01", "etaoinshr", " \n"} {
		word := make([]byte, 9000+r.IntN(100))
		for i := range word {
			word[i] = alphabet[r.IntN(len(alphabet))]
		}
		text += "x1" + string(word)
	}
	compareWithTiktoken(t, text, SplitGPT2, SplitCL100K, SplitLlama3, SplitQwen2)
	// Case is read from Go's tables, which lack the letters that tiktoken's Unicode version has added.
	compareWithTiktoken(t, strings.Map(func(r rune) rune {
		if !unicode.IsGraphic(r) && r > 0xff || r == 0x295 || r == 0x1171e {
			return 'X'
		}
		return r
	}, text), SplitTekken)
}

func TestIDsMatchTiktokenOnShakespeareAndUDHR(t *testing.T) {
	var text []byte
	for _, path := range append(must(filepath.Glob(testenv.Data(t, "udhr")+"/*.txt")), testenv.Data(t, "tinyshakespeare/input.txt")) {
		text = append(text, must(os.ReadFile(path))...)
	}
	compareWithTiktoken(t, string(text), SplitGPT2, SplitLlama3, SplitTekken)
	published := must(Load(testenv.Data(t, "gpt2-tokenizer/vocab.json")))
	sameIDs(t, published, must(published.Encode(string(text))), must(GPT2().Encode(string(text))))
	if published.Digest() != GPT2().Digest() {
		t.Error("GPT-2's published files have another digest than the built-in vocabulary")
	}
}

func checkSplitters(t *testing.T, text []byte) {
	var ends wordEnds
	for from := 0; from < len(text); {
		for _, end := range ends[:fillGPT2(&ends, text, from)] {
			if want := gpt2WordEnd(text, from); int(end) != want {
				t.Fatalf("the word at %d is %q, want %q", from, text[from:end], text[from:want])
			}
			from = int(end)
		}
	}
}

func TestBlockSplitterAgreesWithTheScanner(t *testing.T) {
	simd.EachLevel(func(string) { checkSplitters(t, []byte(randomText(3, 1<<20))) })
}

func TestAnyBytesSurviveARoundTrip(t *testing.T) {
	noise := make([]byte, 100_000)
	must(rand.NewChaCha8([32]byte{}).Read(noise))
	for _, v := range testVocabularies() {
		if text := string(noise) + randomText(4, 10_000); exact(v) && v.Decode(must(v.Encode(text))) != text {
			t.Errorf("%s changes the text", v.Name())
		}
	}
}

func TestGroupsAndWindowsGiveTheMergesOfTheWholeWord(t *testing.T) {
	r, m := rand.New(rand.NewPCG(5, 0)), GPT2().merger()
	for _, alphabet := range []string{"a", "-", "-=", "ab", "ACGT", "0", "\xc3\x83\x82"} {
		word := make([]byte, 3*mergeWindow+r.IntN(100))
		for i := range word {
			word[i] = alphabet[r.IntN(len(alphabet))]
		}
		words := [][]byte{word}
		for length := 1; length <= shortWord+1; length++ {
			words = append(words, word[length:2*length])
		}
		merged := 0
		m.mergeEach(words, &workspace{}, func(i int, tokens []int32) {
			sameIDs(t, GPT2(), tokens, m.mergeLong(nil, words[i], &workspace{}))
			merged++
		})
		if merged != len(words) {
			t.Errorf("%d of %d words were merged", merged, len(words))
		}
	}
}

func TestCuttingAtSeamsChangesNoID(t *testing.T) {
	text := []byte(randomText(6, 200_000))
	for _, v := range testVocabularies() {
		for _, special := range []bool{false, true} {
			e := v.NewEncoder(0) // so small that it forgets many times
			var got []byte
			cuts := 0
			for rest := text; len(rest) > 0; cuts++ {
				at, before := v.Seam(rest, special), rest
				if at < 0 {
					at = len(rest)
				} else {
					before = v.BeforeSeam(rest[:at])
				}
				got, rest = must(e.Append(got, before, special)), rest[at:]
			}
			if want := must(v.NewEncoder(1<<22).Append(nil, text, special)); !bytes.Equal(got, want) || cuts < 1000 {
				t.Errorf("%s, special %t: %d cuts give %d bytes of ids, the whole %d", v.Name(), special, cuts, len(got), len(want))
			}
		}
	}
}

func FuzzEncode(f *testing.F) {
	f.Add(randomText(7, 300))
	f.Add("\xff\xe2\x80 <|endoftext|>")
	vocabularies := testVocabularies()
	f.Fuzz(func(t *testing.T, text string) {
		checkSplitters(t, []byte(text))
		for _, v := range vocabularies {
			ids := must(v.EncodeSpecial(text))
			if exact(v) && v.Decode(ids) != text {
				t.Fatalf("%s changes the text", v.Name())
			}
			if at := v.Seam([]byte(text), true); at >= 0 {
				sameIDs(t, v, append(must(v.EncodeSpecial(string(v.BeforeSeam([]byte(text[:at]))))), must(v.EncodeSpecial(text[at:]))...), ids)
			}
		}
	})
}

func TestAVocabularyWithoutMergesNamesTheByteThatItLacks(t *testing.T) {
	for _, unused := range []int{0, 1 << 16} { // ids of two bytes, and of four
		d := definition{name: "ab", split: SplitGPT2, tokens: append(make([]string, unused), "a", "b")}
		d.endOfText = d.addSpecial(EndOfTextName)
		v, a := newVocabulary(d), int32(unused)
		if ids, err := v.Encode("bab"); err != nil || !slices.Equal(ids, []int32{a + 1, a, a + 1}) {
			t.Errorf("got %v, %v", ids, err)
		}
		if _, err := v.Encode("acb"); err == nil || !strings.Contains(err.Error(), "0x63") {
			t.Errorf("a missing byte gave %v", err)
		}
	}
}
