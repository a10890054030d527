package guard

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/snapshot"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

// lastingFaults say how each fault begins, and how long the agent then has.
var lastingFaults = map[string]struct {
	begin func(*busyHost)
	cause crater.Cause
	after time.Duration
}{
	"a full workspace":  {func(h *busyHost) { h.disks[work].others = 100 }, crater.CauseDiskFull, 10 * time.Second},
	"a full boot disk":  {func(h *busyHost) { h.disks[boot].others = 100 }, crater.CauseDiskFull, 10 * time.Second},
	"a hidden file":     {func(h *busyHost) { h.disks[boot].hidden = 70 }, crater.CauseDiskFull, 10 * time.Second},
	"a read-only disk":  {func(h *busyHost) { h.disks[work].Write.State = probes.StateReadOnly }, crater.CauseHostFault, time.Second / 2},
	"I/O errors":        {func(h *busyHost) { h.disks[boot].Write.State = probes.StateBroken }, crater.CauseHostFault, time.Second / 2},
	"a hung disk":       {func(h *busyHost) { h.disks[work].Write.State = probes.StateHung }, crater.CauseHostFault, 90 * time.Second},
	"a dead engine":     {func(h *busyHost) { h.setEngine(probes.StateDown, "") }, crater.CauseDocker, 80 * time.Second},
	"a broken engine":   {func(h *busyHost) { h.setEngine(probes.StateOK, probes.StateBroken) }, crater.CauseDocker, 80 * time.Second},
	"an engine's quota": {func(h *busyHost) { h.setEngine(probes.StateOK, probes.StateFull) }, crater.CauseDiskFull, 80 * time.Second},
	"a hung engine":     {func(h *busyHost) { h.blind = true; h.setEngine(probes.StateHung, "") }, crater.CauseDocker, 10 * time.Minute},
	"an engine that died of its disk": {func(h *busyHost) {
		h.disks[boot].others, h.disks[boot].passProblem = 100, "docker is down"
		h.setEngine(probes.StateDown, "")
	}, crater.CauseDiskFull, 80 * time.Second},
}

func (h *busyHost) mend() {
	for _, d := range h.disks {
		d.others, d.hidden, d.passProblem, d.Write.State = 30, 0, "", probes.StateOK
	}
	h.blind = false
	h.setEngine(probes.StateOK, probes.StateOK)
}

func TestALastingFaultFencesTheHostUntilAnAgentRunsAgain(t *testing.T) {
	for name, f := range lastingFaults {
		h := newBusyHost(defaults, 30)
		f.begin(h)
		wantAbout(t, name+" fenced the host", h.until(h.fenced), f.after)
		h.mend()
		h.run(5 * time.Minute)
		h.restart()
		h.run(5 * time.Minute)
		if in := h.Last(); len(h.Stored) != 1 || in.State != incident.Open || in.Cause != f.cause || in.Severity != incident.Critical ||
			in.Fence.Stage != incident.Fenced || in.Summary == "" || asks[effect.StopAgent](h) != 1 {
			t.Errorf("%s: %+v", name, h.Stored)
		}
		h.host.Agent.Run = snapshot.Run{ID: "agent", Started: h.Now}
		if h.run(time.Minute); h.Last().State != incident.Resolved || h.Last().Fence.Stage != incident.Lifted || h.suspended || h.fenced() {
			t.Errorf("%s: afterwards %+v", name, h.Last())
		}
	}
}

func TestAPassingFaultFencesNothing(t *testing.T) {
	for name, f := range lastingFaults {
		t.Run(name, func(t *testing.T) {
			h := newBusyHost(defaults, 30)
			for range 3 {
				h.run(time.Minute)
				f.begin(h)
				h.run(f.after - tick)
				h.mend()
			}
			if h.run(time.Minute); h.holding {
				t.Error("jobs are held")
			}
			h.wantInService(t)
		})
	}
}

func TestNoFenceWithoutAnAgentOrLeave(t *testing.T) {
	for name, f := range lastingFaults {
		for i, s := range []setup{defaults, defaults.without(effect.ToFence), defaults.dry()} {
			h := newBusyHost(s, 30)
			if i == 0 {
				h.host.Agent.Run = snapshot.Run{}
			}
			f.begin(h)
			h.run(11 * time.Minute)
			if reported := h.Last().Fence.Stage == incident.WouldFence; h.acted() > 0 || reported != (i > 0) {
				t.Errorf("%s, %+v: %d steps, and %+v", name, s, h.acted(), h.Last())
			}
			if h.mend(); h.until(func() bool { return len(h.Open()) == 0 }) > time.Minute || asks[effect.ResumeAgent](h) > 0 {
				t.Errorf("%s, %+v: afterwards %+v", name, s, h.Last())
			}
		}
	}
}

