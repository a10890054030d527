package guard

import (
	"log/slog"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker/condition"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

// Reading is one filesystem at one moment. For one that could not be measured,
// only Resource, Path, Area, Disk and Write count.
type Reading struct {
	Resource incident.Resource
	Path     string
	Area     crater.Area
	Disk     probes.Reading[probes.Disk]
	Levels   plan.Levels
	// FillRate is as in plan.FillRate.
	FillRate     float64
	ReserveBytes uint64
	// Workspace and Engine say whose data can be pruned there. With neither, the
	// folder is no usable workspace, and Problem says why.
	Workspace, Engine bool
	Problem           string
	// Writes holds the latest trial write of each engine there that answers.
	Writes []incident.Reading
	// Write says whether the filesystem takes writes.
	Write  probes.Reading[struct{}]
	Growth plan.Growth
	// Jobs are as of JobsAt, which is zero where jobs cannot be seen.
	Jobs   []Job
	JobsAt time.Time
}

func (r Reading) prunable() bool { return r.Workspace || r.Engine }

// full reports that jobs can write no more.
func (r Reading) full() bool { return r.Disk.Value.Writable().Full() }

func (r Reading) limit() float64 { return plan.Limit(r.Disk.Value, r.Levels, r.Workspace) }

func (r Reading) reserveShare() float64 {
	return float64(r.ReserveBytes) / float64(max(r.Disk.Value.TotalBytes, 1))
}

// task is work that a guard has asked for and not yet heard the end of. A disk
// has one at a time, beside a survey and a repair.
type task int

const (
	noTask task = iota
	pruning
	makingReserve
)

// Guard is the state of one filesystem's protection.
type Guard struct {
	set      *Set
	settings *Settings
	disk     incident.Resource
	out      effect.Queue
	reading  Reading // the last that succeeded

	task      task
	taskBegan time.Time
	// episode is nil while all is well.
	episode      *episode
	episodeEnded time.Time
	// jobFailed asks for a prune that the latest reading does not call for.
	jobFailed bool
	// overSince is when the disk last rose over its high mark, and stuckSince when
	// pruning was found unable to cure that.
	overSince, stuckSince time.Time
	// surveying is set during a survey that the incident waits for.
	surveying bool

	allowance holdAllowance
	contain   containState
	faults    faultState
	purge     purgeState
	passes    passHistory
	reserve   reserveState
	repair    repairState
	survey    surveyState
}

// episode is one spell of trouble, from its first report until Resolved. Its
// exported fields outlive a restart.
type episode struct {
	Full       bool `json:"full"`
	Stuck      bool `json:"stuck"`
	CommandRan bool `json:"command_ran"`

	// pruned is set as its first pass begins, and passEnded as that ends.
	pruned, passEnded bool
	held              time.Duration
	surveyedAt        time.Time
}

// Stuck reports that pruning cannot bring the disk under its high mark.
func (g *Guard) Stuck() bool { return g.episode != nil && g.episode.Stuck }

// Resolved says that the disk's trouble has been over for long enough.
func (g *Guard) Resolved(now time.Time) { g.episode, g.episodeEnded = nil, now }

// JobFailed says that a job failed on the disk while the probes saw it full. A
// job that reports late, after the disk has recovered, starts nothing.
func (g *Guard) JobFailed(now time.Time) []effect.Effect {
	g.repair.due = true
	if g.reading.Disk.OK() && (g.episode != nil || now.Sub(g.episodeEnded) >= condition.DiskFailedJob.Late) {
		g.report(now, condition.DiskPressure, condition.Facts{})
		g.jobFailed, g.episode.Full = true, true
	}
	return g.out.Take()
}

func (g *Guard) step(now time.Time, r Reading, hold holdState) []effect.Effect {
	progress := effect.RecordProgress{At: now, Disk: g.disk, Held: hold.held}
	switch {
	case !r.Disk.OK():
		progress.Unread = true // a disk that cannot be read must not pass for cured
	case !r.prunable() && g.episode == nil && !r.full():
		g.reading = r // the marks of a workspace do not apply to some other folder
	default:
		g.reading = r
		pressed := pressureOn(r.Disk.Value, r.Levels, hold.on) != roomy
		progress.Holding = pressed && hold.on
		progress.HoldExpired = pressed && !hold.on && (hold.exhausted || g.allowance.futile)
		if progress.Holding && g.episode != nil {
			g.episode.held += hold.held
			g.report(now, condition.JobsHeld, condition.Facts{Lasted: g.episode.held})
		}
		g.checkJobs(now)
		g.reconcile(now)
	}
	if g.episode != nil {
		progress.Pruning, progress.Surveying, progress.Stuck = g.task == pruning, g.surveying, g.episode.Stuck
		g.out.Add(progress)
	}
	return g.out.Take()
}

// reconcile acts on the latest reading.
func (g *Guard) reconcile(now time.Time) {
	g.trackFillRate(now)
	trigger := g.trigger(now)
	g.reportDisk(now, trigger)
	if g.episode != nil {
		g.checkStuck(now)
		g.checkSurvey(now)
	}
	g.guardReserve(now)
	switch {
	case g.awaitsJobs(now):
	case g.task != noTask:
		g.releaseReserveIfFull()
	case g.purge.deleting(), g.leavesItToCrater():
	case trigger == plan.NoTrigger:
		g.keepReserve(now)
	case g.reading.prunable() && g.pruneDue(now):
		g.startPrune(now, trigger)
	}
	if g.reading.Workspace && g.task == noTask && !g.purge.deleting() {
		g.checkRepair(now)
	}
}

// reportDisk says what is wrong with the disk, if anything is.
func (g *Guard) reportDisk(now time.Time, trigger plan.Trigger) {
	r, fullBecause := g.reading, ""
	if r.full() {
		fullBecause = "the probe found no room left"
	}
	for _, write := range r.Writes {
		if write.State == probes.StateFull {
			fullBecause = "a trial write failed: " + write.Detail
		}
	}
	switch {
	case fullBecause != "":
		g.report(now, condition.DiskFull, condition.Facts{Reason: fullBecause})
		g.repair.due = g.repair.due || !g.episode.Full
		g.episode.Full = true
	case trigger != plan.NoTrigger:
		g.report(now, condition.DiskPressure, condition.Facts{Reason: string(trigger)})
		if r.Disk.Value.Full() {
			g.report(now, condition.OnlyRootCanWrite, condition.Facts{Reason: "jobs can still write the blocks kept for root"})
		}
	}
	if g.episode != nil {
		for _, reading := range append([]incident.Reading{incident.DiskReading(g.disk, r.Path, r.Disk)}, r.Writes...) {
			g.out.Add(effect.Observe{Resource: g.disk, Cause: incident.DiskPressure, Reading: reading})
		}
	}
}

// report says that a condition holds.
func (g *Guard) report(now time.Time, c *condition.Condition, facts condition.Facts) {
	g.out.Add(g.newReport(now, c, facts))
}

// newReport begins an episode if none is under way.
func (g *Guard) newReport(now time.Time, c *condition.Condition, facts condition.Facts) effect.Report {
	if g.episode == nil {
		g.episode = &episode{}
	}
	facts.Area, facts.DryRun = g.reading.Area, g.settings.DryRun
	facts.Readings = []incident.Reading{incident.DiskReading(g.disk, g.reading.Path, g.reading.Disk)}
	return effect.Report{At: now, Condition: c, Resource: g.disk, Facts: facts}
}

func (g *Guard) warnOfDisk(message, problem string) {
	g.out.Log(slog.LevelWarn, message, slog.String("disk", string(g.disk)), slog.String("error", problem))
}
