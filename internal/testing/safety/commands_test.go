//go:build linux

// Package safety holds every command to the guarantees of docs/guarantees.md. A new command, or a new kind of
// input or output, joins all the tests with one row of commands.
package safety

import (
	"flag"
	"maps"
	"regexp"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/testing/testenv"
)

var (
	seed  = flag.Uint64("seed", 1, "chooses the calls and the bits that are tried")
	every = flag.Bool("every", false, "try every call and every file, where a test would choose some")
	built = flag.String("bin", "", "test the commands in this folder, instead of building them")
)

// command is a row of the table.
type command struct {
	// line names inputs by their names in the table of inputs. OUT stands for out. {A,B} is A, or B for another output.
	line string
	out  string // "" for a command that only prints
	// reads lists the files and folders that it reads. The first is its data, and is not read if the output is refused.
	reads string
	// reader is one of our commands that prints the output, if that is stored data.
	reader string
	// apart is for a folder whose files have nothing to do with each other, so that each is old or new by itself.
	apart bool
	// without is the files that a kill may take away, as "*" for all, until the same command is run again.
	without string
}

const (
	smallLM      = "--batch 2 --set model.d_model=16 --set model.num_layers=1 --set model.d_ff=16 --set optim.schedule=constant --set optim.warmup_ratio=0 --set optim.warmup_steps=0"
	smallSpeaker = "--batch 2 --set preset=tiny --set model.channels=[8,8,8,8,8] --set dataset.crop_seconds=0.2"
	smallEvents  = "--batch 2 --set preset=tiny --set model.d_model=16 --set model.num_layers=1 --set model.num_heads=2"
)

var commands = map[string]command{
	"trim":            {line: "trim corpus --where label={a,b} -o OUT --overwrite", out: "set", reads: "corpus corpus/a/0.wav", reader: "shards cat OUT"},
	"segment":         {line: "segment clips.csv --where label={a,b} -o OUT --overwrite", out: "set", reads: "clips.csv corpus/a/0.wav"},
	"mels":            {line: "mels rows --bands {8,9} -o OUT --overwrite", out: "set", reads: "rows", reader: "shards verify OUT"},
	"mels in a pipe":  {line: "segment rows | mels --bands {8,9} -o OUT --overwrite", out: "set", reads: "rows"},
	"mels of a list":  {line: "trim clips.csv | mels --bands {8,9} -o OUT --overwrite", out: "set", reads: "clips.csv corpus/a/0.wav"},
	"augment":         {line: "augment rows --noise corpus/b --seed {1,2} -o OUT --overwrite", out: "set", reads: "rows corpus/b/0.wav"},
	"trim of a tar":   {line: "trim clips.tar --where label={a,b} -o OUT --overwrite", out: "set", reads: "clips.tar"},
	"trim of Parquet": {line: "trim clips.parquet --where label={a,b} -o OUT --overwrite", out: "set", reads: "clips.parquet"},

	"tokenize":            {line: "tokenize texts --vocab {vocab,bytes} -o OUT", out: "out.bin", reads: "texts texts/0.txt vocab/merges.txt", reader: "tokenize decode OUT"},
	"tokenize to a set":   {line: "tokenize text.jsonl --field {text,other} --vocab bytes -o OUT --overwrite", out: "set", reads: "text.jsonl", reader: "shards cat OUT"},
	"tokenize of Parquet": {line: "tokenize text.parquet --field {text,other} --vocab bytes -o OUT", out: "out.bin", reads: "text.parquet"},
	"tokenize learn":      {line: "tokenize learn texts --size {270,280} -o OUT", out: "learned", reads: "texts texts/0.txt"},
	"tokenize events":     {line: "tokenize events tables --time age --code {code,other} -o OUT", out: "out.bin", reads: "tables tables/0.csv", reader: "shards cat OUT"},
	"tokenize decode":     {line: "tokenize decode text.bin", reads: "text.bin"},

	"shards info":            {line: "shards info feats", reads: "feats"},
	"shards cat":             {line: "shards cat feats --data", reads: "feats"},
	"shards cat of chat":     {line: "shards cat chat.bin --data", reads: "chat.bin"},
	"shards cat of events":   {line: "shards cat events.bin --data", reads: "events.bin"},
	"shards split":           {line: "shards split feats --by label --val {1,2} -o OUT --overwrite", out: "split", reads: "feats", reader: "shards cat OUT/val"},
	"shards split of tokens": {line: "shards split tokens --val {1,2} -o OUT --overwrite", out: "split", reads: "tokens"},
	"shards split of events": {line: "shards split events.bin --val {1,2} -o OUT --overwrite", out: "split", reads: "events.bin"},
	"shards export":          {line: "shards export rows --where label={a,b} -o OUT --overwrite", out: "export", reads: "rows"},
	"shards plot":            {line: "shards plot feats --limit 1 --where label={a,b} -o OUT", out: "out.png", reads: "feats"},
	"shards dedupe":          {line: "shards dedupe {text.bin,tokens} -o OUT --report gone.jsonl --overwrite", out: "set", reads: "text.bin", without: "gone.jsonl"},
	"shards dedupe of audio": {line: "shards dedupe {rows,feats} -o OUT --overwrite", out: "set", reads: "rows"},

	"train": {
		line: "train lm --data text.bin --steps {2,1} --out OUT --allow-change --set keep_last=1 " + smallLM, out: "run", reads: "text.bin",
		reader: "infer OUT --prompt a --max-tokens 4",
	},
	"train --restart":      {line: "train lm --data chat.bin --init lm --steps 1 --seed {1,2} --batch 2 --out OUT --restart", out: "run", reads: "chat.bin lm", without: "*"},
	"train speaker":        {line: "train speaker --data feats --steps 1 --seed {1,2} --out OUT --restart " + smallSpeaker, out: "run", reads: "feats", without: "*"},
	"train export":         {line: "train export {lm,lm2} -o OUT", out: "model", reads: "lm"},
	"train export to ONNX": {line: "train export {speaker,speaker2} -o OUT", out: "out.onnx", reads: "speaker"},

	"evaluate --scores":         {line: "evaluate {lm,lm2} --data text.bin --scores OUT", out: "out.tsv", reads: "text.bin lm"},
	"evaluate --scores of WAVs": {line: "evaluate {speaker,speaker2} --data corpus --trials trials.txt --scores OUT", out: "out.txt", reads: "corpus corpus/a/0.wav trials.txt speaker"},
	"evaluate events":           {line: "evaluate events --data events.bin --json", reads: "events.bin events"},

	"infer to text":     {line: "infer {lm,lm2} texts/0.txt --max-tokens 8 -o OUT", out: "out.txt", reads: "texts/0.txt lm"},
	"infer to a matrix": {line: "infer speaker feats --where label={a,b} -o OUT", out: "out.npy", reads: "feats speaker"},
	"infer to a cohort": {line: "infer events events.bin --times times.csv --codes {c1,c2} --paths 2 -o OUT", out: "out.csv", reads: "events.bin times.csv events"},
	"infer to Parquet":  {line: "infer events tables/0.csv --codes {c1,c2} --paths 2 -o OUT", out: "out.parquet", reads: "tables/0.csv"},
	"infer to answers":  {line: "infer audiolm clips.csv --where label={a,b} --prompt who --max-tokens 2 -o OUT", out: "out.tsv", reads: "clips.csv corpus/a/0.wav"},
	"infer to WAVs":     {line: "infer tts lines.tsv --pitch {1,2} -o OUT/", out: "spoken", reads: "lines.tsv", apart: true},
	"infer to a WAV":    {line: "infer vocoder corpus/a/0.wav --seed {1,2} -o OUT", out: "out.wav", reads: "corpus/a/0.wav"},
}

