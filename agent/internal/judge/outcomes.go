package judge

// This file follows which jobs fail, for any cause. The agent logs each error, and the engine
// tells how each build and test ended.

import (
	"cmp"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// maxFailed is more than a host fails between two trials, unless it fails nearly every job.
const maxFailed = 4096

type failedJob struct {
	crater.Job
	at time.Time
	// inStreak is set until a job passes on its toolchain.
	inStreak bool
	// tried is set once a trial has begun after it, and listed once it is on record.
	tried, listed bool
}

// toolchain is empty for a crate that could not be downloaded, and where no log is read.
func (f failedJob) toolchain() string { return rustwide.ToolchainName(f.Toolchain) }

// outcomeState holds the jobs that have failed since the last good trial, oldest first.
type outcomeState struct {
	failed []failedJob
	// builtFrom holds, by toolchain, when the newest sandbox in which a build passed was made.
	builtFrom map[string]time.Time
	// exitsSeen is the time before which every exit has been looked at.
	exitsSeen time.Time
}

// index finds a job among the latest. Without a log only its worker tells it from others.
func (o *outcomeState) index(job crater.Job) int {
	const latest = 64
	from := max(len(o.failed)-latest, 0)
	i := slices.IndexFunc(o.failed[from:], func(f failedJob) bool {
		return job.Crate != "" && f.Crate == job.Crate && f.Toolchain == job.Toolchain
	})
	if i < 0 {
		return i
	}
	return from + i
}

func (o *outcomeState) fail(now time.Time, job crater.Job) {
	if i := o.index(job); i >= 0 {
		o.failed[i].Experiment = cmp.Or(o.failed[i].Experiment, job.Experiment)
		return
	}
	o.failed = append(o.failed[max(len(o.failed)-maxFailed+1, 0):], failedJob{Job: job, at: now, inStreak: true})
}

// pass ends the streak of the job's toolchain. A job that passes on a retry has not failed.
// A pass is heard of late, so it leaves the failures that came after it.
func (o *outcomeState) pass(job crater.Job, sandboxMade, passed time.Time) {
	if i := o.index(job); i >= 0 {
		o.failed = slices.Delete(o.failed, i, i+1)
	}
	toolchain := rustwide.ToolchainName(job.Toolchain)
	for i, f := range o.failed {
		if !f.at.After(passed) && (f.toolchain() == toolchain || f.toolchain() == "") {
			o.failed[i].inStreak = false
		}
	}
	if o.builtFrom == nil || len(o.builtFrom) > maxToolchains {
		o.builtFrom = map[string]time.Time{}
	}
	if sandboxMade.After(o.builtFrom[toolchain]) {
		o.builtFrom[toolchain] = sandboxMade
	}
}

// streak is the most crates that have failed in a row on one toolchain. With untried it counts
// only those since the last trial began.
func (o *outcomeState) streak(untried bool) (longest int) {
	byToolchain := map[string]int{}
	for _, f := range o.failed {
		if f.inStreak && (!untried || !f.tried) {
			byToolchain[f.toolchain()]++
			longest = max(longest, byToolchain[f.toolchain()])
		}
	}
	return longest
}

func (j *Judge) checkExits(now time.Time, r Readings) {
	o := &j.outcomes
	for _, e := range r.Exits {
		if !e.At.After(o.exitsSeen) || now.Sub(e.At) < probeDelay { // the log may yet name its crate
			continue
		}
		switch o.exitsSeen = e.At; {
		case e.Failed:
			o.fail(e.At, j.JobIn(e.Worker, e.Created))
		case e.Built:
			o.pass(j.JobIn(e.Worker, e.Created), e.Created, e.At)
			j.trials.doublings = min(j.trials.doublings, 1+o.streak(true))
		}
	}
}
