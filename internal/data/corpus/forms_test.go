package corpus

import (
	"regexp"
	"strings"
	"testing"
	"unicode/utf16"
)

// brief is describe without the columns that pass through, and with all that was said.
func brief(input string, opts Options) (clips, said string) {
	opts.Warn = func(text string) { said += "warning: " + text + "\n" }
	opts.Log = func(text string) { said += text + "\n" }
	if clips = describe(Open([]string{input}, opts)); !strings.HasPrefix(clips, "error: ") {
		clips = passedOn.ReplaceAllString(clips, "")
	}
	return clips, said
}

var passedOn = regexp.MustCompile(`(?m) [\w.]+=.*$`)

const recording = `{"id":"r","sources":[{"type":"file","channels":[0,1],"source":"a.wav"}],"sampling_rate":8000,"duration":9}`

// published has a sample of each toolkit's manifest, in the file m.
var published = []struct {
	name, text string
	beside     files
	want, says string
}{
	{"lhotse cuts", `{"id":"c","start":1,"duration":2,"channel":1,"supervisions":[{"start":1,"text":"you","speaker":"ann"},{"start":0,"text":"hi","speaker":"ann"}],"recording":` + recording + `,"type":"MonoCut"}` + "\n",
		nil, "c|a.wav|ann|hi you 1+2 ch2", "lhotse's cuts"},
	{"lhotse recordings", recording + "\n", nil, "r|a.wav||", "lhotse's recordings"},
	{"SpeechBrain CSV", "ID,duration,wav,start,stop,spk_id,wrd\nu,2,{data_root}/a.wav,8000,24000,ann,HI YOU\n", nil, "u|a.wav|ann|HI YOU 8000+16000", "start=start:samples"},
	{"SpeechBrain JSON", `{"u": {"wav": {"file": "a.wav", "start": 80, "stop": 90}, "spk_id": "ann", "label": "it is high"}}` + "\n", nil, "u|a.wav|ann|it is high 80+10", "text=label"},
	{"fairseq", "audio\na.wav\t8000\nb.wav\t90\n", files{"audio/a.wav": "", "m.wrd": "ONE\nTWO 2\n"}, "a.wav|audio/a.wav||ONE\nb.wav|audio/b.wav||TWO 2", "fairseq: path=1, below audio, text=m.wrd"},
	{"WeNet", `{"key":"u","wav":"a.wav","txt":"hi","start":1,"end":3}` + "\n", nil, "u|a.wav||hi 1+2", "WeNet"},
	{"GigaSpeech", `{"dataset":"G","audios":[{"aid":"A","path":"a.wav","segments":[{"sid":"A_0","speaker":"N/A","begin_time":1,"end_time":3,"text_tn":"HI"}]}]}` + "\n", nil, "A_0|a.wav||HI 1+2", "GigaSpeech"},
	{"VoxCeleb", "id1 id1/v/1.wav\nid2 id2/w/1.wav\n", files{"wav/id1/v/1.wav": ""}, "id1/v/1.wav|wav/id1/v/1.wav|id1|\nid2/w/1.wav|wav/id2/w/1.wav|id2|", "VoxCeleb"},
	{"VoxCeleb's splits", "1 id1/v/1.wav\n3 id2/w/1.wav\n", nil, "id1/v/1.wav|id1/v/1.wav|id1|\nid2/w/1.wav|id2/w/1.wav|id2|", "VoxCeleb"},
	{"sound events", "filename\tonset\toffset\na.wav\t1\t3\n", nil, "a.wav|a.wav|| 1+2", "start=onset, end=offset"},
	{"NeMo's channels", `{"audio_filepath":"a.wav","channel_selector":1}` + "\n", nil, "a.wav|a.wav|| ch2", "channel_selector:from0"},
	{"Piper", "a|Narrator_One|Yes.\nb|Narrator_Two|No.\nc|Narrator_One|Go.\n", nil, "a|a.wav|Narrator_One|Yes.\nb|b.wav|Narrator_Two|No.\nc|c.wav|Narrator_One|Go.", "label=2, text=3"},
}

