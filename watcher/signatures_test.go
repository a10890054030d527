package watcher

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"

	"github.com/crater-sidecar/crater-sidecar/watcher/internal/phrase"
)

func testLog(t testing.TB, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("..", "testdata", "logs", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func fragments(t testing.TB) []txtar.File {
	t.Helper()
	parse := func(name string) []txtar.File { return txtar.Parse([]byte(testLog(t, name))).Files }
	return append(parse("faults.txtar"), parse("lookalikes.txtar")...)
}

func testBook(t testing.TB, extra ...Signature) *rulebook {
	t.Helper()
	book, err := newRulebook("/srv/ws", extra)
	if err != nil {
		t.Fatal(err)
	}
	return book
}

func jobsIn(t testing.TB, book *rulebook, text string) []Job {
	t.Helper()
	var jobs []Job
	err := readLog(book, "log", strings.NewReader(text), func(r result) {
		if r.problem == nil {
			jobs = append(jobs, r.job)
		}
	})
	if err != nil {
		t.Fatal(err)
	}
	return jobs
}

func answer(job Job) string {
	return strings.Join(strings.Fields(string(job.Cause)+" "+string(job.Area)+" "+string(job.Blame)), " ")
}

func TestFragments(t *testing.T) {
	book := testBook(t)
	for _, f := range fragments(t) {
		name, want, _ := strings.Cut(f.Name, ": ")
		for form, text := range map[string][]byte{"as written": f.Data, "flattened": bytes.ReplaceAll(f.Data, []byte("\n"), []byte(" "))} {
			t.Run(name+"/"+form, func(t *testing.T) {
				jobs := jobsIn(t, book, string(text))
				if len(jobs) != 1 || answer(jobs[0]) != want {
					t.Fatalf("want one job with %q, got %+v", want, jobs)
				}
				if c := jobs[0].Cause; c != CauseNone && c != CauseUnknown && len(jobs[0].Evidence) == 0 {
					t.Error("no evidence")
				}
			})
		}
	}
}

func TestBuiltInPhrasesNeedOnePass(t *testing.T) {
	for _, r := range testBook(t).rules {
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

func TestOperatorsSignatures(t *testing.T) {
	book := testBook(t,
		Signature{Phrase: "EPOOLX", Cause: CauseDiskFull, Area: AreaDocker},
		Signature{Phrase: "mirror is closed", Cause: CauseNetwork, Blame: BlameHost})
	for text, want := range map[string]string{
		"zfs: epoolx\nerror: could not compile `a`":                    "disk-full docker host",
		"[INFO] [stderr] Mirror is closed\nerror: build failed":        "network host",
		"error: write /srv/ws/x/y: No space left on device":            "disk-full workspace host",
		"error: write /srv/ws-of-another/x/y: No space left on device": "disk-full unknown host",
	} {
		if got := answer(jobsIn(t, book, text)[0]); got != want {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}

func TestValidate(t *testing.T) {
	for want, s := range map[string]Signature{
		"give 6 to":    {Phrase: " a ", Cause: CauseDocker},
		"line break":   {Phrase: "two\nlines", Cause: CauseDocker},
		"cause is":     {Phrase: "some words", Cause: CauseNone},
		"only disk":    {Phrase: "some words", Cause: CauseDocker, Area: AreaDocker},
		`area is "ssd`: {Phrase: "some words", Cause: CauseDiskFull, Area: "ssd"},
		"blame is":     {Phrase: "some words", Cause: CauseDocker, Blame: "me"},
	} {
		if err := s.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want an error with %q", s, err, want)
		}
	}
	for source, valid := range map[string]bool{
		"-": true, "logs/*.log": true, "docker:crater-agent": true, "journal:agent@1.service": true,
		"": false, "docker:": false, "docker:a/../b": false, "journal:--all": false, "logs/[": false, "https://example.org/log": false,
	} {
		if err := ValidateSource(source); (err == nil) != valid {
			t.Errorf("ValidateSource(%q) = %v", source, err)
		}
	}
}
