// Package textio turns the bytes of a file into text: it undoes compression and encodings.
package textio

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"

	"github.com/millrace/millrace/internal/format/sniff"
)

const (
	ByteOrderMark = "\xEF\xBB\xBF"
	TextBlock     = 256 << 10
)

// Decompress undoes gzip or zstd if r starts like one of them, and otherwise passes r through. A stream
// that is cut short, or a file that shrinks, fails when it is read. Closing the result does not close r.
func Decompress(r io.Reader) (io.ReadCloser, error) {
	in := bufio.NewReader(Whole(r))
	head, err := in.Peek(4)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	switch format := sniff.File(head); format {
	case sniff.Gzip:
		z, err := gzip.NewReader(bufio.NewReaderSize(in, 64<<10))
		if err != nil {
			return nil, damagedArchive(format, err)
		}
		return archive{z, format}, nil
	case sniff.Zstd:
		z, err := zstd.NewReader(in, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(1<<31))
		if err != nil {
			return nil, damagedArchive(format, err)
		}
		return archive{z.IOReadCloser(), format}, nil
	}
	return io.NopCloser(in), nil
}

type archive struct {
	io.ReadCloser
	format string
}

func (a archive) Read(p []byte) (int, error) {
	n, err := a.ReadCloser.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // readers return it bare
		err = damagedArchive(a.format, err)
	}
	return n, err
}

func damagedArchive(format string, err error) error {
	if failure := (*fs.PathError)(nil); errors.As(err, &failure) { // of the disk, not of the data
		return err
	}
	return fmt.Errorf("the %s data is damaged or cut short (%w): copy or download the file again", format, err)
}

// Decode returns r's text as valid UTF-8 with no byte-order mark. It reads UTF-8, UTF-16 (marked or
// not), marked UTF-32 and Windows-1252. Text that mixes UTF-8 with other bytes fails with its line
// number when it is read. Line endings are left alone.
func Decode(r io.Reader) io.Reader { return &decoder{r: r, line: 1} }

// DecodeBytes is [Decode] for a whole file.
func DecodeBytes(data []byte) ([]byte, error) { return io.ReadAll(Decode(bytes.NewReader(data))) }

type decoder struct {
	r       io.Reader
	raw     []byte
	carried []byte // the start of a character that the last block cut
	ready   []byte
	err     error
	line    int

	sawUTF8, sawLegacy bool
}

func (d *decoder) Read(p []byte) (int, error) {
	for len(d.ready) == 0 {
		if d.err != nil {
			return 0, d.err
		}
		d.fill()
	}
	n := copy(p, d.ready)
	d.ready = d.ready[n:]
	return n, nil
}

// fill decodes one block. Blocks have a fixed size, so the verdict does not depend on how r delivers.
func (d *decoder) fill() {
	first := d.raw == nil
	d.raw, d.err = FillBlock(d.r, append(d.raw[:0], d.carried...), TextBlock)
	block := d.raw
	if first {
		if wide := wideEncoding(block); wide != nil && (d.err == nil || errors.Is(d.err, io.EOF)) {
			rest := io.Reader(bytes.NewReader(bytes.Clone(block)))
			if d.err == nil {
				rest = io.MultiReader(rest, d.r)
			}
			d.r, d.err, d.sawUTF8 = wide.NewDecoder().Reader(rest), nil, true
			return
		}
		if rest, marked := bytes.CutPrefix(block, []byte(ByteOrderMark)); marked {
			block, d.sawUTF8 = rest, true
		}
	}
	d.carried = nil
	if !errors.Is(d.err, io.EOF) {
		for i := len(block) - 1; i >= max(0, len(block)-3); i-- {
			if utf8.RuneStart(block[i]) {
				if !utf8.FullRune(block[i:]) {
					block, d.carried = block[:i], block[i:]
				}
				break
			}
		}
	}
	d.ready = d.convert(block)
	d.line += bytes.Count(block, []byte{'\n'})
}

// FillBlock reads until buf has size bytes or r stops. It grows buf by steps, so that small files stay cheap.
func FillBlock(r io.Reader, buf []byte, size int) (_ []byte, err error) {
	for len(buf) < size && err == nil {
		if len(buf) == cap(buf) {
			buf = append(make([]byte, 0, min(max(8*len(buf), 512), size)), buf...)
		}
		var n int
		n, err = r.Read(buf[len(buf):min(cap(buf), size)])
		buf = buf[:len(buf)+n]
	}
	return buf, err
}

