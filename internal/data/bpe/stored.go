package bpe

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
)

const (
	storedFormat  = "millrace-vocabulary"
	storedVersion = 1
)

// stored is a vocabulary as token files and checkpoints keep it.
type stored struct {
	Format    string       `json:"format"`
	Version   int          `json:"version"`
	Name      string       `json:"name"`
	Builtin   bool         `json:"builtin,omitempty"` // Tokens follow those of the built-in vocabulary Name
	Split     string       `json:"split"`
	NFC       bool         `json:"nfc,omitempty"`
	Ranked    bool         `json:"ranked,omitempty"`
	Whole     bool         `json:"whole_words,omitempty"`
	Pieces    *pieces      `json:"pieces,omitempty"`
	EndOfText int32        `json:"end_of_text"`
	Added     []addedToken `json:"added"`
	Tokens    []string     `json:"tokens,omitempty"` // in the alphabet of vocab.json
	Merges    [][3]int32   `json:"merges,omitempty"` // left, right, joined
	Usage
}

// Marshal returns v as one JSON object, which Unmarshal and Load read. A
// built-in vocabulary is only named, so it takes a few bytes.
func (v *Vocabulary) Marshal() []byte {
	s := stored{
		Format: storedFormat, Version: storedVersion, Name: v.name, Builtin: v.builtin, Split: string(v.split),
		NFC: v.nfc, Ranked: v.ranked, Whole: v.whole, Pieces: v.pieces, EndOfText: v.endOfText, Added: v.added, Usage: v.usage,
	}
	tokens := v.tokens
	if v.builtin {
		tokens = tokens[builtin(v.name).Size():]
	}
	for _, token := range tokens {
		s.Tokens = append(s.Tokens, toPrintable(token))
	}
	for _, m := range v.merges {
		s.Merges = append(s.Merges, [3]int32{m.left, m.right, m.joined})
	}
	data, err := json.Marshal(s)
	if err != nil {
		panic(err) // s holds only strings and numbers
	}
	return data
}

// Unmarshal reads what Marshal wrote.
func Unmarshal(data []byte) (*Vocabulary, error) {
	d, err := parseStored(data)
	if err != nil {
		return nil, fmt.Errorf("cannot read the stored vocabulary: %w", err)
	}
	return newVocabulary(d), nil
}

// IsBuiltin reports whether Load(v.Name()) gives v with no file.
func (v *Vocabulary) IsBuiltin() bool {
	if !v.builtin {
		return false
	}
	base := builtin(v.name)
	return v.Size() == base.Size() && v.split == base.split && v.usage.ChatTemplate == "" && len(v.usage.Start) == 0
}

func parseStored(data []byte) (d definition, err error) {
	var s stored
	if err := json.Unmarshal(data, &s); err != nil {
		return d, err
	}
	if s.Format != storedFormat {
		return d, fmt.Errorf("it is a %q file, not a vocabulary for text", s.Format)
	}
	if s.Version != storedVersion {
		return d, fmt.Errorf("its format has version %d and this Millrace reads version %d; upgrade Millrace", s.Version, storedVersion)
	}
	d = definition{name: s.Name, builtin: s.Builtin, nfc: s.NFC, ranked: s.Ranked, whole: s.Whole, endOfText: s.EndOfText, added: s.Added, usage: s.Usage}
	if d.split, d.pieces = Split(s.Split), s.Pieces; d.pieces == nil {
		if _, err := ParseSplit(s.Split); err != nil {
			return d, err
		}
	} else if d.split != splitPieces && d.split != splitSpaces || d.builtin || d.ranked || d.nfc {
		return d, errors.New("its pieces do not go with its other settings")
	}
	if s.Builtin {
		base := builtin(s.Name)
		if base == nil {
			return d, fmt.Errorf("%q is not a built-in vocabulary; upgrade Millrace", s.Name)
		}
		d.tokens, d.ranked = slices.Clone(base.tokens), d.ranked || base.ranked
	}
	for _, printable := range s.Tokens {
		token, ok := fromPrintable(printable)
		if !ok {
			return d, fmt.Errorf("the token %q is damaged", printable)
		}
		d.tokens = append(d.tokens, token)
	}
	if len(d.tokens) > MaxSize {
		return d, fmt.Errorf("it has more than %d tokens", MaxSize)
	}
	for _, a := range d.added {
		if a.ID < 0 || int(a.ID) >= len(d.tokens) || d.tokens[a.ID] == "" {
			return d, fmt.Errorf("the added token %d is not in it", a.ID)
		}
	}
	if slices.ContainsFunc(s.Start, func(id int32) bool { return id < 0 || int(id) >= len(d.tokens) }) {
		return d, errors.New("its start token is not in it")
	}
	if !slices.ContainsFunc(d.added, func(a addedToken) bool { return a.ID == d.endOfText }) {
		return d, errors.New("it has no end-of-text token")
	}
	for _, m := range s.Merges {
		d.merges = append(d.merges, merge{m[0], m[1], m[2]})
	}
	return d, d.checkMerges()
}
