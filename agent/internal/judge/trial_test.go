package judge

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/snapshot"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
	"github.com/crater-sidecar/crater-sidecar/probes"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

// trialHost has an agent whose jobs pass or fail as it is told, and trials that take a second.
type trialHost struct {
	*fakeHost
	outcome incident.TrialOutcome
	step    incident.TrialStep
	// trials holds when each began, and worst is the worst standing so far.
	trials []time.Time
	ended  int
	worst  snapshot.Standing
	crates int
}

func newTrialHost() *trialHost {
	h := &trialHost{fakeHost: newFakeHost(), outcome: incident.TrialPassed, step: incident.StepStart}
	h.readings.Agent.Run = snapshot.Run{ID: "agent", Started: h.Now}
	h.crate(true, true)
	h.wait(time.Minute)
	h.trials, h.ended = nil, 0
	return h
}

func (h *trialHost) wait(span time.Duration) {
	for range span / tick {
		h.readings.JobsAt, h.asked = h.Now, nil
		h.readings.Exits = slices.DeleteFunc(h.readings.Exits, func(e probes.Exit) bool { return h.Now.Sub(e.At) > probes.History })
		if h.fakeHost.step(); count[effect.RunTrial](h.fakeHost) > 0 {
			h.trials = append(h.trials, h.Now)
		}
		if h.ended < len(h.trials) && h.Now.Sub(h.trials[h.ended]) >= time.Second {
			h.take(h.judge.TrialDone(h.Now, incident.Trial{At: h.trials[h.ended], Outcome: h.outcome, Step: h.step, Error: "no"}))
			h.ended++
		}
		h.worst = max(h.worst, h.judge.Trial().Standing)
	}
}

// crate runs one on both toolchains, which takes two seconds. The engine tells how each build ends.
func (h *trialHost) crate(passes ...bool) {
	h.crates++
	worker := crater.Worker{Name: "worker-0", Crate: fmt.Sprintf("c%d-1.0.0", h.crates), Since: h.Now}
	for i, toolchain := range []string{"master#a", "try#b"} {
		worker.Toolchain = toolchain
		h.update(watcher.Update{Workers: []crater.Worker{worker}})
		h.readings.Exits = append(h.readings.Exits, probes.Exit{
			Worker: string(rustwide.SlotsOf(worker.Name)[i]), Created: h.Now, At: h.Now.Add(tick), Failed: !passes[i], Built: passes[i], Over: true,
		})
		h.wait(time.Second)
	}
}

func (h *trialHost) repeat(n int, passes ...bool) {
	for range n {
		h.crate(passes...)
	}
}

func TestAHostThatFailsEveryJobIsUnfitAndItsVictimsAreListed(t *testing.T) {
	for name, passes := range map[string][]bool{"both toolchains": {false, false}, "one toolchain": {true, false}} {
		t.Run(name, func(t *testing.T) {
			h := newTrialHost()
			h.crate(false, false) // by its own fault
			h.crate(true, true)
			h.outcome = incident.TrialFailed
			began := h.Now
			for h.worst < snapshot.Suspected && h.crates < 100 {
				h.crate(passes...)
			}
			if took := h.Now.Sub(began); took > 10*time.Second || h.worst != snapshot.Suspected {
				t.Fatalf("after %s the standing is %d", took, h.worst)
			}
			if h.wait(15 * time.Second); h.worst != snapshot.Unfit {
				t.Fatalf("the standing is %d", h.worst)
			}
			listed := map[string]bool{}
			for _, job := range h.Jobs {
				listed[job.Crate] = !job.PossiblyHit && job.Blame == crater.BlameHost
			}
			for n := 1; n <= h.crates; n++ {
				certain, isListed := listed[fmt.Sprintf("c%d-1.0.0", n)]
				if isListed != (n == 2 || n > 3) || certain != (n > 3) {
					t.Errorf("crate %d: listed %t, and as certain %t", n, isListed, certain)
				}
			}
			if in := h.Last(); in.Severity != incident.Critical || in.Trial.Step != incident.StepStart || in.Reason != "no" {
				t.Errorf("got %+v", in)
			}
		})
	}
}

