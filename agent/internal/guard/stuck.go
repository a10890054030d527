package guard

import (
	"fmt"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/snapshot"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker/condition"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

// checkStuck says, once, that pruning cannot cure the disk, and in time runs
// the operator's command.
func (g *Guard) checkStuck(now time.Time, h snapshot.Host) {
	e, r := g.episode, g.reading
	wait := patience
	if pressureOn(r.Reading.Value, r.Levels, false) != roomy {
		wait = settleTime
	}
	stalled := g.task != noTask && min(now.Sub(g.taskBegan), now.Sub(g.passes.progressAt)) > wait
	// A disk that is left to crater's purge, or to a job's end, has not been tried.
	onlyJobs := len(h.Jobs) > 0 && r.Without(h.JobsOn(r).Size).Reading.Value.Used() < r.Levels.High
	untried := g.purge.deleting() || g.leavesItToCrater() || onlyJobs || now.Sub(g.freedAt) < settleTime
	missed := g.passes.misses > 0 || !r.Prunable() || stalled
	if g.overSince.IsZero() || !missed || now.Sub(g.overSince) < settleTime || untried {
		e.Stuck = e.Stuck && !g.overSince.IsZero()
		g.stuckSince = time.Time{}
		return
	}
	if g.stuckSince.IsZero() {
		g.stuckSince = now
	}
	if g.awaitsSurvey(now) || e.surveyedAt.Before(g.stuckSince) && now.Sub(g.stuckSince) < patience {
		return // the alert should name the largest folders
	}
	if !e.Stuck {
		e.Stuck = true
		switch {
		case !r.Prunable():
			g.report(now, condition.DiskNotPruned, condition.Facts{Problem: h.WorkspaceProblem})
		case g.passes.failure != "":
			g.report(now, condition.DiskStuckFailing, condition.Facts{Problem: g.passes.failure})
		case g.passes.misses == 0:
			g.report(now, condition.DiskStuckWaiting, condition.Facts{})
		default:
			g.report(now, condition.DiskStuck, condition.Facts{})
		}
	}
	if r.Full() {
		g.report(now, condition.DiskStuckFull, condition.Facts{})
	}
	if s := g.settings; s.Command != "" && r.Prunable() && !e.CommandRan && now.Sub(g.stuckSince) >= s.CommandAfter {
		// The step is stored before it is taken, so that a restart does not take it again.
		e.CommandRan = true
		g.out.Add(effect.RunCommand{Disk: g.disk})
	}
}

// CommandStarted takes the start of a RunCommand.
func (g *Guard) CommandStarted(now time.Time) []effect.Effect {
	g.recordCommand(now, "", false)
	return g.out.Take()
}

// CommandFailed takes the error of a RunCommand. The command is not run again.
func (g *Guard) CommandFailed(now time.Time, problem string) []effect.Effect {
	if g.Stuck() {
		g.report(now, condition.CommandFailed, condition.Facts{Problem: problem})
	}
	g.recordCommand(now, problem, false)
	return g.out.Take()
}

func (g *Guard) recordCommand(now time.Time, problem string, declined bool) {
	g.out.Add(effect.RecordAction{Resource: g.disk, Cause: incident.DiskPressure, Action: incident.Action{
		At: now, Kind: incident.Command, What: g.settings.Command, DryRun: declined, Error: problem,
		Why: fmt.Sprintf("the disk has been stuck for %s", g.settings.CommandAfter),
	}})
}
