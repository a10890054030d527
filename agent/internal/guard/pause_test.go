package guard

import (
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

func TestATestOnAFullDiskGetsAMomentForAPass(t *testing.T) {
	h := newBusyHost(defaults, 30)
	h.disks[work].idle, h.disks[work].passTakes = 20, moment/2
	j := h.start("test", work, endless, 49.5)
	j.Command, j.lingers = rustwide.Test, true
	h.run(time.Minute)
	h.wantSteps(t, 0, 0, 0)
}

func TestABuildThatWaitedForOthersGoesOnUnderTheFloor(t *testing.T) {
	h := newBusyHost(defaults, 30)
	j := h.start("small", work, endless, 2)
	j.lingers = true
	h.run(15 * time.Second)
	h.disks[work].hidden = h.room(work)
	h.until(func() bool { return j.Paused })
	h.disks[work].hidden -= 1.5
	if h.run(5 * time.Second); j.Paused || j.emptied {
		t.Errorf("got %+v", j)
	}
}

func TestAJobIsToldOnceAndAKillThatFailsIsTriedAgain(t *testing.T) {
	h, lines := newBusyHost(defaults, 30), 0
	h.refuses = is[effect.EndJob]
	h.check = func(e effect.Effect) {
		if end, ok := e.(effect.EndJob); ok && end.Line != "" {
			lines++
		}
	}
	j := h.start("hog", work, 1, endless)
	h.until(func() bool { return j.told })
	j.taken, h.refuses = [2]float64{}, nil
	if h.run(5 * time.Second); lines != 1 || j.outcome != noSpace {
		t.Errorf("%d lines, and the result %q", lines, j.outcome)
	}
}

func TestAPausedTestKeepsWhatTheDiskDoesNotNeed(t *testing.T) {
	h, j := withPausedTest(t)
	h.run(5 * time.Second)
	ends := asks[effect.EndJob](h)
	h.disks[work].others, j.taken[work] = 30, 5
	if h.run(time.Minute); asks[effect.EndJob](h) != ends {
		t.Error("its files were removed from a disk under the low mark")
	}
}

func TestWithTheFenceOffJobsAreGivenUpOnlyForTheOtherDisk(t *testing.T) {
	h := newBusyHost(defaults.without(effect.ToFence), 30)
	h.disks[boot].others = 99.8
	h.run(time.Minute)
	h.start("small", boot, endless, 0.15).lingers = true
	h.start("hog", work, 1, endless)
	h.run(2 * time.Minute)
	h.wantGivenUp(t, "hog")
}

func TestTheAgentWaitsWhileAJobMayHoldWhatNoWalkFinds(t *testing.T) {
	h := newBusyHost(defaults, 30)
	h.start("suspect", work, endless, 2).lingers = true
	h.run(15 * time.Second)
	h.disks[work].hidden = h.room(work)
	if h.run(5 * time.Second); !h.suspended {
		t.Error("it runs, and takes crates that must fail")
	}
}

func TestAJobThatTimesOutWhileItOnlyWaitsIsTheHostsFault(t *testing.T) {
	h, j := withPausedBuild(t)
	h.run(time.Second)
	h.exit(j, timedOut)
	if h.run(time.Second); len(h.Jobs) != 1 || h.Jobs[0].Blame != crater.BlameHost {
		t.Errorf("recorded %+v", h.Jobs)
	}
}

func TestSpaceThatAGivenUpJobYieldsLateIsPrunedBeforeAnotherGoes(t *testing.T) {
	h, j := withPausedTest(t)
	h.run(5 * time.Second)
	g := h.policy.Of(h.disks[work].Resource)
	before := g.triedFrom()
	j.taken[work] = 5
	if h.run(3 * time.Second); !g.triedFrom().After(before) {
		t.Error("an earlier pass still counts")
	}
}

func TestBuildsOutwaitACheckoutThatIsSlowToFail(t *testing.T) {
	h := newBusyHost(defaults, 30)
	j := h.start("small", work, endless, 0.1)
	j.lingers = true
	h.run(15 * time.Second)
	h.refuses, h.disks[work].hidden = is[effect.TakeCensus], h.room(work)
	if h.run(45 * time.Second); !j.Paused {
		t.Error("it goes on, on a full disk")
	}
	if h.run(20 * time.Second); j.Paused {
		t.Error("it waits for good")
	}
}
