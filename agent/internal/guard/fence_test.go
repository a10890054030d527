package guard

import (
	"slices"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

func (h *busyHost) setEngine(answer, write probes.State) {
	h.host.Engines = []EngineReading{{
		Answer: incident.Reading{Resource: incident.DockerEngine, State: answer}, Write: incident.Reading{Resource: incident.DockerEngine, State: write},
		Needed: true,
	}}
}

// lastingFaults say how each fault begins, and how long the agent then has.
var lastingFaults = map[string]struct {
	begin func(*busyHost)
	cause crater.Cause
	after time.Duration
}{
	"a full workspace": {func(h *busyHost) { h.other = 100 }, crater.CauseDiskFull, workspaceFullFor},
	"a full boot disk": {func(h *busyHost) { h.other, h.reading.Engine = 100, true }, crater.CauseDiskFull, engineFullFor},
	"a read-only disk": {func(h *busyHost) { h.reading.Write.State = probes.StateReadOnly }, crater.CauseHostFault, deadFor},
	"I/O errors":       {func(h *busyHost) { h.reading.Write.State = probes.StateBroken }, crater.CauseHostFault, deadFor},
	"a hung disk":      {func(h *busyHost) { h.reading.Write.State = probes.StateHung }, crater.CauseHostFault, 90 * time.Second},
	"a dead engine":    {func(h *busyHost) { h.setEngine(probes.StateDown, "") }, crater.CauseDocker, engineFailsFor},
	"a broken engine":  {func(h *busyHost) { h.setEngine(probes.StateOK, probes.StateBroken) }, crater.CauseDocker, engineFailsFor},
	"a hung engine":    {func(h *busyHost) { h.setEngine(probes.StateHung, "") }, crater.CauseDocker, engineHungFor},
}

func (h *busyHost) mend() {
	h.other, h.reading.Write.State = 30, probes.StateOK
	h.setEngine(probes.StateOK, probes.StateOK)
}

func TestALastingFaultFencesTheHostUntilAnAgentRunsAgain(t *testing.T) {
	for name, f := range lastingFaults {
		h := newBusyHost(protecting, 30)
		h.step()
		f.begin(h)
		wantAbout(t, name+" fenced the host", h.until(h.fenced), f.after)
		h.mend()
		h.run(time.Hour)
		h.restart()
		h.run(time.Hour)
		if in := h.Last(); len(h.Stored) != 1 || in.State != incident.Open || in.Cause != f.cause || in.Severity != incident.Critical ||
			in.Fence.Stage != incident.Fenced || in.Summary == "" || count[effect.StopAgent](h.fakeHost) != 1 {
			t.Errorf("%s: %+v", name, h.Stored)
		}
		h.host.Agent = Agent{ID: "agent", Started: h.Now}
		if h.run(time.Minute); h.Last().State != incident.Resolved || h.Last().Fence.Stage != incident.Lifted || h.suspended || h.fenced() {
			t.Errorf("%s: afterwards %+v", name, h.Last())
		}
	}
}

func TestAPassingFaultFencesNothing(t *testing.T) {
	for name, f := range lastingFaults {
		h := newBusyHost(protecting, 30)
		for range 3 {
			h.run(time.Minute)
			f.begin(h)
			h.run(f.after - tick)
			h.mend()
		}
		if h.run(time.Minute); count[effect.StopAgent](h.fakeHost) > 0 || h.suspended || h.holding {
			t.Errorf("%s: suspended: %t, holding: %t, %+v", name, h.suspended, h.holding, h.set.Fence())
		}
	}
}

func TestNoFenceWithoutAnAgentOrLeave(t *testing.T) {
	off, dry := protecting, protecting
	off.FenceEnabled, dry.DryRun = false, true
	for name, f := range lastingFaults {
		for i, settings := range []Settings{protecting, off, dry} {
			h := newBusyHost(settings, 30)
			if i == 0 {
				h.host.Agent = Agent{}
			}
			f.begin(h)
			h.run(15 * time.Minute)
			if reported := h.Last().Fence.Stage == incident.WouldFence; h.acted() > 0 || reported != settings.DryRun {
				t.Errorf("%s, %+v: %d steps, and %+v", name, settings, h.acted(), h.Last())
			}
		}
	}
}

func TestReadingsThatAreNoFaultOfTheHostFenceNothing(t *testing.T) {
	for _, state := range []probes.State{probes.StateDenied, probes.StateDown, probes.StateMissing, probes.StateFull} {
		h := newBusyHost(protecting, 30)
		h.reading.Write.State = state
		h.setEngine(probes.StateOK, probes.StateDown) // it refused the request
		h.host.Engines = append(h.host.Engines, EngineReading{Answer: incident.Reading{Resource: incident.Containerd, State: probes.StateMissing}})
		if h.run(15 * time.Minute); h.acted() > 0 || h.holding {
			t.Errorf("%s: %+v", state, h.set.Fence())
		}
	}
}

func TestNewJobsWaitWhileTheEngineFails(t *testing.T) {
	h := newBusyHost(protecting, 30)
	h.setEngine(probes.StateDown, "")
	for h.step(); !h.fenced(); h.step() {
		if !h.holding {
			t.Fatal("they do not")
		}
	}
}

func TestTheAgentIsSuspendedBeforeTheDiskIsFull(t *testing.T) {
	h := newBusyHost(protecting, 50)
	h.otherRate = 1
	if h.until(func() bool { return h.suspended }); h.used() >= 100 || h.used() < 98 {
		t.Errorf("at %.1f%%", h.used())
	}
}

func TestAHoldNeverEndsOntoADiskWithNoRoom(t *testing.T) {
	for percent, fences := range map[float64]bool{99.5: true, 98: false} {
		h := newBusyHost(protecting, percent)
		h.step()
		took := h.until(func() bool { return !h.holding || h.fenced() })
		if h.run(time.Hour); h.fenced() != fences || took < protecting.HoldLimit || (fences && count[effect.StopAgent](h.fakeHost) != 1) {
			t.Errorf("at %.1f%%, after %s: %+v", percent, took, h.set.Fence())
		}
		holds, times := all[effect.Hold](h.fakeHost)
		if _, stops := all[effect.StopAgent](h.fakeHost); fences && times[slices.IndexFunc(holds, func(e effect.Hold) bool { return !e.On })].Before(stops[0]) {
			t.Error("the hold ended before the agent")
		}
	}
}

func TestAFenceWaitsForAPassThatIsFreeingSpace(t *testing.T) {
	h := newBusyHost(protecting, 100)
	h.ends = neverEnds[effect.Prune]
	wantAbout(t, "the host was fenced", h.until(h.fenced), longestSuspension)
}

func TestCratersPurgeIsNotSuspended(t *testing.T) {
	h := newBusyHost(protecting, 90)
	h.step()
	h.sawPurge(crater.PurgeDeleting)
	h.guard().purge.lowest = disk(100)
	h.other = 100
	if h.run(5 * time.Second); h.acted() > 0 {
		t.Errorf("got %+v", h.set.Fence())
	}
}

func TestAJobThatFillsTheDiskAtOnceAndExitsCostsNoHost(t *testing.T) {
	h := newBusyHost(protecting, 30)
	h.step()
	j := h.start("allocates", 0, endless)
	j.taken, j.Running, j.Command = 70, false, false
	if h.run(5 * time.Second); h.suspended || h.fenced() {
		t.Fatalf("the agent cannot release its target: %+v", h.set.Fence())
	}
	if h.run(15 * time.Second); !h.fenced() {
		t.Error("a disk that stays full is excused for good")
	}
}

func TestARestartAtAnyPointOfAFenceIsResolved(t *testing.T) {
	for _, stage := range []incident.FenceStage{incident.Suspended, incident.Stopping} {
		for _, mended := range []bool{false, true} {
			h := newBusyHost(protecting, 100)
			h.step()
			h.deaf = true
			h.until(func() bool { return h.set.Fence().Stage == stage })
			if mended {
				h.mend()
			}
			h.restart()
			if h.run(10 * time.Second); h.suspended || h.fenced() != (stage == incident.Stopping || !mended) {
				t.Errorf("at %s, mended: %t: suspended: %t, %+v", stage, mended, h.suspended, h.set.Fence())
			}
		}
	}
}

func TestAStopOfTheDaemonLeavesNoAgentSuspended(t *testing.T) {
	h := newBusyHost(protecting, 100)
	h.step()
	if effects := h.set.Stop(); !h.suspended || len(effects) != 1 || !is[effect.ResumeAgent](effects[0]) {
		t.Errorf("got %v", effects)
	}
}

func TestAnAgentThatReturnsToTheSameFaultIsStoppedAgain(t *testing.T) {
	h := newBusyHost(protecting, 100)
	h.until(h.fenced)
	h.host.Agent = Agent{ID: "agent", Started: h.Now}
	if h.run(time.Second); count[effect.StopAgent](h.fakeHost) != 2 || len(h.Stored) != 1 {
		t.Errorf("got %+v", h.Stored)
	}
}

func TestAReserveThatIsGivenBackDoesNotEndASuspension(t *testing.T) {
	h := newBusyHost(protecting, 100)
	h.step()
	h.other = 99.2
	if h.run(5 * time.Second); !h.fenced() || count[effect.ResumeAgent](h.fakeHost) > 0 {
		t.Errorf("got %+v", h.set.Fence())
	}
}

func TestAPurgeLineCausesNoFence(t *testing.T) {
	h := newBusyHost(protecting, 80)
	boot := Reading{Resource: incident.DockerDisk, Levels: levels, Engine: true, Disk: probes.Reading[probes.Disk]{State: probes.StateOK, Value: disk(99.3)}}
	h.others = []Reading{boot}
	h.run(time.Second)
	h.sawPurge(crater.PurgeWaiting)
	if h.run(time.Minute); h.acted() > 0 {
		t.Errorf("got %+v", h.set.Fence())
	}
}

func TestAnEngineThatDoesItsWorkIsNotFenced(t *testing.T) {
	for _, c := range [][2]probes.State{{probes.StateHung, ""}, {probes.StateOK, probes.StateHung}, {probes.StateOK, probes.StateBroken}} {
		h := newBusyHost(protecting, 30)
		h.setEngine(c[0], c[1])
		for range 30 {
			h.host.ListedAt, h.host.SandboxAt = h.Now, h.Now
			h.run(time.Minute)
		}
		if h.acted() > 0 {
			t.Errorf("%v: %+v", c, h.set.Fence())
		}
	}
}

func TestTurningTheFenceOffCallsOffAStop(t *testing.T) {
	h := newBusyHost(protecting, 100)
	h.step()
	h.deaf = true
	h.until(func() bool { return h.set.Fence().Stage == incident.Stopping })
	h.set.settings.FenceEnabled = false
	h.restart()
	if h.run(time.Minute); h.suspended || h.fenced() {
		t.Errorf("suspended: %t, %+v", h.suspended, h.set.Fence())
	}
}

func TestASuspendedAgentThatIsFoundLateIsResumed(t *testing.T) {
	h := newBusyHost(protecting, 30)
	agent := h.host.Agent
	h.host.Agent, h.suspended = Agent{}, true
	h.run(time.Minute)
	h.host.Agent, h.host.Suspended = agent, true
	if h.run(5 * time.Second); h.suspended {
		t.Error("it is suspended")
	}
}
