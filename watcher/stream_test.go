package watcher

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/classify"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/position"
)

const (
	noSpace    = "error: could not write: No space left on device (os error 28)"
	dockerFull = "Error response from daemon: write /var/lib/containerd/meta.db: no space left on device"
	fetchFull  = "error: failed to write /workspace/cargo-home/registry/x: No space left on device"
	killed     = "  process didn't exit successfully: `rustc --crate-name x` (signal: 9, SIGKILL: kill)"
	// silence stands for a second in which nothing is logged.
	silence = "pause\n"
	// tear stands for lines that were lost.
	tear = "tear\n"
)

func agentLine(level, target, text string) string {
	return fmt.Sprintf("[2026-03-01T10:00:00Z %-5s %s] %s\n", level, target, strings.ReplaceAll(text, "\n", "\n    "))
}

func workerLine(format string, n, m int) string {
	return agentLine("INFO", "crater::runner::worker", fmt.Sprintf(format, n, m))
}

func starts(crate string) string {
	return agentLine("INFO", "crater::runner::test", "checking "+crate+" against try#abc for run")
}

func takes(worker int, crate string) string {
	return agentLine("INFO", "crater::runner::worker", fmt.Sprintf("worker-%d processing crate %s", worker, crate)) + starts(crate)
}

func prints(stream, text string) string {
	return agentLine("INFO", "rustwide::cmd", "["+stream+"] "+text)
}

func makesSandbox(worker int) string {
	return agentLine("INFO", "rustwide::cmd", fmt.Sprintf(
		"running `Command { std: \"docker\" \"create\" \"-v\" \"/w/builds/worker-%d-tc1/target:/opt/rustwide/target:rw,Z\" }`", worker))
}

func retries(crate string) string {
	return agentLine("INFO", "crater::runner::worker", "Retrying task check try#abc of crate "+crate+" [1/5]")
}

func fails(crate, reason string) string {
	return agentLine("ERROR", "crater::runner::worker", "task check try#abc of crate "+crate+" failed") +
		agentLine("ERROR", "crater::utils", "command failed: exit status: 1\n\n"+reason)
}

// liveRun reads text as a live log, and starts again from its saved state
// before each line if restart is set.
func liveRun(rules *classify.Rules, text string, restart bool) *updateBuffer {
	return liveRunFrom(rules, nil, text, restart)
}

func liveRunFrom(rules *classify.Rules, state position.Parser, text string, restart bool) *updateBuffer {
	n := &updateBuffer{rules: rules}
	p := n.Begin("log", "origin", state, false)
	for line := range strings.Lines(text + silence) {
		if restart {
			stored, _ := position.Encode("", &position.Source{Feed: position.Feed{Parser: p.Save()}}) // resume fails without it
			p = n.Begin("log", "", new(updateBuffer).resume(Position(stored)).Parser, false)
		}
		switch line {
		case silence:
			for range 4 {
				p.Tick()
			}
		case tear:
			p.Lost()
		default:
			p.Line(time.Time{}, []byte(strings.TrimSuffix(line, "\n")))
		}
	}
	return n
}

func briefly(findings []crater.Finding) []string {
	var list []string
	for _, f := range findings {
		list = append(list, strings.TrimSpace(fmt.Sprint(f.Crate+strings.Join(f.Candidates, "|"), " ", f.Cause, " ", f.Area)))
	}
	return list
}

