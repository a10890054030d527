package guard

import (
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker/condition"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

const (
	// controlRetry is the wait after the engine has failed a step.
	controlRetry = time.Second
	// longestPause is well past crater's limit for a command.
	longestPause = 20 * time.Minute
	// latestResume leaves a job that goes on some of crater's five minutes of silence.
	latestResume = 4 * time.Minute
	// removalTakes is how long a sandbox may show as running while crater removes it.
	removalTakes = 3 * time.Second
	// roomDueWithin is how long rustwide may take to release the target of a job that has ended.
	roomDueWithin = 10 * time.Second
)

// containment is a job that the guard has paused, or is pausing. Crater ends such a
// job after five minutes of silence, and files that as spurious. Every other way to
// stop a job is filed as the crate's failure. The exported fields outlive a restart.
type containment struct {
	Record incident.Containment `json:"record"`
	// Confirmed is set once the sandbox is known to have been paused.
	Confirmed bool `json:"confirmed"`
	// ResumeAt is the room at which the job may go on.
	ResumeAt float64 `json:"resume_at"`
	// LeastUsed is what the disk held without any job, once a pass had had its chance.
	LeastUsed float64 `json:"least_used"`

	// busy is set while an effect runs. No look from before settledAt shows its outcome.
	busy                 bool
	settledAt, notBefore time.Time
	runningSince         time.Time
	// seen is the disk at an earlier step. It counts once a later look shows the job
	// still paused, since the room may be what the job's own end has freed.
	seen struct {
		at         time.Time
		room, used float64
	}
}

// containState is the jobs that one disk has paused.
type containState struct {
	jobs      []*containment
	notBefore time.Time
	// freedAt is when a job that had filled the disk last gave up its space, and
	// endedAt when a paused one last ended.
	freedAt, endedAt time.Time
	filler           *filler
	cramped          spell
}

func (g *Guard) containmentOf(sandbox string) *containment {
	if i := slices.IndexFunc(g.contain.jobs, func(c *containment) bool { return c.Record.Sandbox == sandbox }); i >= 0 {
		return g.contain.jobs[i]
	}
	return nil
}

// checkJobs follows the paused jobs, and pauses the filler when its time has come.
func (g *Guard) checkJobs(now time.Time) {
	r, s := g.reading, &g.contain
	s.filler = nil
	if r.JobsAt.IsZero() {
		return
	}
	s.cramped.update(now, g.room() < leastKept)
	g.adoptPaused(now)
	for _, c := range slices.Clone(s.jobs) {
		g.followPaused(now, c)
	}
	f, found := g.findFiller(now)
	if !found {
		return
	}
	s.filler = &f
	if g.settings.ContainEnabled && f.spare < 0 && f.Command && !g.squeezed(f) && !now.Before(s.notBefore) && !g.set.fence.stopped() {
		g.pause(now, f)
	}
}

func (g *Guard) newContainment(now time.Time, f filler) *containment {
	c := &containment{LeastUsed: g.usedWithoutJobs(), ResumeAt: g.room() + max(roomKept, f.rate*reaction), Record: incident.Containment{
		State: incident.Paused, At: now, Sandbox: f.Sandbox, Place: f.Place, ByInodes: f.by.inodes,
		Worker: f.Worker.Name, Crate: f.Worker.Crate, Toolchain: f.Worker.Toolchain, Experiment: f.Worker.Experiment,
		Bytes: uint64(f.Taken.Bytes), Inodes: uint64(f.Taken.Inodes),
		BytesPerSecond:  uint64(max(f.Rate.Bytes, f.Grown.Bytes/plan.GrowthWindow.Seconds())),
		InodesPerSecond: uint64(max(f.Rate.Inodes, f.Grown.Inodes/plan.GrowthWindow.Seconds())),
	}}
	g.contain.jobs = append(g.contain.jobs, c)
	return c
}

func (g *Guard) pause(now time.Time, f filler) {
	c := g.newContainment(now, f)
	if g.settings.DryRun {
		c.Record.State = incident.WouldPause
		g.confirm(now, c)
		return
	}
	c.busy = true
	g.out.Add(effect.PauseJob{Disk: g.disk, Sandbox: f.Sandbox})
}

// adoptPaused takes up a pause of which no record is left, as when the ledger's
// disk was full too. Any other paused sandbox is somebody else's.
func (g *Guard) adoptPaused(now time.Time) {
	r := g.reading
	for _, job := range r.Jobs {
		if job.Paused && g.settings.ContainEnabled && !g.settings.DryRun && !g.set.knowsPause(job.Sandbox, r.JobsAt) &&
			r.Disk.Value.Used() >= r.Levels.High && g.shareOf(job.Taken) >= largeJob {
			g.newContainment(now, filler{Job: job}).ResumeAt = min(g.room(), 2*roomKept) + roomKept
		}
	}
}

func (g *Guard) confirm(now time.Time, c *containment) {
	c.Confirmed = true
	g.reportContainment(now, c)
	g.recordControl(now, incident.PauseJob, c, "it "+c.Record.Wrote()+", and would have filled the disk", "")
}

// JobPaused takes the end of a PauseJob. Without a problem, a job that is not
// paused was between two commands.
func (g *Guard) JobPaused(now time.Time, sandbox string, paused bool, problem string) []effect.Effect {
	c := g.containmentOf(sandbox)
	c.busy, c.settledAt = false, now
	if paused {
		g.confirm(now, c)
		return g.out.Take()
	}
	if problem == "" {
		g.forget(now, c)
		return nil
	}
	// An engine that did not answer in time may have paused it. The next look tells.
	g.contain.notBefore = now.Add(controlRetry)
	g.recordControl(now, incident.PauseJob, c, "it would fill the disk", problem)
	return g.out.Take()
}

func (g *Guard) followPaused(now time.Time, c *containment) {
	r := g.reading
	if c.Confirmed {
		g.reportContainment(now, c)
	}
	if c.busy || !r.JobsAt.After(c.settledAt) {
		return
	}
	var job Job
	if i := slices.IndexFunc(r.Jobs, func(j Job) bool { return j.Sandbox == c.Record.Sandbox }); i >= 0 {
		job = r.Jobs[i]
	}
	roomy := false
	if job.Paused && r.JobsAt.After(c.seen.at) {
		roomy = min(c.seen.room, g.room()) >= c.ResumeAt
		if !c.seen.at.IsZero() && now.Sub(c.Record.At) < roomDueWithin && !c.Record.Emptied {
			c.LeastUsed = min(c.LeastUsed, c.seen.used)
		}
		c.seen.at, c.seen.room, c.seen.used = now, g.room(), g.usedWithoutJobs()
	}
	switch {
	case c.Record.State == incident.WouldPause:
		if !job.Running {
			g.forget(now, c)
		}
	case job.Paused:
		c.runningSince = time.Time{}
		if !c.Confirmed {
			g.confirm(now, c)
		}
		g.releaseIfDue(now, c, job, roomy)
	case !c.Confirmed:
		g.forget(now, c)
	case !job.Running:
		g.timedOut(now, c)
	case c.runningSince.IsZero():
		c.runningSince = r.JobsAt
	case r.JobsAt.Sub(c.runningSince) >= removalTakes: // somebody has let it go on
		g.end(now, c, incident.Resumed)
	}
}

// releaseIfDue lets a paused job go on, or removes one that crater no longer will.
func (g *Guard) releaseIfDue(now time.Time, c *containment, job Job, roomy bool) {
	switch {
	case now.Before(c.notBefore):
	case !g.settings.DryRun && (g.set.agentHasLeft(job) || now.Sub(c.Record.At) >= longestPause):
		c.busy = true
		g.out.Add(effect.RemoveJob{Disk: g.disk, Sandbox: job.Sandbox})
	case g.mustEmpty(now, c, job):
		g.empty(now, c)
	// A test that measures time would fail, and that is filed as a regression.
	case job.Testing, c.Record.Emptied:
	// So is a command that rustwide cannot start in a paused sandbox.
	case !job.Command, !g.settings.ContainEnabled, roomy && now.Sub(c.Record.At) < latestResume:
		c.busy = true
		g.out.Add(effect.ResumeJob{Disk: g.disk, Sandbox: job.Sandbox})
	}
}

// JobResumed takes the end of a ResumeJob.
func (g *Guard) JobResumed(now time.Time, sandbox, problem string) []effect.Effect {
	c := g.settle(now, sandbox)
	if problem == "" {
		g.end(now, c, incident.Resumed)
	}
	g.recordControl(now, incident.ResumeJob, c, "the pause is no longer needed", problem)
	return g.out.Take()
}

// JobRemoved takes the end of a RemoveJob.
func (g *Guard) JobRemoved(now time.Time, sandbox, problem string) []effect.Effect {
	c := g.settle(now, sandbox)
	switch {
	case problem != "":
	case now.Sub(c.Record.At) >= longestPause:
		g.timedOut(now, c)
	default:
		g.end(now, c, incident.Abandoned)
	}
	g.recordControl(now, incident.Sandbox, c, "it was paused, and no agent waits for it", problem)
	return g.out.Take()
}

func (g *Guard) settle(now time.Time, sandbox string) *containment {
	c := g.containmentOf(sandbox)
	c.busy, c.settledAt, c.notBefore = false, now, now.Add(controlRetry)
	return c
}

// timedOut records the job. It might have fitted on a healthy host only if this one
// was over its high mark without it.
func (g *Guard) timedOut(now time.Time, c *containment) {
	g.end(now, c, incident.TimedOut)
	job := incident.Job{ID: "contained-" + c.Record.Sandbox, At: now, Verdict: incident.Confirmed, Contained: true, Job: crater.Job{
		Crate: c.Record.Crate, Toolchain: c.Record.Toolchain, Experiment: c.Record.Experiment, Worker: c.Record.Worker,
		Cause: crater.CauseTimeout, Area: g.reading.Area, Blame: crater.BlameCrate,
	}}
	if c.LeastUsed >= g.reading.Levels.High {
		job.Blame = crater.BlameHost
	}
	report := g.newReport(now, condition.DiskPressure, condition.Facts{})
	report.Job = &job
	g.out.Add(report)
}

func (g *Guard) end(now time.Time, c *containment, state incident.ContainState) {
	c.Record.State = state
	if state != incident.Resumed {
		g.contain.freedAt, g.contain.endedAt = now, now
	}
	g.forget(now, c)
	g.reportContainment(now, c)
	g.out.Log(slog.LevelInfo, "a pause has ended", slog.String("job", c.Record.Name()), slog.String("how", string(state)))
}

func (g *Guard) forget(now time.Time, c *containment) {
	g.contain.jobs = slices.DeleteFunc(g.contain.jobs, func(other *containment) bool { return other == c })
	g.set.unpausedAt = now
}

func (g *Guard) reportContainment(now time.Time, c *containment) {
	g.report(now, condition.JobContained, condition.Facts{Contained: new(c.Record), StillPaused: len(g.contain.jobs) > 0})
}

func (g *Guard) recordControl(now time.Time, kind incident.Kind, c *containment, why, problem string) {
	if problem != "" {
		g.warnOfDisk(fmt.Sprintf("the step %s failed", kind), problem)
	} else if kind == incident.PauseJob {
		g.out.Log(slog.LevelWarn, "a job is filling the disk", slog.String("job", c.Record.Name()), slog.String("state", string(c.Record.State)), slog.String("why", why))
	}
	g.out.Add(effect.RecordAction{Resource: g.disk, Cause: incident.DiskPressure, Action: incident.Action{
		At: now, Kind: kind, What: c.Record.Name(), Why: why, DryRun: c.Record.State == incident.WouldPause, Error: problem,
	}})
}
