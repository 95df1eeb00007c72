package bpe

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/format/jsonscan"
)

// stage is a normaliser, pre-tokeniser or post-processor of a tokenizer.json.
type stage struct {
	Type           string
	Normalizers    []stage
	Pretokenizers  []stage
	Pattern        struct{ Regex, String string }
	Behavior       string
	Invert         bool
	AddPrefixSpace bool  `json:"add_prefix_space"`
	UseRegex       *bool `json:"use_regex"`
	EachDigit      bool  `json:"individual_digits"`

	Prepend, Content, Replacement string
	PrependScheme                 prefix `json:"prepend_scheme"`
	Split                         *bool

	Processors []stage
	Single     []struct{ SpecialToken *struct{ ID string } } // a template, in which nil stands for the text
	Tokens     map[string]struct{ IDs []int32 }              `json:"special_tokens"`
}

// flatten lists the stages inside any sequences.
func (s *stage) flatten() []stage {
	if s == nil {
		return nil
	}
	if s.Type != "Sequence" {
		return []stage{*s}
	}
	var all []stage
	for _, inner := range slices.Concat(s.Normalizers, s.Pretokenizers, s.Processors) {
		all = append(all, inner.flatten()...)
	}
	return all
}

// hubToken is an added token as Hugging Face's files give it.
type hubToken struct {
	ID         int    `json:"id"`
	Content    string `json:"content"`
	Special    bool   `json:"special"`
	Lstrip     bool   `json:"lstrip"`
	Rstrip     bool   `json:"rstrip"`
	SingleWord bool   `json:"single_word"`
	Normalized bool   `json:"normalized"`
}

// addToken is setToken for an added token, which replaces any earlier record of its id.
func (d *definition) addToken(t hubToken, entries int) error {
	if err := d.setToken(t.ID, t.Content, entries); err != nil {
		return err
	}
	d.added = slices.DeleteFunc(d.added, func(a addedToken) bool { return int(a.ID) == t.ID })
	d.added = append(d.added, addedToken{ID: int32(t.ID), Special: t.Special, Lstrip: t.Lstrip, Rstrip: t.Rstrip, SingleWord: t.SingleWord})
	return nil
}

type tokenizerFile struct {
	AddedTokens   []hubToken `json:"added_tokens"`
	Normalizer    *stage
	PreTokenizer  *stage `json:"pre_tokenizer"`
	PostProcessor *stage `json:"post_processor"`
	Model         struct {
		Type         string
		Dropout      float64
		Prefix       string `json:"continuing_subword_prefix"`
		Suffix       string `json:"end_of_word_suffix"`
		ByteFallback bool   `json:"byte_fallback"`
		IgnoreMerges bool   `json:"ignore_merges"`
	}

	vocab, merges []byte // of the model, undecoded; each merge is "left right" or ["left", "right"]
}

func unsupported(format string, args ...any) error {
	return fmt.Errorf("%s is not supported: only byte-level BPE with the splitting of GPT-2, Llama 3, Qwen2, SmolLM or Tekken is, "+
		"and SentencePiece's BPE as Mistral and Llama 2 have it", fmt.Sprintf(format, args...))
}

// parseTokenizerJSON reads Hugging Face's format. It refuses any option
// that would give other ids than ours.
func parseTokenizerJSON(top map[string]json.RawMessage) (d definition, err error) {
	inner, err := members(top["model"])
	file := tokenizerFile{vocab: inner["vocab"], merges: inner["merges"]}
	delete(top, "model")
	delete(inner, "vocab")
	delete(inner, "merges")
	if err := cmp.Or(err, decodeMembers(top, &file), decodeMembers(inner, &file.Model)); err != nil {
		return d, fmt.Errorf("not a valid tokenizer.json: %w", err)
	}
	model := &file.Model
	switch {
	case model.Type != "BPE" && (model.Type != "" || file.merges == nil):
		return d, unsupported("the model type %q", model.Type)
	case model.Dropout != 0:
		return d, unsupported("BPE dropout")
	case model.Prefix != "" || model.Suffix != "":
		return d, unsupported("the word marker %q", model.Prefix+model.Suffix)
	}
	if model.ByteFallback {
		err = d.readSpacing(file.Normalizer.flatten(), file.PreTokenizer.flatten())
	} else {
		err = d.readSplitting(file.Normalizer.flatten(), file.PreTokenizer.flatten())
	}
	if err != nil {
		return d, err
	}
	d.whole = model.IgnoreMerges
	if err := file.readTokens(&d); err != nil {
		return d, err
	}
	d.chooseEndOfText()
	if err := d.readPostProcessor(file.PostProcessor.flatten()); err != nil {
		return d, err
	}
	return d, d.checkMerges()
}

