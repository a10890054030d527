package guard

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

const endless = 1000

// withPausedRunaway returns a host that was percent full before its runaway.
func withPausedRunaway(t *testing.T, percent float64) (*busyHost, *fakeJob) {
	t.Helper()
	h := newBusyHost(protecting, percent)
	j := h.start("runaway", 1, endless)
	if h.until(func() bool { return j.Paused }) > 2*time.Minute {
		t.Fatal("it was not paused")
	}
	h.step()
	return h, j
}

func TestRunawaysArePausedInTimeAndNoOtherJobIs(t *testing.T) {
	checkSeeded(t, func(t *rapid.T) {
		h := newBusyHost(protecting, rapid.Float64Range(10, 74).Draw(t, "percent"))
		for i := range rapid.IntRange(0, 6).Draw(t, "innocent") {
			h.start(fmt.Sprint("innocent", i), rapid.Float64Range(0, 0.04).Draw(t, "rate"), 3)
		}
		for i := range rapid.IntRange(1, 2).Draw(t, "runaways") {
			h.start(fmt.Sprint("runaway", i), rapid.Float64Range(0.5, 4).Draw(t, "rate"), endless)
		}
		h.run(4 * time.Minute)
		for _, j := range h.jobs {
			if j.Paused != (j.size == endless) {
				t.Errorf("%s: paused is %t", j.Sandbox, j.Paused)
			}
		}
		if h.leastRoom < 0.5 || count[effect.SuspendAgent](h.fakeHost) > 0 {
			t.Errorf("the room fell to %.1f%%, and the agent was suspended %d times", h.leastRoom, count[effect.SuspendAgent](h.fakeHost))
		}
	})
}

func TestOneIncidentNamesThePausedJobAndAdvisesNoRepair(t *testing.T) {
	h, _ := withPausedRunaway(t, 50)
	h.run(4 * time.Minute)
	in := h.Last()
	if len(h.Stored) != 1 || len(in.Contained) != 1 || in.Severity != incident.Warning {
		t.Fatalf("got %+v", h.Stored)
	}
	if got := in.Contained[0].Name() + " " + in.Contained[0].Wrote(); got != "runaway-1.0.0 on worker-0 wrote 44 GiB to its target at 1.0 GiB/s" {
		t.Errorf("got %q", got)
	}
	if slices.ContainsFunc(h.Events, func(e incident.Event) bool { return e.Data.Stuck || strings.Contains(e.Data.Next, "replace") }) {
		t.Errorf("got %+v", h.Events)
	}
}

func TestJobsThatAreLeftAlone(t *testing.T) {
	off := protecting
	off.ContainEnabled = false
	for name, c := range map[string]struct {
		settings                       Settings
		percent, otherRate, rate, size float64
	}{
		"a large job that fits":        {protecting, 30, 0, 1, 62},
		"beside somebody else's data":  {protecting, 50, 1, 0.2, 30},
		"slower than somebody else's":  {protecting, 95, 0.1, 0.07, 2},
		"a small job on a tight disk":  {protecting, 97, 0, 0.05, 0.9},
		"a slow job with time to end":  {protecting, 90, 0, 0.02, 6},
		"with containment turned off ": {off, 50, 0, 1, endless},
	} {
		h := newBusyHost(c.settings, c.percent)
		h.otherRate = c.otherRate
		h.start("job", c.rate, c.size)
		if h.run(6 * time.Minute); count[effect.PauseJob](h.fakeHost) > 0 {
			t.Errorf("%s was paused", name)
		}
	}
}

func TestARunawayIsPausedJustAfterSomebodyElseHasWritten(t *testing.T) {
	h := newBusyHost(protecting, 10)
	h.run(time.Second)
	h.other = 80
	j := h.start("runaway", 3, endless)
	if h.run(time.Minute); !j.Paused || h.leastRoom < 2 {
		t.Errorf("paused: %t, with %.1f%% left", j.Paused, h.leastRoom)
	}
}

func TestInodesAreContainedToo(t *testing.T) {
	h := newFakeHost(protecting, 10)
	h.reading.Disk.Value.TotalInodes, h.reading.Disk.Value.FreeInodes = 1e6, 3e4
	job := Job{Sandbox: "files", Running: true, Command: true}
	job.Taken.Inodes, job.Rate.Inodes = 5e5, 2e4
	h.reading.Jobs, h.reading.JobsAt, h.reading.Growth = []Job{job}, h.Now, job.Growth
	if h.step(); count[effect.PauseJob](h) != 1 || !h.set.Paused()[0].ByInodes {
		t.Errorf("got %+v", h.set.Paused())
	}
}

