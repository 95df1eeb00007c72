package bpe

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"slices"

	"github.com/zeebo/xxh3"
	"golang.org/x/text/unicode/norm"

	"github.com/millrace/millrace/internal/base/mem"
	"github.com/millrace/millrace/internal/base/simd"
)

// batchWords is the number of words that are split and looked up together.
const batchWords = 4096

// Encoder encodes text in bulk, remembering the ids of the words that it has
// met. It belongs to one goroutine at a time.
type Encoder struct {
	vocabulary *Vocabulary
	merger     *merger
	width      int
	err        error

	short simd.WordTable
	long  wordStore // the words that, or whose ids, are too long for short

	// The rest is the scratch memory of a batch.
	ends   wordEnds
	found  [16 * batchWords]byte
	misses [batchWords]simd.WordMiss
	// The ids of the ith miss are answers[answerOf[i]]. Until a word has been
	// merged it is in unknown, and the same place of owed says which answer it is.
	answerOf, owed   []int
	answers, unknown [][]byte
	lately           [1024]uint16 // by hash, a place in unknown that may hold the word
	packed           []byte
	work             workspace
	normalised       []byte
}

// NewEncoder returns an encoder that remembers words in up to about cacheBytes.
func (v *Vocabulary) NewEncoder(cacheBytes int) *Encoder {
	// Half is for short words: beyond 4 MiB of them, slower lookups cost more than the merges saved.
	half := 1 << (bits.Len(uint(min(max(cacheBytes, 1<<16), 1<<23))) - 2)
	memory := newArena(half + half/2)
	clear(memory[:half]) // takes the page faults now, while another goroutine may be building the merger
	return &Encoder{
		short:      take[simd.WordBucket](&memory, half/64),
		long:       newWordStore(&memory, half/2),
		vocabulary: v, merger: v.merger(), width: v.Width(),
	}
}

// Append appends the ids of text to dst as little-endian integers of the
// vocabulary's Width. With special, special tokens in the text become their ids.
func (e *Encoder) Append(dst, text []byte, special bool) ([]byte, error) {
	if len(text) > math.MaxInt32 {
		return dst, errors.New("cannot encode more than 2 GiB of text at once")
	}
	e.err = nil
	for added, first := e.vocabulary.matcher(special), true; len(text) > 0; first = false {
		plain, id, rest := added.cut(text)
		if e.vocabulary.nfc && norm.NFC.QuickSpan(plain) < len(plain) {
			e.normalised = norm.NFC.Append(e.normalised[:0], plain...)
			plain = e.normalised
		} else if p := e.vocabulary.pieces; p != nil {
			e.normalised = p.spaced(e.normalised[:0], plain, first)
			plain = e.normalised
		}
		dst = e.appendPlain(dst, plain)
		if id >= 0 {
			dst = e.AppendID(dst, id)
		}
		text = rest
	}
	return dst, e.err
}

// AppendID appends one id to dst as Append does.
func (e *Encoder) AppendID(dst []byte, id int32) []byte {
	if e.width == 2 {
		return binary.LittleEndian.AppendUint16(dst, uint16(id))
	}
	return binary.LittleEndian.AppendUint32(dst, uint32(id))
}

func (e *Encoder) appendPlain(dst, text []byte) []byte {
	if len(e.merger.Joined) == 0 && len(e.merger.whole) == 0 {
		return e.appendBytes(dst, text)
	}
	for from := 0; from < len(text); {
		ends := e.ends[:e.vocabulary.split.fill(&e.ends, text, from)]
		found, misses := e.short.Copy(e.found[:], e.misses[:], text, ends, from)
		e.answer(text, misses)
		var copied uint32
		for i, miss := range misses {
			dst = append(append(dst, found[copied:miss.At]...), e.answers[e.answerOf[i]]...)
			copied = miss.At
		}
		dst, from = append(dst, found[copied:]...), int(ends[len(ends)-1])
		clear(e.answers)
		clear(e.unknown)
		if cap(e.packed) > 1<<20 {
			e.packed = nil
		}
	}
	return dst
}

// answer finds the ids of the words that e.short lacks, and remembers them.
func (e *Encoder) answer(text []byte, misses []simd.WordMiss) {
	e.answerOf, e.owed, e.answers, e.unknown, e.packed = e.answerOf[:0], e.owed[:0], e.answers[:0], e.unknown[:0], e.packed[:0]
	e.long.emptyIfFull()
	for _, miss := range misses {
		word := text[miss.From:miss.To]
		hash := xxh3.Hash(word)
		earlier := &e.lately[hash%uint64(len(e.lately))]
		if int(*earlier) < len(e.unknown) && bytes.Equal(e.unknown[*earlier], word) {
			e.answerOf = append(e.answerOf, e.owed[*earlier])
			continue
		}
		var ids []byte
		if e.width*len(word) > simd.WordBytes {
			ids = e.long.get(word, hash)
		}
		if ids == nil {
			*earlier = uint16(len(e.unknown))
			e.unknown, e.owed = append(e.unknown, word), append(e.owed, len(e.answers))
		}
		e.answerOf, e.answers = append(e.answerOf, len(e.answers)), append(e.answers, ids)
	}
	e.merger.mergeEach(e.unknown, &e.work, func(i int, tokens []int32) {
		word, start := e.unknown[i], len(e.packed)
		packed := slices.Grow(e.packed, e.width*len(tokens))
		for _, id := range tokens {
			if id == noID {
				e.lacks(word)
			} else if int(id) >= len(e.vocabulary.tokens) { // the start of a character that has no piece
				for _, b := range []byte(e.merger.tokens[id]) {
					packed = e.AppendID(packed, e.merger.ByteID[b])
				}
				continue
			}
			packed = e.AppendID(packed, id)
		}
		ids := packed[start:]
		e.packed, e.answers[e.owed[i]] = packed, ids
		if e.err == nil && !e.short.Put(word, ids) {
			e.long.put(word, xxh3.Hash(word), ids)
		}
	})
}

// appendBytes encodes with a vocabulary that has no merges.
func (e *Encoder) appendBytes(dst, text []byte) []byte {
	all := slices.Grow(dst, e.width*len(text))[:len(dst)+e.width*len(text)]
	room, ids := all[len(dst):], &e.merger.ByteID
	if e.width == 2 && !lookUp(mem.View[uint16](room), text, ids) || e.width == 4 && !lookUp(mem.View[uint32](room), text, ids) {
		e.lacks(text)
	}
	return all
}

// lookUp sets dst to the id of each byte, and reports whether all have one. Only noID carries out of an id's bits.
func lookUp[T uint16 | uint32](dst []T, text []byte, ids *[256]int32) bool {
	var carries int32
	dst = dst[:len(text)]
	for i, b := range text {
		id := ids[b]
		dst[i], carries = T(id), carries|(id+1)
	}
	return carries <= noID
}

// lacks records that a byte of word has no token.
func (e *Encoder) lacks(word []byte) {
	if e.err == nil {
		b := word[slices.IndexFunc(word, func(b byte) bool { return e.merger.ByteID[b] == noID })]
		e.err = fmt.Errorf("the vocabulary %s has no token for the byte 0x%02x; remove it from the text, or use another vocabulary", e.vocabulary.name, b)
	}
}