func TestSandboxesThatEndAfterAFenceAreNoVictims(t *testing.T) {
	h := newTrialHost()
	h.outcome = incident.TrialFailed
	h.repeat(10, false, false)
	h.readings.Fenced = true // the last failure has yet to be looked at
	h.crate(false, false)
	h.wait(5 * time.Second)
	if len(h.Jobs) != 20 || h.Jobs[19].Crate != "c11-1.0.0" {
		t.Errorf("%d jobs are listed, the last of %s", len(h.Jobs), h.Jobs[len(h.Jobs)-1].Crate)
	}
	h.repeat(4, false, false)
	h.readings.Fenced, h.readings.Agent.ID, h.readings.Agent.Started = false, h.readings.Agent.ID+"next", h.Now
	if h.wait(time.Minute); len(h.Jobs) != 20 {
		t.Errorf("%d jobs are listed once the fence is lifted", len(h.Jobs))
	}
}

func TestErrorsInTheLogStartATrialOnlyForDifferentCrates(t *testing.T) {
	h := newTrialHost()
	fail := func(crate string) {
		h.update(watcher.Update{Failures: []crater.Failure{{Job: crater.Job{Crate: crate, Toolchain: "try#b"}, At: h.Now}}})
		h.wait(time.Second)
	}
	for range 20 {
		fail("same-1.0.0")
	}
	if fail("other-1.0.0"); len(h.trials) != 0 {
		t.Fatal("two crates have started a trial")
	}
	if fail("third-1.0.0"); len(h.trials) != 1 {
		t.Fatalf("three crates have started %d trials", len(h.trials))
	}
}

func TestCratesThatFailBlameNoHostAndStartFewTrials(t *testing.T) {
	h := newTrialHost()
	if h.repeat(300, false, false); len(h.trials) > 300/(leastStreak<<maxDoublings)+maxDoublings {
		t.Errorf("300 broken crates have started %d trials", len(h.trials))
	}

	// A third of the crates fail, at ten crates a minute, for a day.
	h, dice := newTrialHost(), rand.New(rand.NewPCG(1, 1))
	for range 24 * 600 {
		passes := dice.IntN(3) > 0
		h.crate(passes, passes)
		h.wait(4 * time.Second)
	}
	if perHour := len(h.trials) / 24; perHour < 2 || perHour > 4 || h.worst != snapshot.Fit || len(h.Stored) > 0 {
		t.Errorf("%d trials an hour, the standing %d and the incidents %+v", perHour, h.worst, h.Stored)
	}
}

