package logline

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func FuzzSplitter(f *testing.F) {
	f.Add("one\n\na line that is too long\nlast", uint8(2))
	f.Fuzz(func(t *testing.T, text string, step uint8) {
		const most = 8
		text = strings.ReplaceAll(text, "\x00", "0")
		var got, want []string
		for line := range strings.Lines(text) {
			line = strings.TrimSuffix(line, "\n")
			want = append(want, line[:min(len(line), most)])
		}
		s := Splitter{Max: most, Line: func(line []byte) { got = append(got, string(line)) }}
		for piece := range slices.Chunk([]byte(text), int(step)+1) {
			_, _ = s.Write(piece)
		}
		s.Flush()
		if !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

func TestLiveReaderJoinsSplitEntries(t *testing.T) {
	const prefix = "[2026-03-01T10:00:00Z INFO  crater::runner] "
	for _, lines := range [][]string{
		{`{"log":"` + prefix + `a"}`, `{"log":"` + prefix + `b\n"}`},
		{`{"MESSAGE":"` + prefix + `a","_LINE_BREAK":"line-max"}`, `{"MESSAGE":"` + prefix + `b"}`},
	} {
		r := Reader{Live: true}
		var got []string
		for _, line := range lines {
			r.Line([]byte(line), func(rec *Record) { got = append(got, fmt.Sprint(string(rec.Text), " ", rec.Style == Agent)) })
		}
		if want := []string{"a" + prefix + "b true"}; !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestExcerpt(t *testing.T) {
	text := "start " + strings.Repeat("é", 200) + " the\x1bphrase " + strings.Repeat("é", 200)
	got := Excerpt([]byte(text), strings.Index(text, "the"), 80)
	if !strings.HasPrefix(got, "start ") || !strings.Contains(got, " the\ufffdphrase ") || strings.Count(got, "\ufffd") != 1 || len(got) > 100 {
		t.Errorf("got %q", got)
	}
}

func TestAnExcerptHidesSecretsOutsidePlainURLs(t *testing.T) {
	for _, line := range []string{"u%3A%2F%2Fbob%3As3cret%40h", "a;password=s3cret", "hooks.slack.com/services/T/B/s3cret"} {
		if got := Excerpt([]byte(line), 0, 200); strings.Contains(got, "s3cret") {
			t.Errorf("got %q", got)
		}
	}
}
