package watcher

import (
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
)

// answers reads a folder's index.tsv: each log, and its "cause/blame" in the given column.
func answers(t *testing.T, folder string, column int) map[string]string {
	t.Helper()
	all := map[string]string{}
	for _, line := range strings.Split(strings.TrimSpace(testLog(t, folder+"/index.tsv")), "\n")[1:] {
		if fields := strings.Split(line, "\t"); fields[column] != "-" {
			all[folder+"/"+fields[0]] = fields[column]
		}
	}
	return all
}

func TestRecordedLogsGetTheirAnswers(t *testing.T) {
	rules := testRules(t)
	for folder, column := range map[string]int{"runner": 2, "misses": 1, "lookalikes": 1} {
		logs := answers(t, folder, column)
		if len(logs) < 9 {
			t.Fatalf("%s has %d answers", folder, len(logs))
		}
		for name, want := range logs {
			jobs := jobsIn(t, rules, testLog(t, name))
			if strings.Contains(name, "/stream-") {
				jobs = slices.DeleteFunc(jobs, func(j crater.Job) bool { return j.Blame != crater.BlameHost })
				if len(jobs) > 0 && jobs[0].Crate != "victim-1.0.0" {
					t.Errorf("%s: the failure is pinned on %q", name, jobs[0].Crate)
				}
			}
			if len(jobs) != 1 {
				t.Errorf("%s: want one job, got %+v", name, jobs)
			} else if ok, _ := path.Match(want, string(jobs[0].Cause)+"/"+string(jobs[0].Blame)); !ok {
				t.Errorf("%s: want %s, got %+v", name, want, jobs[0])
			}
		}
	}
}

// A stream shows less than the jobs' own logs, but must never contradict them.
func TestRecordedStreamsBlameTheHostOnlyWhereTheJobsLogsDo(t *testing.T) {
	rules, hit, found := testRules(t), map[string][]string{}, 0
	for name, want := range answers(t, "runner", 2) {
		if run := path.Dir(name); strings.HasSuffix(want, "/host") {
			hit[run] = append(hit[run], strings.Replace(strings.TrimSuffix(path.Base(name), ".txt"), "acme.", "acme/", 1))
		} else if hit[run] == nil {
			hit[run] = []string{}
		}
	}
	for run, logs := range hit {
		for _, f := range liveRun(rules, testLog(t, run+"/stream.log"), false).Findings {
			if f.Blame != crater.BlameHost || f.Crate == "" || f.Guessed {
				continue
			}
			found++
			if !slices.ContainsFunc(logs, func(log string) bool { return strings.HasPrefix(log, f.RetryName()) }) {
				t.Errorf("%s: %s did not fail by the host: %+v", run, f.Crate, f)
			}
		}
	}
	if found < 15 {
		t.Errorf("only %d failures are named", found)
	}
}

func TestTheStepTheSpeakerAndThePathDecide(t *testing.T) {
	rules := testRules(t)
	for _, f := range txtar.Parse([]byte(testLog(t, "steps.txtar"))).Files {
		name, want, _ := strings.Cut(f.Name, ": ")
		if jobs := jobsIn(t, rules, string(f.Data)); len(jobs) != 1 || answer(jobs[0]) != want {
			t.Errorf("%s: want one job with %q, got %+v", name, want, jobs)
		}
	}
}

func TestATestsFullDiskIsFoundWhenStderrOvertakesStdout(t *testing.T) {
	jobs := jobsIn(t, testRules(t), testLog(t, "reports/disk-full-three-times/stream.log"))
	if !slices.ContainsFunc(jobs, func(j crater.Job) bool { return j.Cause == crater.CauseDiskFull && j.Evidence[0].Line == 891 }) {
		t.Error("line 891 is missed")
	}
}

func TestWhatALogCannotProveIsInDoubt(t *testing.T) {
	for name, want := range map[string]crater.Doubt{
		"lookalikes/should-panic-enospc.log": crater.PrintedByCrate, "lookalikes/metadata-bug-not-cache.log": crater.MayBeCompiler,
		"job-workspace-full.log": "", "job-killed.log": "", "misses/empty-object-file.log": "", "misses/checkout-zeroed.log": "",
	} {
		if jobs := jobsIn(t, testRules(t), testLog(t, name)); jobs[0].Doubt != want {
			t.Errorf("%s: got %+v", name, jobs[0])
		}
	}
}