func TestOnlyABuildGoesOnWhenRoomAppears(t *testing.T) {
	for _, runsTests := range []bool{false, true} {
		h, j := withPausedRunaway(t, 70)
		j.Testing, j.size = runsTests, j.taken+5
		h.other -= 2
		if h.run(time.Minute); !j.Paused {
			t.Fatal("it went on with too little room")
		}
		h.other -= 30
		if h.run(time.Minute); j.Paused != runsTests || len(h.Jobs) > 0 {
			t.Errorf("running tests: %t; paused: %t; failed jobs: %v", runsTests, j.Paused, h.Jobs)
		}
	}
}

func TestASandboxIsNeverLeftPausedBetweenCommands(t *testing.T) {
	h, j := withPausedRunaway(t, 70)
	j.Command = false
	if h.run(2 * time.Second); j.Paused {
		t.Error("it is paused")
	}
}

func TestASandboxIsNotPausedBetweenCommands(t *testing.T) {
	h := newBusyHost(protecting, 70)
	j := h.start("runaway", 1, endless)
	j.Command, j.strayWriter = false, true
	if h.run(time.Minute); count[effect.PauseJob](h.fakeHost) > 0 {
		t.Error("it was paused")
	}
}

func TestATimeOutIsOursAndTheHostsOnlyIfTheJobMightHaveFitted(t *testing.T) {
	for percent, want := range map[float64]crater.Blame{70: crater.BlameCrate, 85: crater.BlameHost} {
		h, j := withPausedRunaway(t, percent)
		h.run(5 * time.Minute)
		j.Paused = false // `docker rm -f` thaws it to kill it
		j.Command = false
		h.step()
		h.remove(j.Sandbox)
		passes := count[effect.Prune](h.fakeHost)
		h.other += j.taken // its target is still there
		h.run(3 * time.Second)
		if len(h.Jobs) != 1 || !h.Jobs[0].Contained || h.Jobs[0].Blame != want || h.Jobs[0].Cause != crater.CauseTimeout || h.Jobs[0].Crate != "runaway-1.0.0" {
			t.Errorf("from %.0f%%: %+v", percent, h.Jobs)
		}
		if h.Last().Contained[0].State != incident.TimedOut || count[effect.Prune](h.fakeHost) < passes+2 {
			t.Errorf("%+v after %d passes", h.Last().Contained, count[effect.Prune](h.fakeHost)-passes)
		}
	}
}

func TestAPausedSandboxThatCraterWillNotRemoveIsRemoved(t *testing.T) {
	h, _ := withPausedRunaway(t, 70)
	wantAbout(t, "it was removed", h.until(func() bool { return len(h.jobs) == 0 }), longestPause-tick)

	h, _ = withPausedRunaway(t, 70)
	h.host.Agent = Agent{ID: "updated", Started: h.Now}
	if h.run(time.Second); len(h.jobs) > 0 || len(h.Jobs) > 0 || h.Last().Contained[0].State != incident.Abandoned {
		t.Errorf("after an update of the agent: %+v", h.Last())
	}
}

func TestARestartAtAnyPointForgetsNoPause(t *testing.T) {
	for name, crash := range map[string]func(*busyHost, *fakeJob){
		"before the engine is asked": func(h *busyHost, _ *fakeJob) { h.restart() },
		"before its answer":          func(h *busyHost, j *fakeJob) { j.Paused = true; h.restart() },
		"with no ledger":             func(h *busyHost, j *fakeJob) { j.Paused = true; h.restart(); h.set = New(protecting, Saved{}) },
		"later":                      func(h *busyHost, _ *fakeJob) { h.restart(); h.run(time.Minute); h.restart() },
	} {
		h := newBusyHost(protecting, 70)
		j := h.start("runaway", 1, endless)
		h.deaf = true
		h.until(func() bool { return count[effect.PauseJob](h.fakeHost) > 0 })
		crash(h, j)
		if h.run(5 * time.Second); !j.Paused || len(h.Last().Contained) != 1 {
			t.Errorf("%s: paused: %t; %+v", name, j.Paused, h.Last().Contained)
		}
		h.restart()
		h.other, j.size = 10, j.taken
		if h.run(5 * time.Second); j.Paused {
			t.Errorf("%s: it is still paused", name)
		}
	}
}

func TestSomebodyElsesPauseIsLeftAlone(t *testing.T) {
	h := newBusyHost(protecting, 30)
	j := h.start("job", 1, 10)
	h.run(time.Minute)
	j.Paused = true
	if h.run(time.Hour); !j.Paused || len(h.jobs) == 0 || len(h.Stored) > 0 {
		t.Errorf("paused: %t; %+v", j.Paused, h.Stored)
	}
}

