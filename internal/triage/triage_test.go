package triage

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
)

func failure(cause crater.Cause, blame crater.Blame, text string) crater.Job {
	return crater.Job{Cause: cause, Blame: blame, Evidence: []crater.Evidence{{Line: 1, Text: text}}}
}

var (
	pass     = crater.Job{Cause: crater.CauseNone, Blame: crater.BlameNone}
	silent   = crater.Job{Cause: crater.CauseUnknown, Blame: crater.BlameUnknown}
	own      = failure(crater.CauseBuildError, crater.BlameCrate, "error[E0425]: cannot find value `x` in this scope")
	crash    = failure(crater.CauseCompilerCrash, crater.BlameCompiler, "panicked at compiler/rustc_middle/src/ty.rs:12:5")
	fullDisk = failure(crater.CauseDiskFull, crater.BlameHost, "No space left on device")
	offline  = failure(crater.CauseNetwork, crater.BlameNetwork, "Connection refused")
	tooLarge = failure(crater.CauseOutOfMemory, crater.BlameSandboxLimit, "signal: 9")
)

func at(source string, job crater.Job) crater.Job {
	job.Source = source
	return job
}

func both(c Comparison, name string, start, end crater.Job) []crater.Job {
	dir := fmt.Sprintf("all.tar.zst:%s/reg/%s/1.0.0/", c, name)
	return []crater.Job{at(dir+"master#a.txt", start), at(dir+"try#b.txt", end)}
}

func pair(t *testing.T, jobs []crater.Job) (results []Result, p *Pairer) {
	t.Helper()
	p = NewPairer(func(r Result) error {
		results = append(results, r)
		return nil
	})
	for _, job := range jobs {
		if err := p.Add(job); err != nil {
			t.Fatal(err)
		}
	}
	if err := p.Close(); err != nil {
		t.Fatal(err)
	}
	return results, p
}

func TestOutcomes(t *testing.T) {
	for _, c := range []struct {
		comparison Comparison
		start, end crater.Job
		want       Outcome
		retry      bool
	}{
		{Regressed, pass, own, Real, true},
		{Regressed, own, crash, Real, true},
		{Regressed, pass, fullDisk, Spurious, true},
		{Regressed, pass, tooLarge, Spurious, true},
		{Regressed, pass, silent, Unclear, true},
		{Regressed, pass, pass, Unclear, true},
		{Regressed, fullDisk, crash, Unclear, true},
		{Fixed, own, pass, Real, false},
		{Fixed, fullDisk, pass, Spurious, true},
		{SpuriousRegressed, pass, offline, Spurious, true},
		{SpuriousRegressed, pass, own, Unclear, true},
		{"build-fail", own, own, Unchanged, false},
		{"build-fail", fullDisk, own, Masked, true},
		{"build-fail", tooLarge, tooLarge, Masked, false},
		{"error", pass, fullDisk, Masked, true},
		{"broken", offline, offline, Masked, true},
		{TestPass, pass, pass, Unchanged, false},
	} {
		jobs := both(c.comparison, "a", c.start, c.end)
		for range 2 {
			got, _ := pair(t, jobs)
			if len(got) != 1 || got[0].Outcome != c.want || got[0].Retry != c.retry || got[0].Crate != "a-1.0.0" || got[0].End.Cause != c.end.Cause {
				t.Errorf("%s, %s then %s: got %+v", c.comparison, c.start.Cause, c.end.Cause, got)
			}
			slices.Reverse(jobs)
		}
	}
}

