package guard

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/snapshot"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

// withPausedBuild returns a host whose passes stall, just after its runaway was paused.
func withPausedBuild(t *testing.T) (*busyHost, *busyJob) {
	t.Helper()
	h := newBusyHost(defaults, 70)
	h.disks[work].passTakes = time.Hour
	j := h.start("runaway", work, 1, endless)
	if h.until(func() bool { return j.Paused }) > time.Minute {
		t.Fatal("it was not paused")
	}
	return h, j
}

func withPausedTest(t *testing.T) (*busyHost, *busyJob) {
	t.Helper()
	h := newBusyHost(defaults, 70)
	j := h.start("runaway", work, 0.5, endless)
	j.Command = rustwide.Test
	if h.until(func() bool { return j.emptied }) > 3*time.Minute {
		t.Fatal("it was not given up")
	}
	return h, j
}

func TestARunawayBuildHasItsResultAtOnce(t *testing.T) {
	for _, disk := range []int{work, boot} {
		h := newBusyHost(defaults, 30)
		j, innocent := h.start("runaway", disk, 1, endless), h.start("innocent", disk, 0.01, 1)
		h.until(func() bool { return j.Paused })
		if took := h.until(func() bool { return j.reported }); took > 2*time.Second || j.outcome != noSpace || !j.told {
			t.Errorf("%q after %s", j.outcome, took)
		}
		h.run(2 * time.Minute)
		if innocent.outcome != passed || innocent.pauses > 0 || h.acted() != 1 || h.disks[disk].leastRoom < 1 {
			t.Errorf("the other job %s; %d steps; %.1f%% was left", innocent.outcome, h.acted(), h.disks[disk].leastRoom)
		}
		if len(h.Stored) != 1 || len(h.Jobs) != 1 || !h.Jobs[0].Contained || !h.Jobs[0].GivenUp || h.Jobs[0].Cause != crater.CauseDiskFull || h.Last().Contained[0].State != incident.Ended {
			t.Errorf("got %+v", h.Stored)
		}
		if slices.ContainsFunc(h.Events, func(e incident.Event) bool { return e.Data.Stuck }) {
			t.Error("the disk was called stuck")
		}
	}
}

func TestJobsThatFitAreLeftAlone(t *testing.T) {
	for name, c := range map[string]struct{ percent, othersRate, rate, size float64 }{
		"6 of 30 GiB in one call":             {50, 0, endless, 20},
		"1.1 GiB of 3":                        {90, 0, 1, 3.7},
		"all but the floor":                   {30, 0, 4, 67.9},
		"less than is left, under the floor":  {98.2, 0, 0.05, 0.7},
		"slower than somebody else's writing": {90, 0.04, 0.02, 2.9},
	} {
		h := newBusyHost(defaults, c.percent)
		h.disks[work].othersRate = c.othersRate
		j := h.start("job", work, c.rate, c.size)
		if h.until(func() bool { return j.reported }); j.outcome != passed || h.acted() > 0 {
			t.Errorf("%s: %s, after %d steps", name, j.outcome, h.acted())
		}
	}
}

func TestABuildWaitsForAPruneAndGoesOn(t *testing.T) {
	h := newBusyHost(defaults, 40)
	h.disks[work].idle, h.disks[work].passTakes = 30, 50*time.Second
	j := h.start("large", work, 1, 50)
	if h.run(3 * time.Minute); j.outcome != passed || j.pauses != 1 || len(h.Jobs) > 0 || len(h.policy.jobs) > 0 {
		t.Errorf("%s after %d pauses; recorded %+v", j.outcome, j.pauses, h.Jobs)
	}
}

func TestAPassFromBeforeTheFloorOrThatFailedIsNoReasonToGiveUp(t *testing.T) {
	h := newBusyHost(defaults, 80)
	j := h.start("large", work, 1, 25)
	h.run(10 * time.Second) // passes find nothing
	h.disks[work].others, h.disks[work].idle, h.disks[work].passProblem = 60, 20, "docker did not answer"
	h.run(40 * time.Second)
	h.disks[work].passProblem = ""
	if h.run(time.Minute); j.outcome != passed {
		t.Errorf("it ended as %q", j.outcome)
	}
}

