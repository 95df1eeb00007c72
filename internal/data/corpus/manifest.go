package corpus

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/millrace/millrace/internal/base/durable"
	"github.com/millrace/millrace/internal/format/sniff"
	"github.com/millrace/millrace/internal/format/table"
	"github.com/millrace/millrace/internal/format/textio"
)

// addManifest tells the kind of a text file by its content. A pipe has no folder of its own, so its
// paths start from the working folder.
func (b *builder) addManifest(path string, regular bool) error {
	f, err := durable.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	in := bufio.NewReader(textio.Whole(f))
	if head, _ := in.Peek(sniff.FileBytes); !regular && (sniff.File(head) == sniff.Tar || sniff.Columnar(head)) {
		return fmt.Errorf("%s is an archive in a pipe, which must be the only input", path)
	}
	text, err := table.OpenText(in)
	if err != nil {
		return fmt.Errorf("%s: neither audio nor a manifest: %w", path, err)
	}
	defer text.Close()
	dir := ""
	if regular && !strings.HasPrefix(path, "/dev/") {
		dir = folderOf(path)
	}
	return b.newManifest(path, dir).read(text)
}

func (m *manifest) read(text io.Reader) (err error) {
	in := bufio.NewReader(text)
	if head, _ := in.Peek(4096); jsonStart.Match(head) { // a failure comes up again below
		err = m.readJSON(in)
	} else {
		err = m.readText(table.NewLines(in))
	}
	if err != nil {
		return err
	}
	return m.finish()
}

var jsonStart = regexp.MustCompile(`^` + jsonSpace + `(\{` + jsonSpace + `["'}]|\[` + jsonSpace + `[{"\]])`)

// jsonSpace matches white space, comments and Markdown's fences.
const jsonSpace = `(\s|(#|//|\x60).*\n|/\*(?s:.*?)\*/)*`

// A manifest turns the rows of one file into clips.
type manifest struct {
	*builder
	name   string
	source int
	first  int    // its first row
	named  []bool // for each of its rows, whether it gave an id

	probes     int // of the ways to the first files
	textBytes  int
	textCount  int
	lookInside string // a folder that may hold the files instead
	// fromWorkingFolder marks a form whose paths are often written from there.
	fromWorkingFolder bool
	form              string
}

func (b *builder) newManifest(name, prefix string) *manifest {
	return &manifest{builder: b, name: name, source: b.store.addSource(name, prefix), first: len(b.rows)}
}

var headerOptions = table.Options{Want: slices.Concat(roleNames[:]...)}

func hasColumn(header []string, names ...string) bool {
	return slices.ContainsFunc(header, func(h string) bool { return slices.Contains(names, table.Key(h)) })
}

// namesPath tells a manifest's header from a row of data.
func namesPath(header []string) bool {
	return hasColumn(header, roleNames[rolePath]...) && !slices.ContainsFunc(header, isAudioName)
}

func (m *manifest) readText(lines *table.Lines) error {
	opts, chosen := m.tableOptions(), m.choices[rolePath].name
	opts.Want = headerOptions.Want
	for _, c := range m.choices {
		if c.name != "" && !isCount(c.name) {
			opts.Want = append(slices.Clip(opts.Want), c.name)
		}
	}
	separator, header := table.Sniff(lines, opts)
	if !namesPath(header) && (isCount(chosen) || table.Find(header, chosen) < 0 || chosen == "") || m.isFairseqRoot(header, lines) {
		if read, err := m.readHeaderless(lines); read {
			return err
		}
	}
	if isCommonVoice := hasColumn(header, "client_id") && hasColumn(header, "sentence"); isCommonVoice {
		opts.LiteralQuotes, m.lookInside = separator == '\t', "clips/"
	}
	if len(header) == 1 {
		opts.Separator = '\t' // so that a path may hold a comma
	}
	t, err := table.FromLines(lines, m.name, opts)
	if err != nil {
		return err
	}
	exported := hasColumn(t.Header, table.Key("source_file")) && t.Header[0] == "id" // by shards export, for spreadsheets too
	var l layout
	for first := true; ; first = false {
		headerLine, more := t.Line(), t.Next()
		if first && (t.Err() == nil || !namesPath(t.Header)) {
			if l, err = m.newLayout(m.name, "", t.Header, t.Fields(), false); err != nil {
				return fmt.Errorf("%s: line %d: %w", m.name, headerLine, err)
			}
		}
		if !more {
			break
		}
		fields := t.Fields()
		for i := 0; exported && i < len(fields); i++ {
			fields[i] = table.Restored(fields[i])
		}
		r, err := m.newRow(m.name, record{l, fields, t.Float})
		if err != nil {
			if !strings.HasPrefix(err.Error(), m.name+": line ") {
				err = t.Errorf("%w", err)
			}
			return err
		}
		if swallowsRow(t, l.field[rolePath]) {
			return t.Errorf(`a quote that opens here closes on a later row, and swallows it: write a quote inside a field as ""`)
		}
		m.addRow(r, t.Line())
	}
	return t.Err()
}