func TestPaths(t *testing.T) {
	for source, want := range map[string]string{
		"regressed/reg/a/1.0.0%2Bb/beta.txt":               "regressed a-1.0.0+b beta",
		"x.tar.gz:./fixed/gh/org/repo/abc/try%23b.txt":     "fixed org/repo try#b",
		"/home/error/report/error/gh/error/reg/1.90.0.txt": "error error/reg 1.90.0",
		"site/try#b/gh/org.repo.rs/log.txt":                " org/repo.rs try#b",
		"regressed/index.txt":                              "  ",
	} {
		if m, _ := memberOf("/", source); fmt.Sprint(m.comparison, " ", m.crate, " ", m.toolchain) != want {
			t.Errorf("%s: got %+v", source, m)
		}
	}
}

func TestMoreLogsThanMemoryHoldsPairInAnyOrder(t *testing.T) {
	const crates = 4 * maxWaiting
	var jobs []crater.Job
	for i := range crates {
		jobs = append(jobs, both(Regressed, fmt.Sprint("c", i), pass, own)...)
	}
	jobs = append(jobs, jobs[0], both(Regressed, "lone", pass, own)[1])
	rand.New(rand.NewPCG(1, 2)).Shuffle(len(jobs), func(i, j int) { jobs[i], jobs[j] = jobs[j], jobs[i] })
	results, p := pair(t, jobs)
	summary := NewSummary()
	for _, r := range results {
		summary.Add(r)
	}
	lone := results[len(results)-1]
	if got := summary.Headline()[0]; got != "16,385 regressed: 16,384 real, 1 unclear" || p.Repeats != 1 || p.spill == nil || lone.Start != nil || lone.End == nil {
		t.Errorf("%s, with %d repeats, and last %+v", got, p.Repeats, lone)
	}
}

func TestRealRegressionsGroupWithoutTheirNames(t *testing.T) {
	other, inDependency := failure(own.Cause, own.Blame, "error[E0425]: cannot find value `y` in this scope"), own
	inDependency.FailedDependency = "time"
	results, _ := pair(t, slices.Concat(both(Regressed, "a", pass, crash), both(Regressed, "b", pass, other), both(Regressed, "c", pass, inDependency),
		both(Regressed, "d", pass, fullDisk), both(Regressed, "e", pass, tooLarge), both("error", "f", fullDisk, fullDisk)))
	s := NewSummary()
	for _, r := range results {
		s.Add(r)
	}
	var got []string
	for _, g := range append(s.ByError.Sorted(), s.ByDependency.Sorted()...) {
		got = append(got, fmt.Sprint(g.Count, " ", g.Key))
	}
	want := []string{"2 error[E0425]: cannot find value `_` in this scope", "1 the compiler crashed at compiler/rustc_middle/src/ty.rs:12", "1 time"}
	if !slices.Equal(got, want) || s.Headline()[0] != "5 regressed: 3 real, 1 host, 1 memory limit; 1 more may be hidden by a full disk" {
		t.Errorf("groups %q under %q", got, s.Headline())
	}
}

func TestCratersListJoinsOursHoweverItWasSaved(t *testing.T) {
	for _, text := range []string{"a\norg/b\n", "\ufeffa \r\n\r\norg/b", "\xff\xfea\x00\n\x00o\x00r\x00g\x00/\x00b\x00"} {
		s := NewSummary()
		s.AddRetry("a")
		if err := s.ReadRetryList(strings.NewReader(text)); err != nil || !slices.Equal(s.RetryList(), []string{"a", "org/b"}) {
			t.Errorf("%q: %q, %v", text, s.RetryList(), err)
		}
	}
	if err := NewSummary().ReadRetryList(strings.NewReader("a\n<html>\n")); err == nil || !strings.Contains(err.Error(), "line 2") {
		t.Errorf("got %v", err)
	}
}

func TestAFaultMasksACrateWhoseOtherLogIsMissing(t *testing.T) {
	got, p := pair(t, []crater.Job{both("error", "a", pass, fullDisk)[1], at("notes/a.txt", pass), at("index.html", pass)})
	if len(got) != 1 || got[0].Outcome != Masked || p.Strays != 1 {
		t.Errorf("got %+v, with %d strays", got, p.Strays)
	}
}
