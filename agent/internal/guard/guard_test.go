package guard

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/snapshot"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

func TestAHealthyDiskOnlyGetsItsReserveEachMinute(t *testing.T) {
	h := newFakeHost(defaults, 50)
	next[effect.MakeReserve](h)
	wantAbout(t, "the reserve was checked again", next[effect.MakeReserve](h), time.Minute)
	h.fill(73.5) // the reserve would bring it within a point of the high mark
	h.run(time.Hour)
	if count[effect.MakeReserve](h) != 2 || count[effect.Prune](h) > 0 || len(h.Stored) > 0 {
		t.Errorf("%d reserves, %d prunes and %+v", count[effect.MakeReserve](h), count[effect.Prune](h), h.Stored)
	}
}

func TestAFillingDiskIsPrunedTenSecondsAheadOfCratersPurge(t *testing.T) {
	for rate, prunes := range map[float64]bool{0.0101: true, 0.0099: false} {
		h := newFakeHost(defaults, 70)
		h.fillAt(rate)
		h.step()
		if got := count[effect.Prune](h) > 0; got != prunes {
			t.Errorf("at %v a second: pruned is %t", rate, got)
		}
	}
}

func TestFruitlessPassesBackOffToHalfAMinute(t *testing.T) {
	h := newFakeHost(defaults, 77)
	next[effect.Prune](h)
	for _, ms := range []int{500, 1000, 2000, 4000, 8000, 16000, 30000, 30000} {
		if got := next[effect.Prune](h); got != tick+time.Duration(ms)*time.Millisecond {
			t.Fatalf("the next pass came after %s, want %d ms after the last ended", got, ms)
		}
	}
}

func TestTheBackOffIsCutShort(t *testing.T) {
	for name, c := range map[string]struct {
		percent float64
		change  func(*fakeHost)
	}{
		"by growth":               {77, func(h *fakeHost) { h.fill(77.6) }},
		"by a reload":             {77, func(h *fakeHost) { h.set.Configure(defaults.Settings) }},
		"on a disk that is tight": {96, func(*fakeHost) {}},
	} {
		h := newFakeHost(defaults, c.percent)
		h.run(2 * time.Minute)
		next[effect.Prune](h)
		h.step()
		c.change(h)
		wantAbout(t, name, next[effect.Prune](h), 0)
	}
}

func TestAReadingFromBeforeAPassEndedStartsNothing(t *testing.T) {
	h := newFakeHost(defaults, 80)
	h.step()
	h.take(h.guard().PruneDone(h.Now.Add(tick), PruneResult{After: disk(65), Removed: true}))
	h.take(h.set.Decide(h.Now.Add(tick), h.snapshot()))
	if n := count[effect.Prune](h); n != 1 {
		t.Errorf("%d passes", n)
	}
}

func TestADryRunPlansAgainAfterHalfAnHourOrFivePoints(t *testing.T) {
	dry := defaults
	dry.DryRun = true
	h := newFakeHost(dry, 80)
	h.result = PruneResult{After: disk(65), Removed: true}
	next[effect.Prune](h)
	h.reading.Reading.Value = disk(84.9)
	wantAbout(t, "the second plan came", next[effect.Prune](h), 30*time.Minute)
	h.reading.Reading.Value = disk(90)
	wantAbout(t, "the third plan came", next[effect.Prune](h), 0)
}

