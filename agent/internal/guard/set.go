// Package guard decides how to protect each disk: when to prune it, hold new jobs,
// pause the job that fills it, and take the host out of service. It does no I/O
// and reads no clock: the time, readings and results go in, and effects come out.
package guard

import (
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

// Settings are the operator's choices, apart from the marks in each Reading.
type Settings struct {
	DryRun                       bool
	HoldEnabled                  bool
	HoldLimit                    time.Duration
	ContainEnabled, FenceEnabled bool
	// Command is the program to run once a disk has been stuck for CommandAfter.
	Command      string
	CommandAfter time.Duration
}

// HoldReading is how the hold on new jobs stands.
type HoldReading struct {
	// On reports that cargo's lock is in hand, and Draining that a job which an
	// earlier hold delayed is still fetching.
	On, Draining bool
	// AllWaiting reports that every worker is known to be queued behind the hold.
	AllWaiting bool
	// Problem says why the lock could not be taken.
	Problem string
}

// holdState is what a guard knows of the hold at one step.
type holdState struct {
	on, allWaiting bool
	// exhausted reports that the budget is used up, and justExpired that this has
	// ended a hold since the last step.
	exhausted, justExpired bool
	// elapsed is the time since the last step, and held the part in which jobs waited.
	elapsed, held time.Duration
}

// Set is the guards of a host's disks, and the hold and the fence that they share.
// One goroutine uses it.
type Set struct {
	settings Settings
	guards   map[incident.Resource]*Guard
	budget   holdBudget
	hold     HoldReading
	lastStep time.Time
	// hadWorkspace reports that the last step found a usable one.
	hadWorkspace bool

	out      effect.Queue
	agent    Agent
	sawAgent bool
	fence    fenceState
	engines  map[incident.Resource]engineState
	// unpausedAt is when a guard last ceased to follow a paused job.
	unpausedAt time.Time
}

// Configure puts new settings to work, and ends every back-off. A change of dry_run
// also stops each pass that runs, and ends every episode.
func (s *Set) Configure(settings Settings) []effect.Effect {
	for _, g := range s.guards {
		g.passes.retryAt, g.reserve.dueAt = time.Time{}, time.Time{}
		if settings.DryRun != s.settings.DryRun {
			g.stopRemoving()
			g.episode, g.passes.planned, g.repair.due = nil, 0, true
			g.contain.jobs = slices.DeleteFunc(g.contain.jobs, func(c *containment) bool { return c.Record.State == incident.WouldPause })
			s.out.Add(g.out.Take()...)
		}
	}
	s.settings, s.budget.limit = settings, settings.HoldLimit
	return s.out.Take()
}

// TakeBudgetOf carries on another set's hold, so that jobs which have waited do
// not wait a whole budget again.
func (s *Set) TakeBudgetOf(old *Set) {
	s.budget = old.budget
	s.budget.limit = s.settings.HoldLimit
	for disk, g := range old.guards {
		s.Of(disk).allowance = g.allowance
	}
}

// Of returns the guard of a disk, which takes the results of its effects.
func (s *Set) Of(disk incident.Resource) *Guard {
	if s.guards[disk] == nil {
		s.guards[disk] = &Guard{set: s, settings: &s.settings, disk: disk}
	}
	return s.guards[disk]
}

// Paused returns the jobs that are paused now, or in a dry run would be.
func (s *Set) Paused() (jobs []incident.Containment) {
	for _, disk := range slices.Sorted(maps.Keys(s.guards)) {
		for _, c := range s.guards[disk].contain.jobs {
			jobs = append(jobs, c.Record)
		}
	}
	return jobs
}

// knowsPause reports that a sandbox which was paused at a time needs no adopting.
func (s *Set) knowsPause(sandbox string, at time.Time) bool {
	return !at.After(s.unpausedAt) || slices.ContainsFunc(s.Paused(), func(c incident.Containment) bool { return c.Sandbox == sandbox })
}

// Step acts on the latest reading of each filesystem, and of the host.
func (s *Set) Step(now time.Time, readings []Reading, host HostReading) []effect.Effect {
	out, hold := &s.out, host.Hold
	s.agent = host.Agent
	state := holdState{on: hold.On, allWaiting: hold.On && hold.AllWaiting, exhausted: s.budget.exhausted(), elapsed: now.Sub(s.lastStep)}
	state.justExpired = state.exhausted && s.hold.On
	if hold.On && s.hold.On {
		state.held = state.elapsed
	}
	if hold.Problem != "" && s.hold.Problem == "" {
		out.Log(slog.LevelWarn, "new jobs cannot be held", slog.String("error", hold.Problem))
	}
	s.hold, s.lastStep = hold, now

	worst, hasWorkspace, purging := roomy, false, false
	for _, r := range readings {
		g := s.Of(r.Resource)
		g.followPurge(now, r)
		purging = purging || g.purge.stage != ""
		if r.Disk.OK() && r.prunable() {
			worst = max(worst, g.wantsHold(now, r, state))
		}
		if r.Disk.OK() && r.Workspace {
			hasWorkspace = true
			g.repair.due = g.repair.due || !s.hadWorkspace
		}
		out.Add(g.step(now, r, state)...)
	}
	s.hadWorkspace = hasWorkspace
	var faults []fault
	for _, r := range host.Engines {
		found, failing := s.checkEngine(now, r, host)
		if faults = append(faults, found...); failing && s.mayFence() {
			worst = full
		}
	}
	// The hold is on cargo's lock. Crater's purge waits for every worker, and so for any that waits there.
	mayHold := s.settings.HoldEnabled && !s.settings.DryRun && hasWorkspace && !purging && s.fence.Stage != incident.Fenced
	if !mayHold {
		worst = roomy
	}
	holding := s.budget.step(now, worst, hold.On, hold.Draining)
	for _, r := range readings {
		g := s.Of(r.Resource)
		faults = slices.Concat(g.checkWrites(now, r), g.checkRoom(now, r, holding || purging), faults)
		out.Add(g.out.Take()...)
	}
	s.stepFence(now, host, faults)
	if stage := s.fence.Stage; mayHold && (stage == incident.Suspended || stage == incident.Stopping) {
		holding = s.budget.prolong()
	}
	out.Add(effect.Hold{On: holding, Held: state.held})
	return out.Take()
}
