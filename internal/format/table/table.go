// Package table reads manifests, trial lists and event tables as people and spreadsheets save them, one
// row at a time and without allocating, and writes CSV that is safe to open in a spreadsheet.
//
// A reader settles the compression, the encoding, the separator and the header's row from the start of
// the file. It passes over titles, empty rows and repeated headers, and trims fields. A row that does not
// fit the header is an error with its line number.
package table

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/base/durable"
	"github.com/millrace/millrace/internal/format/textio"
)

const maxColumns = 1 << 16

// Options says what is known of a table. The zero value expects a header and detects the rest.
type Options struct {
	// Want lists names that the header may have. The row with the most of them is the header.
	Want []string
	// Headerless reads every row as data, except comments ("# ..."). Rows may then differ in width, and
	// white space may be the separator.
	Headerless bool
	// Separator is ',', ';', '\t', '|' or [Spaces]; zero detects it.
	Separator byte
	// LiteralQuotes makes every quote text.
	LiteralQuotes bool
	// Warn receives what is odd but no reason to stop. Without it, that is an error.
	Warn func(message string)
}

// Rows is a table of any format that is being read. Package anytable opens one.
type Rows interface {
	// Names lists the columns.
	Names() []string
	// Column returns the index of the first of names that the table has, or -1. Only the columns that were
	// asked for before the first Next are sure to be read.
	Column(names ...string) int
	// Require is like Column, with an error that lists the columns there are.
	Require(names ...string) (int, error)
	// JSON is Column for one that may hold lists or structs, which Bytes then gives as JSON.
	JSON(name string) int
	Next() bool
	// Bytes returns a value, valid until Next. In a format that has null, that is nil.
	Bytes(column int) []byte
	Float(column int) (float64, error)
	// Line is the number of the row, in what Unit names: "line" or "row".
	Line() int
	Unit() string
	Errorf(format string, args ...any) error
	Err() error
	Close() error
}

// Reader reads a table:
//
//	for r.Next() { ... r.Field(column) ... }
//	return r.Err()
type Reader struct {
	// Header holds the column names as written. It is nil for a headerless table.
	Header []string

	name    string
	rows    splitter
	sample  []sampleRow
	marks   map[int]decimalMarks
	warn    func(message string)
	closers []io.Closer
	err     error
}

// Open starts reading a file, which may be compressed.
func Open(path string, opts Options) (*Reader, error) {
	f, err := durable.Open(path)
	if err != nil {
		return nil, err
	}
	r, err := NewReader(f, path, opts)
	if err != nil {
		f.Close()
		return nil, err
	}
	r.closers = append(r.closers, f)
	return r, nil
}

// NewReader starts reading in, which errors call name. Close does not close in.
func NewReader(in io.Reader, name string, opts Options) (*Reader, error) {
	text, err := OpenText(in)
	if err != nil {
		return nil, durable.Named(name, err)
	}
	r, err := FromLines(NewLines(text), name, opts)
	if err != nil {
		text.Close()
		return nil, err
	}
	r.closers = append(r.closers, text)
	return r, nil
}

// OpenText decompresses and decodes in, and refuses binary data. Closing the result does not close in.
func OpenText(in io.Reader) (io.ReadCloser, error) {
	plain, err := textio.Decompress(in)
	if err != nil {
		return nil, err
	}
	buffered := bufio.NewReader(plain)
	head, err := buffered.Peek(512)
	if err == nil || err == io.EOF { //nolint:errorlint // a wrapped EOF is a failure
		err = checkText(head)
	}
	if err != nil {
		plain.Close()
		return nil, err
	}
	return struct {
		io.Reader
		io.Closer
	}{textio.Decode(buffered), plain}, nil
}

// Sniff returns the separator and the header (or the first row) that FromLines would find, without
// moving lines on.
func Sniff(lines *Lines, opts Options) (separator byte, header []string) {
	d := sniffDialect(lines.preview(), opts)
	if len(d.rows) == 0 {
		return d.separator, nil
	}
	return d.separator, d.rows[0].fields
}

// Preview returns the first rows of a table with no header, without moving lines on.
func Preview(lines *Lines) (rows [][]string) {
	for _, row := range sniffDialect(lines.preview(), Options{Headerless: true}).rows {
		rows = append(rows, row.fields)
	}
	return rows
}

// FromLines starts reading a table from lines that nothing has been taken from.
func FromLines(lines *Lines, name string, opts Options) (*Reader, error) {
	d := sniffDialect(lines, opts)
	r := &Reader{name: name, sample: d.rows, warn: opts.Warn, rows: splitter{lines: lines, separator: d.separator, literal: opts.LiteralQuotes}}
	if opts.Headerless {
		return r, nil
	}
	if len(d.rows) > 0 {
		for lines.Number() < d.rows[0].line-1 && lines.Next() {
		}
	}
	ok, err := r.rows.next()
	if err == nil && !ok {
		err = errors.New("the file is empty: a table starts with a row of column names")
	}
	if err != nil {
		return nil, durable.Named(name, err)
	}
	if r.Len() > maxColumns {
		return nil, r.Errorf("the header has more than %d columns", maxColumns)
	}
	if len(d.rows) > 0 {
		r.sample = d.rows[1:]
	}
	r.Header = r.Fields()
	for r.Header[len(r.Header)-1] == "" {
		r.Header = r.Header[:len(r.Header)-1]
	}
	seen := map[string]bool{}
	for _, column := range r.Header {
		if seen[column] && slices.ContainsFunc(opts.Want, func(want string) bool { return Key(want) == Key(column) }) {
			return nil, r.Errorf("two columns are named %q: rename or remove one", column)
		}
		seen[column] = true
	}
	return r, nil
}