func TestAStuckDiskIsSurveyedThenToldThenGetsTheCommandOnce(t *testing.T) {
	h := newFakeHost(defaults, 80)
	wantAbout(t, "it was stuck", h.until(h.guard().Stuck), 10*time.Second)
	if in := h.Last(); !in.Stuck || in.Severity != incident.Warning || count[effect.Survey](h) != 1 || !strings.Contains(in.Next, "listed as largest") {
		t.Errorf("after %d surveys: %+v", count[effect.Survey](h), in)
	}
	wantAbout(t, "the command ran", next[effect.RunCommand](h), 30*time.Minute-tick)
	h.take(h.guard().CommandFailed(h.Now, "exit status 3"))
	h.step()
	h.restart()
	h.run(time.Hour)
	if in := h.Last(); count[effect.RunCommand](h) != 1 || len(h.Stored) != 1 || !in.Stuck || in.ActionCount != 2 || !strings.Contains(in.Next, "exit status 3") {
		t.Errorf("after %d commands: %+v", count[effect.RunCommand](h), in)
	}

	h.fill(100)
	h.run(time.Second)
	if in := h.Last(); in.Severity != incident.Critical {
		t.Errorf("stuck and full is %s", in.Severity)
	}
	h.fill(50)
	h.step()
	if in := h.Last(); in.Stuck || in.Next != "" {
		t.Errorf("under the mark: %+v", in)
	}
	h.until(func() bool { return len(h.Open()) == 0 })
	h.fill(80)
	wantAbout(t, "the next incident's command ran", next[effect.RunCommand](h), 30*time.Minute+10*time.Second)
}

func TestTheCommandOfAReleasedLedgerIsNotRunAgain(t *testing.T) {
	h := newFakeHost(defaults, 80)
	next[effect.RunCommand](h)
	h.Restart()
	h.set, h.running = New(defaults.Settings, Migrate(h.Stored), false), nil
	h.run(time.Hour)
	if n := count[effect.RunCommand](h); n != 1 || !h.guard().Stuck() {
		t.Errorf("it ran %d times, and stuck is %t", n, h.guard().Stuck())
	}
}

func TestAStuckDiskSaysWhy(t *testing.T) {
	for advice, c := range map[string]struct {
		percent float64
		change  func(*fakeHost)
		after   time.Duration
	}{
		"most likely for cargo's lock": {80, func(h *fakeHost) { h.ends = neverEnds[effect.Prune] }, time.Minute + tick},
		"mark: read-only.":             {80, func(h *fakeHost) { h.result.Problem = "read-only" }, 10 * time.Second},
		"since it has no cargo-home":   {100, func(h *fakeHost) { h.reading.Workspace, h.host.WorkspaceProblem = false, "it has no cargo-home" }, 10 * time.Second},
	} {
		h := newFakeHost(defaults, c.percent)
		c.change(h)
		wantAbout(t, advice, h.until(h.guard().Stuck), c.after)
		if !strings.Contains(h.Last().Next, advice) {
			t.Errorf("%q is not in %q", advice, h.Last().Next)
		}
	}
}

func TestAPassThatKeepsRemovingIsNotStuck(t *testing.T) {
	h := newFakeHost(defaults, 80)
	h.ends = neverEnds[effect.Prune]
	for range 10 {
		h.run(59 * time.Second)
		h.take(h.guard().Removed(h.Now, incident.Action{Kind: incident.Target}))
	}
	if h.guard().Stuck() {
		t.Error("it is stuck")
	}
}

func TestTheMarksDoNotApplyToAFolderThatIsNoWorkspace(t *testing.T) {
	h := newFakeHost(defaults, 97)
	h.reading.Workspace = false
	h.run(time.Minute)
	if len(h.Stored) > 0 || slices.ContainsFunc(h.asked, func(a timedEffect) bool { return a.Effect != effect.Hold{} }) {
		t.Errorf("got %+v", h.Stored)
	}
}

func TestADiskThatCannotBeReadIsNotCured(t *testing.T) {
	h := newFakeHost(defaults, 80)
	h.run(5 * time.Second)
	h.reading.Reading = probes.Reading[probes.Disk]{State: probes.StateHung}
	h.run(time.Hour)
	if len(h.Open()) != 1 {
		t.Errorf("got %+v", h.Stored)
	}
}

func TestTheHoldIsNoticedAfterThreeSecondsAndEndsAtItsLimit(t *testing.T) {
	h := newFakeHost(defaults, 96)
	wantAbout(t, "it was a warning", h.until(func() bool { return h.Last().Severity == incident.Warning }), 3*time.Second)
	h.until(func() bool { return h.Last().HoldExpired })
	if in := h.Last(); in.Holding || in.HeldSeconds < 89 || in.HeldSeconds > 90 {
		t.Errorf("got %+v", in)
	}
}