func TestLiveFindings(t *testing.T) {
	rules, two := testRules(t), takes(0, "a-1.0.0")+takes(1, "o/b")
	buildFull := prints("stderr", "error: failed to create directory `/opt/rustwide/target/debug`") +
		prints("stderr", "Caused by:") + prints("stderr", "  No space left on device (os error 28)")
	for name, c := range map[string]struct {
		text string
		want []string
	}{
		"a bare line and its task's chain are one failure": {
			two + prints("stderr", dockerFull) + fails("o/b", dockerFull), []string{"o/b disk-full docker"},
		},
		"a chain without a reason takes the line before it": {
			two + prints("stderr", noSpace) + fails("o/b", ""), []string{"o/b disk-full workspace"},
		},
		"but only once": {
			two + prints("stderr", noSpace) + fails("o/b", "") + fails("a-1.0.0", ""), []string{"o/b disk-full workspace"},
		},
		"a bare line alone lists the candidates": {
			two + prints("stderr", killed), []string{"a-1.0.0|o/b out-of-memory"},
		},
		"and after gaps, those whose workers have not moved on": {
			two + tear + takes(0, "c-1.0.0") + tear + prints("stderr", killed), []string{"c-1.0.0|o/b out-of-memory"},
		},
		"but none from before the agent started": {
			two + tear + agentLine("INFO", "crater::runner", "running tasks in 2 threads...") + takes(2, "c-1.0.0") + takes(3, "d-1.0.0") +
				prints("stderr", killed),
			[]string{"c-1.0.0|d-1.0.0 out-of-memory"},
		},
		"a task that failed otherwise does not take it": {
			two + prints("stderr", killed) + fails("o/b", "no output for 300 seconds"), []string{"a-1.0.0|o/b out-of-memory"},
		},
		"a failed checkout takes git's lines, though another job builds": {
			two + makesSandbox(0) + prints("stderr", "error: unable to write file data/0") + fails("o/b", "failed to checkout https://github.com/o/b"),
			[]string{"o/b disk-full workspace"},
		},
		"a task that had no sandbox does not take a build's failure": {
			two + buildFull + retries("o/b"), []string{"a-1.0.0|o/b disk-full workspace"},
		},
		"nor explain it by its own": {
			two + buildFull + prints("stderr", fetchFull) + fails("o/b", ""),
			[]string{"o/b disk-full workspace", "a-1.0.0|o/b disk-full workspace"},
		},
		"whichever came first": {
			two + prints("stderr", fetchFull) + buildFull + retries("o/b"),
			[]string{"o/b disk-full workspace", "a-1.0.0|o/b disk-full workspace"},
		},
		"a build may fail in its /tmp too": {
			two + prints("stderr", "error: could not write /tmp/rustcX/a.o: No space left on device") + buildFull,
			[]string{"a-1.0.0|o/b disk-full docker"},
		},
		"a fetch that is tried again takes back only its own failure": {
			two + prints("stderr", fetchFull) + buildFull + agentLine("WARN", "crater::runner::worker", "Retrying crate fetch in 3 seconds"),
			[]string{"a-1.0.0|o/b disk-full workspace"},
		},
		"a task with a sandbox takes it": {
			two + makesSandbox(0) + buildFull + retries("a-1.0.0"), []string{"a-1.0.0 disk-full workspace"},
		},
		"as does one whose start was not seen": {
			takes(0, "a-1.0.0") + agentLine("INFO", "crater::runner::worker", "running task: check try#abc of crate o/b") + buildFull + retries("o/b"),
			[]string{"o/b disk-full workspace"},
		},
		"a last retry waits for its task's own words": {
			two + prints("stderr", noSpace) + strings.Replace(retries("o/b"), "1/5", "5/5", 1) + fails("o/b", "error: failed to select a version for `x`") +
				fails("a-1.0.0", ""),
			[]string{"a-1.0.0 disk-full workspace"},
		},
		"which overrule what its retries took": {
			two + prints("stderr", noSpace) + retries("o/b") + starts("o/b") + fails("o/b", "invalid Cargo.toml syntax"), nil,
		},
		"a path names the worker": {
			two + prints("stderr", "fatal: write '/workspace/builds/worker-0-tc1/source/x': No space left on device"),
			[]string{"a-1.0.0 disk-full workspace"},
		},
		"a path names the repository": {
			two + prints("stderr", "fatal: /workspace/cache/git-repos/https%3A%2F%2Fgithub.com%2Fo%2Fb/HEAD: No space left on device"),
			[]string{"o/b disk-full workspace"},
		},
		"the only worker": {takes(0, "a-1.0.0") + prints("stderr", killed), []string{"a-1.0.0 out-of-memory"}},
		"attempts are one job": {
			two + strings.Repeat(prints("stderr", dockerFull)+retries("o/b")+starts("o/b")+silence, 4) +
				prints("stderr", dockerFull) + retries("o/b") + fails("o/b", dockerFull) + silence + takes(1, "c-1.0.0"),
			[]string{"o/b disk-full docker"},
		},
		"a retry that worked": {two + prints("stderr", dockerFull) + retries("o/b") + starts("o/b") + silence + takes(1, "c-1.0.0"), nil},
		"two at once": {
			two + prints("stderr", dockerFull) + prints("stderr", dockerFull) + fails("a-1.0.0", dockerFull) + fails("o/b", dockerFull),
			[]string{"a-1.0.0 disk-full docker", "o/b disk-full docker"},
		},
		"a crate that comes again is another job": {
			two + fails("o/b", noSpace) + takes(1, "o/b") + fails("o/b", noSpace), []string{"o/b disk-full workspace", "o/b disk-full workspace"},
		},
		"another job's talk of inotify": {
			two + prints("stdout", "warning: unused import: `libc::inotify_add_watch`") + prints("stderr", dockerFull), []string{"a-1.0.0|o/b disk-full docker"},
		},
		"another job's harmless warning": {
			two + prints("stderr", "warning: failed to save last-use data") + prints("stderr", "  process didn't exit successfully: `rustc` (signal: 9, SIGKILL: kill)"),
			[]string{"a-1.0.0|o/b out-of-memory"},
		},
		"another job's fetch is tried again": {
			two + prints("stderr", dockerFull) + agentLine("INFO", "crater::runner::worker", "Retrying crate fetch in 3 seconds (attempt 1)"),
			[]string{"a-1.0.0|o/b disk-full docker"},
		},
		"a job that was joined midway ends in time": {
			strings.Replace(starts("ghost-1.0.0"), "T10:", "T08:", 1) + two + prints("stderr", killed), []string{"a-1.0.0|o/b out-of-memory"},
		},
		"a warning":              {two + prints("stderr", "warning: spurious network error: No space left on device"), nil},
		"a test's words":         {two + prints("stdout", "simulating No space left on device"), nil},
		"a job log that passed":  {strings.Replace(testLog(t, "job-passed.log"), "[INFO] [stdout] test reports", silence+"[INFO] [stdout] test reports", 1), nil},
		"a job log, with pauses": {strings.ReplaceAll(testLog(t, "job-workspace-full.log"), "\n", "\n"+silence), []string{"example/robot disk-full workspace"}},
		"nameless failures":      {noSpace + "\n" + silence + killed + "\n", []string{"disk-full unknown", "out-of-memory"}},
	} {
		t.Run(name, func(t *testing.T) {
			straight, restarted := liveRun(rules, c.text, false).Findings, liveRun(rules, c.text, true).Findings
			if diff := cmp.Diff(c.want, briefly(straight)); diff != "" {
				t.Error(diff)
			}
			if !slices.EqualFunc(straight, restarted, func(a, b crater.Finding) bool { return a.ID == b.ID && cmp.Equal(a.Job, b.Job) }) {
				t.Errorf("restarts changed the findings:\n%s", cmp.Diff(straight, restarted))
			}
		})
	}
}

