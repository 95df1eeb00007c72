package documents

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/millrace/millrace/internal/format/sniff"
	"github.com/millrace/millrace/internal/format/textio"
)

// Format is how an input holds its documents.
type Format string

// The formats that a user can name. The others are always recognised.
const (
	Auto  Format = "auto"
	Text  Format = "text"  // one document
	JSONL Format = "jsonl" // a document a line
	Raw   Format = "raw"   // one document of exactly the file's bytes, even if they look compressed

	columns   Format = "Parquet or Arrow"
	delimited Format = "CSV"
	notText   Format = "binary"
)

// headBytes is how much of an input is looked at to recognise it.
const headBytes = 64 << 10

// source is an open input.
type source struct {
	Input
	format   Format
	file     *os.File
	whole    io.Reader     // of file
	seekable bool          // file holds the content as it is
	content  *bufio.Reader // decompressed and decoded
	consumed atomic.Int64  // bytes of file, for the progress bar
	inflated io.ReadCloser
}

func (s *source) Read(p []byte) (int, error) {
	n, err := s.whole.Read(p)
	s.consumed.Add(int64(n))
	return n, err
}

func (s *source) close() {
	if s.inflated != nil {
		_ = s.inflated.Close()
	}
	if s.file != os.Stdin {
		_ = s.file.Close()
	}
}

func open(in Input, opts Options) (s *source, err error) {
	s = &source{Input: in, file: os.Stdin, format: Text, seekable: in.Size >= 0}
	if in.Path != Stdin {
		if s.file, err = os.Open(in.Path); err != nil {
			return nil, fmt.Errorf("cannot read %s: %w", in.Path, errors.Unwrap(err))
		}
	}
	s.whole = textio.Whole(s.file)
	if err := s.recognise(opts); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

// layer makes r the content, and returns how that starts.
func (s *source) layer(r io.Reader) ([]byte, error) {
	s.content = bufio.NewReaderSize(r, headBytes)
	head, err := s.content.Peek(headBytes)
	if err != nil && err != io.EOF {
		return nil, s.readError(err)
	}
	return head, nil
}

func (s *source) readError(err error) error {
	if pathErr := (*os.PathError)(nil); errors.As(err, &pathErr) {
		return fmt.Errorf("cannot read %s: %w", s.name(), pathErr.Err)
	}
	return fmt.Errorf("%s is truncated or damaged: %w", s.name(), err)
}

func hasPrefix(head []byte, magic string) bool { return bytes.HasPrefix(head, []byte(magic)) }

func (s *source) recognise(opts Options) error {
	head, err := s.layer(s)
	if err != nil || opts.Format == Raw {
		return err
	}
	if sniff.Compressed(head) {
		if s.inflated, err = textio.Decompress(s.content); err != nil {
			return s.readError(err)
		}
		s.seekable = false
		if head, err = s.layer(s.inflated); err != nil {
			return err
		}
	}
	if isWide(s.Input, head, opts) {
		s.seekable = false
		if head, err = s.layer(textio.Decode(s.content)); err != nil {
			return err
		}
	}
	s.format, err = formatOf(s.Input, head, opts)
	return err
}

// isWide reports whether an input is to be converted from UTF-16 or UTF-32. Plain text is bytes, so there it
// takes a mark; JSONL needs none.
func isWide(in Input, head []byte, opts Options) bool {
	if !textio.IsWide(head) {
		return false
	}
	text, _ := textio.DecodeBytes(head) // head may end inside a character
	format, _ := formatOf(in, text, opts)
	return format == JSONL || textio.IsMarkedUTF16(head)
}

func formatOf(in Input, head []byte, opts Options) (Format, error) {
	ext := sniff.Extension(in.Path)
	switch {
	case opts.Format != Auto:
		return opts.Format, nil
	case sniff.Columnar(head) || sniff.ColumnarName(in.Path):
		return columns, nil
	case ext == ".jsonl" || ext == ".ndjson":
		return JSONL, nil
	case sniff.DelimitedName(in.Path) && opts.Field != "":
		return delimited, nil
	case slices.Contains([]string{".xz", ".bz2", ".lz4", ".zip", ".tar", ".tgz", ".7z", ".pdf", ".docx", ".xlsx"}, ext):
		if in.found {
			return notText, nil
		}
		return "", fmt.Errorf("%s is a %s file, which tokenize does not open; unpack or convert it to text first (gzip and zstd are read as they are)", in.name(), ext)
	case in.found && bytes.IndexByte(head[:min(len(head), 1024)], 0) >= 0:
		return notText, nil
	case (ext == ".json" || in.Size < 0 || strings.Trim(ext, ".0123456789") == "" || !in.found && opts.Field != "") && looksLikeJSONL(head, in.found, opts):
		return JSONL, nil
	case ext == ".json" && !in.found:
		return JSONL, nil // so that its first line gives the error
	}
	return Text, nil
}

// looksLikeJSONL reports whether the first line is an object with the field. If it
// is too long to tell, only a file found in a folder must show the field early.
func looksLikeJSONL(head []byte, found bool, opts Options) bool {
	start := bytes.TrimLeft(head, "\uFEFF \t\r\n")
	line, _, whole := bytes.Cut(start, []byte("\n"))
	if !hasPrefix(line, "{") {
		return false
	}
	if !whole && len(head) == headBytes {
		return hasPrefix(bytes.TrimSpace(line[1:]), `"`) && (!found || bytes.Contains(line, []byte(`"`+opts.field()+`":`)))
	}
	_, _, err := findField(line, opts.field())
	var missing *missingField
	return err == nil || opts.Field != "" && errors.As(err, &missing)
}
