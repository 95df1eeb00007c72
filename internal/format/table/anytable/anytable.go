// Package anytable opens a table of any format: CSV and its like, Parquet or Arrow, compressed or not.
package anytable

import (
	"bufio"
	"errors"
	"io"
	"os"

	"github.com/millrace/millrace/internal/base/durable"
	"github.com/millrace/millrace/internal/base/spool"
	"github.com/millrace/millrace/internal/format/sniff"
	"github.com/millrace/millrace/internal/format/table"
	"github.com/millrace/millrace/internal/format/table/columnar"
	"github.com/millrace/millrace/internal/format/textio"
)

// Open starts reading a file, or standard input if path is "-".
func Open(path string, opts table.Options) (table.Rows, error) {
	if path == "-" {
		return NewReader(os.Stdin, "standard input", opts)
	}
	f, err := durable.Open(path)
	if err != nil {
		return nil, err
	}
	whole, head := textio.Whole(f), make([]byte, sniff.FileBytes)
	n, _ := f.ReadAt(head, 0) // a pipe fails here, and any other failure comes up again
	var rows table.Rows
	if sniff.Columnar(head[:n]) || n > 0 && sniff.ColumnarName(path) && !sniff.Compressed(head[:n]) {
		rows, err = fromFile(f, path, opts)
	} else {
		rows, err = NewReader(whole, path, opts)
	}
	return closing(rows, err, f)
}

// NewReader starts reading in, which errors call name. Close does not close in.
func NewReader(in io.Reader, name string, opts table.Options) (table.Rows, error) {
	plain, err := textio.Decompress(in)
	if err != nil {
		return nil, durable.Named(name, err)
	}
	buffered := bufio.NewReader(plain)
	head, err := buffered.Peek(sniff.FileBytes)
	var rows table.Rows
	switch {
	case err != nil && err != io.EOF: //nolint:errorlint // a wrapped EOF is a failure
		err = durable.Named(name, err)
	case sniff.File(head) == sniff.ArrowStream:
		rows, err = columnar.NewStream(buffered, name)
	case sniff.Columnar(head) || sniff.ColumnarName(name):
		rows, err = fromCopy(buffered, name, opts)
	default:
		rows, err = table.NewReader(buffered, name, opts)
	}
	return closing(rows, err, plain)
}

func fromFile(f *os.File, name string, opts table.Options) (table.Rows, error) {
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	return columnar.NewReader(f, info.Size(), name, opts.Warn)
}

// fromCopy reads a file whose index is at its end from a copy.
func fromCopy(in io.Reader, name string, opts table.Options) (table.Rows, error) {
	f, _, err := spool.Copy(in)
	if err != nil {
		return nil, durable.Named(name, err)
	}
	rows, err := fromFile(f, name, opts)
	return closing(rows, err, f)
}

// owner is a table that closes what it reads from.
type owner struct {
	table.Rows
	source io.Closer
}

func (o owner) Close() error { return errors.Join(o.Rows.Close(), o.source.Close()) }

func closing(rows table.Rows, err error, source io.Closer) (table.Rows, error) {
	if err != nil {
		_ = source.Close()
		return nil, err
	}
	return owner{rows, source}, nil
}

// Columnar returns the reader behind rows if they are Parquet or Arrow, or nil. It lasts until rows are closed.
func Columnar(rows table.Rows) *columnar.Reader {
	if o, ok := rows.(owner); ok {
		return Columnar(o.Rows)
	}
	r, _ := rows.(*columnar.Reader)
	return r
}