func (d *decoder) convert(block []byte) []byte {
	if isASCII(block) || d.sawUTF8 && utf8.Valid(block) {
		return block
	}
	valid, invalid, firstValid, firstInvalid := 0, 0, 0, 0
	for i := 0; i < len(block); {
		r, size := utf8.DecodeRune(block[i:])
		if size > 1 {
			if valid++; valid == 1 {
				firstValid = i
			}
		} else if r == utf8.RuneError {
			if invalid++; invalid == 1 {
				firstInvalid = i
			}
		}
		i += size
	}
	odd := firstInvalid
	switch {
	case invalid == 0 && !d.sawLegacy:
		d.sawUTF8 = true
		return block
	case !d.sawUTF8 && invalid > 8*valid: // Windows-1252 spells a UTF-8 character by chance, as in É”, but seldom
		d.sawLegacy = true
		text, _ := charmap.Windows1252.NewDecoder().Bytes(block) // every byte has a decoding
		return text
	case d.sawLegacy:
		odd = firstValid
	}
	before := block[:bytes.LastIndexByte(block[:min(odd, len(block))], '\n')+1]
	d.err = fmt.Errorf("line %d: the text mixes UTF-8 with another encoding (byte 0x%02X): save the whole file as UTF-8",
		d.line+bytes.Count(before, []byte{'\n'}), block[odd])
	return nil
}

func isASCII(b []byte) bool {
	var all uint64
	for ; len(b) >= 16; b = b[16:] {
		all |= binary.LittleEndian.Uint64(b) | binary.LittleEndian.Uint64(b[8:])
	}
	for _, c := range b {
		all |= uint64(c)
	}
	return all&0x8080808080808080 == 0
}

// IsWide reports whether text that starts with head is UTF-16 or UTF-32.
func IsWide(head []byte) bool { return wideEncoding(head) != nil }

func wideEncoding(head []byte) encoding.Encoding {
	switch {
	case bytes.HasPrefix(head, []byte("\xFF\xFE\x00\x00")), bytes.HasPrefix(head, []byte("\x00\x00\xFE\xFF")):
		return utf32.UTF32(utf32.LittleEndian, utf32.ExpectBOM)
	case bytes.HasPrefix(head, []byte("\xFF\xFE")), bytes.HasPrefix(head, []byte("\xFE\xFF")):
		return unicode.UTF16(unicode.LittleEndian, unicode.ExpectBOM)
	}
	// Without a mark, UTF-16 shows as a zero beside every ASCII character, always on the same side.
	head = head[:min(len(head), 512)&^1]
	var zeros [2]int
	for i, c := range head {
		if c == 0 {
			zeros[i%2]++
		}
	}
	switch {
	case zeros[1] > len(head)/6 && zeros[1] > 8*zeros[0]:
		return unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	case zeros[0] > len(head)/6 && zeros[0] > 8*zeros[1]:
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	}
	return nil
}

// IsMarkedUTF16 is [IsWide] for files that are otherwise taken as bytes. It wants a byte-order mark and then
// real text, so that other bytes which start with FF FE stay as they are.
func IsMarkedUTF16(head []byte) bool {
	var order binary.ByteOrder = binary.LittleEndian
	if bytes.HasPrefix(head, []byte("\xfe\xff")) {
		order = binary.BigEndian
	} else if !bytes.HasPrefix(head, []byte("\xff\xfe")) {
		return false
	}
	ascii, low := 0, false // low: the second half of a surrogate pair is due
	for i := 2; i+1 < len(head); i += 2 {
		unit := rune(order.Uint16(head[i:]))
		if unit < '\t' || low != (unit >= 0xDC00 && unit < 0xE000) {
			return false
		}
		if low = utf16.IsSurrogate(unit) && !low; unit < 0x80 {
			ascii++
		}
	}
	return len(head)%2 == 0 && ascii >= 2
}

// Repair reads the bytes that are not UTF-8 as Windows-1252. It is for a record that is decoded apart from its file.
func Repair(text []byte) []byte {
	out := make([]byte, 0, len(text)+len(text)/8)
	for len(text) > 0 {
		r, size := utf8.DecodeRune(text)
		if r == utf8.RuneError && size == 1 {
			r = charmap.Windows1252.DecodeByte(text[0])
		}
		out, text = utf8.AppendRune(out, r), text[size:]
	}
	return out
}