func wide(text string) string {
	data := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(text)) {
		data = append(data, byte(unit), byte(unit>>8))
	}
	return string(data)
}

// resaved returns a manifest as editors and spreadsheets leave it.
func resaved(text string) map[string]string {
	all := map[string]string{
		"clean": text, "CRLF": strings.ReplaceAll(text, "\n", "\r\n"), "mark": "\uFEFF" + text, "UTF-16": wide(text),
		"blank lines": "\n" + strings.ReplaceAll(text, "\n", "\n\n"), "unended": strings.TrimSpace(text),
	}
	if text[0] == '{' || strings.Contains(text, "|") {
		return all
	}
	all["title"], all["CR"] = "My corpus\n\n"+text, strings.ReplaceAll(text, "\n", "\r")
	separator := map[bool]string{true: ",", false: " "}[strings.Contains(text, ",")]
	if strings.Contains(text, "\t") {
		separator = "\t"
	}
	for _, other := range []string{",", ";", "\t"} {
		all["separator "+other] = strings.ReplaceAll(text, separator, other)
	}
	if header, rows, _ := strings.Cut(text, "\n"); namesPath(strings.Split(header, separator)) && strings.Contains(header, separator) {
		all["capitals"] = strings.ToUpper(header) + "\n" + rows
	}
	return all
}

func TestPublishedManifestsHoweverSaved(t *testing.T) {
	for _, c := range published {
		t.Run(c.name, func(t *testing.T) {
			for how, text := range resaved(c.text) {
				all := files{"m": text, "a.wav": ""}
				for name, content := range c.beside {
					all[name] = content
				}
				all.create(t)
				if got, said := brief("m", Options{}); got != c.want || !strings.Contains(strings.ToLower(said), strings.ToLower(c.says)) || strings.Contains(said, "warning") {
					t.Errorf("%s: got\n%s\nand\n%s", how, got, said)
				}
			}
		})
	}
}

