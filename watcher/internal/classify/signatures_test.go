package classify

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/phrase"
)

func TestBuiltInPhrasesNeedOnePass(t *testing.T) {
	rules, err := NewRules("", nil)
	if err != nil {
		t.Fatal(err)
	}
	for _, r := range rules.byPhrase {
		for _, p := range r.phrases {
			if len(p) < phrase.FastLength {
				t.Errorf("%q is shorter than %d bytes", p, phrase.FastLength)
			}
		}
		for _, word := range slices.Concat(r.with, r.without) {
			if word != strings.ToLower(word) {
				t.Errorf("%q can never match: write it in lower case", word)
			}
		}
	}
}

func TestValidate(t *testing.T) {
	for want, line := range map[string]crater.Signature{
		"give 6 to":    {Phrase: " a ", Cause: crater.CauseDocker},
		"line break":   {Phrase: "two\nlines", Cause: crater.CauseDocker},
		"cause is":     {Phrase: "some words", Cause: crater.CauseNone},
		"only disk":    {Phrase: "some words", Cause: crater.CauseDocker, Area: crater.AreaDocker},
		`area is "ssd`: {Phrase: "some words", Cause: crater.CauseDiskFull, Area: "ssd"},
		"blame is":     {Phrase: "some words", Cause: crater.CauseDocker, Blame: "me"},
	} {
		if err := line.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want an error with %q", line, err, want)
		}
	}
}

func TestEverySignalAndRankHasAStoredName(t *testing.T) {
	want := Attempt{Signals: SignalReplay<<1 - 1}
	for rank := range RankDisk + 1 {
		want.Explanations = append(want.Explanations, Explanation{Cause: crater.CauseDocker, Rank: rank})
	}
	for _, rule := range slices.Concat(signatures, signalRules) {
		want.Signals |= rule.signals
	}
	var got Attempt
	text, err := json.Marshal(want)
	if err == nil {
		err = json.Unmarshal(text, &got)
	}
	if diff := cmp.Diff(want, got, cmp.AllowUnexported(Explanation{}, Speakers{})); diff != "" || err != nil {
		t.Errorf("%v, diff:\n%s", err, diff)
	}
}