// isFairseqRoot tells a root folder that is named like a column, such as "audio", from a header.
func (m *manifest) isFairseqRoot(header []string, lines *table.Lines) bool {
	return len(header) > 0 && lastFilled(header[1:]) == "" && isFairseq(firstFields(lines))
}

func (m *manifest) emptyOr(lines *table.Lines) error {
	for lines.Next() {
	}
	if err := lines.Err(); err != nil {
		return fmt.Errorf("%s: %w", m.name, err)
	}
	return nil
}

func (m *manifest) exists(path string) bool {
	return isFile(resolve(m.store.sources[m.source].prefix, path)) || isFile(path)
}

// swallowsRow finds a field with line breaks whose later lines are rows of the manifest.
func swallowsRow(t *table.Reader, pathField int) bool {
	for i := range t.Len() {
		_, later, _ := bytes.Cut(t.Bytes(i), []byte{'\n'})
		for line := range bytes.Lines(later) {
			if fields := strings.Split(string(line), string(t.Separator())); len(fields) > max(pathField, 1) && isAudioName(strings.TrimSpace(fields[pathField])) {
				return true
			}
		}
	}
	return false
}

// placeholder is how SpeechBrain starts a path whose root a recipe fills in.
var placeholder = regexp.MustCompile(`^(\{\w+\}|\$\w+)/`)

func rootPlaceholder(path string) string {
	if path == "" || path[0] != '{' && path[0] != '$' {
		return ""
	}
	return placeholder.FindString(path)
}

func (m *manifest) addRow(r row, line int) {
	r.source, r.line = m.source, line
	source := &m.store.sources[m.source]
	// A backslash is a Windows separator, unless there is a file with it in its name.
	if strings.Contains(r.written, `\`) && !isFile(resolve(source.prefix, r.written)) {
		r.written = strings.ReplaceAll(r.written, `\`, "/")
	}
	r.written = respell(source.prefix, r.written)
	if root := rootPlaceholder(r.written); root != "" && !isFile(source.prefix+r.written) {
		if r.written = r.written[len(root):]; m.notices.peek(root) == 0 && !m.exists(r.written) {
			m.warnOnce(root, "%s: %s stands for the manifest's folder or the working folder; run the command from the folder that is meant", m.name, root)
		}
		m.fromWorkingFolder = true
	}
	if (m.lookInside != "" || m.fromWorkingFolder) && m.probes < 20 && !filepath.IsAbs(r.written) {
		m.probes++
		for i, from := range []string{source.prefix, source.prefix + m.lookInside, ""} {
			if (i < 2 || m.fromWorkingFolder) && isFile(from+r.written) {
				source.prefix, m.probes = from, 20
				break
			}
		}
	}
	if r.Text != "" {
		m.textBytes, m.textCount = m.textBytes+len(r.Text), m.textCount+1
	}
	m.named = append(m.named, r.ID != "")
	m.add(r)
}

// respell finds a file whose name has its accents composed otherwise than the manifest's, as after a copy
// from macOS.
func respell(prefix, path string) string {
	for _, form := range [...]norm.Form{norm.NFC, norm.NFD} {
		if other := form.String(path); other != path && !isFile(resolve(prefix, path)) && isFile(resolve(prefix, other)) {
			return other
		}
	}
	return path
}

func (m *manifest) finish() error {
	if len(m.rows) == m.first {
		return fmt.Errorf("%s: the manifest is empty: it lists no audio files", m.name)
	}
	m.flagLongTexts()
	return m.nameSharedFiles(m.first, func(i int) bool { return !m.named[i-m.first] })
}

// flagLongTexts warns of transcripts far longer than the rest: usually several rows run together.
func (m *manifest) flagLongTexts() {
	const shortest, factor, most = 500, 10, 5
	for i, flagged := m.first, 0; i < len(m.rows) && m.textCount > 2 && flagged < most; i++ {
		r := m.get(i)
		if usual := (m.textBytes - len(r.Text)) / (m.textCount - 1); len(r.Text) > max(shortest, factor*usual) {
			m.warnf("%s: the text has %d bytes where others have about %d: check for rows that have run together", m.store.place(r), len(r.Text), usual)
			flagged++
		}
	}
}