func TestReadingsThatAreNoFaultOfTheHostFenceNothing(t *testing.T) {
	for _, state := range []probes.State{probes.StateDenied, probes.StateDown, probes.StateMissing, probes.StateFull} {
		h := newBusyHost(defaults, 30)
		h.disks[work].Write.State = state
		h.setEngine(probes.StateOK, probes.StateDown) // it refused the request
		h.host.Engines = append(h.host.Engines, snapshot.Engine{Answer: incident.Reading{Resource: incident.Containerd, State: probes.StateMissing}})
		if h.run(11 * time.Minute); h.acted() > 0 || h.holding {
			t.Errorf("%s: %+v", state, h.policy.Fence())
		}
	}
}

func TestADiskWithRoomForAJobIsNotFenced(t *testing.T) {
	h := newFakeHost(defaults, 0)
	h.reading.Reading.Value = probes.Disk{TotalBytes: 375 * gib, FreeBytes: 3 * gib}
	h.host.Agent = snapshot.Agent{Sought: true, Run: snapshot.Run{ID: "agent"}}
	if h.run(5 * time.Minute); count[effect.SuspendAgent](h) > 0 {
		t.Errorf("got %+v", h.set.Fence())
	}
}

func TestNewJobsWaitWhileTheEngineFails(t *testing.T) {
	h := newBusyHost(defaults, 30)
	h.setEngine(probes.StateDown, "")
	for h.step(); !h.fenced(); h.step() {
		if !h.holding {
			t.Fatal("they do not")
		}
	}
}

func TestAHoldOutlastsItsLimitBesideASuspendedAgent(t *testing.T) {
	h := newBusyHost(defaults, 96)
	h.run(defaults.HoldLimit - 2*time.Second)
	h.disks[work].others = 100
	for h.step(); !h.fenced(); h.step() {
		if !h.holding {
			t.Fatal("it ended before the agent")
		}
	}
}

func TestAWriterThatTakesAllThatIsFreedFencesTheHostAndLosesNoJob(t *testing.T) {
	for _, size := range []float64{0.01, 0.4} {
		h := newBusyHost(defaults, 80)
		h.disks[work].othersRate = 1
		for i := range 8 {
			h.start(fmt.Sprint("job", i), work, 0.05, size).lingers = true
		}
		h.until(func() bool { return h.suspended })
		if h.room(work) == 0 || h.until(h.fenced) > longestSuspension || slices.ContainsFunc(h.started, func(j *busyJob) bool { return j.reported }) {
			t.Errorf("jobs of %g%%: %+v, after %d suspensions", size, h.policy.Fence(), asks[effect.SuspendAgent](h))
		}
		if size < 0.1 {
			h.wantGivenUp(t)
		}
	}
}

func TestAWriterThatHasStoppedFencesNoHostThatItsJobsEndWouldCure(t *testing.T) {
	h := newBusyHost(defaults, 50)
	for i := range 2 {
		h.start(fmt.Sprint("job", i), work, 1, 2).lingers = true
	}
	h.run(30 * time.Second)
	h.disks[work].others += h.room(work)
	h.run(8 * time.Second)
	h.wantGivenUp(t) // it may yet pass
	h.run(2 * time.Minute)
	h.wantGivenUp(t, "job0")
	h.wantInService(t)
}

func TestAWriterBesideMuchOfCratersDataIsNoProof(t *testing.T) {
	h := newBusyHost(defaults, 50)
	idle := h.start("between commands", work, endless, 20)
	idle.lingers, idle.Command = true, rustwide.NoCommand
	h.run(30 * time.Second)
	h.disks[work].idle, h.disks[work].passTakes, h.disks[work].othersRate = 5, 5*time.Second, endless
	h.run(2 * time.Minute)
	h.wantInService(t)
}