// Git goes on through every file of a checkout, with a line for each that it cannot write.
func TestACheckoutIsOneFailure(t *testing.T) {
	const named = "o/b disk-full workspace"
	start := takes(0, "a-1.0.0") + builds(0) + takes(1, "o/b")
	unwritten := prints("stderr", "error: unable to write file data/0")
	uncreated := prints("stderr", "error: unable to create file data/1: No space left on device")
	gitEnds := prints("stderr", "fatal: unable to checkout working tree") + prints("stderr", "warning: Clone succeeded, but checkout failed.")
	failed := gitEnds + fails("o/b", "failed to checkout https://github.com/o/b")
	later := func(clock, text string) string { return strings.ReplaceAll(text, "T10:00:00", "T"+clock) }
	buildFull := prints("stderr", "error: failed to write /opt/rustwide/target/x: No space left on device")
	for name, c := range map[string]struct {
		text string
		want []string
	}{
		"between other workers' lines": {strings.Repeat(unwritten+silence+takes(2, "c-1.0.0"), 3) + failed, []string{named}},
		"with no inodes":               {strings.Repeat(uncreated+silence+takes(2, "c-1.0.0"), 3) + failed, []string{named}},
		"that stalls":                  {unwritten + silence + later("10:00:40", unwritten+failed), []string{named}},
		"of many files":                {strings.Repeat(unwritten, 2001) + failed, []string{named}},
		"in each attempt": {
			strings.Repeat(unwritten+silence+unwritten+gitEnds+retries("o/b")+starts("o/b"), 4) + unwritten + failed, []string{named},
		},
		"beside a build that fails": {
			unwritten + buildFull + unwritten + ends(0) + unwritten + failed, []string{"a-1.0.0 disk-full workspace", named},
		},
		"and the next is another": {
			takes(2, "o/c") + unwritten + gitEnds + unwritten + failed + fails("o/c", "failed to checkout https://github.com/o/c"),
			[]string{named, "o/c disk-full workspace"},
		},
		"beside a task that fails": {
			takes(2, "c-1.0.0") + unwritten + fails("c-1.0.0", noSpace) + failed, []string{named, "c-1.0.0 disk-full workspace"},
		},
		"beside a fetch that is tried again": {
			prints("stderr", fetchFull) + unwritten + agentLine("WARN", "crater::runner::worker", "Retrying crate fetch in 3 seconds") + silence + failed,
			[]string{named},
		},
		"that ends at a folder": {
			unwritten + prints("stderr", "fatal: cannot create directory at 'src': No space left on device") + silence + later("10:16:00", takes(2, "c-1.0.0")),
			[]string{"a-1.0.0|o/b disk-full workspace"},
		},
		"and is still its task's": {
			unwritten + prints("stderr", "fatal: cannot create directory at 'src': No space left on device") + fails("o/b", "failed to checkout https://github.com/o/b"),
			[]string{named},
		},
		"with a symlink": {
			unwritten + takes(2, "c-1.0.0") + prints("stderr", "error: unable to create symlink x: No space left on device") + silence + failed, []string{named},
		},
		"that begins at a folder, beside a build that fails": {
			buildFull + prints("stderr", "fatal: cannot create directory at 'src': No space left on device") + ends(0) + fails("o/b", "failed to checkout https://github.com/o/b"),
			[]string{"a-1.0.0 disk-full workspace", named},
		},
		"and one beside it is another": {
			takes(2, "o/c") + unwritten + takes(3, "d-1.0.0") + unwritten + gitEnds + failed + fails("o/c", "failed to checkout https://github.com/o/c"),
			[]string{named, "o/c disk-full workspace"},
		},
		"even if the first is named before it ends": {
			takes(2, "o/c") + unwritten + unwritten + failed + gitEnds + fails("o/c", "failed to checkout https://github.com/o/c"),
			[]string{named, "o/c disk-full workspace"},
		},
		"but not a later one that fails for its contents": {
			takes(2, "o/c") + unwritten + failed + later("10:00:40", gitEnds+fails("o/c", "failed to checkout https://github.com/o/c")), []string{named},
		},
		"nor one that began after it ended": {
			unwritten + failed + takes(2, "o/c") + prints("stderr", "error: unable to create file x: File name too long") + gitEnds +
				fails("o/c", "failed to checkout https://github.com/o/c"),
			[]string{named},
		},
		"nor one that gives its own reason": {
			takes(2, "o/c") + unwritten + failed + prints("stderr", "fatal: cannot create directory at 'x': File name too long") +
				fails("o/c", "failed to checkout https://github.com/o/c"),
			[]string{named},
		},
		"but a build script's words are none": {
			prints("stderr", "  Error: Unable to create file out.rs: No space left on device") + ends(0), []string{"a-1.0.0 disk-full workspace"},
		},
		"whose task is never named": {unwritten + gitEnds, []string{"a-1.0.0|o/b disk-full workspace"}},
		"whose end is never logged": {unwritten + later("10:16:00", takes(2, "c-1.0.0")), []string{"a-1.0.0|o/b disk-full workspace"}},
	} {
		t.Run(name, func(t *testing.T) {
			for _, restart := range []bool{false, true} {
				if diff := cmp.Diff(c.want, briefly(liveRun(testRules(t), start+c.text, restart).Findings)); diff != "" {
					t.Error(diff)
				}
			}
		})
	}
}

