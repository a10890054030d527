package guard

import (
	"log/slog"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/snapshot"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker/condition"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

// purgeState follows crater's own purge of the workspace.
//
// Crater first waits for its workers, which a hold would delay, and then deletes,
// which fails at the first path that vanishes. A line of the log only ever makes the
// guard do less, and does so only while the readings agree.
//
// The line arrives late, so a pass also watches for the purge itself.
type purgeState struct {
	// stage is the one that is believed, or empty.
	stage crater.PurgeStage
	until time.Time
	// claim is a line that no reading has agreed with yet, heard at claimedAt.
	claim     crater.Purge
	claimedAt time.Time
	// These are when a reading last showed each of crater's levels.
	atPurgeLevel, atCacheLevel time.Time
	// lowest is the most free bytes and inodes since the deletion began, and fellAt
	// when either last grew.
	lowest probes.Disk
	fellAt time.Time
	// waited is set from a wait that was believed until the purge is over. A crate
	// has no time limit, so the deletion can come long after the wait's own.
	waited bool
	// No wait or deletion is believed before these.
	nextWait, nextDeletion time.Time
}

func (p *purgeState) deleting() bool {
	return p.stage == crater.PurgeDeleting || p.stage == crater.PurgeCaches
}

// leavesItToCrater reports a disk that has room for crater's wait. The deletion
// starts just as the last job releases its target, which a pass would then take
// from under it.
func (g *Guard) leavesItToCrater() bool {
	expected := g.reading.Reading.Value.Writable().Used() + g.passes.fillRate*craterLooksEvery.Seconds()
	return g.purge.stage == crater.PurgeWaiting && expected < waitShare
}

// Purge returns the stage of crater's purge that the guard is making way for, if any.
func (g *Guard) Purge() crater.PurgeStage { return g.purge.stage }

// SawPurge takes a turn of crater's purge from the agent's log.
func (g *Guard) SawPurge(now time.Time, turn crater.Purge) []effect.Effect {
	g.purge.claim, g.purge.claimedAt = turn, now
	if turn.Stage == crater.PurgeOver {
		g.purge.claim, g.purge.waited = crater.Purge{}, false
		g.purge.end(now)
	}
	g.checkPurgeClaim(now)
	return g.out.Take()
}

func (p *purgeState) end(now time.Time) {
	if p.deleting() {
		p.nextDeletion = now.Add(craterLooksEvery / 2)
	}
	p.stage = ""
}

// followPurge holds the purge up against a reading.
func (g *Guard) followPurge(now time.Time, r snapshot.Disk) {
	p, d := &g.purge, r.Reading.Value
	if r.Reading.OK() && r.Workspace {
		if d.BytesUsed() >= plan.PurgeLevel(d)-2*noise {
			p.atPurgeLevel = now
		}
		if d.BytesUsed() >= plan.CachePurgeLevel(d)-2*noise {
			p.atCacheLevel = now
		}
		if p.deleting() {
			p.followDeletion(now, d.Writable())
		}
	}
	if p.stage != "" && !now.Before(p.until) {
		if p.stage == crater.PurgeWaiting {
			p.nextWait = now.Add(commandLimit)
		}
		p.end(now)
	}
	g.checkPurgeClaim(now)
}

func (p *purgeState) followDeletion(now time.Time, d probes.Disk) {
	if d.FreeBytes > p.lowest.FreeBytes || d.FreeInodes > p.lowest.FreeInodes {
		p.lowest.FreeBytes, p.lowest.FreeInodes = max(p.lowest.FreeBytes, d.FreeBytes), max(p.lowest.FreeInodes, d.FreeInodes)
		p.fellAt = now
	}
	rose := max(d.BytesUsed()-p.lowest.BytesUsed(), d.InodesUsed()-p.lowest.InodesUsed())
	if rose >= noise || now.Sub(p.fellAt) >= settleTime {
		p.end(now)
	}
}

// checkPurgeClaim believes the latest line, if it is recent and a reading agrees.
func (g *Guard) checkPurgeClaim(now time.Time) {
	p, line := &g.purge, g.purge.claim
	if line.Stage == "" || now.Sub(p.claimedAt) > 2*moment || line.At.Sub(now) > craterLooksEvery || p.deleting() {
		return
	}
	agrees := func(seen time.Time) bool { return line.At.Sub(seen) <= craterLooksEvery }
	age := now.Sub(line.At)
	mayDelete := age <= craterLooksEvery && !now.Before(p.nextDeletion)
	switch {
	case line.Stage == crater.PurgeWaiting && p.stage == "" && age < commandLimit && !now.Before(p.nextWait) && agrees(p.atPurgeLevel):
		p.stage, p.until, p.waited = line.Stage, line.At.Add(commandLimit), true
		g.out.Log(slog.LevelWarn, "crater waits for its workers so as to purge the workspace, and no job is held meanwhile")
	// Crater goes through with a purge even if a prune has since cured the disk.
	case line.Stage == crater.PurgeDeleting && mayDelete && (p.waited || agrees(p.atPurgeLevel)),
		line.Stage == crater.PurgeCaches && mayDelete && agrees(p.atCacheLevel):
		p.stage, p.until, p.lowest, p.fellAt = line.Stage, now.Add(rarely), g.reading.Reading.Value.Writable(), now
		g.out.Log(slog.LevelInfo, "crater is purging the workspace, and nothing is pruned there meanwhile")
		if line.Stage == crater.PurgeDeleting && g.episode != nil {
			g.report(now, condition.CraterPurged, condition.Facts{})
		}
		p.waited = false
		if g.passes.onlyPlanned { // what was planned goes with the purge
			g.passes.planned, g.passes.retryAt = plan.Space{}, time.Time{}
		}
		g.stopRemoving()
	default:
		return
	}
	p.claim = crater.Purge{}
}

func (g *Guard) stopRemoving() {
	if g.task == pruning {
		g.passes.stopped = true
		g.out.Add(effect.StopPrune{Disk: g.disk})
	}
	if g.repair.running {
		g.out.Add(effect.StopRepair{})
	}
}
