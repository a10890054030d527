package guard

import (
	"cmp"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

// This file has the cases in which what the policy is shown lags behind the host, or a step fails.

func eachSlowHost(t *testing.T, test func(*testing.T, *busyHost)) {
	for _, lookEvery := range []time.Duration{0, time.Second, 3 * time.Second} {
		for _, stepTakes := range []time.Duration{0, 2 * time.Second} {
			t.Run(fmt.Sprint(lookEvery, "/", stepTakes), func(t *testing.T) {
				h := newBusyHost(defaults, 90)
				h.lookEvery, h.stepTakes = lookEvery, stepTakes
				test(t, h)
			})
		}
	}
}

func (h *busyHost) wantSteps(t *testing.T, pauses, ends, resumes int) {
	t.Helper()
	if got := [3]int{asks[effect.PauseJob](h), asks[effect.EndJob](h), asks[effect.ResumeJob](h)}; got != [3]int{pauses, ends, resumes} {
		t.Errorf("%v pauses, ends and resumes; want %d, %d and %d", got, pauses, ends, resumes)
	}
}

func (h *busyHost) actions(kind incident.Kind) (n int) {
	for _, a := range h.Actions {
		if a.Kind == kind {
			n++
		}
	}
	return n
}

func TestOnASlowHostEachStepIsTakenOnce(t *testing.T) {
	for _, command := range []rustwide.Command{rustwide.Build, rustwide.Test} {
		eachSlowHost(t, func(t *testing.T, h *busyHost) {
			j := h.start("runaway", work, 0.1, endless)
			j.Command = command
			h.until(func() bool { return j.reported })
			h.run(5 * time.Second)
			h.wantSteps(t, 1, 1, 0)
			if len(h.Jobs) != 1 || h.actions(incident.PauseJob) != 1 || h.actions(incident.EndJob) != 1 || asks[effect.ExpectFailure](h) != 1 {
				t.Errorf("%s: recorded %+v and %+v", command, h.Jobs, h.Actions)
			}
		})
	}
}

func TestOnASlowHostOneJobsSpaceIsEnough(t *testing.T) {
	eachSlowHost(t, func(t *testing.T, h *busyHost) {
		h.start("larger", work, 0.06, 6)
		smaller := h.start("smaller", work, 0.05, 5)
		h.until(func() bool { return smaller.reported })
		h.run(15 * time.Second)
		h.wantSteps(t, 2, 1, 1)
		if len(h.Jobs) != 1 || smaller.outcome != passed || len(h.policy.jobs) > 0 {
			t.Errorf("recorded %+v; the smaller %s", h.Jobs, smaller.outcome)
		}
	})
}

func TestOnASlowHostAFenceStopsTheAgentOnce(t *testing.T) {
	eachSlowHost(t, func(t *testing.T, h *busyHost) {
		h.disks[work].others = 100
		h.until(h.fenced)
		h.start("left running", work, endless, endless).lingers = true
		h.disks[work].others = 90
		if h.run(time.Minute); asks[effect.StopAgent](h) != 1 || asks[effect.SuspendAgent](h) != 1 || asks[effect.PauseJob](h) > 0 {
			t.Errorf("%d steps", h.acted())
		}
	})
}

// crowd starts a job that at once takes all but 1.5% of the workspace.
func crowd(h *busyHost, command rustwide.Command) *busyJob {
	j := h.start("job", work, endless, h.room(work)-1.5)
	j.Command, j.lingers = command, true
	return j
}

func TestATestIsGivenUpOnlyForWhatJobsWrote(t *testing.T) {
	h := newBusyHost(defaults, 50)
	j := h.start("test", work, endless, 5)
	j.Command, j.lingers = rustwide.Test, true
	h.run(15 * time.Second)
	h.disks[work].others += h.room(work) - 0.5
	h.run(2 * time.Minute)
	h.wantSteps(t, 0, 0, 0)
}

func TestATestThatFillsTheDiskAtOnceWaitsForAPassThatFreesIt(t *testing.T) {
	h := newBusyHost(defaults, 30)
	h.disks[work].idle, h.disks[work].passTakes = 40, 2*tick
	j := h.start("test", work, endless, 29.5)
	j.Command, j.lingers = rustwide.Test, true
	h.run(10 * time.Second)
	h.wantSteps(t, 0, 0, 0)
}

func TestNoJobIsGivenUpOnAReadingFromBeforeThePassEnded(t *testing.T) {
	h := newBusyHost(defaults, 50)
	h.disks[work].passTakes = time.Hour
	j := crowd(h, rustwide.Build)
	h.run(5 * time.Second)
	g, old := h.policy.Of(resource), h.snapshot()
	g.taskBegan, h.Now = h.Now, h.Now.Add(tick)
	h.take(g.PruneDone(h.Now, PruneResult{After: disk(60), Removed: true}))
	if h.take(h.policy.Decide(h.Now, old)); !j.Paused || asks[effect.EndJob](h) > 0 {
		t.Errorf("paused: %t, and given up", j.Paused)
	}
}

func TestAJobThatWentOnToAnotherCommandIsNotGivenUpForTheLast(t *testing.T) {
	for _, command := range []rustwide.Command{rustwide.Build, rustwide.Test} {
		h := newBusyHost(defaults, 50)
		h.lookEvery = 2 * time.Second
		j := crowd(h, command)
		h.until(func() bool { return asks[effect.PauseJob](h) > 0 })
		j.Command = rustwide.NoCommand
		h.run(5 * time.Second)
		if h.wantSteps(t, 1, 0, 0); len(h.policy.jobs) > 0 || len(h.Last().Contained) > 0 || h.actions(incident.PauseJob) > 0 {
			t.Errorf("%s: got %+v", command, h.Last())
		}
	}
}

func TestAPauseThatFailsIsTriedAgainOnlyAfterAMoment(t *testing.T) {
	h := newBusyHost(defaults, 50)
	h.refuses = is[effect.PauseJob]
	crowd(h, rustwide.Build)
	if h.run(6 * time.Second); asks[effect.PauseJob](h) < 2 || asks[effect.PauseJob](h) > 6 || asks[effect.EndJob](h) > 0 || len(h.Last().Contained)+len(h.Jobs) > 0 {
		t.Errorf("%d pauses; %+v", asks[effect.PauseJob](h), h.Last())
	}
}

func TestAStepThatFailsIsTriedAgain(t *testing.T) {
	for name, c := range map[string]struct {
		step  func(effect.Effect) bool
		begin func(*busyHost, *busyJob)
		done  func(*busyHost, *busyJob) bool
	}{
		"resume": {is[effect.ResumeJob], func(h *busyHost, j *busyJob) { h.disks[work].others, j.rate = 10, [2]float64{} }, func(_ *busyHost, j *busyJob) bool { return !j.Paused }},
		"remove": {is[effect.RemoveJob], func(h *busyHost, _ *busyJob) { h.host.Agent.Started = h.Now }, func(h *busyHost, _ *busyJob) bool { return len(h.jobs) == 0 }},
		"kill":   {is[effect.EndJob], func(h *busyHost, _ *busyJob) { h.run(patience) }, func(_ *busyHost, j *busyJob) bool { return j.outcome == noSpace }},
		"stop":   {is[effect.StopAgent], func(h *busyHost, _ *busyJob) { h.disks[boot].Write.State = probes.StateBroken }, func(h *busyHost, _ *busyJob) bool { return h.fenced() }},
	} {
		h, j := withPausedBuild(t)
		h.refuses = c.step
		c.begin(h, j)
		h.run(8 * time.Second)
		tries := len(slices.DeleteFunc(slices.Clone(h.asked), func(a timedEffect) bool { return !c.step(a.Effect) }))
		if tries < 2 || tries > 9 || c.done(h, j) {
			t.Errorf("%s: %d tries", name, tries)
		}
		if h.refuses = nil; h.until(func() bool { return c.done(h, j) }) > 6*time.Second {
			t.Errorf("%s: it was not tried again", name)
		}
	}
}

func TestAJobIsPausedAgainOnceItHasGoneOn(t *testing.T) {
	h, j := withPausedBuild(t)
	other := h.start("other", boot, endless, 68.5)
	h.disks[boot].passTakes, other.lingers = time.Hour, true
	h.run(2 * time.Second)
	h.disks[work].others, h.disks[boot].others = 60, 10
	h.until(func() bool { return !j.Paused && !other.Paused })
	if h.step(); len(h.policy.Paused()) > 0 {
		t.Errorf("got %+v", h.policy.Paused())
	}
	h.until(func() bool { return j.reported })
	h.exit(other, noSpace)
	if h.run(2 * time.Second); j.pauses != 2 || len(h.Jobs) != 2 {
		t.Errorf("%d pauses; recorded %+v", j.pauses, h.Jobs)
	}
}

func TestAJobThatSomebodyElseLetsGoOnIsStillFollowed(t *testing.T) {
	h, j := withPausedBuild(t)
	h.step()
	j.Paused, j.rate, j.lingers, h.disks[work].others = false, [2]float64{}, true, 10
	if h.run(2 * time.Second); h.Last().Contained[0].State != incident.Paused {
		t.Error("`docker rm -f` would be taken for that")
	}
	if h.run(2 * time.Second); h.Last().Contained[0].State != incident.Resumed {
		t.Errorf("got %+v", h.Last().Contained)
	}
}

func TestAnEarlierFailureInASlotIsNotOurs(t *testing.T) {
	h := newBusyHost(defaults, 70)
	h.host.Exits = []probes.Exit{{Worker: "worker-0-tc1", At: h.Now, Failed: true}}
	h.disks[work].others, h.disks[work].idle, h.disks[work].passTakes = 40, 30, 50*time.Second
	j := h.start("large", work, 1, 50)
	if h.run(2 * time.Minute); j.pauses != 1 || len(h.Jobs) > 0 {
		t.Errorf("%d pauses; recorded %+v", j.pauses, h.Jobs)
	}
}

func TestAJobBesideOtherLargeOnesMightFitAlone(t *testing.T) {
	h := newBusyHost(defaults, 10)
	h.start("large", work, endless, 35).lingers = true
	h.start("larger", work, 2, endless)
	if h.run(time.Minute); len(h.Jobs) != 1 || h.Jobs[0].Blame != crater.BlameHost {
		t.Errorf("got %+v", h.Jobs)
	}
}

func TestAPausedTestsSpaceIsFreedAgainWhileItHoldsAny(t *testing.T) {
	h, j := withPausedTest(t)
	h.run(5 * time.Second)
	j.taken[work] = 20 // a file that was open when the pass unlinked it
	if h.run(3 * time.Second); j.taken[work] > 0 || h.actions(incident.EndJob) != 1 {
		t.Errorf("it holds %g%%", j.taken[work])
	}
}

func TestAPausedTestKeepsNoOtherRunawayWaiting(t *testing.T) {
	h, _ := withPausedTest(t)
	h.jobs[0].unseen = true
	h.start("second", work, 1, endless)
	h.run(40 * time.Second)
	h.wantGivenUp(t, "runaway", "second")
}

func TestAPauseOfTheLastReleaseIsTakenUp(t *testing.T) {
	for _, emptied := range []bool{false, true} {
		h := newBusyHost(defaults, 30)
		j := h.start("job", work, 0, 0)
		j.Paused, j.pausedAt, j.lingers = true, h.Now, true
		record := incident.Containment{State: incident.Paused, At: h.Now, Sandbox: j.Sandbox, Emptied: emptied}
		h.policy = New(defaults.Settings, Saved{Disks: map[incident.Resource]savedGuard{resource: {Paused: []*containment{{Record: record, Confirmed: true}}}}}, false)
		if h.run(5 * time.Second); j.Paused != emptied {
			t.Errorf("emptied: %t, paused: %t", emptied, j.Paused)
		}
	}
}

func TestAHoldThatIsOffIsReportedOnce(t *testing.T) {
	h := newBusyHost(defaults.without(effect.ToHold), 96)
	if h.run(time.Minute); h.holding || h.actions(incident.HoldJobs) != 1 || h.Last().Holding {
		t.Errorf("holding: %t; %+v", h.holding, h.Actions)
	}
}

func TestAStuckDiskIsToldThoughItsSurveyHangs(t *testing.T) {
	h := newFakeHost(defaults, 90)
	h.ends = neverEnds[effect.Survey]
	if took := h.until(func() bool { return h.Last().Stuck }); took > 2*patience {
		t.Errorf("after %s", took)
	}
	h.fill(30)
	if took := h.until(func() bool { return len(h.Open()) == 0 }); took > patience {
		t.Errorf("it resolved after %s", took)
	}
}

func TestNoSecondJobIsGivenUpWhileTheFirstGivesUpItsSpace(t *testing.T) {
	for name, delay := range map[string]func(*busyHost, *busyJob){
		"its file is open": func(h *busyHost, j *busyJob) {
			held := j.taken
			h.step()
			h.disks[work].idle, j.taken = 0, held
		},
		"the engine did not answer": func(h *busyHost, j *busyJob) {
			h.pending = slices.DeleteFunc(h.pending, func(p pending) bool { return is[effect.EndJob](p.Effect) })
			h.take(h.policy.JobEnded(h.Now, j.Sandbox, EndResult{Problem: "no answer"}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := newBusyHost(defaults, 70)
			test := h.start("test", work, 0.4, endless)
			test.Command = rustwide.Test
			h.start("build", work, 0.1, 7)
			h.until(func() bool { return asks[effect.EndJob](h) > 0 })
			delay(h, test)
			if h.run(time.Minute); !test.told {
				t.Error("it was not told")
			}
			h.wantGivenUp(t, "test")
		})
	}
}

func TestBuildsDoNotWaitForGoodBesideALargerTestThatWritesNoMore(t *testing.T) {
	h := newBusyHost(defaults, 60)
	h.disks[work].passTakes = 20 * time.Second
	test := h.start("test", work, endless, 30)
	test.Command, test.lingers = rustwide.Test, true
	build := h.start("build", work, 0.2, 9)
	if h.run(3 * time.Minute); build.outcome != passed {
		t.Errorf("it ended as %q", build.outcome)
	}
}

func TestATestThatIsFoundPausedBetweenCommandsGoesOn(t *testing.T) {
	h := newBusyHost(defaults, 50)
	j := crowd(h, rustwide.Test)
	h.until(func() bool { return j.Paused })
	h.pending, j.Command = nil, rustwide.NoCommand
	h.restart()
	if h.run(5 * time.Second); j.Paused || j.emptied || h.Last().Contained[0].GivenUp {
		t.Errorf("paused: %t, emptied: %t", j.Paused, j.emptied)
	}
}

func TestAPauseOutlivesAnEngineThatIsSlowToDescribeItsSandbox(t *testing.T) {
	h, j := withPausedBuild(t)
	h.restart()
	j.PID, j.Command = 0, rustwide.NoCommand
	if h.run(20 * time.Second); !j.Paused || len(h.Jobs) > 0 {
		t.Errorf("paused: %t; recorded %+v", j.Paused, h.Jobs)
	}
}

func TestAJobThatIsOnlySaidToBeGivenUpMayStillHoldHiddenSpace(t *testing.T) {
	h := newBusyHost(defaults.without(effect.ToContain), 30)
	j := h.start("hides", boot, endless, endless)
	j.unseen, j.lingers = true, true
	h.run(2 * time.Minute)
	h.wantInService(t)
}

func TestAPauseThatIsOnlyReportedEndsWithNoStep(t *testing.T) {
	h := newBusyHost(defaults.dry(), 50)
	h.disks[work].passTakes = time.Hour
	crowd(h, rustwide.Build)
	h.run(5 * time.Second)
	h.disks[work].others = 10
	if h.run(time.Second); len(h.policy.jobs) > 0 || asks[effect.ResumeJob](h) > 0 || h.Last().Contained[0].State != incident.WouldPause {
		t.Errorf("got %+v", h.Last().Contained)
	}
}

func TestBuildsWaitOutWhatSomethingElseFills(t *testing.T) {
	for _, lasts := range []time.Duration{8 * time.Second, 2 * time.Minute} {
		h := newBusyHost(defaults, 50)
		build, elsewhere, test := h.start("build", work, 0.001, 0.03), h.start("elsewhere", boot, 0.001, 0.03), h.start("test", work, 0, 0)
		test.Command, test.lingers = rustwide.Test, true
		h.run(5 * time.Second)
		h.disks[work].loose = h.room(work) - 0.5
		h.run(time.Second)
		if !build.Paused || elsewhere.Paused || test.Paused {
			t.Errorf("paused: %t, %t and %t", build.Paused, elsewhere.Paused, test.Paused)
		}
		if h.run(lasts); build.Paused != (lasts < longestSuspension) {
			t.Errorf("after %s: paused is %t", lasts, build.Paused)
		}
		h.disks[work].loose = 0
		if h.run(time.Minute); build.outcome != passed || build.pauses != 1 {
			t.Errorf("%q after %d pauses", build.outcome, build.pauses)
		}
	}
}

func TestAJobThatIsGivenUpAndKeepsItsSpaceDelaysTheNextOnlyBriefly(t *testing.T) {
	h := newBusyHost(defaults, 70)
	test := h.start("test", work, 0.4, endless)
	test.Command = rustwide.Test
	h.start("build", work, 0.1, endless)
	h.until(func() bool { return asks[effect.EndJob](h) > 0 })
	h.refuses = func(e effect.Effect) bool { return sandboxOf(e) == "test" } // its files cannot be deleted
	if h.run(settleTime + 5*time.Second); h.started[1].outcome != noSpace {
		t.Errorf("the build ended as %q", h.started[1].outcome)
	}
}

func TestAJobWhoseSpaceIsFreeDelaysNoOther(t *testing.T) {
	h, _ := withPausedTest(t)
	h.run(time.Second)
	h.start("second", work, endless, 29).lingers = true
	h.run(4 * time.Second)
	h.wantGivenUp(t, "runaway", "second")
}

func TestNoJobIsGivenUpWhileOneThatIsHasNotBeenTold(t *testing.T) {
	h := newBusyHost(defaults, 70)
	h.stepTakes = 15 * time.Second
	h.start("larger", work, endless, 15).lingers = true
	h.start("smaller", work, endless, 13.5).lingers = true
	h.run(time.Minute)
	h.wantGivenUp(t, "larger")
}

func TestOnlyAJobThatIsPausedAndAtRestIsEnded(t *testing.T) {
	for name, disturb := range map[string]func(*busyHost, *busyJob){
		"it is being resumed": func(h *busyHost, _ *busyJob) {
			h.stepTakes = time.Hour
			h.take(h.policy.ResumeJobs(h.Now))
		},
		"somebody has unpaused it": func(_ *busyHost, j *busyJob) { j.Paused, j.rate = false, [2]float64{} },
	} {
		h, j := withPausedBuild(t)
		h.run(time.Second)
		disturb(h, j)
		h.disks[work].passTakes = 0
		h.prune(work)
		h.pending = slices.DeleteFunc(h.pending, func(p pending) bool { return is[effect.Prune](p.Effect) })
		if h.run(2 * time.Second); asks[effect.EndJob](h) > 0 || h.policy.jobs[0].GivenUp {
			t.Errorf("%s: it was given up", name)
		}
	}
}

func TestATestThatFillsTheDiskAtOnceIsNotGivenUpAtFirstSight(t *testing.T) {
	h := newBusyHost(defaults, 30)
	h.disks[work].idle, h.disks[work].passTakes = 60, 3*tick
	j := h.start("test", work, endless, 9.5)
	j.Command, j.lingers = rustwide.Test, true
	h.step()
	h.pending = slices.DeleteFunc(h.pending, func(p pending) bool { return is[effect.TakeCensus](p.Effect) })
	h.run(5 * time.Second)
	h.wantSteps(t, 0, 0, 0)
}

func TestBuildsAreShelteredOnlyFromWhatNoJobFills(t *testing.T) {
	h := newBusyHost(defaults, 50)
	bystander := h.start("bystander", work, endless, 0.01)
	bystander.lingers = true
	h.run(time.Second)
	h.start("hog", work, endless, 49.5).lingers = true
	if h.run(5 * time.Second); bystander.pauses > 0 {
		t.Error("it was paused beside a job that fills the disk")
	}

	for name, wait := range map[string]func(*busyHost){
		"the disk has long been full": func(h *busyHost) { h.run(time.Minute) },
		"there is room again":         func(h *busyHost) { h.disks[work].loose -= 5; h.step() },
	} {
		h = newBusyHost(defaults, 50)
		h.disks[work].loose = 49.5
		h.run(2 * time.Second)
		wait(h)
		late := h.start("late", work, endless, 0.001)
		late.lingers, h.disks[work].othersRate = true, 0.01
		if h.run(2 * time.Second); late.pauses > 0 {
			t.Errorf("%s: it was paused", name)
		}
	}
}

func TestAPauseForOneDiskIsNoReasonToPauseForAnother(t *testing.T) {
	h, j := withPausedBuild(t)
	other := h.start("other", boot, endless, 5)
	other.lingers = true
	h.run(15 * time.Second)
	h.disks[boot].loose = h.room(boot) - 1.5
	if h.run(5 * time.Second); other.pauses > 0 {
		t.Error("a job was paused for what is no job's")
	}
	h.disks[boot].loose, h.disks[work].others, j.rate = 64.5, 10, [2]float64{}
	if h.run(2 * time.Second); j.Paused {
		t.Error("a job waits for a disk that it does not use")
	}
}

func TestOnlyBuildsThatWaitAreLetGoOnAtAStop(t *testing.T) {
	for name, c := range map[string]containment{
		"given up":       {GivenUp: true},
		"with no record": {NoResume: true},
		"in a step":      {busy: true},
		"gone on":        {Record: incident.Containment{State: incident.Resumed}},
	} {
		c.Record.State = cmp.Or(c.Record.State, incident.Paused)
		if effects := New(defaults.Settings, Saved{Jobs: []*containment{&c}}, false).ResumeJobs(time.Unix(1, 0)); len(effects) > 0 {
			t.Errorf("%s: got %v", name, effects)
		}
	}
}

func TestAJobThatWasToldAndEmptiedNeverGoesOn(t *testing.T) {
	h := newBusyHost(defaults, 70)
	j := h.start("runaway", work, 1, endless)
	j.deaf = true
	h.until(func() bool { return j.emptied })
	j.Command = rustwide.NoCommand // the kernel has killed it
	if h.run(5 * time.Second); !j.Paused {
		t.Error("it went on")
	}
}

func TestABuildThatHadJustBecomeATestGoesOn(t *testing.T) {
	h, j := withPausedBuild(t)
	j.Command, j.rate, h.disks[work].others = rustwide.Test, [2]float64{}, 10
	if h.run(2 * time.Second); j.Paused {
		t.Error("it is paused")
	}
}

func TestAFenceRemovesTheSandboxesThatItLeftPaused(t *testing.T) {
	h, _ := withPausedBuild(t)
	h.disks[boot].Write.State = probes.StateReadOnly
	if h.run(5 * time.Second); len(h.jobs) > 0 || len(h.Jobs) > 0 {
		t.Errorf("%d are left; recorded %+v", len(h.jobs), h.Jobs)
	}
}

func TestAKillThatTheDaemonDidNotLiveToSeeIsStillAnEnd(t *testing.T) {
	h, j := withPausedBuild(t)
	h.refuses = is[effect.EndJob]
	h.until(func() bool { return j.told })
	h.restart()
	h.exit(j, noSpace)
	if h.run(time.Second); len(h.Jobs) != 1 || h.Jobs[0].Cause != crater.CauseDiskFull {
		t.Errorf("recorded %+v", h.Jobs)
	}
}

func TestWhatIsOnlyReportedEndsWithItsJob(t *testing.T) {
	for _, givenUp := range []bool{false, true} {
		h := newBusyHost(defaults.without(effect.ToContain), 50)
		if !givenUp {
			h.disks[work].passTakes = time.Hour
		}
		j := crowd(h, rustwide.Build)
		h.run(5 * time.Second)
		h.suspended = true // so that its sandbox stays
		h.exit(j, noSpace)
		if h.run(2 * time.Second); (len(h.policy.jobs) == 1) != givenUp || (h.actions(incident.EndJob) == 1) != givenUp {
			t.Errorf("given up: %t; %d are followed", givenUp, len(h.policy.jobs))
		}
		h.suspended = false
		if h.run(2 * time.Second); len(h.policy.jobs)+len(h.Jobs) > 0 {
			t.Errorf("recorded %+v", h.Jobs)
		}
	}
}

func TestAChangeOfStepsUndoesOnlyASuspension(t *testing.T) {
	for stage, resumes := range map[incident.FenceStage]int{"": 0, incident.Suspended: 1, incident.Fenced: 0} {
		h := newBusyHost(defaults, 80)
		if stage != "" {
			h.disks[work].others = 100
			h.until(func() bool { return h.policy.Fence().Stage == stage })
		}
		h.take(h.policy.StepsChanged(h.Now, false))
		if asks[effect.ResumeAgent](h) != resumes || h.fenced() != (stage == incident.Fenced) || h.policy.Of(resource).episode == nil {
			t.Errorf("at %q: %+v", stage, h.policy.Fence())
		}
	}
}

func TestAJobPausedBeforeADryRunIsLeftToCrater(t *testing.T) {
	h, j := withPausedTest(t)
	h.setup, h.host.Agent.Started = defaults.dry(), h.Now
	h.take(h.policy.StepsChanged(h.Now, true))
	if h.run(6 * time.Minute); j.outcome != timedOut || len(h.Jobs) != 1 {
		t.Errorf("%q; recorded %+v", j.outcome, h.Jobs)
	}
}
