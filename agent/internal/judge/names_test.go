package judge

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/snapshot"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/probes"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

// newBusyHost has worker-N on the crate "cN-1.0.0".
func newBusyHost() *fakeHost {
	h := newFakeHost()
	var workers []crater.Worker
	for n := range 3 {
		workers = append(workers, crater.Worker{Name: fmt.Sprint("worker-", n), Crate: fmt.Sprintf("c%d-1.0.0", n), Since: h.Now})
	}
	h.update(watcher.Update{Workers: workers})
	h.run(time.Second)
	return h
}

func (h *fakeHost) exit(worker int, failed bool) {
	h.readings.Exits = append(h.readings.Exits, probes.Exit{
		Container: fmt.Sprint("box", worker), Worker: fmt.Sprintf("worker-%d-tc1", worker), Created: h.Now, At: h.Now, Failed: failed, Over: true,
	})
}

// crates lists the recorded jobs, with "?" after one that was only possibly hit.
func (h *fakeHost) crates() (crates []string) {
	for _, job := range h.Jobs {
		if job.PossiblyHit {
			job.Crate += "?"
		}
		crates = append(crates, job.Crate)
	}
	slices.Sort(crates)
	return crates
}

func TestEachHostKillInASandboxIsAJob(t *testing.T) {
	for lines := range 3 {
		h := newBusyHost()
		for n := range 2 {
			h.readings.Kills = append(h.readings.Kills, probes.Kill{
				At: h.Now.Add(time.Duration(n)), Scope: probes.ScopeHost, Container: fmt.Sprint("box", n), Worker: fmt.Sprintf("worker-%d-tc1", n),
			})
		}
		for n := range lines {
			h.update(watcher.Update{Findings: []crater.Finding{{ID: fmt.Sprint(n), At: h.Now, Killed: true, Job: crater.Job{Cause: crater.CauseOutOfMemory}}}})
		}
		h.run(10 * time.Minute)
		if got := h.crates(); !slices.Equal(got, []string{"c0-1.0.0", "c1-1.0.0"}) || len(h.Stored) != 1 || h.Jobs[0].Blame != crater.BlameHost {
			t.Errorf("with %d lines: %q in %d incidents", lines, got, len(h.Stored))
		}
	}
}

func TestTheEngineSaysWhoseSandboxFailed(t *testing.T) {
	h := newBusyHost()
	h.exit(0, false)
	h.exit(1, true)
	for _, box := range []string{"box0", "box1", "unknown"} {
		h.update(watcher.Update{Findings: []crater.Finding{{ID: box, At: h.Now, Sandbox: box, Guessed: true, Job: crater.Job{Cause: crater.CauseDiskFull}}}})
	}
	h.run(time.Minute)
	if got := h.crates(); !slices.Equal(got, []string{"c1-1.0.0"}) {
		t.Errorf("got %q", got)
	}
}

func TestJobsThatEndWhileDockerDropsTheLogArePossiblyHit(t *testing.T) {
	h := newBusyHost()
	h.exit(0, true)
	h.run(5 * time.Second)
	h.dockerPercent = 100
	h.run(time.Second)
	h.exit(1, false)
	h.run(5 * time.Second)
	if count[effect.ListTaken](h) != 1 {
		t.Fatalf("the downloads were not looked at: %+v", h.asked)
	}
	h.take(h.judge.Downloaded(h.Now, []string{"c1-1.0.0", "new-1.0.0"}))
	h.dockerPercent = 50
	h.run(5 * time.Second)
	h.exit(2, true)
	h.run(5 * time.Second)
	if got := h.crates(); !slices.Equal(got, []string{"c1-1.0.0?", "new-1.0.0?"}) {
		t.Errorf("got %q", got)
	}
	for _, in := range h.Stored {
		if in.ID == h.Jobs[0].Incident && (in.PossiblyHit != 2 || !in.Uncounted) {
			t.Errorf("got %+v", in)
		}
	}
}