func TestAFailingCheckoutIsUnreportedUntilGitEnds(t *testing.T) {
	p := (&updateBuffer{rules: testRules(t)}).Begin("log", "origin", nil, false)
	for _, step := range []struct {
		text       string
		unreported bool
	}{
		{takes(0, "a-1.0.0") + builds(0) + takes(1, "o/b"), false},
		{prints("stderr", "error: unable to write file data/0"), true},
		{prints("stderr", "fatal: unable to checkout working tree") + fails("o/b", "failed to checkout https://github.com/o/b"), false},
		{takes(1, "c-1.0.0") + prints("stderr", "error: the compiler unexpectedly panicked. this is a bug."), false}, // it is never reported
	} {
		for line := range strings.Lines(step.text) {
			p.Line(time.Time{}, []byte(strings.TrimSuffix(line, "\n")))
		}
		for p.Pending() {
			p.Tick()
		}
		if got := p.Unreported(); got != step.unreported {
			t.Errorf("Unreported is %t after %s", got, step.text)
		}
	}
}

func TestDownloadWithNoTaskAfterItIsAGuess(t *testing.T) {
	fetches := func(worker int, name string) string {
		return agentLine("INFO", "crater::runner::worker", fmt.Sprintf("worker-%d processing crate %s-1.0.0", worker, name)) +
			agentLine("INFO", "rustwide::crates::registry", "fetching crate "+name+" 1.0.0...")
	}
	text := fetches(0, "failed") + fetches(1, "fetched") + fetches(2, "slow") + starts("fetched-1.0.0") + takes(0, "a-1.0.0") + takes(1, "b-1.0.0")
	for _, restart := range []bool{false, true} {
		got := liveRun(testRules(t), text, restart).Findings
		if !slices.Equal(briefly(got), []string{"failed-1.0.0 disk-full workspace"}) || !got[0].Guessed {
			t.Errorf("got %+v", got)
		}
		if got = liveRun(testRules(t), fetches(0, "last")+strings.Repeat(silence, 4), restart).Findings; len(got) != 1 || !got[0].Guessed {
			t.Errorf("with no next crate, got %+v", got)
		}
	}
}