func TestAPassThatNeverEndsKeepsABuildWaitingAMinute(t *testing.T) {
	h, j := withPausedBuild(t)
	wantAbout(t, "it was given up", h.until(func() bool { return j.emptied }), patience-tick)
}

func TestAPassThatIsStillRemovingKeepsABuildWaiting(t *testing.T) {
	h, _ := withPausedBuild(t)
	for range 6 {
		h.run(30 * time.Second)
		h.take(h.policy.Of(resource).Removed(h.Now, incident.Action{Kind: incident.CrateFile}))
	}
	h.wantGivenUp(t)
}

func TestOfEqualWritersAsFewAsItTakesAreGivenUp(t *testing.T) {
	for _, disk := range []int{work, boot} {
		h := newBusyHost(defaults, 30)
		h.disks[disk].others = 70
		for i := range 8 {
			h.start(fmt.Sprint("equal", i), disk, 0.1, 4)
		}
		h.run(3 * time.Minute)
		h.wantGivenUp(t, "equal0")
		h.wantInService(t)
		if slices.ContainsFunc(h.started[1:], func(j *busyJob) bool { return j.outcome != passed }) || len(h.Jobs) != 1 || h.Jobs[0].Blame != crater.BlameHost {
			t.Errorf("recorded %+v", h.Jobs)
		}
	}
}

func TestTheJobThatHasTakenTheMostIsGivenUp(t *testing.T) {
	h := newBusyHost(defaults, 30)
	h.start("fast", work, 1, 30).lingers = true
	h.start("largest", work, 0.5, endless)
	h.run(2 * time.Minute)
	h.wantGivenUp(t, "largest")
}

func TestNoJobIsGivenUpForRoomThatEndedJobsAreAboutToFree(t *testing.T) {
	h := newBusyHost(defaults, 30)
	ended := h.start("ended", boot, endless, 50)
	ended.lingers = true
	j := h.start("fits", boot, 1, 30)
	h.until(func() bool { return j.Paused })
	ended.Command, ended.Paused = rustwide.NoCommand, false // its sandbox is slow to go
	h.run(5 * time.Second)
	h.exit(ended, passed)
	h.run(time.Minute)
	h.wantGivenUp(t)
}

func TestAJobBetweenCommandsDoesNotKeepARunawayWaiting(t *testing.T) {
	h := newBusyHost(defaults, 30)
	idle := h.start("idle", boot, endless, 40)
	idle.lingers, idle.Command = true, rustwide.NoCommand
	h.start("runaway", boot, 1, endless)
	h.run(55 * time.Second)
	if h.wantGivenUp(t, "runaway"); idle.pauses > 0 || asks[effect.PauseJob](h) != 1 {
		t.Error("a sandbox was paused between commands")
	}
}

func TestAJobThatFillsADiskInOneCallCostsNoOtherJobAndNoHost(t *testing.T) {
	for _, disk := range []int{work, boot} {
		for _, command := range []rustwide.Command{rustwide.Build, rustwide.Test} {
			h := newBusyHost(defaults, 30)
			innocent := h.start("innocent", disk, 0.01, 0.1)
			innocent.lingers = true
			h.run(20 * time.Second)
			j := h.start("allocates", disk, endless, endless)
			j.lingers, j.Command = true, command
			h.run(4 * time.Second)
			h.wantGivenUp(t, "allocates")
			if h.wantInService(t); h.room(disk) < 60 || innocent.Paused {
				t.Errorf("%.0f%% is free; the other job is paused: %t", h.room(disk), innocent.Paused)
			}
		}
	}
}

func TestATestIsPausedOnlyToBeGivenUp(t *testing.T) {
	h := newBusyHost(defaults, 40)
	h.disks[work].idle, h.disks[work].passTakes = 30, 42500*time.Millisecond
	fits := h.start("fits", work, 0.55, 50)
	fits.Command = rustwide.Test
	if h.run(3 * time.Minute); fits.outcome != passed || fits.pauses > 0 {
		t.Errorf("%s after %d pauses", fits.outcome, fits.pauses)
	}

	h, j := withPausedTest(t)
	h.run(time.Minute)
	h.restart()
	if h.run(time.Minute); !j.Paused || !j.told || h.room(work) < 25 {
		t.Errorf("paused: %t, told: %t, with %.0f%% free", j.Paused, j.told, h.room(work))
	}
	if h.run(4 * time.Minute); j.outcome != timedOut || len(h.Jobs) != 1 || h.Jobs[0].Cause != crater.CauseTimeout {
		t.Errorf("%s; recorded %+v", j.outcome, h.Jobs)
	}
	lines := slices.DeleteFunc(slices.Clone(h.asked), func(a timedEffect) bool { e, ok := a.Effect.(effect.EndJob); return !ok || e.Line == "" })
	if len(lines) != 1 {
		t.Errorf("it was told %d times, and each line puts its time-out off", len(lines))
	}
}