func TestNothingIsMisreadInSilence(t *testing.T) {
	const times = "path,start_ms,end_ms\na.wav,500,1500\n"
	for _, c := range []struct {
		input   string
		files   files
		columns string
		want    string
		says    string // or nothing, for no warning
	}{
		{"m", files{"m": times}, "", "a.wav|a.wav||", `"start_ms" looks like the start, and is not used for it; if it is, add --column start=start_ms:ms`},
		{"m", files{"m": times}, "start=start_ms:ms end=end_ms", "a.wav|a.wav|| 0.5+1", ""},
		{"m", files{"m": times}, "start=begin", "error: --column start=begin: there is no such column", "end_ms"},
		{"m", files{"m": times}, "start=start_ms:weeks", "error: the unit is s, cs, ms, us or samples", ""},
		{"m", files{"m": "path,channel\na.wav,1\n"}, "", "a.wav|a.wav||", `the channel "1" is not used`},
		{"m", files{"m": "path,channel\na.wav,1\n"}, "channel=channel:from1", "a.wav|a.wav|| ch1", ""},
		{"m", files{"m": "path,start,end\na.wav,NaN,2\n"}, "", "a.wav|a.wav|| 0+2", `start is "NaN", which is not a number`},
		{"m", files{"m": "path;start;duration\na.wav;1.500;2.250\n"}, "", "a.wav|a.wav|| 1.5+2.25", `line 2: column start: "1.500" is read as 1.5`},
		{"m", files{"m": "path;start;duration\na.wav;1.500;0.25\nb.wav;0.5;2.250\n"}, "", "a.wav|a.wav|| 1.5+0.25\nb.wav|b.wav|| 0.5+2.25", ""},
		{"m", files{"m": "path,caption\na.wav,hi\n"}, "", "a.wav|a.wav||", "--column text=caption"},
		{"m", files{"m": "clip,who\na.wav,ann\n"}, "path=clip speaker=who", "a.wav|a.wav|ann|", ""},
		{"m", files{"m": "path,label,spk_id\na.wav,dog,ann\n"}, "", "a.wav|a.wav|dog|", "--column label=spk_id"},
		{"m", files{"m": `{"data": [{"wav": "a.wav"}]}`}, "", "a.wav|a.wav|data|", `the key "data"`},
		{"m", files{"m": `{"data": [{"wav": "a.wav"}]}`}, "label=", "a.wav|a.wav||", ""},
		{"m", files{"m": "a.wav|Hello there.|həlˈoʊ ðˈɛɹ.\n"}, "", "a.wav|a.wav||həlˈoʊ ðˈɛɹ.", "looks like phonemes"},
		{"m", files{"m": "a.wav|Hello there.|həlˈoʊ ðˈɛɹ.\n"}, "text=2", "a.wav|a.wav||Hello there.", ""},
		{"m", files{"m": "a|42|forty two\nb|$5|five dollars\n"}, "", "a|wavs/a.wav||forty two\nb|wavs/b.wav||five dollars", ""},
		{"m", files{"m": "id1/v/00001.wav\n"}, "", "id1/v/00001.wav|id1/v/00001.wav|v|", "lies as in VoxCeleb"},
		{"m", files{"m": "id1/v/00001.wav\n"}, "label=folder:2", "id1/v/00001.wav|id1/v/00001.wav|id1|", ""},
		{"d", files{"d/dev/id1/v/00001.wav": ""}, "", "dev/id1/v/00001.wav|d/dev/id1/v/00001.wav|dev|", "lies as in VoxCeleb"},
		{"d", files{"d/a.wav": "", "d/a.TextGrid": ""}, "", "a.wav|d/a.wav||", "d/a.TextGrid and any other"},
		{"d", files{"d/a.wav": ""}, "text=words", "a.wav|d/a.wav||", "has no effect"},
		{"d", files{"d/a.wav": "", "d/a.txt": "hi\r\nyou\r\n", "d/a.json": `{"speaker": "ann"}`}, "", "a.wav|d/a.wav|ann|hi you", ""},
		{"d", files{"d/a.wav": "", "d/a.json": `{"start": 2}`}, "", "a.wav|d/a.wav||", "--column start=start"},
		{"d", files{"d/wav48/p/p_1_mic1.flac": "", "d/txt/p/p_1.txt": "hi\n"}, "", "wav48/p/p_1_mic1.flac|d/wav48/p/p_1_mic1.flac|wav48|hi", ""},
		{"x_supervisions.jsonl", files{"x_supervisions.jsonl": `{"id":"s","recording_id":"r","start":1,"duration":2,"channel":0,"text":"hi"}`, "x_recordings.jsonl": recording}, "", "s|a.wav||hi 1+2 ch1", ""},
		{"x_recordings.jsonl", files{"x_supervisions.jsonl": "", "x_recordings.jsonl": recording}, "", "r|a.wav||", "x_supervisions.jsonl holds the spans"},
		{"m", files{"m": `{"id":"c","start":NaN,"duration":2,"type":"MonoCut","recording":` + recording + "}"}, "", "c|a.wav|| 0+2 ch1", "which is not a number"},
		{"m", files{"m": "root\na.wav\t8.0E+03\n"}, "", "a.wav|root/a.wav||", ""},
		{"m", files{"m": "wav,start,stop,duration\na.wav,0.0,8000.0,1\n"}, "start=start:samples", "a.wav|a.wav|| 0+8000", ""},
		{"m", files{"m": strings.Replace(recording, `"file"`, `"command"`, 1)}, "", "error: the recording's source is a command", ""},
	} {
		c.files.create(t)
		got, said := brief(c.input, Options{Columns: strings.Fields(c.columns)})
		if check(t, got, c.want); !strings.Contains(said, c.says) || strings.Contains(said, "warning") != (c.says != "") {
			t.Errorf("%q with %q: %s", c.files, c.columns, said)
		}
	}
}
