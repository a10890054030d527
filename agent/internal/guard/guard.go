package guard

import (
	"log/slog"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/snapshot"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker/condition"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

// limit is the share in use that the disk must not reach.
func (g *Guard) limit() float64 {
	return plan.Limit(g.reading.Reading.Value, g.reading.Levels, g.reading.Workspace)
}

func (g *Guard) reserveShare() float64 {
	return float64(g.reading.ReserveBytes) / float64(max(g.reading.Reading.Value.TotalBytes, 1))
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
	settings *Settings
	disk     incident.Resource
	out      *effect.Queue
	reading  snapshot.Disk // the last that succeeded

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

	// crowded times the jobs that crowd the disk. freedAt is when a job was last given up, and
	// roomComingAt when jobs that had ended last held room enough.
	crowded               faultTimer
	freedAt, roomComingAt time.Time

	allowance holdAllowance
	full      fullState
	purge     purgeState
	passes    passHistory
	reserve   reserveState
	repair    repairState
	survey    surveyState
}

// episode is one stretch of trouble, from its first report until Resolved. Its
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
	if g.reading.Reading.OK() && (g.episode != nil || now.Sub(g.episodeEnded) >= condition.DiskFailedJob.Late) {
		g.report(now, condition.DiskPressure, condition.Facts{})
		g.jobFailed, g.episode.Full = true, true
	}
	return g.out.Take()
}

func (g *Guard) step(now time.Time, h snapshot.Host, r snapshot.Disk, hold holdState) {
	progress := effect.RecordProgress{At: now, Disk: g.disk, Held: hold.held}
	switch {
	case !r.Reading.OK():
		progress.Unread = true // a disk that cannot be read must not pass for cured
	case !r.Prunable() && g.episode == nil && !r.Full():
		g.reading = r // the marks of a workspace do not apply to some other folder
	default:
		g.reading = r
		pressed := pressureOn(r.Reading.Value, r.Levels, hold.on) != roomy
		progress.Holding = pressed && hold.on
		progress.HoldExpired = pressed && !hold.on && (hold.exhausted || g.allowance.gaveUp)
		if progress.Holding && g.episode != nil {
			g.episode.held += hold.held
			g.report(now, condition.JobsHeld, condition.Facts{Lasted: g.episode.held})
		}
		g.reconcile(now, h)
	}
	if g.episode != nil {
		progress.Pruning, progress.Surveying, progress.Stuck = g.task == pruning, g.awaitsSurvey(now), g.episode.Stuck
		g.out.Add(progress)
	}
}

// reconcile acts on the latest reading.
func (g *Guard) reconcile(now time.Time, h snapshot.Host) {
	g.trackFillRate(now)
	trigger := g.trigger(now)
	g.reportDisk(now, h, trigger)
	if g.episode != nil {
		g.checkStuck(now, h)
		g.checkSurvey(now)
	}
	switch {
	case g.task != noTask:
		g.releaseReserveIfFull()
	case g.purge.deleting(), g.leavesItToCrater():
	case trigger == plan.NoTrigger:
		g.keepReserve(now)
	case g.reading.Prunable() && g.pruneDue(now):
		g.startPrune(now, trigger)
	}
	if g.reading.Workspace && g.task == noTask && !g.purge.deleting() {
		g.checkRepair(now)
	}
}

// reportDisk says what is wrong with the disk, if anything is.
func (g *Guard) reportDisk(now time.Time, h snapshot.Host, trigger plan.Trigger) {
	r, fullBecause := g.reading, ""
	if r.Full() {
		fullBecause = "the probe found no room left"
	}
	readings := []incident.Reading{incident.DiskReading(g.disk, r.Path, r.Reading)}
	for _, e := range h.Engines {
		if e.Answer.State != probes.StateOK || !slices.Contains(r.Holds, e.Data) {
			continue
		}
		readings = append(readings, e.Write)
		if e.Write.State == probes.StateFull {
			fullBecause = "a trial write failed: " + e.Write.Detail
		}
	}
	switch {
	case fullBecause != "":
		g.report(now, condition.DiskFull, condition.Facts{Reason: fullBecause})
		g.repair.due = g.repair.due || !g.episode.Full
		g.episode.Full = true
	case trigger != plan.NoTrigger:
		g.report(now, condition.DiskPressure, condition.Facts{Reason: string(trigger)})
		if r.Reading.Value.Full() {
			g.report(now, condition.OnlyRootCanWrite, condition.Facts{Reason: "jobs can still write the blocks kept for root"})
		}
	}
	if g.episode != nil {
		for _, reading := range readings {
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
	facts.Area = g.reading.Area
	facts.Readings = []incident.Reading{incident.DiskReading(g.disk, g.reading.Path, g.reading.Reading)}
	return effect.Report{At: now, Condition: c, Resource: g.disk, Facts: facts}
}

func (g *Guard) warnOfDisk(message, problem string) {
	g.out.Log(slog.LevelWarn, message, slog.String("disk", string(g.disk)), slog.String("error", problem))
}