func TestATestIsNotLeftToFillTheDiskWhileAPassStalls(t *testing.T) {
	h := newBusyHost(defaults, 70)
	h.disks[work].passTakes = time.Hour
	j := h.start("runaway", work, 0.2, endless)
	j.Command = rustwide.Test
	if h.until(func() bool { return j.Paused || j.reported }); !j.Paused || h.room(work) == 0 || h.room(work) > 1 {
		t.Errorf("paused: %t, with %.1f%% free", j.Paused, h.room(work))
	}
}

func TestNoTestIsGivenUpOnAListingFromBeforeTheFloor(t *testing.T) {
	h := newBusyHost(defaults, 70)
	j := h.start("bystander", work, 0.2, endless)
	j.Command = rustwide.Test
	h.until(func() bool { return h.room(work) < 2.5 })
	h.blind = true
	if h.run(5 * time.Second); asks[effect.PauseJob](h) > 0 {
		t.Errorf("it was paused with %.1f%% free", h.room(work))
	}
}

func TestABuildWhoseLineIsNotSeenToArriveStaysPaused(t *testing.T) {
	h := newBusyHost(defaults, 70)
	j := h.start("runaway", work, 1, endless)
	j.deaf = true
	if h.run(6 * time.Minute); j.outcome != timedOut || len(h.Jobs) != 1 || h.Last().Contained[0].State != incident.TimedOut {
		t.Errorf("%s; %+v", j.outcome, h.Last().Contained)
	}
}

func TestAJobThatFillsBothDisksIsNeverResumed(t *testing.T) {
	h := newBusyHost(defaults, 30)
	j := h.start("runaway", work, 1, endless)
	j.rate[boot], j.size[boot], j.Command = 1, endless, rustwide.Test
	if h.run(7 * time.Minute); j.outcome != timedOut || len(h.Jobs) != 1 || asks[effect.ResumeJob](h) > 0 {
		t.Errorf("%s; recorded %+v", j.outcome, h.Jobs)
	}
}

func TestAPauseOutlivesItsDisksName(t *testing.T) {
	h, j := withPausedBuild(t)
	d := h.disks[work]
	d.Resource, d.Holds, h.pending = incident.ContainerdDisk, []incident.Resource{incident.ContainerdDisk}, nil
	d.others, j.size[work] = 10, j.taken[work]
	if h.run(5 * time.Second); j.outcome != passed {
		t.Errorf("paused: %t", j.Paused)
	}
}

func TestASandboxIsNeverLeftPausedBetweenCommands(t *testing.T) {
	h, j := withPausedBuild(t)
	j.Command, j.rate, j.lingers = rustwide.NoCommand, [2]float64{}, true
	if h.run(2 * time.Second); j.Paused {
		t.Error("it is paused")
	}
}

func TestAJobThatFailsAfterItWentOnIsOurs(t *testing.T) {
	for _, otherToolchainFirst := range []bool{false, true} {
		h, j := withPausedBuild(t)
		h.disks[work].others, j.size[work], j.lingers = 10, j.taken[work], true
		h.run(time.Minute)
		h.restart()
		if otherToolchainFirst {
			h.host.Exits = append(h.host.Exits, probes.Exit{Worker: string(j.Slot.Other()), At: h.Now, Failed: true})
		}
		h.host.Exits = append(h.host.Exits, probes.Exit{Worker: "worker-7-tc1", At: h.Now, Failed: true})
		h.run(15 * time.Minute)
		ours := len(h.Jobs) == 1 && h.Jobs[0].Contained && !h.Jobs[0].GivenUp && h.Jobs[0].Blame == crater.BlameHost && h.Jobs[0].Cause == crater.CauseTimeout
		if j.outcome != timedOut || ours == otherToolchainFirst {
			t.Errorf("%s; recorded %+v", j.outcome, h.Jobs)
		}
	}
}