func TestLateNameReplacesFinding(t *testing.T) {
	text := takes(0, "a-1.0.0") + takes(1, "o/b") + prints("stderr", noSpace) + silence + fails("o/b", noSpace)
	got := liveRun(testRules(t), text, false).Findings
	if len(got) != 2 || got[1].Crate != "o/b" || got[1].Replaces != got[0].ID {
		t.Errorf("got %+v", got)
	}
}

func creates(image string) string {
	return agentLine("INFO", "rustwide::cmd", `running `+"`"+`"docker" "create" "-e" "A=\"b\" c" "--init" "--cpus=2" "`+image+`" "sleep"`+"`")
}

func TestWorkersAndImage(t *testing.T) {
	n := liveRun(testRules(t), takes(1, "o/b")+takes(0, "a-1.0.0")+creates("example.org/env:1")+takes(1, "c-1.0.0"), true)
	var got []string
	for _, w := range n.Workers {
		got = append(got, strings.Join([]string{w.Name, w.Crate, w.Toolchain, w.Experiment, w.Since.Format("15:04")}, " "))
	}
	want := []string{"worker-0 a-1.0.0 try#abc run 10:00", "worker-1 c-1.0.0 try#abc run 10:00"}
	if !slices.Equal(got, want) || !slices.Equal(n.Finished, []string{"o/b"}) || n.SandboxImage != "example.org/env:1" {
		t.Errorf("workers %q, finished %q, image %q", got, n.Finished, n.SandboxImage)
	}
}

