package tokenize

import (
	"cmp"
	"context"
	"encoding/binary"
	"io"

	"github.com/millrace/millrace/internal/format/binfile"
	"github.com/millrace/millrace/pkg/tokens"
)

// writer fills a token file and the companions that run beside its ids.
type writer struct {
	*binfile.Writer
	starts, mask io.Writer // the second from its first use
	inDocument   bool
	scratch      [8]byte
}

func newWriter(w *binfile.Writer, v binfile.Vocabulary) (*writer, error) {
	w.Description.Vocabulary = v
	starts, err := w.Companion(binfile.Docs)
	return &writer{Writer: w, starts: starts}, err
}

// pack appends an id as a little-endian integer of width bytes.
func pack(dst []byte, id int32, width int) []byte {
	return binary.LittleEndian.AppendUint32(dst, uint32(id))[:len(dst)+width]
}

// add appends packed ids to the current document, and ends it if they are its last.
func (w *writer) add(ids []byte, last bool) error {
	_, err := w.Write(ids)
	return cmp.Or(err, w.count(len(ids), last))
}

// count is add for so many bytes of ids, which the caller writes.
func (w *writer) count(bytes int, last bool) error {
	d := &w.Description
	if !w.inDocument {
		if _, err := w.starts.Write(binary.LittleEndian.AppendUint64(w.scratch[:0], uint64(d.Tokens))); err != nil {
			return err
		}
		d.Documents++
	}
	w.inDocument, d.Tokens = !last, d.Tokens+int64(bytes/d.Width())
	return nil
}

func (w *writer) addMask(scored []byte) (err error) {
	if w.mask == nil {
		if w.mask, err = w.Companion(binfile.Mask); err != nil {
			return err
		}
	}
	_, err = w.mask.Write(scored)
	return err
}

// Copier writes some of the documents of token data, with its vocabulary and mask, to a new file.
type Copier struct {
	to     *writer
	data   *tokens.Data
	mask   *tokens.Mask
	packed []byte
}

// NewCopier starts on a new file. mask is data's, or nil if it has none.
func NewCopier(w *binfile.Writer, data *tokens.Data, mask *tokens.Mask) (*Copier, error) {
	v := data.Vocabulary()
	to, err := newWriter(w, binfile.Vocabulary{Name: v.Name, Size: v.Size, EndOfText: &v.EndOfText, Digest: v.Digest})
	if err != nil {
		return nil, err
	}
	copied, err := data.VocabularyJSON()
	if copied != nil {
		err = w.WriteCompanion(binfile.Vocab, copied)
	}
	return &Copier{to: to, data: data, mask: mask}, err
}

// Copy appends the tokens [start, end) as a document.
func (c *Copier) Copy(ctx context.Context, start, end int64) error {
	if c.mask != nil {
		if err := c.to.addMask(c.mask.Of(start, end)); err != nil {
			return err
		}
	}
	width := c.data.Width()
	for ids := range c.data.Blocks(start, end) {
		c.packed, start = c.packed[:0], start+int64(len(ids))
		for _, id := range ids {
			c.packed = pack(c.packed, id, width)
		}
		if err := c.to.add(c.packed, start == end); err != nil || ctx.Err() != nil {
			return cmp.Or(err, context.Cause(ctx))
		}
	}
	return nil
}
