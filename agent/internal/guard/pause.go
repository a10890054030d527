package guard

import (
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/snapshot"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// This file carries out what contain.go decides, and follows each job to its outcome.
//
// Crater files a build as spurious if its output has "no space left on device", and any job
// that is silent for five minutes. Every other way to stop a job is filed as the crate's failure.

// containment is a job that has been paused, or is being. The exported fields outlive a restart.
type containment struct {
	Record incident.Containment `json:"record"`
	// Disk names the incident that it belongs to.
	Disk incident.Resource `json:"disk"`
	Slot rustwide.Slot     `json:"slot"`
	// Confirmed is set once the sandbox is known to have been paused.
	Confirmed bool `json:"confirmed"`
	// ByJobs reports that jobs, and not somebody else, had been filling the disk.
	ByJobs bool `json:"by_jobs"`
	// NoResume is set for a pause whose job may have lost its files.
	NoResume bool `json:"no_resume,omitempty"`
	// GivenUp is set before anything is done that cannot be undone. Line is what the job is
	// then told. Told is set once that is written, and Arrived if crater was seen to get it.
	GivenUp bool   `json:"given_up,omitempty"`
	Line    string `json:"line,omitempty"`
	Told    bool   `json:"told,omitempty"`
	Arrived bool   `json:"arrived,omitempty"`
	// MightFit reports that a healthy host might have had room for it.
	MightFit bool `json:"might_fit,omitempty"`

	// declined is set if the steps are only reported.
	declined bool
	// busy is set while an effect runs. No snapshot from before settledAt shows its outcome.
	busy               bool
	settledAt, retryAt time.Time
	givenUpAt          time.Time
	// seenAt is when the job was last seen as its record has it.
	seenAt time.Time
}

// pauseOf returns the containment of a sandbox that has not been let go on.
func (p *Policy) pauseOf(sandbox string) *containment {
	for _, c := range p.jobs {
		if c.Record.Sandbox == sandbox && c.Record.State != incident.Resumed {
			return c
		}
	}
	return nil
}

func (p *Policy) givenUp(job snapshot.Job) bool {
	c := p.pauseOf(job.Sandbox)
	return c != nil && c.GivenUp
}

// Paused returns the jobs that are paused now, or would be.
func (p *Policy) Paused() (jobs []incident.Containment) {
	for _, c := range p.jobs {
		if c.Record.State != incident.Resumed {
			jobs = append(jobs, c.Record)
		}
	}
	return jobs
}

func (p *Policy) track(now time.Time, h snapshot.Host, d snapshot.Disk, job snapshot.Job) *containment {
	c := &containment{Disk: d.Resource, Slot: job.Slot, ByJobs: p.filledByJobs(h, d), seenAt: now, Record: incident.Containment{
		State: incident.Paused, At: now, Sandbox: job.Sandbox,
		Worker: job.Worker.Name, Crate: job.Worker.Crate, Toolchain: job.Worker.Toolchain, Experiment: job.Worker.Experiment,
	}}
	c.noteUse(d, job)
	// It takes over from an earlier pause of the same attempt.
	p.jobs = slices.DeleteFunc(p.jobs, func(old *containment) bool { return old.Slot == job.Slot && old.Record.State == incident.Resumed })
	p.jobs = append(p.jobs, c)
	return c
}

func (c *containment) noteUse(d snapshot.Disk, job snapshot.Job) {
	use, r, disk := job.On(d), &c.Record, d.Reading.Value.Writable()
	r.Place, r.ByInodes = use.Place, disk.InodesUsed() > disk.BytesUsed()
	r.Bytes, r.Inodes = uint64(use.Size.Bytes), uint64(use.Size.Inodes)
	r.BytesPerSecond, r.InodesPerSecond = max(r.BytesPerSecond, uint64(use.Rate.Bytes)), max(r.InodesPerSecond, uint64(use.Rate.Inodes))
}

// pause returns nil if the snapshot is too old to tell how the job stands.
func (p *Policy) pause(now time.Time, h snapshot.Host, d snapshot.Disk, job snapshot.Job) *containment {
	if !h.JobsAt.After(p.forgotAt) {
		return nil
	}
	c := p.track(now, h, d, job)
	c.busy = true
	p.out.Add(effect.PauseJob{Sandbox: job.Sandbox, Command: job.Command})
	return c
}

// adopt takes up a pause of which no record is left, as when the ledger's disk was full too.
func (p *Policy) adopt(now time.Time, h snapshot.Host, d snapshot.Disk, job snapshot.Job) {
	if h.JobsAt.After(p.forgotAt) {
		c := p.track(now, h, d, job)
		c.NoResume, c.ByJobs = true, true
	}
}

// giveUp marks the job. follow ends it, once it is paused.
func (p *Policy) giveUp(now time.Time, h snapshot.Host, d snapshot.Disk, job snapshot.Job) {
	c := p.pauseOf(job.Sandbox)
	if c == nil {
		if c = p.pause(now, h, d, job); c == nil {
			return
		}
	}
	c.noteUse(d, job)
	c.Disk, c.GivenUp, c.Record.GivenUp, c.givenUpAt = d.Resource, true, true, now
	disk := d.Reading.Value.Writable()
	left := humanize.IBytes(disk.FreeBytes)
	if c.Record.ByInodes {
		left = humanize.Comma(int64(disk.FreeInodes)) + " inodes"
	}
	c.Line = fmt.Sprintf("%s: this job %s, more than any other, and the %s has %s left. It is stopped so that the other jobs can finish.",
		crater.GivenUpLine(job.Sandbox), c.Record.Took(), d.Resource.Name(), left)
	taken := job.On(d).Size
	otherJobs := d.Share(h.JobsOn(d).Size) - d.Share(taken)
	c.MightFit = d.Without(taken).Reading.Value.Used() >= d.Levels.High || 2*otherJobs >= d.Share(taken)
	if !c.busy {
		p.end(c, job)
	}
}

// end tells a job that is given up, frees its space, and kills it if that is safe.
func (p *Policy) end(c *containment, job snapshot.Job) {
	e := effect.EndJob{Sandbox: job.Sandbox, Arrived: c.Arrived, Kill: job.Command == rustwide.Build, ByInodes: c.Record.ByInodes}
	if !c.Told {
		e.Line = c.Line
		p.out.Add(effect.ExpectFailure{Crate: c.Record.Crate, Sandbox: job.Sandbox})
	}
	c.busy = true
	p.out.Add(e)
}

// follow takes the next step for one job.
func (p *Policy) follow(now time.Time, h snapshot.Host, c *containment) {
	if c.Record.State == incident.Resumed {
		p.followResumed(now, h, c)
		return
	}
	if c.Confirmed {
		p.reportJob(now, c)
	}
	if c.busy || !h.JobsAt.After(c.settledAt) || c.declined && c.Told {
		return
	}
	switch job := h.Job(c.Record.Sandbox); {
	case job.Running && job.PID == 0: // the engine has not described it yet
	case job.Paused:
		c.Slot, c.seenAt = job.Slot, now
		if !c.Confirmed {
			p.confirm(now, c)
		}
		if !now.Before(c.retryAt) {
			p.followPaused(now, h, c, job)
		}
	case !c.Confirmed:
		p.forget(now, c)
	case !job.Running:
		p.finish(now, c, c.outcome())
	case now.Sub(c.seenAt) >= 3*moment: // `docker rm -f` thaws it too, but not for this long
		p.finish(now, c, incident.Resumed)
	}
}

// outcome is that of a paused job whose sandbox has stopped.
func (c *containment) outcome() incident.ContainState {
	if c.Arrived {
		return incident.Ended
	}
	return incident.TimedOut
}

func (p *Policy) followPaused(now time.Time, h snapshot.Host, c *containment, job snapshot.Job) {
	switch {
	case p.agentHasLeft(h, job), now.Sub(c.Record.At) > commandLimit+patience:
		c.busy = true
		p.out.Add(effect.RemoveJob{Sandbox: job.Sandbox})
	case c.GivenUp && (c.Told || job.Command != rustwide.NoCommand):
		// An open file gives up its space only once a pass has unlinked it, so this is repeated.
		holdsSpace := slices.ContainsFunc(h.Disks, func(d snapshot.Disk) bool {
			return d.Share(job.On(d).Size) >= noise && d.Reading.Value.Used() >= d.Levels.Low
		})
		if !c.Told || c.Arrived || holdsSpace {
			p.end(c, job)
		}
	case c.NoResume:
	// A test that measures time would fail, and that is filed as a regression.
	case job.Command == rustwide.Test && now.Sub(c.Record.At) >= settleTime:
	// Resume between commands: docker exec fails on a paused container, and crater records a regression.
	case job.Command == rustwide.NoCommand, !p.staysPaused(now, h, c, job):
		p.resume(now, c)
	}
}

func (p *Policy) resume(now time.Time, c *containment) {
	if c.declined {
		p.forget(now, c)
		return
	}
	c.busy, c.GivenUp, c.Record.GivenUp = true, false, false
	p.out.Add(effect.ResumeJob{Sandbox: c.Record.Sandbox})
}

// ResumeJobs lets the builds go on that only wait for room, for a daemon that will not see to them.
func (p *Policy) ResumeJobs(now time.Time) []effect.Effect {
	for _, c := range slices.Clone(p.jobs) {
		if c.Record.State == incident.Paused && !c.busy && !c.GivenUp && !c.NoResume {
			p.resume(now, c)
		}
	}
	return p.out.Take()
}

// followResumed records a job as ours if its attempt fails after all: the pause counted
// towards crater's time limits.
func (p *Policy) followResumed(now time.Time, h snapshot.Host, c *containment) {
	for _, exit := range h.Exits {
		slot := rustwide.Slot(exit.Worker)
		switch {
		case exit.At.Before(c.Record.At) || slot.Worker() != c.Slot.Worker():
		case slot != c.Slot, // its worker has gone on to the other toolchain
			p.fence.Stage == incident.Fenced && exit.At.After(p.fence.At): // another host runs its crate
			p.forget(now, c)
			return
		case exit.Failed:
			cause := crater.CauseUnknown
			if exit.Killed {
				cause = crater.CauseTimeout
			}
			p.forget(now, c)
			p.recordJob(now, c, cause, crater.BlameHost)
			return
		}
	}
	if c.seenAt.IsZero() || slices.ContainsFunc(h.Jobs, func(job snapshot.Job) bool { return job.Slot == c.Slot && job.Running }) {
		c.seenAt = now
	}
	if h.JobsAt.Sub(c.seenAt) >= settleTime {
		p.forget(now, c)
	}
}

// agentHasLeft reports that the agent which started a job no longer runs.
func (p *Policy) agentHasLeft(h snapshot.Host, job snapshot.Job) bool {
	return p.fence.Stage == incident.Fenced || h.Agent.Started.After(job.Created)
}

func (p *Policy) forget(now time.Time, c *containment) {
	p.jobs = slices.DeleteFunc(p.jobs, func(other *containment) bool { return other == c })
	p.forgotAt = now
}
