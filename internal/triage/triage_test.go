package triage

import (
	"fmt"
	"hash/maphash"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

func failed(cause crater.Cause, blame crater.Blame, text string) crater.Job {
	return crater.Job{Cause: cause, Blame: blame, Evidence: []crater.Evidence{{Line: 1, Text: text}}}
}

func changed(job crater.Job, change func(*crater.Job)) crater.Job {
	change(&job)
	return job
}

func mentioning(job crater.Job, cause crater.Cause) crater.Job {
	return changed(job, func(j *crater.Job) { j.Mentions = []crater.Cause{cause} })
}

var (
	pass     = crater.Job{Cause: crater.CauseNone, Blame: crater.BlameNone}
	silent   = crater.Job{Cause: crater.CauseUnknown, Blame: crater.BlameUnknown}
	own      = failed(crater.CauseBuildError, crater.BlameCrate, "error[E0425]: cannot find value `x` in this scope")
	test     = failed(crater.CauseTestFailure, crater.BlameCrate, "test t ... FAILED")
	crash    = failed(crater.CauseCompilerCrash, crater.BlameCompiler, "panicked at compiler/rustc_middle/src/ty.rs:12:5")
	fullDisk = failed(crater.CauseDiskFull, crater.BlameHost, "No space left on device")
	offline  = failed(crater.CauseNetwork, crater.BlameNetwork, "Connection refused")
	tooLarge = failed(crater.CauseOutOfMemory, crater.BlameSandboxLimit, "signal: 9")
	tooSlow  = failed(crater.CauseTimeout, crater.BlameSandboxLimit, "no output for 300 seconds")
	givenUp  = failed(crater.CauseDiskFull, crater.BlameHost, crater.GivenUpLine("0123456789ab"))
	saysFull = changed(fullDisk, func(j *crater.Job) { j.Doubt = crater.PrintedByCrate })
	// scriptFull is a build script's compiler, which names the file that was refused.
	scriptFull = changed(saysFull, func(j *crater.Job) { j.Path = "/tmp/cc1.s" })
)

func both(experiment string, c Comparison, name string, start, end crater.Job) []crater.Job {
	dir := fmt.Sprintf("%s.tar.zst:%s/reg/%s/1.0.0/", experiment, c, name)
	start.Source, start.Experiment, start.Worker = dir+"master#a.txt", experiment, "worker-1-tc1"
	end.Source, end.Experiment, end.Worker = dir+"try#b.txt", experiment, "worker-1-tc2"
	return []crater.Job{start, end}
}

func judgeAll(t *testing.T, jobs []crater.Job, incidents ...incident.Incident) (results []Result, triage *Triage) {
	t.Helper()
	triage = New(func(r Result) error {
		results = append(results, r)
		return nil
	})
	for _, in := range incidents {
		triage.AddIncident(in)
	}
	triage.Begin(&Report{})
	for _, job := range jobs {
		if err := triage.Add(job); err != nil {
			t.Fatal(err)
		}
	}
	if err := triage.Close(); err != nil {
		t.Fatal(err)
	}
	return results, triage
}

func TestOutcomes(t *testing.T) {
	for i, c := range []struct {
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
		{SpuriousFixed, tooSlow, pass, Spurious, true},
		{SpuriousRegressed, pass, offline, Spurious, true},
		{SpuriousRegressed, pass, own, Unclear, true},
		{"build-fail", own, own, Unchanged, false},
		{"build-fail", fullDisk, own, Masked, true},
		{"build-fail", tooSlow, own, Masked, true},
		{"build-fail", tooLarge, tooLarge, Masked, false},
		{"error", pass, fullDisk, Masked, true},
		{"broken", offline, offline, Masked, true},
		{TestPass, pass, pass, Unchanged, false},

		// What the crate's own code prints.
		{Regressed, pass, saysFull, Unclear, true},
		{Regressed, pass, scriptFull, Unclear, true},
		{SpuriousRegressed, pass, saysFull, Unclear, true},
		{SpuriousRegressed, pass, scriptFull, Spurious, true},
		{SpuriousRegressed, mentioning(pass, crater.CauseDiskFull), scriptFull, Unclear, true},
		{SpuriousRegressed, pass, givenUp, Unclear, true},
		{Fixed, saysFull, pass, Unclear, true},
		{Regressed, pass, mentioning(test, crater.CauseDiskFull), Unclear, true},
		{Regressed, mentioning(pass, crater.CauseDiskFull), mentioning(test, crater.CauseDiskFull), Real, true},
		{Regressed, pass, mentioning(test, crater.CauseOutOfMemory), Real, true},
	} {
		jobs := both("pr-1", c.comparison, "a", c.start, c.end)
		for range 2 {
			got, _ := judgeAll(t, jobs)
			if len(got) != 1 || got[0].Outcome != c.want || got[0].Retry != c.retry || got[0].Crate != "a-1.0.0" || got[0].End.Cause != c.end.Cause {
				t.Errorf("case %d: got %+v", i, got)
			}
			slices.Reverse(jobs)
		}
	}
}

func TestTheFleetsArchiveSettlesWhatALogCannot(t *testing.T) {
	for name, c := range map[string]struct {
		log    crater.Job
		record func(*incident.Job)
		want   Outcome
	}{
		"the probes confirm a test's words":     {saysFull, func(*incident.Job) {}, Spurious},
		"the probes refute a tool's words":      {fullDisk, func(j *incident.Job) { j.Verdict = incident.Refuted }, Unclear},
		"the probes saw nothing":                {saysFull, func(j *incident.Job) { j.Verdict = incident.Unconfirmed }, Unclear},
		"the daemon ended it":                   {givenUp, func(j *incident.Job) { j.Contained, j.Blame = true, crater.BlameCrate }, Spurious},
		"the daemon had pruned it":              {test, func(j *incident.Job) { j.Cause, j.Pruned = crater.CauseCacheDamaged, "depy-1.0.5" }, Spurious},
		"the log has an error in the code":      {own, func(*incident.Job) {}, Unclear},
		"it was only possibly hit":              {own, func(j *incident.Job) { j.PossiblyHit = true }, Unclear},
		"the record is of another worker's try": {saysFull, func(j *incident.Job) { j.Worker = "worker-5-tc2" }, Unclear},
		"the record is of another experiment":   {saysFull, func(j *incident.Job) { j.Experiment = "pr-2" }, Unclear},
		"the record is of the other toolchain":  {own, func(j *incident.Job) { j.Toolchain = "master#a" }, Real},
	} {
		record := incident.Job{Job: fullDisk, Verdict: incident.Confirmed}
		record.Crate, record.Toolchain, record.Experiment, record.Worker = "a-1.0.0", "try#b", "pr-1", "worker-1-tc2"
		c.record(&record)
		got, _ := judgeAll(t, both("pr-1", Regressed, "a", pass, c.log), incident.Incident{Host: "crater-7", Summary: "the disk was full", Jobs: []incident.Job{record}})
		if got[0].Outcome != c.want || c.want == Spurious && !strings.Contains(got[0].Reason, "crater-7") {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestARunAndItsReruns(t *testing.T) {
	type run struct {
		Comparison
		end crater.Job
	}
	broke, fine, spoiled, doubted, slow := run{Regressed, own}, run{TestPass, pass}, run{SpuriousRegressed, fullDisk}, run{Regressed, saysFull}, run{SpuriousRegressed, tooSlow}
	bothFail, otherToolchain := run{"build-fail", own}, run{TestPass, changed(pass, func(j *crater.Job) { j.Toolchain = "try#c" })}
	stories := map[string][]run{
		"real every-time a": {broke, broke, broke}, "real every-time b": {spoiled, broke, broke}, "real every-time c": {doubted, doubted},
		"flaky flaky a": {broke, fine, broke}, "spurious cleared a": {spoiled, fine}, "spurious cleared b": {doubted, fine},
		"real to-run a": {broke}, "real to-run b": {broke, spoiled}, "spurious to-run a": {spoiled, spoiled},
		"real to-run c": {broke, bothFail}, "unclear to-run a": {doubted, bothFail}, "real passes-elsewhere a": {broke, otherToolchain},
		"unclear every-time b": {spoiled, spoiled, spoiled},
		"unclear every-time a": {slow, slow}, "unchanged  a": {fine, fine},
	}
	var jobs []crater.Job
	for i := range 3 {
		for name, story := range stories {
			if i < len(story) {
				start := pass
				if story[i].Comparison == bothFail.Comparison {
					start = own
				}
				jobs = append(jobs, both(fmt.Sprint("pr-", i), story[i].Comparison, strings.ReplaceAll(name, " ", "_"), start, story[i].end)...)
			}
		}
	}
	results, triage := judgeAll(t, jobs)
	for _, r := range results {
		if !strings.HasPrefix(r.Crate, fmt.Sprint(r.Outcome, "_", r.Standing, "_")) || r.Retry != (r.Standing == ToRun) {
			t.Errorf("got %+v", r)
		}
	}
	if command, _ := triage.botCommand(triage.RetryList()); len(results) != len(stories) || !strings.Contains(command, "name=pr-0-retry-3 ") {
		t.Errorf("%d results, and %s", len(results), command)
	}
}

func TestPaths(t *testing.T) {
	for source, want := range map[string]string{
		"regressed/reg/a/1.0.0%2Bb/beta.txt":               "regressed a-1.0.0+b beta reg/a-1.0.0+b",
		"x.tar.gz:./fixed/gh/org/repo/abc/try%23b.txt":     "fixed org/repo try#b gh/org.repo",
		"/home/error/report/error/gh/error/reg/1.90.0.txt": "error error/reg 1.90.0 gh/error.reg",
		"site/try#b/gh/org.repo.rs/log.txt":                " org/repo.rs try#b gh/org.repo.rs",
		"regressed/index.txt":                              "   ",
	} {
		if m, _ := memberOf("/", source); fmt.Sprint(m.Comparison, " ", m.Crate, " ", m.Toolchain, " ", m.Page) != want {
			t.Errorf("%s: got %+v", source, m)
		}
	}
}

func TestMoreLogsThanMemoryHoldsPairInAnyOrder(t *testing.T) {
	const crates = 4 * maxWaiting
	var jobs []crater.Job
	for i := range crates {
		jobs = append(jobs, both("pr-1", Regressed, fmt.Sprint("c", i), pass, own)...)
	}
	jobs = append(jobs, jobs[0], both("pr-1", Regressed, "lone", pass, own)[1])
	rand.New(rand.NewPCG(1, 2)).Shuffle(len(jobs), func(i, j int) { jobs[i], jobs[j] = jobs[j], jobs[i] })
	results, triage := judgeAll(t, jobs)
	lone, p := results[len(results)-1], triage.pairs
	if got := triage.headline(); got != "16,385 regressed: 16,384 real, 1 unclear" || p.repeats != 1 || p.spill.size == 0 || lone.Start != nil || lone.End == nil {
		t.Errorf("%s, with %d repeats, and last %+v", got, p.repeats, lone)
	}
}

func TestCratersListIsReadHoweverItWasSaved(t *testing.T) {
	for _, text := range []string{"a\norg/b\n", "\ufeffa \r\n\r\norg/b", "\xff\xfea\x00\n\x00o\x00r\x00g\x00/\x00b\x00"} {
		if names, err := ReadRetryList(strings.NewReader(text)); err != nil || strings.Join(names, "") != "aorg/b" {
			t.Errorf("%q: %q, %v", text, names, err)
		}
	}
	if _, err := ReadRetryList(strings.NewReader("a\n<html>\n")); err == nil || !strings.Contains(err.Error(), "line 2") {
		t.Errorf("got %v", err)
	}
}

func TestAFaultMasksACrateWhoseOtherLogIsMissing(t *testing.T) {
	got, triage := judgeAll(t, []crater.Job{both("pr-1", "error", "a", pass, fullDisk)[1], {Source: "notes/a.txt"}, {Source: "index.html"}})
	if _, strays := triage.OddLogs(); len(got) != 1 || got[0].Outcome != Masked || strays != 1 {
		t.Errorf("got %+v, with %d strays", got, strays)
	}
}

func TestOnlyRarePackagesAreForgotten(t *testing.T) {
	b := builds{seed: maphash.MakeSeed(), built: map[uint64]int32{}, failed: map[uint64]int32{}}
	for i := range maxCounted + 10 {
		b.add(pair{End: &side{Job: pass, outline: outline{Packages: fmt.Sprint("serde v1\nrare v", i, "\n")}}})
	}
	if n := b.built[b.key(pair{}, &side{}, "serde v1\n")]; n != maxCounted+10 || len(b.built) > maxCounted/2 {
		t.Errorf("serde was built %d times, beside %d others", n, len(b.built))
	}
}
