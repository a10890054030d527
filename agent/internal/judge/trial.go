package judge

// This file says when to run a trial job, and how far its failures count against the host.
//
// Crates can make jobs fail, so that only starts a trial. A trial can be wrong on every host at
// once, so a job that passes overrules it.

import (
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/snapshot"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker/condition"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

const (
	// leastStreak is how many crates must fail in a row for a trial. Each trial that then passes
	// doubles that, maxDoublings times, until the next routine one.
	leastStreak  = 3
	maxDoublings = 3
	// trialGap is the least time from a trial that passed to the next, and trialEvery the most.
	trialGap   = 10 * time.Second
	trialEvery = 30 * time.Minute
	// retryGap is the least time from any other trial to the next.
	retryGap = 2 * time.Second
	// unfitAfter is how long trials must fail while jobs do. That outlasts Docker's shutdown.
	unfitAfter = 10 * time.Second
	// idleUnfitAfter is that time on a host that runs no job, and hungUnfitAfter where trials only time out.
	idleUnfitAfter = time.Minute
	hungUnfitAfter = 10 * time.Minute

	maxToolchains = 4
)

type trialState struct {
	agent snapshot.Run
	// toolchains are those that the log shows in use. untried is set when one is new, or the image may be.
	toolchains []string
	untried    bool
	// sandboxed is set once this agent has made a sandbox.
	sandboxed bool

	running, triggered bool
	doublings          int
	// began and ended are of the latest trial, and faultAt is when a probe last read a fault.
	began, ended, faultAt time.Time

	// latest is the last trial whose outcome counts.
	latest incident.Trial
	// firstFailure is when the first of failures trials in a row began.
	firstFailure time.Time
	failures     int
	// commandAt is when a job last ran a command, and starvedAt when that may have caused them.
	commandAt, starvedAt time.Time
	// jobsFail is set once a streak has come with them, and overruled once a job has passed despite them.
	jobsFail, overruled bool
	standing            snapshot.Standing
}

// Trial returns what the trial jobs have shown.
func (j *Judge) Trial() snapshot.Trial {
	return snapshot.Trial{Trial: j.trials.latest, Standing: j.trials.standing}
}

// noteWorkers forgets the toolchains when the workers end, as crater then replaces them.
func (t *trialState) noteWorkers(workers []crater.Worker) {
	if len(workers) == 0 {
		t.toolchains = nil
	}
	for _, w := range workers {
		if name := rustwide.ToolchainName(w.Toolchain); name != "" && !slices.Contains(t.toolchains, name) {
			// An experiment has two.
			t.toolchains, t.untried = append(slices.Clone(t.toolchains[max(len(t.toolchains)-1, 0):]), name), true
		}
	}
}

// listsJobs reports that each job that fails is put down to the trial's fault.
func (t *trialState) listsJobs() bool { return t.failures >= 2 && t.jobsFail && !t.overruled }

func (j *Judge) checkTrial(now time.Time, r Readings) {
	t := &j.trials
	if r.Agent.ID != "" && !r.Agent.Is(t.agent) {
		*t = trialState{agent: r.Agent.Run, toolchains: t.toolchains, running: t.running, ended: now.Add(-trialGap), faultAt: now}
	}
	// A short sandbox may have ended before any look saw it run.
	ofThisAgent := func(e probes.Exit) bool { return e.Created.After(r.Agent.Started) }
	if !t.sandboxed && (r.SandboxAt.After(r.Agent.Started) || slices.ContainsFunc(r.Exits, ofThisAgent)) {
		t.sandboxed, t.untried = true, true
	}
	// Those faults have rules of their own, and a job can fill a disk.
	if len(r.ProbedFaults()) > 0 || r.WorkspaceProblem != "" {
		t.faultAt = now
		t.forgetFailures()
	}
	if slices.ContainsFunc(r.Jobs, runsCommand) {
		t.commandAt = now
	}
	j.weighFailures(now, r)
	if r.Agent.ID != "" && !t.running && now.Sub(t.faultAt) >= retryGap && j.trialIsDue(now) {
		j.startTrial(now)
	}
}

func (t *trialState) forgetFailures() {
	t.firstFailure, t.failures, t.jobsFail, t.overruled, t.standing = time.Time{}, 0, false, false, snapshot.Fit
}

func (j *Judge) trialIsDue(now time.Time) bool {
	t := &j.trials
	rested := now.Sub(t.ended)
	switch {
	case t.failures > 0 && !t.overruled: // less often the longer it lasts, as in a dry run
		return rested >= min(max(now.Sub(t.firstFailure)/10, retryGap), idleUnfitAfter)
	case t.overruled && rested >= min(max(now.Sub(t.firstFailure)/2, trialGap), trialEvery): // one that passes ends that
		return true
	case j.outcomes.streak(true) >= leastStreak<<t.doublings:
		return rested >= trialGap || t.doublings == 0 && rested >= retryGap
	case t.untried:
		return rested >= trialGap
	}
	return rested >= trialEvery
}

func (j *Judge) startTrial(now time.Time) {
	t, o := &j.trials, &j.outcomes
	t.running, t.untried, t.began, t.triggered = true, false, now, o.streak(true) >= leastStreak
	if now.Sub(t.ended) >= trialEvery {
		t.doublings = 0
	}
	for i := range o.failed {
		o.failed[i].tried = true
	}
	// Where no log names the toolchains, jobs that fail show that none is being installed.
	j.out.Add(effect.RunTrial{Toolchains: t.toolchains, Installed: len(t.toolchains) == 0 && o.streak(false) >= leastStreak})
}

// TrialDone takes the end of a RunTrial.
func (j *Judge) TrialDone(now time.Time, result incident.Trial) []effect.Effect {
	t, o := &j.trials, &j.outcomes
	t.running, t.ended = false, now
	switch {
	case result.Outcome == incident.TrialSkipped || !t.faultAt.Before(t.began):
		for i := range o.failed {
			o.failed[i].tried = o.failed[i].tried && !t.triggered // they are tried again after a rest
		}
		t.doublings = max(t.doublings, min(o.streak(true)/leastStreak, 1))
	case result.Outcome == incident.TrialPassed:
		if t.triggered && t.failures == 0 {
			t.doublings = min(t.doublings+1, maxDoublings)
		}
		t.latest, o.failed = result, slices.DeleteFunc(o.failed, func(f failedJob) bool { return f.tried })
		t.forgetFailures()
	default:
		// Jobs overrule only the failure that they passed beside, and a time-out may cause the next failure.
		another := result.Step != t.latest.Step || result.Outcome != t.latest.Outcome
		if another && t.overruled || t.latest.Outcome == incident.TrialTimedOut && result.Outcome != incident.TrialTimedOut {
			t.forgetFailures()
		}
		t.latest, t.failures = result, t.failures+1
		if t.failures == 1 {
			t.firstFailure = t.began
			j.out.Log(slog.LevelWarn, result.Failure(), slog.String("error", result.Error))
		} else if t.overruled {
			t.doublings = maxDoublings
		}
		if t.failures == 2 { // by which the jobs that it failed are listed
			j.out.Add(effect.Mend{})
		}
	}
	return j.out.Take()
}

// weighFailures sets the host's standing, and reports trials that have failed twice.
func (j *Judge) weighFailures(now time.Time, r Readings) {
	t := &j.trials
	if t.failures == 0 {
		return
	}
	t.overruled = t.overruled || j.jobsPass()
	t.jobsFail = t.jobsFail || j.outcomes.streak(false) >= leastStreak
	t.standing = t.weigh(r.Host)
	if t.failures < 2 {
		return
	}
	facts := condition.Facts{Trial: t.latest, Reason: t.latest.Error}
	switch {
	case t.overruled:
		j.report(now, condition.TrialUnlikeJobs, incident.Host, facts)
	case t.listsJobs():
		facts.Severity = incident.Critical
		j.report(now, condition.TrialFailed, incident.Host, facts)
		j.listVictims(now, facts)
	case t.began.Sub(t.firstFailure) >= idleUnfitAfter:
		j.report(now, condition.TrialFailed, incident.Host, facts)
	}
}

// jobsPass reports that each toolchain has passed a build which began after trials began to fail.
func (j *Judge) jobsPass() bool {
	t := &j.trials
	passes := func(toolchain string) bool { return j.outcomes.builtFrom[toolchain].After(t.firstFailure) }
	if len(t.toolchains) == 0 { // with no log, one toolchain's jobs cannot be told from the other's
		return t.latest.Step != incident.StepToolchain && passes("")
	}
	return !slices.ContainsFunc(t.toolchains, func(toolchain string) bool { return !passes(toolchain) })
}

func runsCommand(job snapshot.Job) bool { return job.Command != rustwide.NoCommand }

func (t *trialState) weigh(h snapshot.Host) snapshot.Standing {
	lasted := t.latest.At.Sub(t.firstFailure)
	switch {
	case t.overruled:
	case t.latest.Outcome == incident.TrialTimedOut:
		if t.jobsFail && lasted >= hungUnfitAfter {
			return snapshot.Unfit
		}
	case !t.jobsFail:
		// An idle agent pulls a missing image with its next job.
		if min(lasted, t.latest.At.Sub(t.commandAt)) >= idleUnfitAfter && t.latest.Step != incident.StepImage {
			return snapshot.Unfit
		}
	case t.latest.Outcome == incident.TrialStarved && slices.ContainsFunc(h.Jobs, runsCommand):
		t.starvedAt = h.JobsAt
		return snapshot.Starved
	case min(lasted, t.latest.At.Sub(t.starvedAt)) >= unfitAfter:
		return snapshot.Unfit
	default:
		return snapshot.Suspected
	}
	return snapshot.Fit
}

// listVictims records the jobs that have failed since the last good trial. One that failed
// before another passed may well have failed by itself.
func (j *Judge) listVictims(now time.Time, facts condition.Facts) {
	for i := range j.outcomes.failed {
		f := &j.outcomes.failed[i]
		if f.listed {
			continue
		}
		f.listed = true
		job := incident.Job{Job: f.Job, ID: fmt.Sprintf("trial-%s-%s-%s-%d", f.Crate, f.toolchain(), f.Worker, f.at.UnixMilli()), At: f.at, Verdict: incident.Confirmed}
		job.Cause, job.Blame = crater.CauseHostFault, crater.BlameHost
		if !f.inStreak {
			job.Verdict, job.PossiblyHit = incident.Unconfirmed, true
		}
		j.out.Add(effect.Report{At: now, Condition: condition.TrialFailed, Resource: incident.Host, Facts: facts, Job: &job})
	}
}