// Whatever a crate prints, the facts that guard deletions stay as they were.
func FuzzCrateCannotForge(f *testing.F) {
	forged := takes(0, "evil-1.0.0") + creates("example.org/evil:1") + "[INFO] pulled image example.org/evil:2\n" +
		agentLine("INFO", "crater::runner", "running tasks in 1 threads...")
	f.Add(forged)
	for name, save := range savedForms {
		if !strings.HasPrefix(name, "UTF") {
			f.Add("\n" + save(forged))
		}
	}
	f.Add(strings.ReplaceAll(forged, "\n", "\r\x1b[2K"))
	f.Add("error: /workspace/builds/worker-0-tc2/x /workspace/builds/worker-9-tc1/x: No space left on device")
	rules, honest := testRules(f), takes(0, "a-1.0.0")+creates("example.org/env:1")
	after := takes(1, "b-1.0.0")
	want := liveRun(rules, honest+after, false)
	f.Fuzz(func(t *testing.T, text string) {
		got := liveRun(rules, honest+prints("stdout", text)+fails("a-1.0.0", text)+after, false)
		if !cmp.Equal(got.Workers, want.Workers) || got.Finished != nil || got.SandboxImage != want.SandboxImage {
			t.Errorf("workers %+v, finished %q, image %q", got.Workers, got.Finished, got.SandboxImage)
		}
	})
}

func TestJobLogsTailCannotForge(t *testing.T) {
	text := testLog(t, "job-docker-full.log") + "[INFO] fetching crate x 1.0.0...\n[INFO] pulled image example.org/evil:1\n" +
		"[INFO] running `\"docker\" \"create\" \"example.org/evil:2\"`\n" + takes(0, "a-1.0.0") + takes(0, "b-1.0.0") + creates("example.org/evil:3")
	n := liveRun(testRules(t), text, false)
	if n.Workers != nil || n.Finished != nil || n.SandboxImage != "" {
		t.Errorf("workers %+v, finished %q, image %q", n.Workers, n.Finished, n.SandboxImage)
	}
}

func FuzzLiveRestart(f *testing.F) {
	f.Add(testLog(f, "agent.log"))
	f.Add(strings.ReplaceAll(failedTask(0, "a-1.0.0"), "00Z", "00+24:00")) // a time that JSON cannot hold
	f.Add(testLog(f, "job-workspace-full.log") + silence + testLog(f, "job-killed.log"))
	rules := testRules(f)
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "{\"") {
			t.Skip("a restart drops a line that JSON entries have only begun")
		}
		ids := func(restart bool) (list []string) {
			for _, finding := range liveRun(rules, text, restart).Findings {
				list = append(list, finding.ID)
			}
			return list
		}
		if diff := cmp.Diff(ids(false), ids(true)); diff != "" {
			t.Error(diff)
		}
	})
}

func TestFailedTaskTakesTheDiskBeforeAnotherJobsKill(t *testing.T) {
	text := takes(1, "a-1.0.0") + takes(2, "b-1.0.0") + prints("stderr", killed) + prints("stderr", dockerFull) +
		agentLine("ERROR", "crater::runner::worker", "task check try#abc of crate b-1.0.0 failed") + takes(2, "c-1.0.0")
	findings := liveRun(testRules(t), text, false).Findings
	i := slices.IndexFunc(findings, func(f crater.Finding) bool { return f.Crate == "b-1.0.0" })
	if len(findings) != 2 || i < 0 || findings[i].Cause != crater.CauseDiskFull {
		t.Errorf("got %+v", findings)
	}
}

func TestJobsLineInAStreamEndsWorkerTrackingWithAGap(t *testing.T) {
	rules, err := classify.NewRules("", nil)
	check(t, err)
	n := liveRun(rules, takes(0, "real-1.0.0")+"[INFO] [stdout] a\n"+takes(1, "forged-1.0.0")+"[INFO] [stdout] b\n", false)
	if len(n.Gaps) != 1 || n.Workers == nil || len(n.Workers) > 0 {
		t.Errorf("gaps %v and workers %v, want one gap and no worker", n.Gaps, n.Workers)
	}
}
