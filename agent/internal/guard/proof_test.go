package guard

import (
	"reflect"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/snapshot"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

// This file has the cases that tell a full disk's proof from a guess, and a useful suspension from one that is in the way.

// fullHost has had no room on one disk for 15 s, and no census yet.
func fullHost(disk int) (h *busyHost, count func(snapshot.Census)) {
	h = newBusyHost(defaults, 30)
	h.start("suspect", disk, endless, 2).lingers = true
	h.run(15 * time.Second)
	h.refuses = is[effect.TakeCensus]
	h.disks[disk].hidden = h.room(disk)
	h.run(15 * time.Second)
	return h, func(c snapshot.Census) {
		c.Began = h.Now
		h.policy.Of(h.disks[disk].Resource).CensusDone(h.Now, c)
	}
}

func TestNothingIsGivenUpForAnUnexplainedDiskBeforeACensus(t *testing.T) {
	h, _ := fullHost(work)
	if h.wantGivenUp(t); !h.suspended {
		t.Error("the agent runs")
	}
}

func TestOthersMustBeSeenToGrowOnADiskThatIsStillFull(t *testing.T) {
	others := func(percent float64, whole bool) snapshot.Census {
		return snapshot.Census{Others: space(percent), Whole: whole, Loose: space(100), Crater: space(100)}
	}
	for name, c := range map[string]struct {
		censuses []snapshot.Census
		room     float64
		fences   bool
	}{
		"bit by bit":                 {[]snapshot.Census{others(96, true), others(96.7, true), others(97.4, true)}, 0, true},
		"the first walk was cut off": {[]snapshot.Census{others(50, false), others(97, false)}, 0, false},
		"there is room again":        {[]snapshot.Census{others(96, true), others(97.4, true)}, 1.5, false},
	} {
		h, count := fullHost(work)
		h.disks[work].hidden -= c.room
		for _, census := range c.censuses {
			count(census)
		}
		if h.run(3 * tick); h.fenced() != c.fences {
			t.Errorf("%s: %+v", name, h.policy.Fence())
		}
	}
}

func TestHiddenSpaceIsNoProofUnlessBothTheJobsAndTheLastCensusSaySo(t *testing.T) {
	small := snapshot.Census{Whole: true}
	for name, c := range map[string]struct {
		last          snapshot.Census
		blind, fences bool
	}{
		"both do":                      {small, false, true},
		"crater's files have shown up": {snapshot.Census{Whole: true, Crater: space(50)}, false, false},
		"no job has been seen since":   {small, true, false},
	} {
		h := newBusyHost(defaults, 30)
		h.refuses, h.blind, h.disks[work].hidden = is[effect.TakeCensus], c.blind, 70
		h.run(15 * time.Second)
		for _, census := range []snapshot.Census{small, c.last} {
			census.Began = h.Now
			h.policy.Of(resource).CensusDone(h.Now, census)
		}
		if h.run(time.Second); h.fenced() != c.fences {
			t.Errorf("%s: %+v", name, h.policy.Fence())
		}
	}
}

func TestAnEnginesDiskIsNotFencedOnAReadingFromBeforeItsPassEnded(t *testing.T) {
	h := newBusyHost(defaults, 30)
	h.disks[boot].idle, h.disks[boot].passTakes = 70, time.Hour
	h.run(15 * time.Second)
	g, old := h.policy.Of(incident.DockerDisk), h.snapshot()
	g.taskBegan, h.Now = h.Now, h.Now.Add(tick)
	h.take(g.PruneDone(h.Now, PruneResult{After: disk(30), Removed: true}))
	if h.take(h.policy.Decide(h.Now, old)); asks[effect.StopAgent](h) > 0 {
		t.Error("it was")
	}
}

func TestCensusesAreRare(t *testing.T) {
	h := newBusyHost(defaults.without(effect.ToFence), 90)
	if h.run(time.Minute); asks[effect.TakeCensus](h) > 0 {
		t.Error("a disk with room was counted")
	}
	h.disks[work].others = 100
	if h.run(10 * time.Minute); asks[effect.TakeCensus](h) > 70 {
		t.Errorf("%d in ten minutes", asks[effect.TakeCensus](h))
	}
}

func TestTheAgentStaysSuspendedJustWhileTheDaemonCanFreeTheDisk(t *testing.T) {
	for name, c := range map[string]struct {
		begin     func(*busyHost)
		suspended bool
	}{
		"a pass is removing": {func(h *busyHost) {
			h.disks[work].idle = 70
			h.run(2 * time.Second)
			h.take(h.policy.Of(resource).Removed(h.Now, incident.Action{Kind: incident.Target}))
		}, true},
		"a pass is stuck": {func(h *busyHost) { h.disks[work].idle = 70; h.run(2 * time.Second) }, false},
		"a build waits for the pass": {func(h *busyHost) {
			h.disks[work].loose = 50
			h.run(15 * time.Second)
			h.start("job", work, endless, 19.5).lingers = true
			h.run(2 * time.Second)
		}, true},
		"a job has ended beside somebody else's writing": {func(h *busyHost) {
			j := h.start("job", work, endless, 2)
			j.lingers = true
			h.run(15 * time.Second)
			h.refuses, h.disks[work].others, j.Command = is[effect.TakeCensus], 98, rustwide.NoCommand
			h.run(2 * time.Second)
		}, true},
	} {
		h := newBusyHost(defaults, 30)
		h.disks[work].passTakes = time.Hour
		c.begin(h)
		if h.run(3 * tick); h.suspended != c.suspended {
			t.Errorf("%s: suspended is %t", name, h.suspended)
		}
	}
}

func TestASuspensionIsOfOneRunOfTheAgent(t *testing.T) {
	h := newBusyHost(defaults, 100)
	h.run(3 * time.Second)
	agent := h.host.Agent.Run
	h.host.Agent.Run = snapshot.Run{}
	if h.run(time.Minute); h.acted() != 1 || asks[effect.ResumeAgent](h) > 0 {
		t.Errorf("with no agent: %+v", h.asked)
	}
	h.host.Agent.Run, h.suspended = snapshot.Run{ID: agent.ID, Started: h.Now}, false
	if h.until(func() bool { return asks[effect.StopAgent](h) > 0 }); !h.suspended {
		t.Error("the next run was not suspended before its stop")
	}
}

func TestAfterARestartTheAgentIsLookedForAndTheProbesHaveTheirSay(t *testing.T) {
	h := newBusyHost(defaults, 100)
	h.until(func() bool { return asks[effect.StopAgent](h) > 0 })
	h.restart()
	h.host.Agent = snapshot.Agent{}
	if h.run(time.Minute); asks[effect.StopAgent](h) != 1 {
		t.Error("an agent that was not yet looked for counts as stopped")
	}

	for _, keepsLedger := range []bool{true, false} {
		h = newBusyHost(defaults, 30)
		h.disks[work].Write.State = probes.StateReadOnly
		h.step()
		if h.restart(); !keepsLedger {
			h.policy = New(defaults.Settings, Saved{}, false)
		}
		h.disks[work].Write.State = ""
		h.run(time.Second)
		h.disks[work].Write.State = probes.StateReadOnly
		if h.run(3 * time.Second); asks[effect.ResumeAgent](h) > 0 || !h.fenced() || h.Last().Fence.Reason != "the workspace disk is read-only" {
			t.Errorf("got %+v", h.Last().Fence)
		}
	}
}

func TestAFenceThatIsOffIsReportedOnceAndOnlyWhenItIsDue(t *testing.T) {
	h := newBusyHost(defaults.without(effect.ToFence), 100)
	if h.run(5 * time.Second); h.policy.Fence().Stage != "" || h.Last().Fence.Stage != "" {
		t.Errorf("got %+v", h.policy.Fence())
	}
	h.run(10 * time.Second)
	since := h.policy.Fence().At
	h.disks[work].others, h.disks[work].othersRate = 99.8, 0
	j := h.start("small", work, endless, 0.15)
	if h.run(time.Minute); !h.policy.Fence().At.Equal(since) || j.outcome != passed {
		t.Errorf("got %+v, and a job that ended as %q", h.policy.Fence(), j.outcome)
	}
	h.start("lingers", work, endless, 0.04).lingers = true
	h.run(time.Minute)
	h.wantGivenUp(t)
}

func TestAStopOfTheDaemonLeavesAFenceAsItIs(t *testing.T) {
	h := newBusyHost(defaults, 100)
	h.until(h.fenced)
	if h.take(h.policy.Stop(h.Now)); !h.fenced() {
		t.Errorf("got %+v", h.policy.Fence())
	}
}

func TestAFaultThatCallsForAStopOutranksOneThatCallsForASuspension(t *testing.T) {
	for dead := range 2 {
		h := newBusyHost(defaults, 30)
		h.disks[1-dead].others, h.disks[dead].Write.State = 100, probes.StateReadOnly
		if h.run(2 * time.Second); !h.fenced() {
			t.Errorf("got %+v", h.policy.Fence())
		}
	}
}

func TestAFullDiskThatHoldsNothingOfCratersFencesNothing(t *testing.T) {
	h := newBusyHost(defaults, 30)
	h.disks[work].Workspace, h.disks[work].others = false, 100
	if h.run(time.Minute); h.acted() > 0 {
		t.Errorf("got %+v", h.policy.Fence())
	}
}

func TestAHungContainerdIsFencedThoughDockerListsItsContainers(t *testing.T) {
	h := newBusyHost(defaults, 30)
	h.host.Engines = []snapshot.Engine{{Answer: incident.Reading{Resource: incident.Containerd, State: probes.StateHung}, Needed: true}}
	wantAbout(t, "it was fenced", h.until(h.fenced), 10*time.Minute)
}

// The runner has no filesystem for a disk that it cannot read.
func TestNoWorkIsAskedOnADiskThatHasVanished(t *testing.T) {
	for ticks := range 120 {
		h := newBusyHost(defaults, 90)
		disk := ticks % 2
		h.disks[disk].othersRate, h.disks[disk].idle = 40, 2
		h.start("hog", disk, 5, endless).lingers = true
		h.run(time.Duration(ticks) * tick)
		h.unread[disk] = true
		h.check = func(e effect.Effect) {
			switch e.(type) {
			case effect.Prune, effect.TakeCensus, effect.Survey, effect.Repair, effect.MakeReserve, effect.ReleaseReserves:
				if reflect.ValueOf(e).FieldByName("Disk").String() == string(h.disks[disk].Resource) {
					t.Fatalf("%d ticks in: %#v", ticks, e)
				}
			}
		}
		if h.run(15 * time.Second); h.suspended {
			t.Fatalf("%d ticks in: the agent stays suspended", ticks)
		}
	}
}