func TestAJobThatFailsUnexplainedOnAFullWorkspaceIsPossiblyHit(t *testing.T) {
	h := newBusyHost()
	full := probes.Reading[probes.Disk]{At: h.Now, State: probes.StateOK, Value: probes.Disk{TotalBytes: 100 << 30}}
	h.readings.Disks = []snapshot.Disk{{Resource: incident.WorkspaceDisk, Reading: full, Workspace: true}}
	h.exit(0, true)
	h.exit(1, false)
	h.run(time.Second)
	h.readings.Disks = nil
	h.run(5 * time.Second)
	h.exit(2, true)
	h.run(5 * time.Second)
	if got := h.crates(); !slices.Equal(got, []string{"c0-1.0.0?"}) {
		t.Errorf("got %q", got)
	}
}

func TestAJobThatEndsAfterAFenceIsNotPossiblyHit(t *testing.T) {
	h := newBusyHost()
	h.dockerPercent = 100
	h.run(time.Second)
	h.exit(0, true)
	h.run(time.Second)
	h.readings.Fenced = true
	h.run(time.Second)
	h.exit(1, true)
	for _, fenced := range []bool{true, false} {
		h.readings.Fenced = fenced
		h.run(5 * time.Second)
		if got := h.crates(); !slices.Equal(got, []string{"c0-1.0.0?"}) {
			t.Errorf("fenced %t: got %q", fenced, got)
		}
	}
	h.exit(2, true)
	h.run(5 * time.Second)
	if got := h.crates(); !slices.Equal(got, []string{"c0-1.0.0?", "c2-1.0.0?"}) {
		t.Errorf("with a job of the next agent: got %q", got)
	}
}

func (h *fakeHost) find(f crater.Finding) {
	f.At = h.Now
	h.update(watcher.Update{Findings: []crater.Finding{f}})
}

func TestAJobIsOneWhateverOrderItsNewsComesIn(t *testing.T) {
	oom := crater.Job{Cause: crater.CauseOutOfMemory}
	kill := func(h *fakeHost, worker int, after time.Duration) {
		h.readings.Kills = append(h.readings.Kills, probes.Kill{
			At: h.Now.Add(after), Scope: probes.ScopeHost, Container: fmt.Sprint("box", worker), Worker: fmt.Sprintf("worker-%d-tc1", worker),
		})
	}
	possiblyHit := func(h *fakeHost) {
		h.dockerPercent = 100
		h.run(time.Second)
		h.exit(1, true)
		h.run(5 * time.Second)
	}
	for want, news := range map[string]func(*fakeHost){
		"c0-1.0.0 c1-1.0.0": func(h *fakeHost) { // the line comes before the kills
			kill(h, 0, 300*time.Millisecond)
			kill(h, 1, 301*time.Millisecond)
			h.find(crater.Finding{ID: "a", Killed: true, Job: oom})
		},
		"c2-1.0.0": func(h *fakeHost) { // and is named later
			kill(h, 2, 0)
			h.find(crater.Finding{ID: "a", Killed: true, Job: oom})
			h.run(3 * time.Second)
			h.find(crater.Finding{ID: "b", Replaces: "a", Killed: true, Job: crater.Job{Crate: "c2-1.0.0", Worker: "worker-2", Cause: oom.Cause}})
		},
		"c1-1.0.0": func(h *fakeHost) {
			possiblyHit(h)
			h.find(crater.Finding{ID: "a", Job: crater.Job{Crate: "c1-1.0.0", Cause: crater.CauseDiskFull}})
		},
		"c1-1.0.0 c1-1.0.0?": func(h *fakeHost) { // a failure that is not the host's hides no later one
			h.find(crater.Finding{ID: "a", Job: crater.Job{Crate: "c1-1.0.0", Cause: oom.Cause}})
			h.run(time.Minute)
			possiblyHit(h)
		},
	} {
		h := newBusyHost()
		news(h)
		h.run(10 * time.Second)
		var got []string
		for _, in := range h.Stored {
			h.Jobs = in.Jobs
			if got = append(got, h.crates()...); in.JobCount != len(in.Jobs) || in.PossiblyHit != strings.Count(strings.Join(h.crates(), ""), "?") {
				t.Errorf("%s: the counts are wrong in %+v", want, in)
			}
		}
		if slices.Sort(got); strings.Join(got, " ") != want {
			t.Errorf("got %q, want %s", got, want)
		}
	}
}
