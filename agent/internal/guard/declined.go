package guard

import (
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/snapshot"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// This file is all that the policy knows of a dry run, or of a step that is turned off. The
// step is reported, and the stronger steps are then decided as if it had been taken.

// Declined takes the place of the result of an effect that was not run.
func (p *Policy) Declined(now time.Time, e effect.Effect) []effect.Effect {
	switch e := e.(type) {
	case effect.MakeReserve:
		return p.Of(e.Disk).ReserveDone("")
	case effect.Hold:
		if !p.holds.declined && e.For != "" {
			p.out.Add(effect.RecordAction{Resource: e.For, Cause: incident.DiskPressure, Action: incident.Action{
				At: now, Kind: incident.HoldJobs, What: "new jobs", Why: "the disk is past hold_at", DryRun: true,
			}})
		}
		p.holds.declined = true
		p.out.Add(effect.Hold{Held: e.Held})
	case effect.PauseJob:
		c := p.pauseOf(e.Sandbox)
		c.declined, c.Record.State = true, incident.WouldPause
		return p.JobPaused(now, e.Sandbox, true, "")
	case effect.EndJob:
		if c := p.pauseOf(e.Sandbox); c.declined {
			return p.JobEnded(now, e.Sandbox, EndResult{Done: true})
		}
		p.leaveToCrater(now, e.Sandbox)
	case effect.RemoveJob:
		if c := p.pauseOf(e.Sandbox); c.declined {
			p.forget(now, c)
		} else {
			p.leaveToCrater(now, e.Sandbox)
		}
	case effect.RunCommand:
		p.Of(e.Disk).recordCommand(now, "", true)
	case effect.SuspendAgent:
		p.fence.declined = true
	case effect.StopAgent:
		p.out.Add(effect.ResumeAgent{After: now.Sub(p.fence.At)})
		p.lift(now)
	}
	return p.out.Take()
}

// leaveToCrater is for a job that was paused before the step was turned off. It stays
// paused until it times out, since its files may be gone.
func (p *Policy) leaveToCrater(now time.Time, sandbox string) {
	c := p.settle(now, sandbox)
	c.Told, c.retryAt = true, now.Add(settleTime)
}

// WouldDelay says what new jobs would meet had the declined steps been taken: a stage of the fence, and a hold.
func (p *Policy) WouldDelay() (stage incident.FenceStage, held bool) {
	if p.fence.declined {
		stage = p.fence.Stage
	}
	return stage, p.holds.declined
}

// asIfDone returns the host as it would be had the declined steps been taken.
func (p *Policy) asIfDone(now time.Time, h snapshot.Host) snapshot.Host {
	h.Disks, h.Jobs = slices.Clone(h.Disks), slices.Clone(h.Jobs)
	for i, d := range h.Disks {
		h.Disks[i] = d.Without(p.Of(d.Resource).passes.planned)
	}
	for _, c := range slices.Clone(p.jobs) {
		at := slices.IndexFunc(h.Jobs, func(job snapshot.Job) bool { return job.Sandbox == c.Record.Sandbox })
		switch {
		case !c.declined:
		case at < 0 || !c.GivenUp && !h.Jobs[at].Running:
			p.forget(now, c)
			p.spaceIsComing(now)
		case c.Told:
			for i, d := range h.Disks {
				h.Disks[i] = d.Without(h.Jobs[at].On(d).Size)
			}
			h.Jobs[at].Uses, h.Jobs[at].Command = nil, rustwide.NoCommand // it may still hold space that no walk finds
		default:
			h.Jobs[at].Paused = true
		}
	}
	return h
}

// StepsChanged forgets what was only reported, and undoes what can be. Call it when the operator
// turns a step on or off. With dryRun, that was dry_run: every pass stops and every episode ends.
func (p *Policy) StepsChanged(now time.Time, dryRun bool) []effect.Effect {
	p.jobs = slices.DeleteFunc(p.jobs, func(c *containment) bool { return c.declined })
	p.out.Add(p.ResumeJobs(now)...)
	if !p.fence.Stage.OutOfService() && p.fence.Stage != "" {
		p.release(now)
	}
	p.leaks.due = p.leaks.due || dryRun
	if dryRun && p.leaks.running {
		p.out.Add(effect.StopRemoveLeaked{})
	}
	for _, g := range p.guards {
		if dryRun {
			g.stopRemoving()
			g.episode, g.passes.planned, g.repair.due = nil, plan.Space{}, true
		}
	}
	return p.out.Take()
}