func TestAJobThatWentOnAndOutlivesAFenceIsNotOurs(t *testing.T) {
	h, j := withPausedBuild(t)
	h.disks[work].others, j.size[work], j.lingers = 10, j.taken[work], true
	h.run(time.Minute)
	h.policy.fence.At = h.Now
	h.take(h.policy.AgentStopped(h.Now, ""))
	h.host.Exits = append(h.host.Exits, probes.Exit{Worker: string(j.Slot), At: h.Now.Add(time.Second), Failed: true})
	if h.run(time.Minute); len(h.Jobs) > 0 {
		t.Errorf("recorded %+v", h.Jobs)
	}
}

func TestOnlyAJobThatMightFitElsewhereIsTheHostsFault(t *testing.T) {
	for percent, want := range map[float64]crater.Blame{70: crater.BlameCrate, 85: crater.BlameHost} {
		h := newBusyHost(defaults, percent)
		h.start("runaway", work, 1, endless)
		if h.run(time.Minute); len(h.Jobs) != 1 || h.Jobs[0].Blame != want || h.Jobs[0].Crate != "runaway-1.0.0" {
			t.Errorf("from %.0f%%: %+v", percent, h.Jobs)
		}
	}
}

func TestAPausedSandboxThatCraterWillNotRemoveIsRemoved(t *testing.T) {
	h, j := withPausedTest(t)
	j.pausedAt, j.Created = h.Now.Add(time.Hour), h.Now.Add(time.Hour)
	wantAbout(t, "it was removed", h.until(func() bool { return len(h.jobs) == 0 }), commandLimit+patience-2*tick)

	h, _ = withPausedTest(t)
	h.host.Agent.Run = snapshot.Run{ID: "updated", Started: h.Now}
	if h.run(2 * time.Second); len(h.jobs) > 0 || len(h.Jobs) > 0 || h.Last().Contained[0].State != incident.Abandoned {
		t.Errorf("after an update of the agent: %+v", h.Last())
	}
}

func TestARestartAtAnyPointOfGivingUpInventsNoResult(t *testing.T) {
	for steps := range 8 {
		for _, keepsLedger := range []bool{true, false} {
			for _, tookEffect := range []bool{true, false} {
				h := newBusyHost(defaults, 70)
				j := h.start("runaway", work, 1, endless)
				h.until(func() bool { return asks[effect.PauseJob](h) > 0 })
				h.run(time.Duration(steps) * tick)
				for _, p := range h.pending {
					if e, ok := p.Effect.(effect.EndJob); ok && tookEffect {
						e.Kill = false // it died between the line and the kill
						h.end(e, j)
					}
					j.Paused = j.Paused || tookEffect && is[effect.PauseJob](p.Effect)
					j.pausedAt = h.Now
				}
				if h.restart(); !keepsLedger {
					h.policy = New(defaults.Settings, Saved{}, false)
				}
				h.run(6 * time.Minute)
				if j.outcome != noSpace && (keepsLedger || j.outcome != timedOut) || keepsLedger && len(h.Jobs) != 1 {
					t.Errorf("after %d steps, ledger %t, effect %t: %q, recorded %d times", steps, keepsLedger, tookEffect, j.outcome, len(h.Jobs))
				}
			}
		}
	}
}

func TestAPauseOfWhichNoRecordIsLeftIsNeverUndone(t *testing.T) {
	h, j := withPausedBuild(t)
	h.restart()
	h.policy = New(defaults.Settings, Saved{}, false)
	h.run(5 * time.Second)
	h.disks[work].others = 10
	if h.run(6 * time.Minute); j.outcome != timedOut || len(h.Jobs) != 1 {
		t.Errorf("%q; recorded %+v", j.outcome, h.Jobs)
	}
}

func TestATestThatWasLongPausedDoesNotGoOn(t *testing.T) {
	h, j := withPausedBuild(t)
	h.run(settleTime)
	j.Command, h.disks[work].others = rustwide.Test, 10
	if h.run(time.Minute); !j.Paused {
		t.Error("it went on")
	}
}

