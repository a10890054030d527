package guard

import (
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker/condition"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

// repairState schedules the search for damaged entries: when the
// workspace appears, after a full disk, and when a job complains of its cache.
// Crates write the logs, so repairs are spaced.
type repairState struct {
	due, afresh, running bool
	notBefore, afreshAt  time.Time
}

// RepairAfresh asks for a repair that reads every file, as a job complained of cargo's cache.
func (g *Guard) RepairAfresh() { g.repair.due, g.repair.afresh = true, true }

func (g *Guard) checkRepair(now time.Time) {
	r := &g.repair
	afresh := r.afresh && now.Sub(r.afreshAt) >= rarely
	if (!r.due && !afresh) || r.running || now.Before(r.notBefore) {
		return
	}
	if afresh {
		r.afresh, r.afreshAt = false, now
	}
	r.due, r.running, r.notBefore = false, true, now.Add(3*moment)
	g.out.Add(effect.Repair{Disk: g.disk, Afresh: afresh})
}

// Repaired takes one action of the Repair that runs.
func (g *Guard) Repaired(now time.Time, action incident.Action) []effect.Effect {
	if action.Kind == incident.Trash || action.Kind == incident.Reserve { // what an earlier pass left behind
		return []effect.Effect{effect.RecordAction{Action: action}}
	}
	facts := condition.Facts{Reason: "a .crate file in cargo's cache was truncated", Problem: action.Error, DryRun: action.DryRun}
	if action.Kind != incident.CrateFile {
		facts.Reason = action.What + " was damaged, or came from an entry that was"
	}
	return []effect.Effect{
		effect.Report{At: now, Condition: condition.CrateTruncated, Resource: incident.CargoCache, Facts: facts},
		effect.RecordAction{Resource: incident.CargoCache, Cause: condition.CrateTruncated.Cause, Action: action, Freed: true},
	}
}

// RepairDone takes the end of a Repair: whether it was stopped, or else why it
// failed if it did.
func (g *Guard) RepairDone(now time.Time, stopped bool, problem string) []effect.Effect {
	r := &g.repair
	r.running, r.due = false, r.due || stopped || problem != ""
	if problem != "" && !stopped {
		r.notBefore = now.Add(rarely)
		g.warnOfDisk("cargo's cache could not be checked for damage", problem)
	}
	return g.out.Take()
}

// DamageStays says that the Repair which has ended had to leave a damaged entry.
func (g *Guard) DamageStays(now time.Time) {
	if r := &g.repair; !r.due {
		r.due, r.notBefore = true, now.Add(settleTime)
	}
}
