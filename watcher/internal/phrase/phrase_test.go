package phrase

import (
	"cmp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestFindAgreesWithPlainSearch(t *testing.T) {
	// Few letters make overlaps common; '@' and '`' hash alike but differ.
	word := func(least, most int) *rapid.Generator[string] {
		return rapid.StringOfN(rapid.RuneFrom([]rune("aAb@`")), least, most, -1)
	}
	rapid.Check(t, func(t *rapid.T) {
		phrases := rapid.SliceOfN(word(MinLength, FastLength+3), 1, 5).Draw(t, "phrases")
		text := strings.Join(rapid.SliceOf(rapid.OneOf(word(0, 30), rapid.SampledFrom(phrases))).Draw(t, "text"), "")
		var want []Match
		for i, p := range phrases {
			for at := range len(text) {
				if strings.HasPrefix(strings.ToLower(text[at:]), strings.ToLower(p)) {
					want = append(want, Match{i, at})
				}
			}
		}
		set, err := NewSet(phrases)
		if err != nil {
			t.Fatal(err)
		}
		got := set.Find(nil, []byte(text), 1<<20)
		slices.SortFunc(got, func(a, b Match) int { return cmp.Or(a.Phrase-b.Phrase, a.At-b.At) })
		if !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}

func TestShortPhraseIsRefused(t *testing.T) {
	if _, err := NewSet([]string{"short"}); err == nil {
		t.Error("no error")
	}
}