func TestSomebodyElsesPauseIsLeftAlone(t *testing.T) {
	h := newBusyHost(defaults, 30)
	j := h.start("job", work, 1, 10)
	h.run(5 * time.Second)
	j.Paused, j.pausedAt = true, h.Now
	if h.run(4 * time.Minute); !j.Paused || len(h.Stored) > 0 {
		t.Errorf("paused: %t; %+v", j.Paused, h.Stored)
	}
}

func TestAPauseThatFailedAndTookEffectIsFollowed(t *testing.T) {
	h := newBusyHost(defaults, 94)
	j := h.start("runaway", work, 0.5, endless)
	h.until(func() bool { return asks[effect.PauseJob](h) > 0 })
	h.pending = slices.DeleteFunc(h.pending, func(p pending) bool { return is[effect.PauseJob](p.Effect) })
	h.take(h.policy.JobPaused(h.Now, j.Sandbox, false, "no answer"))
	j.Paused, j.pausedAt, j.size, h.disks[work].others = true, h.Now, j.taken, 20
	if h.run(5 * time.Second); j.Paused {
		t.Error("it is forgotten")
	}
}

func TestNoJobIsGivenUpOnASizeFromBeforeItsPause(t *testing.T) {
	h := newBusyHost(defaults, 70)
	j := h.start("job", work, 1, endless)
	h.until(func() bool { return asks[effect.PauseJob](h) > 0 })
	h.blind = true
	h.run(5 * time.Second)
	h.host.JobsAt, h.host.Jobs[0].Paused = h.Now, j.Paused // it is listed, and its walk is slow
	h.run(20 * time.Second)
	h.wantGivenUp(t)
}

func TestInodesAreContainedToo(t *testing.T) {
	h := newFakeHost(defaults, 10)
	h.reading.Reading.Value.TotalInodes, h.reading.Reading.Value.FreeInodes = 1e6, 1.5e4
	h.reading.Growth = plan.Growth{Size: plan.Space{Inodes: 5e5}, Grown: plan.Space{Inodes: 2e5}}
	h.host.JobsAt = h.Now
	h.host.Jobs = []snapshot.Job{{Sandbox: "files", PID: 1, Running: true, Command: rustwide.Build, Uses: []snapshot.Use{{Growth: h.reading.Growth}}}}
	if h.step(); count[effect.PauseJob](h) != 1 || !h.set.Paused()[0].ByInodes {
		t.Errorf("got %+v", h.set.Paused())
	}
}

func TestAStepThatIsOffIsOnlyReported(t *testing.T) {
	for name, s := range map[string]setup{"a dry run": defaults.dry(), "contain off": defaults.without(effect.ToContain)} {
		for _, disk := range []int{work, boot} {
			for _, command := range []rustwide.Command{rustwide.Build, rustwide.Test} {
				h := newBusyHost(s, 50)
				j := h.start("runaway", disk, 0.5, endless)
				j.lingers, j.Command = true, command
				h.start("innocent", disk, 0.01, 0.5).lingers = true
				h.run(4 * time.Minute)
				in := h.Last()
				if h.acted() > 0 || len(h.Jobs) > 0 || len(in.Contained) != 1 || in.Contained[0].State != incident.WouldPause || !in.Contained[0].GivenUp || in.Fence.Stage != "" {
					t.Errorf("%s: %d steps, and %+v, %+v", name, h.acted(), in.Contained, in.Fence)
				}
			}
		}
	}
}

func TestADryRunCountsWhatAPruneWouldFree(t *testing.T) {
	h := newBusyHost(defaults.dry(), 50)
	h.disks[work].idle = 30
	h.start("fits once the disk is pruned", work, 1, 30).lingers = true
	if h.run(3 * time.Minute); len(h.Last().Contained) > 0 || h.Last().Fence.Stage != "" {
		t.Errorf("got %+v", h.Last())
	}
}

func TestTurningContainOffUndoesWhatCanBe(t *testing.T) {
	turnOff := func(h *busyHost) {
		h.setup = defaults.without(effect.ToContain)
		h.take(h.policy.StepsChanged(h.Now, false))
		h.run(time.Second)
	}
	h, build := withPausedBuild(t)
	build.rate = [2]float64{}
	h.step()
	if turnOff(h); build.Paused {
		t.Error("the build is still paused")
	}
	h, test := withPausedTest(t)
	h.step()
	if turnOff(h); !test.Paused {
		t.Error("a job whose files are gone went on")
	}
}
