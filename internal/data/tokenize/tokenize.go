// Package tokenize turns documents into token files and vocabularies, and token
// files back into text.
package tokenize

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"

	"github.com/millrace/millrace/internal/base/cli"
	"github.com/millrace/millrace/internal/data/bpe"
	"github.com/millrace/millrace/internal/data/chat"
	"github.com/millrace/millrace/internal/data/documents"
	"github.com/millrace/millrace/internal/format/binfile"
	"github.com/millrace/millrace/internal/format/partset"
)

// cacheBytes is shared by the workers' encoders, so memory does not grow with the processors.
const cacheBytes = 64 << 20

// Request is one run of tokenize.
type Request struct {
	Inputs     []documents.Input // those of every part
	Share      []documents.Input // those of this part
	Reading    documents.Options
	Vocabulary *bpe.Vocabulary
	Special    bool // special tokens in the text become their ids
	Target     binfile.Target
}

// Result counts what a job did.
type Result struct {
	documents.Notes
	Bytes, Tokens, Documents int64
	Scored                   int64  // the tokens of the assistant's turns; 0 unless the documents are conversations
	Spelled                  string // a special token that the text spells, and that was read as plain text
}

// Warnings words what was not simply read.
func (r Result) Warnings() (warnings []string) {
	add := func(format string, args ...any) { warnings = append(warnings, fmt.Sprintf(format, args...)) }
	if n := len(r.NotText); n > 0 {
		names := strings.Join(r.NotText[:min(n, 5)], ", ")
		if n > 5 {
			names += " and more"
		}
		add("left out %s with binary content (tokenize --format text keeps such files): %s", cli.Count(n, "file"), names)
	}
	if r.Nulls > 0 {
		add("left out %s whose text is null", cli.Count(r.Nulls, "row"))
	}
	if r.LeftOut > 0 {
		add("left out %s with no turn by the assistant; the first is %s", cli.Count(r.LeftOut, "row"), r.FirstLeftOut())
	}
	if r.Windows1252 > 0 {
		add("read the bytes that are not UTF-8 as Windows-1252 in %s", cli.Count(r.Windows1252, "line"))
	}
	if r.Spelled != "" {
		add("the text holds %s, which was read as plain text; --special turns such tokens into their ids", r.Spelled)
	}
	return warnings
}

// ErrNoText is the error for inputs that hold nothing to tokenize.
var ErrNoText = errors.New("the input holds no text")

var errMixed = errors.New("the input holds both conversations and plain text, such as a README beside the data; " +
	"tokenize each on its own, and give train one --data for each")

// Run writes the job's token file. For a set, the error may be partset.ErrUpToDate.
func (request *Request) Run(ctx context.Context) (result Result, err error) {
	v := request.Vocabulary
	described := binfile.Vocabulary{Name: v.Name(), Size: v.Size(), EndOfText: new(v.EndOfText()), Digest: v.Digest()}
	settings := map[string]any{"vocabulary": described, "special": request.Special, "field": request.Reading.Field, "format": request.Reading.Format}
	if start := v.Usage().Start; len(start) > 0 {
		settings["start"] = start
	}
	file, err := binfile.Create(request.target(), binfile.Tokens, v.Width(), settings)
	if err != nil {
		return result, err
	}
	defer file.Abort()
	w, err := newWriter(file, described)
	if err != nil {
		return result, err
	}
	e := &encoding{Request: request, template: sync.OnceValues(func() (*chat.Template, error) { return chat.New(v) })}
	for _, id := range v.Usage().Start {
		e.start = pack(e.start, id, v.Width())
	}
	result, err = e.encode(ctx, w)
	switch {
	case err != nil:
		return result, err
	case result.Bytes > 0 || request.Target.Parts > 1:
	case result.LeftOut > 0:
		return result, fmt.Errorf("%s: neither this row nor any other has a reply by the assistant; give rows with messages, or with a prompt "+
			"and a completion, or name the field with the text in --field", result.FirstLeftOut())
	default:
		return result, ErrNoText
	}
	if result.Scored > 0 {
		template, _ := e.template()
		v = template.Vocabulary
	}
	if !v.IsBuiltin() {
		if err := w.WriteCompanion(binfile.Vocab, v.Marshal()); err != nil {
			return result, err
		}
	}
	var skipped []partset.Skip
	for _, path := range result.NotText {
		skipped = append(skipped, partset.Skip{Input: path, Reason: "not text"})
	}
	return result, w.Commit(skipped)
}

func (e *encoding) encode(ctx context.Context, w *writer) (result Result, err error) {
	reading, v := e.Reading, e.Vocabulary
	reading.Seam, reading.RowFields = func(text []byte) int { return v.Seam(text, e.Special) }, chat.Fields(reading.Field)
	encoders := make([]*bpe.Encoder, reading.Workers)
	spare := sync.Pool{New: func() any { return &batch{encoding: e, ids: make([]byte, 0, 512<<10)} }}
	var masked int64
	result.Notes, err = documents.Read(ctx, e.Share, reading,
		func(worker int) *batch {
			if encoders[worker] == nil {
				encoders[worker] = v.NewEncoder(cacheBytes / len(encoders))
			}
			b := spare.Get().(*batch)
			b.inUse.Wait()
			b.encoder, b.ids, b.mask, b.ends, b.bytes, b.spelled = encoders[worker], b.ids[:0], b.mask[:0], b.ends[:0], 0, ""
			return b
		},
		func(b *batch) error {
			if err := b.writeTo(w); err != nil {
				return err
			}
			if masked += int64(len(b.mask)); masked > 0 && masked != w.Description.Tokens {
				return errMixed
			}
			result.Bytes, result.Spelled = result.Bytes+b.bytes, cmp.Or(result.Spelled, b.spelled)
			for _, scored := range b.mask {
				result.Scored += int64(scored)
			}
			if cap(b.ids) <= 4<<20 {
				spare.Put(b)
			}
			return nil
		})
	result.Tokens, result.Documents = w.Description.Tokens, w.Description.Documents
	return result, err
}

// target adds what tells a set's parts that they belong together, and a part that it is up to date.
func (request *Request) target() binfile.Target {
	target := request.Target
	if binfile.IsFile(target.Path) {
		return target
	}
	var names []any
	for _, in := range request.Inputs {
		// Sizes decide where parts meet, so parts made with other sizes do not fit.
		if names = append(names, []byte(filepath.Clean(in.Path))); target.Parts > 1 {
			names = append(names, in.Size)
		}
	}
	target.Inputs, target.Stamp = partset.DigestOf(names), partset.DigestOf(request.Share)
	if template := request.Vocabulary.Usage().ChatTemplate; template != "" {
		target.Stamp = partset.DigestOf([]string{target.Stamp, template})
	}
	for _, in := range request.Share {
		if in.Size < 0 {
			target.Stamp = ""
		}
	}
	return target
}