func TestWhatKeepsAFailingTrialFromFencing(t *testing.T) {
	runningJob := func(h *trialHost) {
		h.readings.Jobs = []snapshot.Job{{Created: h.Now, Running: true, Command: rustwide.Test}}
	}
	for name, c := range map[string]struct {
		story func(*trialHost)
		worst snapshot.Standing
	}{
		"it passes again": {func(h *trialHost) {
			h.repeat(5, false, false)
			h.outcome = incident.TrialPassed
		}, snapshot.Suspected},
		"jobs pass, and then some crates are broken": {func(h *trialHost) {
			runningJob(h)
			h.wait(trialEvery)
			h.crate(true, true)
			h.repeat(50, false, false)
		}, snapshot.Fit},
		"jobs run on, and none has failed": {func(h *trialHost) {
			runningJob(h)
			h.wait(trialEvery)
		}, snapshot.Fit},
		"the workers are between two commands for a moment": {func(h *trialHost) {
			runningJob(h)
			h.wait(trialEvery + 2*idleUnfitAfter)
			h.readings.Jobs = nil
			h.wait(5 * time.Second)
			runningJob(h)
		}, snapshot.Fit},
		"a crate takes every process on each toolchain in turn": {func(h *trialHost) {
			h.outcome = incident.TrialStarved
			for range 2 {
				runningJob(h)
				h.repeat(90, false, false)
			}
		}, snapshot.Starved},
		"one failure follows a time-out": {func(h *trialHost) {
			h.outcome = incident.TrialTimedOut
			h.repeat(30, false, false)
			h.outcome = incident.TrialFailed
			for before := h.ended; h.ended == before; {
				h.wait(tick)
			}
			h.outcome = incident.TrialPassed
		}, snapshot.Suspected},
		"Docker restarts": {func(h *trialHost) {
			h.answer = probes.StateDown
			h.repeat(30, false, false)
			h.answer, h.outcome = probes.StateOK, incident.TrialPassed
		}, snapshot.Fit},
		"the agent is being replaced": {func(h *trialHost) {
			h.readings.Agent.Run = snapshot.Run{}
			h.repeat(30, false, false)
		}, snapshot.Fit},
		"the host is slow": {func(h *trialHost) {
			h.outcome = incident.TrialTimedOut
			h.repeat(30, false, false)
		}, snapshot.Fit},
		"it shows nothing": {func(h *trialHost) {
			h.outcome = incident.TrialSkipped
			h.repeat(30, false, false)
		}, snapshot.Fit},
		"a job may have taken every process": {func(h *trialHost) {
			runningJob(h)
			h.outcome = incident.TrialStarved
			h.repeat(30, false, false)
		}, snapshot.Starved},
		"an idle agent lacks its image": {func(h *trialHost) {
			h.step = incident.StepImage
			h.wait(trialEvery)
		}, snapshot.Fit},
	} {
		t.Run(name, func(t *testing.T) {
			h := newTrialHost()
			h.outcome = incident.TrialFailed
			c.story(h)
			if h.wait(5 * time.Minute); h.worst != c.worst {
				t.Errorf("the standing was %d, want %d", h.worst, c.worst)
			}
		})
	}
}

func TestWhatIsUnfitInTheEnd(t *testing.T) {
	for name, story := range map[string]func(*trialHost){
		"an idle host": func(h *trialHost) { h.wait(trialEvery + 2*idleUnfitAfter) },
		"one on which jobs once passed beside a trial that failed": func(h *trialHost) {
			h.repeat(3, false, false)
			h.crate(true, true)
			h.outcome = incident.TrialPassed
			h.wait(time.Minute)
			h.outcome, h.worst = incident.TrialFailed, snapshot.Fit
			h.repeat(40, false, false)
		},
		"one whose trials only time out": func(h *trialHost) {
			h.outcome = incident.TrialTimedOut
			h.repeat(5, false, false)
			h.wait(hungUnfitAfter + 2*time.Minute)
		},
		"one that is starved after its jobs have ended": func(h *trialHost) {
			h.outcome, h.readings.Jobs = incident.TrialStarved, []snapshot.Job{{Created: h.Now, Command: rustwide.Test}}
			h.repeat(30, false, false)
			h.readings.Jobs = nil
			if h.wait(5 * time.Second); h.worst == snapshot.Unfit {
				t.Error("no trial has had time to pass")
			}
			h.wait(time.Minute)
		},
	} {
		h := newTrialHost()
		h.outcome = incident.TrialFailed
		if story(h); h.worst != snapshot.Unfit {
			t.Errorf("%s: the standing is %d", name, h.worst)
		}
	}
}

func TestAPassThatIsHeardOfLateEndsNoLaterStreak(t *testing.T) {
	var o outcomeState
	passed := time.Unix(100, 0)
	o.fail(passed.Add(-time.Second), crater.Job{Crate: "before"})
	o.fail(passed.Add(time.Second), crater.Job{Crate: "after"})
	if o.pass(crater.Job{Crate: "good"}, passed, passed); o.streak(false) != 1 {
		t.Errorf("got %+v", o.failed)
	}
}