func TestTheReserveIsWithheldUntilTheFillerIsPaused(t *testing.T) {
	h := newBusyHost(protecting, 50)
	h.ends = neverEnds[effect.Prune]
	h.start("runaway", 500, endless)
	h.deaf = true
	h.run(2 * time.Second)
	if withheld, _ := all[effect.WithholdReserves](h.fakeHost); len(withheld) != 1 || count[effect.ReleaseReserves](h.fakeHost) > 0 {
		t.Fatalf("got %+v", h.asked)
	}
	h.obey(effect.PauseJob{Sandbox: "runaway"})
	if h.step(); count[effect.ReleaseReserves](h.fakeHost) != 1 {
		t.Error("it was not given back")
	}
}

func TestADryRunOnlyReportsAPause(t *testing.T) {
	dry := protecting
	dry.DryRun = true
	h := newBusyHost(dry, 50)
	h.start("runaway", 1, endless)
	h.run(3 * time.Minute)
	if in := h.Last(); h.acted() > 0 || len(in.Contained) != 1 || in.Contained[0].State != incident.WouldPause || in.Fence.Stage != "" {
		t.Errorf("%d steps, and %+v", h.acted(), in)
	}

	h = newBusyHost(dry, 80)
	h.result.Planned = 0.3
	h.start("fits once the disk is pruned", 1, 30)
	if h.run(3 * time.Minute); len(h.Last().Contained) > 0 || h.Last().Fence.Stage != "" {
		t.Errorf("got %+v", h.Last())
	}
}

func TestTheRoomThatAJobsEndFreesIsNoReasonToResumeIt(t *testing.T) {
	h, j := withPausedRunaway(t, 85)
	h.run(time.Minute)
	h.fill(85) // the disk is read before the jobs are
	h.fakeHost.step()
	h.remove(j.Sandbox)
	if h.step(); count[effect.ResumeJob](h.fakeHost) > 0 || len(h.Jobs) != 1 || h.Jobs[0].Blame != crater.BlameHost {
		t.Errorf("got %+v", h.Jobs)
	}
}

func TestAPausedJobsSpaceGoesBeforeAnotherJobOrTheHostDoes(t *testing.T) {
	for name, crowd := range map[string]func(*busyHost){
		"a later job":     func(h *busyHost) { h.start("innocent", 0.1, 9) },
		"somebody's data": func(h *busyHost) { h.other += 100 - h.used() },
	} {
		h, j := withPausedRunaway(t, 60)
		crowd(h)
		h.run(3 * time.Minute)
		h.restart()
		if h.run(time.Minute); !j.Paused || j.taken > 0 || count[effect.PauseJob](h.fakeHost) != 1 || h.fenced() || h.suspended || !h.Last().Contained[0].Emptied {
			t.Errorf("%s: paused: %t, %+v, %+v", name, j.Paused, h.Last().Contained, h.set.Fence())
		}
	}
}

func TestAJobThatFillsTheDiskAtOnceAndRunsOnCostsNoHost(t *testing.T) {
	h := newBusyHost(protecting, 30)
	h.step()
	j := h.start("allocates", 1000, endless)
	if h.run(time.Minute); !j.Paused || h.fenced() || h.suspended || h.used() > 30 {
		t.Errorf("paused: %t, at %.0f%%, %+v", j.Paused, h.used(), h.set.Fence())
	}
}

func TestAPauseThatFailedAndTookEffectIsFollowed(t *testing.T) {
	h := newBusyHost(protecting, 94)
	j := h.start("runaway", 0.5, endless)
	h.deaf = true
	h.until(func() bool { return count[effect.PauseJob](h.fakeHost) > 0 })
	j.Paused, j.size, h.deaf = true, j.taken, false
	h.take(h.guard().JobPaused(h.Now, j.Sandbox, false, "no answer"))
	h.other = 20
	if h.run(5 * time.Second); j.Paused {
		t.Error("it is forgotten")
	}
}

func TestAJobIsNotResumedJustBeforeItsTimeOut(t *testing.T) {
	h, j := withPausedRunaway(t, 70)
	h.run(latestResume)
	h.other = 10
	if h.run(time.Minute); !j.Paused {
		t.Error("it was resumed")
	}
}

func TestAJobThatIsPausedEarlyIsNotResumedIntoTheSameRoom(t *testing.T) {
	h := newBusyHost(protecting, 10)
	h.start("runaway0", 6, endless)
	h.start("runaway1", 6, endless)
	if h.run(time.Minute); count[effect.ResumeJob](h.fakeHost) > 0 {
		t.Errorf("got %+v", h.Last().Actions)
	}
}

func TestATestThatASickHostPausedIsRetriedThoughTheHostHasRecovered(t *testing.T) {
	h, j := withPausedRunaway(t, 85)
	j.Testing = true
	h.run(time.Minute)
	h.other = 10
	h.run(time.Minute)
	h.remove(j.Sandbox)
	if h.step(); len(h.Jobs) != 1 || h.Jobs[0].Blame != crater.BlameHost {
		t.Errorf("got %+v", h.Jobs)
	}
}