func TestACheckoutThatOverfillsTheWorkspaceIsReportedAndFreed(t *testing.T) {
	for _, percent := range []float64{30, 97} {
		h := newBusyHost(defaults, percent)
		h.start("innocent", work, 0.1, 0.5).lingers = true
		h.run(20 * time.Second)
		for range 6 { // one attempt on the first toolchain, and five on the second
			h.disks[work].loose = h.room(work)
			if took := h.until(func() bool { return h.room(work) > 1 }); took > 3*time.Second {
				t.Errorf("from %.0f%%: it was freed after %s", percent, took)
			}
		}
		h.run(time.Minute)
		h.wantGivenUp(t)
		h.wantInService(t)
	}
}

func TestCratersOwnDataNeverFencesTheHost(t *testing.T) {
	for name, begin := range map[string]func(*busyHost){
		"a pass that cannot finish":   func(h *busyHost) { h.disks[boot].idle, h.disks[boot].passProblem = 70, "docker did not answer" },
		"a slow pass":                 func(h *busyHost) { h.disks[boot].idle, h.disks[boot].passTakes = 70, 2*time.Minute },
		"a cargo that keeps its lock": func(h *busyHost) { h.disks[work].idle, h.disks[work].passTakes = 70, 4*time.Minute },
		"a test's files that no walk finds": func(h *busyHost) {
			j := h.start("hides", boot, endless, endless)
			j.unseen, j.lingers, j.Command = true, true, rustwide.Test
			h.setEngine(probes.StateOK, probes.StateFull)
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := newBusyHost(defaults, 30)
			begin(h)
			h.run(longestSuspension + time.Second)
			h.wantInService(t)
			h.run(5 * time.Minute)
			h.wantInService(t)
		})
	}
}

func TestABuildWhoseFilesNoWalkFindsIsGivenUp(t *testing.T) {
	h := newBusyHost(defaults, 30)
	j := h.start("hides", boot, endless, endless)
	j.unseen, j.lingers = true, true
	h.run(20 * time.Second)
	h.wantGivenUp(t, "hides")
	h.wantInService(t)
}

func TestHiddenSpaceFencesOnceTheJobsThatMayHoldItAreGone(t *testing.T) {
	h := newBusyHost(defaults, 30)
	j := h.start("suspect", work, 0, 0)
	j.lingers = true
	h.step()
	h.disks[boot].hidden = 70
	h.run(3 * time.Minute)
	h.wantInService(t)
	h.start("later", work, 0, 0).lingers, j.lingers = true, false
	if h.run(2 * time.Second); !h.fenced() {
		t.Errorf("got %+v", h.policy.Fence())
	}
}

func TestOnlyWholeCensusesOfTheSameFaultProveThatSpaceIsHidden(t *testing.T) {
	h := newBusyHost(defaults, 30)
	h.disks[work].hidden, h.stalled = 70, true
	h.run(15 * time.Second)
	whole, early := h.census(work, h.Now), h.census(work, h.Now.Add(-time.Minute))
	early.Others = space(100)
	for _, census := range []snapshot.Census{early, {Began: h.Now}, {Began: h.Now}, whole} {
		h.pending = nil
		h.policy.Of(resource).CensusDone(h.Now, census)
		if h.run(time.Second); asks[effect.StopAgent](h) > 0 {
			t.Fatalf("%+v fenced it", census)
		}
	}
	h.pending = nil
	h.policy.Of(resource).CensusDone(h.Now, whole)
	if h.run(time.Second); asks[effect.StopAgent](h) != 1 {
		t.Error("two whole ones did not")
	}
}

func TestASuspensionNeverKeepsTheAgentFromRemovingSandboxes(t *testing.T) {
	h := newBusyHost(defaults, 30)
	h.stalled = true // no census comes in
	for i := range 5 {
		h.start(fmt.Sprint("job", i), boot, endless, 14)
	}
	if h.run(time.Second); len(h.jobs) > 0 || h.suspended {
		t.Errorf("%d sandboxes are left", len(h.jobs))
	}
}

func TestCratersPurgeIsNotSuspended(t *testing.T) {
	h := newBusyHost(defaults, 90)
	g := h.policy.Of(resource)
	h.take(g.SawPurge(h.Now, crater.Purge{Stage: crater.PurgeDeleting, At: h.Now}))
	g.purge.lowest, h.disks[work].others = disk(100), 100
	if h.run(5 * time.Second); h.acted() > 0 {
		t.Errorf("got %+v", h.policy.Fence())
	}
}

