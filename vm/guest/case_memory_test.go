//go:build vm

package guest

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
)

const (
	smallLimit = 64 * rig.MiB
	// allMemory is more than the guest has free, and little enough for the kernel to promise.
	allMemory = 900 * rig.MiB
	// cargoOnKill is what cargo prints when it loses a compiler.
	cargoOnKill = "error: could not compile `%[1]s` (lib)\n\nCaused by:\n  process didn't exit successfully: `rustc --crate-name %[1]s` (signal: 9, SIGKILL: kill)"
)

// victims describes jobs that run out of memory at once.
type victims struct {
	name   string
	count  int
	silent bool
}

var victimCases = []victims{{"One", 1, false}, {"Two", 2, false}, {"Silent", 1, true}}

// exhaust runs jobs that each lose a process for memory, and returns them ended.
func (h host) exhaust(t *testing.T, v victims, s style, limit int64) (jobs []*job) {
	t.Helper()
	for worker := range v.count {
		name := strings.ToLower(fmt.Sprint(v.name, s, worker))
		script := awaitSignal + fmt.Sprintf("{ busybox dd if=/dev/zero of=/dev/null bs=%d count=1 || status=$?; } 2>/dev/null\n[ \"$status\" = 137 ] || exit 0\n", allMemory)
		if !v.silent {
			script += "cat >&2 <<'END'\n" + fmt.Sprintf(cargoOnKill, name) + "\nEND\n"
		}
		jobs = append(jobs, h.newJob(t, worker, name, s, limit).start(t, script+"exit 101"))
	}
	for _, j := range jobs {
		j.signal(t)
	}
	for _, j := range jobs {
		if j.wait(t) == nil {
			t.Fatalf("the kernel killed nothing in %s", j.crate)
		}
		j.remove(t)
	}
	return jobs
}

// recordedJobs returns the ledger's jobs, once it has at least so many.
func recordedJobs(t *testing.T, least int) (jobs []incident.Job) {
	t.Helper()
	await(t, fmt.Sprint(least, " jobs on record"), func() bool {
		jobs = nil
		for _, in := range records(t) {
			jobs = append(jobs, in.Jobs...)
		}
		return len(jobs) >= least
	})
	return jobs
}

// wantKilled checks that the ledger has each of these jobs once, and no other.
func wantKilled(t *testing.T, want []*job, blame crater.Blame, limit uint64) {
	t.Helper()
	got := recordedJobs(t, len(want))
	for _, j := range want {
		if !slices.ContainsFunc(got, func(g incident.Job) bool {
			return g.Crate == j.crate && g.Cause == crater.CauseOutOfMemory && g.Verdict == incident.Confirmed && g.Blame == blame && g.LimitBytes == limit
		}) {
			t.Errorf("%s is not on record with the blame %s", j.crate, blame)
		}
	}
	if t.Failed() || len(got) != len(want) {
		t.Fatalf("want %d jobs, got %+v", len(want), got)
	}
}

func TestASandboxAtItsLimitIsNotTheHostsFault(t *testing.T) {
	h := newHost(t)
	var killed []*job
	for _, s := range styles {
		for _, v := range victimCases {
			t.Logf("%s: %s", s, v.name)
			jobs := h.exhaust(t, v, s, smallLimit)
			if v.silent { // only a log shows that such a kill failed its job
				continue
			}
			killed = append(killed, jobs...)
			wantKilled(t, killed, crater.BlameSandboxLimit, smallLimit)
		}
	}
	h.awaitAlert(t, "the limit", func(in incident.Incident) bool {
		return in.Resource == incident.SandboxMemory && in.Severity == incident.Info
	})
	h.wantInService(t)
	wantKilled(t, killed, crater.BlameSandboxLimit, smallLimit)
	if slices.ContainsFunc(records(t), func(in incident.Incident) bool { return in.Resource == incident.HostMemory }) || len(retryList(t)) > 0 {
		t.Error("the host was blamed")
	}
}

func TestAHostOutOfMemoryNamesEachVictimOnce(t *testing.T) {
	h := newHost(t)
	var killed []*job
	for _, s := range styles {
		for _, v := range victimCases {
			t.Logf("%s: %s", s, v.name)
			killed = append(killed, h.exhaust(t, v, s, productionLimit)...)
			wantKilled(t, killed, crater.BlameHost, 0)
		}
	}
	h.awaitAlert(t, "the host's memory", func(in incident.Incident) bool {
		return in.Resource == incident.HostMemory && in.Severity == incident.Critical
	})
	h.wantInService(t)
	wantKilled(t, killed, crater.BlameHost, 0)
	if list := retryList(t); len(list) != len(killed) {
		t.Errorf("got the retry list %v, want %d crates", list, len(killed))
	}
}
