package bpe

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"
)

// Each field of each form is left out in turn, and given the values that it has in the other forms.
func TestAnEditedVocabularyIsRefusedOrWorks(t *testing.T) {
	var forms []map[string]json.RawMessage
	values := map[string]map[string]bool{}
	for _, v := range append(testVocabularies(), GPT2().WithSpecial("<a>"), Bytes().WithSpecial("<a>")) {
		var form map[string]json.RawMessage
		if err := json.Unmarshal(v.Marshal(), &form); err != nil {
			t.Fatal(err)
		}
		forms = append(forms, form)
		for field, value := range form {
			if values[field] == nil {
				values[field] = map[string]bool{"null": true}
			}
			values[field][string(value)] = true
		}
	}
	for _, form := range forms {
		for field, others := range values {
			for value := range others {
				edited := maps.Clone(form)
				edited[field] = json.RawMessage(value)
				v, err := Unmarshal(must(json.Marshal(edited)))
				if err != nil || value == string(form[field]) {
					continue
				}
				func() {
					defer func() {
						if failure := recover(); failure != nil {
							t.Errorf("%s with %s = %.40s: %v", form["name"], field, value, failure)
						}
					}()
					ids, _ := v.EncodeSpecial("the race <a> 水 " + strings.Repeat("ab", 40))
					v.Decode(ids)
					if !v.isGPT2() { // which takes long to export
						_, _ = v.TokenizerJSON()
					}
				}()
			}
		}
	}
}

func TestAVocabularyThatExtendsGPT2MergesByItsRanks(t *testing.T) {
	v := must(Unmarshal([]byte(strings.Replace(string(GPT2().WithSpecial("<a>").Marshal()), `"ranked":true,`, "", 1))))
	if got := must(v.EncodeSpecial("Hello world<a>")); !slices.Equal(got, []int32{15496, 995, 50257}) {
		t.Errorf("got %v", got)
	}
}