func TestARestartAtAnyPointOfAFenceIsResolved(t *testing.T) {
	for _, stage := range []incident.FenceStage{incident.Suspended, incident.Stopping} {
		for _, mended := range []bool{false, true} {
			h := newBusyHost(defaults, 100)
			h.until(func() bool { return h.policy.Fence().Stage == stage })
			if mended {
				h.mend()
			}
			h.restart()
			if h.run(15 * time.Second); h.suspended || h.fenced() != (stage == incident.Stopping || !mended) || !mended && asks[effect.ResumeAgent](h) > 0 {
				t.Errorf("at %s, mended: %t: suspended: %t, %+v", stage, mended, h.suspended, h.policy.Fence())
			}
		}
	}
}

func TestAStopOfTheDaemonLeavesNoAgentSuspended(t *testing.T) {
	h := newBusyHost(defaults, 100)
	if h.take(h.policy.Stop(h.Now)); asks[effect.SuspendAgent](h) != 1 || h.suspended {
		t.Errorf("got %v", h.asked)
	}
}

func TestAnAgentThatReturnsToTheSameFaultIsStoppedAgain(t *testing.T) {
	h := newBusyHost(defaults, 100)
	h.until(h.fenced)
	h.host.Agent.Run = snapshot.Run{ID: "agent", Started: h.Now}
	if h.run(time.Second); asks[effect.StopAgent](h) != 2 || len(h.Stored) != 1 {
		t.Errorf("got %+v", h.Stored)
	}
}

func TestAMomentOfRoomDoesNotEndASuspension(t *testing.T) {
	h := newBusyHost(defaults, 100)
	h.run(time.Second)
	h.disks[work].others, h.disks[work].othersRate = 98, 2
	if h.run(15 * time.Second); !h.fenced() || asks[effect.ResumeAgent](h) > 0 {
		t.Errorf("got %+v", h.policy.Fence())
	}
}

func TestAnEngineThatDoesItsWorkIsNotFenced(t *testing.T) {
	for _, c := range [][2]probes.State{{probes.StateHung, ""}, {probes.StateOK, probes.StateHung}, {probes.StateOK, probes.StateBroken}} {
		h := newBusyHost(defaults, 30)
		h.setEngine(c[0], c[1])
		for range 12 {
			h.host.SandboxAt = h.Now
			h.run(time.Minute)
		}
		if h.acted() > 0 {
			t.Errorf("%v: %+v", c, h.policy.Fence())
		}
	}
}

func TestTurningTheFenceOffCallsOffAStop(t *testing.T) {
	h := newBusyHost(defaults, 100)
	h.until(func() bool { return h.policy.Fence().Stage == incident.Stopping })
	h.setup = defaults.without(effect.ToFence)
	h.restart()
	if h.run(time.Minute); h.suspended || h.fenced() {
		t.Errorf("suspended: %t, %+v", h.suspended, h.policy.Fence())
	}
}

func TestASuspensionOfWhichNoRecordIsLeftIsUndoneOnlyWithLeave(t *testing.T) {
	for _, s := range []setup{defaults, defaults.dry(), defaults.without(effect.ToFence)} {
		h := newBusyHost(s, 30)
		agent := h.host.Agent.Run
		h.host.Agent.Run, h.suspended = snapshot.Run{}, true
		h.restart()
		h.run(time.Minute) // Docker is slow to show it
		h.host.Agent.Run = agent
		if h.run(5 * time.Second); h.suspended == s.allows(effect.ToFence) {
			t.Errorf("%+v: suspended is %t", s, h.suspended)
		}
	}
}

func TestADryRunUndoesTheDaemonsOwnSuspension(t *testing.T) {
	h := newBusyHost(defaults, 100)
	h.setup = defaults.dry()
	h.restart()
	if h.run(time.Minute); h.suspended || h.fenced() {
		t.Errorf("suspended: %t, %+v", h.suspended, h.policy.Fence())
	}
}

func TestAnEngineThatAnswersButMakesNoContainerFencesTheHost(t *testing.T) {
	for write, after := range map[probes.State]time.Duration{probes.StateHung: 10 * time.Minute, probes.StateFull: 80 * time.Second} {
		h := newBusyHost(defaults, 30)
		h.unread[boot] = true
		h.setEngine(probes.StateOK, write)
		h.run(after - tick)
		h.wantInService(t)
		if h.run(time.Second); !h.fenced() || h.Last().Resource != incident.DockerEngine {
			t.Errorf("%s: %+v", write, h.Last())
		}
	}
}
