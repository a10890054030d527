package guard

import (
	"cmp"
	"fmt"
	"log/slog"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker/condition"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

// This file takes the results of the steps on a job, and records them.

// settle notes that a job's effect has ended.
func (p *Policy) settle(now time.Time, sandbox string) *containment {
	c := p.pauseOf(sandbox)
	c.busy, c.settledAt = false, now
	return c
}

// JobPaused takes the end of a PauseJob. Without a problem, a job that is not paused
// had gone on to another command.
func (p *Policy) JobPaused(now time.Time, sandbox string, paused bool, problem string) []effect.Effect {
	switch c := p.settle(now, sandbox); {
	case paused:
		p.confirm(now, c)
	case problem == "":
		p.forget(now, c)
	default: // an engine that did not answer in time may have paused it, and a later snapshot tells
		c.settledAt = now.Add(moment)
		p.recordStep(now, incident.PauseJob, c, "the disk is nearly full", problem)
	}
	return p.out.Take()
}

func (p *Policy) confirm(now time.Time, c *containment) {
	c.Confirmed = true
	p.reportJob(now, c)
	p.recordStep(now, incident.PauseJob, c, "it "+c.Record.Wrote()+", and the disk is nearly full", "")
}

// JobResumed takes the end of a ResumeJob.
func (p *Policy) JobResumed(now time.Time, sandbox, problem string) []effect.Effect {
	c := p.settle(now, sandbox)
	p.recordStep(now, incident.ResumeJob, c, "the pause is no longer needed", problem)
	c.retryAt = now.Add(moment)
	if problem == "" {
		p.finish(now, c, incident.Resumed)
	}
	return p.out.Take()
}

// EndResult is how an EndJob ended.
type EndResult struct {
	// Done is false if nothing was done to the job.
	Done bool
	// Arrived reports a build whose line crater has, so that a kill is filed as a lack of space.
	Arrived, Killed bool
	// Freed is what was freed in the sandbox itself. A pass takes the target.
	Freed   uint64
	Problem string
}

// JobEnded takes the end of an EndJob.
func (p *Policy) JobEnded(now time.Time, sandbox string, result EndResult) []effect.Effect {
	c := p.settle(now, sandbox)
	g := p.Of(c.Disk)
	c.retryAt = now.Add(moment)
	if !result.Done {
		p.recordStep(now, incident.EndJob, c, "it was given up", result.Problem)
		return p.out.Take()
	}
	if !c.Told {
		p.recordStep(now, incident.EndJob, c, "it "+c.Record.Took()+", the most of any job, and a prune left too little room", result.Problem)
	}
	if !c.Told || result.Freed > 0 {
		p.spaceIsComing(now)
	}
	c.Told, c.Arrived, c.Record.Emptied = true, result.Arrived, !c.declined
	if result.Freed > 0 {
		g.passes.removedAt = now
		p.out.Add(effect.RecordAction{Resource: c.Disk, Cause: incident.DiskPressure, Freed: true, Action: incident.Action{
			At: now, Kind: incident.SandboxFiles, What: c.Record.Name(), Why: "its job was given up", Bytes: result.Freed,
		}})
	}
	if result.Killed {
		p.finish(now, c, incident.Ended)
	} else {
		p.reportJob(now, c)
	}
	return p.out.Take()
}

// spaceIsComing has every disk pruned again before another job is given up.
func (p *Policy) spaceIsComing(now time.Time) {
	for _, g := range p.guards {
		g.freedAt = now
	}
}

// JobRemoved takes the end of a RemoveJob.
func (p *Policy) JobRemoved(now time.Time, sandbox, problem string) []effect.Effect {
	c := p.settle(now, sandbox)
	p.recordStep(now, incident.Sandbox, c, "it was paused, and no agent waits for it", problem)
	c.retryAt = now.Add(moment)
	switch {
	case problem != "":
	case now.Sub(c.Record.At) > commandLimit:
		p.finish(now, c, incident.TimedOut)
	default:
		p.finish(now, c, incident.Abandoned)
	}
	return p.out.Take()
}

// finish ends a pause. A job that goes on is still followed.
func (p *Policy) finish(now time.Time, c *containment, state incident.ContainState) {
	if state == incident.Resumed {
		p.forgotAt, c.seenAt = now, now
	} else {
		p.forget(now, c)
	}
	c.Record.State = state
	p.reportJob(now, c)
	p.out.Log(slog.LevelInfo, "a pause has ended", slog.String("job", c.Record.Name()), slog.String("how", string(state)))
	if state == incident.Resumed {
		return
	}
	p.spaceIsComing(now)
	blame := crater.BlameHost
	if c.GivenUp && !c.MightFit {
		blame = crater.BlameCrate
	}
	switch state {
	case incident.Ended:
		p.recordJob(now, c, crater.CauseDiskFull, blame)
	case incident.TimedOut:
		p.recordJob(now, c, crater.CauseTimeout, blame)
	}
}

func (p *Policy) recordJob(now time.Time, c *containment, cause crater.Cause, blame crater.Blame) {
	g, r := p.Of(c.Disk), c.Record
	report := g.newReport(now, condition.JobContained, condition.Facts{Contained: &r, StillPaused: len(p.Paused()) > 0})
	report.Job = &incident.Job{ID: "contained-" + r.Sandbox, At: now, Verdict: incident.Confirmed, Contained: true, Job: crater.Job{
		Crate: r.Crate, Toolchain: r.Toolchain, Experiment: r.Experiment, Worker: cmp.Or(string(c.Slot), r.Worker), Cause: cause, Area: g.reading.Area, Blame: blame,
	}}
	report.Job.GivenUp = r.State != incident.Resumed
	p.out.Add(report)
}

func (p *Policy) reportJob(now time.Time, c *containment) {
	p.Of(c.Disk).report(now, condition.JobContained, condition.Facts{Contained: new(c.Record), StillPaused: len(p.Paused()) > 0})
}

func (p *Policy) recordStep(now time.Time, kind incident.Kind, c *containment, why, problem string) {
	if problem != "" {
		p.Of(c.Disk).warnOfDisk(fmt.Sprintf("the step %s failed", kind), problem)
	} else if kind == incident.PauseJob || kind == incident.EndJob {
		p.out.Log(slog.LevelWarn, "stopping a job",
			slog.String("job", c.Record.Name()), slog.String("step", string(kind)), slog.Bool("dry_run", c.declined), slog.String("why", why))
	}
	p.out.Add(effect.RecordAction{Resource: c.Disk, Cause: incident.DiskPressure, Action: incident.Action{
		At: now, Kind: kind, What: c.Record.Name(), Why: why, DryRun: c.declined, Error: problem,
	}})
}
