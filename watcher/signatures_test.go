package watcher

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/classify"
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

func testRules(t testing.TB, extra ...crater.Signature) *classify.Rules {
	t.Helper()
	rules, err := classify.NewRules("/srv/ws", extra)
	if err != nil {
		t.Fatal(err)
	}
	return rules
}

func jobsIn(t testing.TB, rules *classify.Rules, text string) []crater.Job {
	t.Helper()
	var jobs []crater.Job
	err := (&diagnosis{rules: rules}).readLog("log", strings.NewReader(text), func(r result) {
		if r.problem == nil {
			jobs = append(jobs, r.job)
		}
	})
	if err != nil {
		t.Fatal(err)
	}
	return jobs
}

func answer(job crater.Job) string {
	return strings.Join(strings.Fields(string(job.Cause)+" "+string(job.Area)+" "+string(job.Blame)), " ")
}

func TestFragments(t *testing.T) {
	rules := testRules(t)
	for _, f := range fragments(t) {
		name, want, _ := strings.Cut(f.Name, ": ")
		for form, text := range map[string][]byte{"as written": f.Data, "flattened": bytes.ReplaceAll(f.Data, []byte("\n"), []byte(" "))} {
			t.Run(name+"/"+form, func(t *testing.T) {
				jobs := jobsIn(t, rules, string(text))
				if len(jobs) != 1 || answer(jobs[0]) != want {
					t.Fatalf("want one job with %q, got %+v", want, jobs)
				}
				if c := jobs[0].Cause; c != crater.CauseNone && c != crater.CauseUnknown && len(jobs[0].Evidence) == 0 {
					t.Error("no evidence")
				}
			})
		}
	}
}

func TestOperatorsSignatures(t *testing.T) {
	rules := testRules(t,
		crater.Signature{Phrase: "EPOOLX", Cause: crater.CauseDiskFull, Area: crater.AreaDocker},
		crater.Signature{Phrase: "mirror is closed", Cause: crater.CauseNetwork, Blame: crater.BlameHost})
	for text, want := range map[string]string{
		"zfs: epoolx\nerror: could not compile `a`":                    "disk-full docker host",
		"[INFO] [stderr] Mirror is closed\nerror: build failed":        "network host",
		"error: write /srv/ws/x/y: No space left on device":            "disk-full workspace host",
		"error: write /srv/ws-of-another/x/y: No space left on device": "disk-full unknown host",
	} {
		if got := answer(jobsIn(t, rules, text)[0]); got != want {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}