var choice = regexp.MustCompile(`\{([^,}]*),([^}]*)\}`)

// to returns the line that writes the new output at out.
func (c command) to(out string) string {
	return strings.ReplaceAll(choice.ReplaceAllString(c.line, "$1"), "OUT", out)
}

func (c command) new() string { return c.to(c.out) }
func (c command) old() string {
	return strings.ReplaceAll(choice.ReplaceAllString(c.line, "$2"), "OUT", c.out)
}

// The rules. Those for writers are not run for a command that only prints.
var (
	writerRules = map[string]func(*trial){
		"never replaces an input":      neverReplacesAnInput,
		"leaves users' files":          leavesUsersFiles,
		"refuses a bad place at once":  refusesABadPlaceAtOnce,
		"takes - for stdout":           takesDashForStdout,
		"killed":                       killed,
		"on a full disk":               onAFullDisk,
		"beside another writer":        besideAnotherWriter,
		"beside a reader":              besideAReader,
		"on a cluster's file system":   onAClustersFileSystem,
		"with a mapped input cut late": withAMappedInputCutLate,
	}
	readerRules = map[string]func(*trial){
		"with a flipped bit":       withAFlippedBit,
		"with an input that fails": withAnInputThatFails,
		"with links in a folder":   withLinksInAFolder,
	}
	otherRules = map[string]func(*place){
		"an export spares its input":   anExportSparesWhatItsPipeReads,
		"what cannot fit is refused":   whatCannotFitIsRefused,
		"a task reads its own marker":  aTaskReadsItsOwnMarker,
		"train saves when data is cut": trainSavesWhenDataIsCut,
		"an early stop requeues":       anEarlyStopRequeues,
		"a damaged copy is restaged":   aDamagedCopyIsRestaged,
		"text stays text in a table":   textStaysTextInATable,
		"text stays text on a screen":  textStaysTextOnAScreen,
	}
)

// TestRules tries a sixth of the rules on each command, or under MILLRACE_SLOW all of them.
func TestRules(t *testing.T) {
	bin := *built
	if bin == "" {
		bin = testenv.Build(t, "trim", "segment", "mels", "augment", "tokenize", "shards", "train", "evaluate", "infer")
	}
	shop := newWorkshop(t, bin)
	for name, c := range commands {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			row := newTrial(t, shop, c)
			rules := maps.Clone(readerRules)
			if c.out != "" {
				maps.Copy(rules, writerRules)
				row.check("syncs before it publishes", syncsBeforeItPublishes)
			}
			for name, rule := range rules {
				if slow() || randomFor(t.Name()+name).IntN(6) == 0 {
					row.check(name, rule)
				}
			}
		})
	}
	for name, rule := range otherRules {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			rule(shop.newPlace(t))
		})
	}
}
