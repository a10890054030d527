package triage

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"golang.org/x/tools/txtar"
)

// TestCauses reads what real cargo printed. A file's name has the cause and the dependency of each failure.
func TestCauses(t *testing.T) {
	logs, err := txtar.ParseFile("testdata/causes.txtar")
	if err != nil {
		t.Fatal(err)
	}
	for _, log := range logs.Files {
		var k Skimmer
		for line := range bytes.Lines(log.Data) {
			k.Line(line)
		}
		k.End()
		var got []string
		for _, f := range k.Failures {
			if got = append(got, strings.TrimSuffix(f.Cause+" @ "+f.Dependency, " @ ")); len(f.Excerpt) < 2 {
				t.Errorf("%s: the excerpt is %q", log.Name, f.Excerpt)
			}
		}
		if slices.Sort(got); strings.Join(got, " & ") != log.Name {
			t.Errorf("got  %s\nwant %s", strings.Join(got, " & "), log.Name)
		}
	}
}