func TestAFullDiskGetsItsReserveBackWhileAPassWaits(t *testing.T) {
	h := newFakeHost(defaults, 80)
	h.ends = neverEnds[effect.Prune]
	h.run(time.Second)
	h.fill(100)
	h.run(time.Second)
	if n := count[effect.ReleaseReserves](h); n != 1 || h.Last().Cause != crater.CauseDiskFull {
		t.Errorf("it was given back %d times, in %+v", n, h.Last())
	}
}

func TestAFailedTrialWriteKeepsTheDiskFullUntilOneSucceeds(t *testing.T) {
	h := newFakeHost(defaults, 80)
	h.reading.Workspace, h.reading.Engine, h.result.Removed = false, true, true
	h.host.Engines = []snapshot.Engine{{
		Data: resource, Answer: incident.Reading{State: probes.StateOK}, Write: incident.Reading{Resource: incident.Containerd, State: probes.StateFull, Detail: "meta.db"},
	}}
	next[effect.RetryWrites](h)
	h.fill(50)
	h.run(time.Minute)
	if open := h.Open(); len(open) != 1 || open[0].Reason != "a trial write failed: meta.db" {
		t.Fatalf("got %+v", h.Stored)
	}
	h.host.Engines[0].Write.State = probes.StateOK
	wantAbout(t, "it resolved", h.until(func() bool { return len(h.Open()) == 0 }), 10*time.Second)
}

func TestAFailedJobAsksForOnePruneAboveTheLowMarkUnlessItIsLate(t *testing.T) {
	h := newFakeHost(defaults, 70)
	fail := func() int {
		before := count[effect.Prune](h)
		h.restart()
		h.step()
		h.take(h.guard().JobFailed(h.Now))
		h.run(time.Minute)
		return count[effect.Prune](h) - before
	}
	for i, want := range []int{1, 0, 0, 0, 1} { // its incident resolves in the first minute
		if got := fail(); got != want {
			t.Errorf("the job of minute %d asked for %d passes, want %d", i, got, want)
		}
	}
	h.fill(60)
	h.run(time.Hour)
	if n := fail(); n != 0 {
		t.Errorf("%d passes under the low mark", n)
	}
}

func TestLogsCannotAskForRepairsWithoutEnd(t *testing.T) {
	h := newFakeHost(defaults, 50)
	for range 25 * time.Minute / tick {
		h.guard().RepairAfresh()
		h.step()
	}
	repairs, times := all[effect.Repair](h)
	afresh := 0
	for i, r := range repairs {
		if r.Afresh {
			afresh++
		}
		if i > 0 && times[i].Sub(times[i-1]) != 3*time.Second {
			t.Fatalf("two repairs came %s apart", times[i].Sub(times[i-1]))
		}
	}
	if afresh != 3 {
		t.Errorf("%d repairs in 25 minutes read every file", afresh)
	}
}

func TestARepairThatFailsIsTriedAgainAfterTenMinutes(t *testing.T) {
	h := newFakeHost(defaults, 50)
	h.result.Problem = "input/output error"
	next[effect.Repair](h)
	wantAbout(t, "the next came", next[effect.Repair](h), 10*time.Minute)
}

func TestARepairMakesWayForAPruneAndIsMadeUp(t *testing.T) {
	h := newFakeHost(defaults, 50)
	h.ends = neverEnds[effect.Repair]
	next[effect.Repair](h)
	h.fill(80)
	h.step()
	if count[effect.StopRepair](h) != 1 || count[effect.Prune](h) != 1 {
		t.Fatalf("got %+v", h.asked)
	}
	h.take(h.guard().RepairDone(h.Now, true, "context canceled"))
	h.fill(50)
	wantAbout(t, "it was made up", next[effect.Repair](h), 3*time.Second-tick)
}

func TestAWorkspaceThatComesBackIsRepaired(t *testing.T) {
	h := newFakeHost(defaults, 50)
	h.run(time.Minute)
	h.reading.Reading = probes.Reading[probes.Disk]{State: probes.StateMissing}
	h.run(time.Minute)
	h.fill(50)
	h.run(time.Minute)
	if n := count[effect.Repair](h); n != 2 {
		t.Errorf("%d repairs", n)
	}
}