// readPostProcessor finds the tokens that precede a text. Only the end-of-text token, which
// follows every document anyway, may come after it.
func (d *definition) readPostProcessor(stages []stage) error {
	for _, s := range stages {
		if s.Type != "ByteLevel" && s.Type != "TemplateProcessing" {
			return unsupported("the post-processor %s", s.Type)
		}
		before := true
		for _, piece := range s.Single {
			if piece.SpecialToken == nil {
				before = false
				continue
			}
			for _, id := range s.Tokens[piece.SpecialToken.ID].IDs {
				switch {
				case id < 0 || int(id) >= len(d.tokens):
					return fmt.Errorf("its post-processor adds the id %d, which is not in it", id)
				case before:
					d.usage.Start = append(d.usage.Start, id)
				case id != d.endOfText:
					return unsupported("a post-processor that ends each text with %s", piece.SpecialToken.ID)
				}
			}
		}
	}
	return nil
}

// readSplitting takes the stages of a byte-level tokenizer.json.
func (d *definition) readSplitting(normalizers, splitters []stage) (err error) {
	for _, s := range normalizers {
		if s.Type != "NFC" {
			return unsupported("the normalizer %s", s.Type)
		}
		d.nfc = true
	}
	d.split, err = splitOf(splitters)
	return err
}

func splitOf(stages []stage) (Split, error) {
	var split Split
	for i, s := range stages {
		switch {
		case s.Type == "Digits" && i == 0 && s.EachDigit:
			split = SplitSmolLM
		case s.Type == "Split" && i == 0:
			if split = splitWithPattern(s.Pattern.Regex); split == "" {
				return "", unsupported("the splitting pattern %q", s.Pattern.Regex+s.Pattern.String)
			}
			if s.Behavior != "Isolated" && (s.Behavior != "Removed" || !s.Invert) {
				return "", unsupported("the splitting behavior %s", s.Behavior)
			}
		case s.Type != "ByteLevel" || i != len(stages)-1:
			return "", unsupported("the pre-tokenizer %s", s.Type)
		case s.AddPrefixSpace:
			return "", unsupported("add_prefix_space")
		case (s.UseRegex == nil || *s.UseRegex) == (split != "" && split != SplitSmolLM):
			return "", unsupported("a pre-tokenizer that splits twice or not at all")
		case split == "":
			return SplitGPT2, nil
		default:
			return split, nil
		}
	}
	return "", unsupported("a tokenizer without the ByteLevel pre-tokenizer")
}

func (file *tokenizerFile) readTokens(d *definition) error {
	ids, err := parseIDs(file.vocab)
	if err != nil {
		return fmt.Errorf("model.vocab is %w", err)
	}
	entries, added := len(ids)+len(file.AddedTokens), map[string]bool{}
	if d.pieces != nil {
		if file.Model.IgnoreMerges {
			return unsupported("ignore_merges with byte_fallback")
		} else if err := d.pieces.findBytes(ids); err != nil {
			return err
		}
	}
	for _, a := range file.AddedTokens {
		if a.Normalized && d.pieces != nil && file.Normalizer != nil { // it would be matched only after a space
			d.spacedToken = a.Content
		}
		if err := d.addToken(a, entries); err != nil {
			return err
		}
		added[a.Content] = true
	}
	for printable, id := range ids {
		token, ok := fromPrintable(printable)
		if d.pieces != nil {
			token, ok = d.pieces.fromFile(printable, int32(id)), true
		}
		if !ok || added[printable] {
			token = printable
		} else if d.pieces != nil && strings.Contains(printable, " ") {
			return unsupported("a piece with a plain space, such as %q,", printable)
		}
		if err := d.setToken(id, token, entries); err != nil {
			return err
		}
	}
	return d.readMerges(file.merges, ids)
}

func (d *definition) readMerges(list []byte, ids map[string]int) (err error) {
	if len(list) > 0 && list[0] != '[' && list[0] != 'n' {
		return errors.New("model.merges is not a list")
	}
	var pair []string
	d.merges = make([]merge, 0, len(ids))
	_, _ = jsonscan.Scan(list, func(_, value []byte, _ int) { // it has been scanned as a part of its file
		if err != nil {
			return
		}
		if pair = appendStrings(pair[:0], value); value[0] == '"' && pair != nil {
			pair = strings.Split(pair[0], " ")
		}
		if len(pair) != 2 {
			err = fmt.Errorf("merge %d is not a pair of tokens", len(d.merges)+1)
		} else {
			err = d.addMerge(ids, pair[0], pair[1])
		}
	})
	return err
}
