package guard

import (
	"fmt"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker/condition"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

const (
	// stuckAfter gives running jobs a chance to end and release what they pin.
	stuckAfter = 10 * time.Second
	// stalledAfter is how long a task may remove nothing before it counts as a miss,
	// on a disk that is under its hold mark.
	stalledAfter = time.Minute
)

// checkStuck says, once, that pruning cannot cure the disk, and in time runs
// the operator's command.
func (g *Guard) checkStuck(now time.Time) {
	e, r := g.episode, g.reading
	patience := stalledAfter
	if pressureOn(r.Disk.Value, r.Levels, false) != roomy {
		patience = stuckAfter
	}
	stalled := g.task != noTask && min(now.Sub(g.taskBegan), now.Sub(g.passes.progressAt)) > patience
	// A disk that is left to crater's purge, or to a job's end, has not been tried.
	untried := g.purge.deleting() || g.leavesItToCrater() || g.jobsExplain() || now.Sub(g.contain.freedAt) < roomDueWithin
	missed := g.passes.misses > 0 || !r.prunable() || stalled
	if g.overSince.IsZero() || !missed || now.Sub(g.overSince) < stuckAfter || untried {
		e.Stuck = e.Stuck && !g.overSince.IsZero()
		g.stuckSince = time.Time{}
		return
	}
	if g.stuckSince.IsZero() {
		g.stuckSince = now
	}
	if g.surveying || e.surveyedAt.Before(g.stuckSince) {
		return // the alert should name the largest folders
	}
	if !e.Stuck {
		e.Stuck = true
		switch {
		case !r.prunable():
			g.report(now, condition.DiskNotPruned, condition.Facts{Problem: r.Problem})
		case g.passes.failure != "":
			g.report(now, condition.DiskStuckFailing, condition.Facts{Problem: g.passes.failure})
		case g.passes.misses == 0:
			g.report(now, condition.DiskStuckWaiting, condition.Facts{})
		default:
			g.report(now, condition.DiskStuck, condition.Facts{})
		}
	}
	if r.full() {
		g.report(now, condition.DiskStuckFull, condition.Facts{})
	}
	if s := g.settings; s.Command != "" && r.prunable() && !e.CommandRan && now.Sub(g.stuckSince) >= s.CommandAfter {
		// The step is stored before it is taken, so that a restart does not take it again.
		e.CommandRan = true
		g.recordCommand(now, "")
		if !s.DryRun {
			g.out.Add(effect.RunCommand{Disk: g.disk})
		}
	}
}

// CommandFailed takes the error of a RunCommand. The command is not run again.
func (g *Guard) CommandFailed(now time.Time, problem string) []effect.Effect {
	if g.Stuck() {
		g.report(now, condition.CommandFailed, condition.Facts{Problem: problem})
	}
	g.recordCommand(now, problem)
	return g.out.Take()
}

func (g *Guard) recordCommand(now time.Time, problem string) {
	g.out.Add(effect.RecordAction{Resource: g.disk, Cause: incident.DiskPressure, Action: incident.Action{
		At: now, Kind: incident.Command, What: g.settings.Command, DryRun: g.settings.DryRun, Error: problem,
		Why: fmt.Sprintf("the disk has been stuck for %s", g.settings.CommandAfter),
	}})
}