// Close releases what Open or NewReader took.
func (r *Reader) Close() error {
	var err error
	for _, c := range r.closers {
		err = errors.Join(err, c.Close())
	}
	r.closers = nil
	return err
}

// Name is the file's name in errors.
func (r *Reader) Name() string { return r.name }

// Separator is the one in use.
func (r *Reader) Separator() byte { return r.rows.separator }

// Column returns the index of the first of names that the header has, or -1. An exact match is preferred
// to one by [Key].
func (r *Reader) Column(names ...string) int { return Find(r.Header, names...) }

// Find is [Reader.Column] for any header.
func Find(header []string, names ...string) int {
	for _, name := range names {
		if i := slices.Index(header, name); i >= 0 {
			return i
		}
		if i := slices.IndexFunc(header, func(h string) bool { return Key(h) == Key(name) }); i >= 0 {
			return i
		}
	}
	return -1
}

// Names returns the header.
func (r *Reader) Names() []string { return r.Header }

// JSON is Column, since text holds lists and structs as JSON already.
func (r *Reader) JSON(name string) int { return r.Column(name) }

// Unit is what Line counts.
func (r *Reader) Unit() string { return "line" }

// Require is like Column, with an error that lists the columns there are.
func (r *Reader) Require(names ...string) (int, error) {
	if i := r.Column(names...); i >= 0 {
		return i, nil
	}
	return -1, fmt.Errorf("%s: no column is named %s; the header has %.400q", r.name, strings.Join(names, " or "), strings.Join(r.Header, ", "))
}

// Next moves to the next row. After false, check Err.
func (r *Reader) Next() bool {
	for r.err == nil {
		ok, err := r.rows.next()
		if err != nil {
			r.err = durable.Named(r.name, err)
		}
		if !ok {
			return false
		}
		if r.Header == nil {
			if isComment(r.rows.fields) {
				continue
			}
			return true
		}
		if len(r.rows.fields) != len(r.Header) && !r.fitWidth() {
			if isComment(r.rows.fields) {
				continue
			}
			r.err = r.widthError()
		} else if r.isTotals() {
			r.err = r.Errorf("the last row holds a spreadsheet's totals, not data: remove it")
		} else if !r.repeatsHeader() {
			return true
		}
	}
	return false
}

// fitWidth mends a row of another width than the header's, where only one reading is possible.
func (r *Reader) fitWidth() bool {
	s := &r.rows
	if s.verbatim && s.separator == '\t' { // two stray quotes that look like a pair
		s.splitPlain(s.lines.Bytes())
	}
	for len(s.fields) > len(r.Header) && len(s.fields[len(s.fields)-1]) == 0 {
		s.fields = s.fields[:len(s.fields)-1]
	}
	return len(s.fields) == len(r.Header)
}

func (r *Reader) widthError() error {
	remedy := "give every column a field, even an empty one, and check that the file is whole"
	if r.Len() > len(r.Header) {
		remedy = fmt.Sprintf("put a field that contains %q in quotes", string(r.Separator()))
		if r.Separator() == '|' {
			remedy = `a field cannot contain "|"`
		}
	}
	return r.Errorf("the row has %d fields and the header has %d: %s", r.Len(), len(r.Header), remedy)
}

func (r *Reader) repeatsHeader() bool {
	for i, name := range r.Header {
		if string(r.rows.fields[i]) != name {
			return false
		}
	}
	return true
}

func (r *Reader) isTotals() bool {
	if lines := r.rows.lines; lines.err == nil || len(lines.unread) > 4096 {
		return false
	}
	name := strings.ToLower(strings.TrimSuffix(r.Field(0), ":"))
	return (name == "total" || name == "totals" || name == "grand total") && slices.Contains(r.Fields(), "") &&
		strings.Trim(string(r.rows.lines.unread), ",;|\t\r\n ") == ""
}

// Err is why Next stopped, or nil at the end.
func (r *Reader) Err() error { return r.err }

// Line is the line on which the row starts, from 1.
func (r *Reader) Line() int { return r.rows.line }

// Len is the number of fields in the row.
func (r *Reader) Len() int { return len(r.rows.fields) }

// Bytes returns a field, valid until Next. A column that the row lacks, such as -1, is empty.
func (r *Reader) Bytes(column int) []byte {
	if uint(column) >= uint(len(r.rows.fields)) {
		return nil
	}
	return r.rows.fields[column]
}

// Field is Bytes as a string of its own.
func (r *Reader) Field(column int) string { return string(r.Bytes(column)) }

// Fields copies the whole row.
func (r *Reader) Fields() []string {
	fields := make([]string, r.Len())
	for i := range fields {
		fields[i] = r.Field(i)
	}
	return fields
}

// Errorf makes an error that names the file and the row's line.
func (r *Reader) Errorf(format string, args ...any) error {
	return fmt.Errorf("%s: line %d: %w", r.name, r.Line(), fmt.Errorf(format, args...))
}
