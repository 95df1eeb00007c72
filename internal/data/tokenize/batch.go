package tokenize

import (
	"bytes"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/millrace/millrace/internal/data/bpe"
	"github.com/millrace/millrace/internal/data/chat"
	"github.com/millrace/millrace/internal/data/documents"
)

// searchedBytes is how much of the text is searched for special tokens that are read as plain text.
const searchedBytes = 32 << 20

// encoding is what the batches of one job share.
type encoding struct {
	*Request
	template func() (*chat.Template, error) // compiled at the first conversation
	start    []byte                         // the packed ids that precede each text
	searched atomic.Int64
}

// batch is the ids of some consecutive text, or of some conversations.
type batch struct {
	*encoding
	encoder *bpe.Encoder
	ids     []byte
	inUse   sync.WaitGroup // while ids are being copied to the file
	mask    []byte         // of the conversations' ids
	ends    []int          // the length of ids after each document
	bytes   int64
	spelled string // a special token that was read as plain text
}

func (b *batch) Add(text []byte, last bool) (err error) {
	b.bytes += int64(len(text))
	if !b.Special && b.spelled == "" && b.searched.Load() < searchedBytes {
		b.searched.Add(int64(len(text)))
		b.spelled = b.Vocabulary.FirstSpecial(text)
	}
	if !last {
		text = b.Vocabulary.BeforeSeam(text)
	}
	from := len(b.ids)
	if b.ids, err = b.encoder.Append(b.ids, text, b.Special); last {
		b.ids = b.encoder.AppendID(b.ids, b.Vocabulary.EndOfText())
		// A whole document gets its start here, so that the one writer need not cut the batch there.
		if n := len(b.ends); n > 0 && b.ends[n-1] == from && !bytes.HasPrefix(b.ids[from:], b.start) {
			b.ids = slices.Insert(b.ids, from, b.start...)
		}
		b.ends = append(b.ends, len(b.ids))
	}
	return err
}

// AddRow adds a conversation, whose ids are the template's and no more.
func (b *batch) AddRow(object []byte) error {
	conversation, err := chat.Parse(object, b.Reading.Field)
	switch {
	case errors.Is(err, chat.ErrNotChat):
		return documents.ErrOtherRow
	case err != nil:
		return err
	case !conversation.Answered():
		return documents.ErrLeftOut
	}
	template, err := b.template()
	if err != nil {
		return err
	}
	ids, mask, err := template.Encode(conversation)
	if err != nil {
		return err
	} else if bytes.IndexByte(mask, 1) < 0 {
		return documents.ErrLeftOut
	}
	for _, id := range ids {
		b.ids = b.encoder.AppendID(b.ids, id)
		b.bytes += int64(len(b.Vocabulary.Token(id)))
	}
	b.mask, b.ends = append(b.mask, mask...), append(b.ends, len(b.ids))
	return nil
}

// writeTo appends the batch. Only here is it known whether its first stretch of text begins a document.
func (b *batch) writeTo(w *writer) error {
	if len(b.mask) > 0 {
		if err := w.addMask(b.mask); err != nil {
			return err
		}
	}
	from, written := 0, 0 // documents are written together, as a buffer would otherwise copy each
	for i, end := range append(b.ends, len(b.ids)) {
		if end == from {
			continue
		}
		if len(b.mask) == 0 && !w.inDocument && !bytes.HasPrefix(b.ids[from:end], b.start) {
			if _, err := w.Lend(b.ids[written:from], &b.inUse); err != nil {
				return err
			}
			if err := w.add(b.start, false); err != nil {
				return err
			}
			written = from
		}
		if err := w.count(end-from, i < len(b.ends)); err != nil {
			return err
		}
		from = end
	}
	_, err := w.Lend(b.ids[written:], &b.inUse)
	return err
}
