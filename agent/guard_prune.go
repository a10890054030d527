package agent

import (
	"context"
	"hash/maphash"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/book"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

const (
	// dryRunEvery spaces the passes of a dry run, which change nothing and so
	// would otherwise never end.
	dryRunEvery = 30 * time.Minute
	// A disk that has grown by dryRunGrowth is planned again sooner.
	dryRunGrowth = 0.05
	// regrowth is the share by which a disk must grow to cut a back-off short.
	regrowth = 0.005
)

// passHistory is what a filesystem's last passes say about the next.
type passHistory struct {
	took time.Duration
	// misses counts the passes in a row that left the disk over its high mark.
	misses  int
	retryAt time.Time
	leftAt  float64 // the share in use after the last pass
	failure string  // the last pass's error
	// recorded holds the open incident's removals that failed or were only planned.
	recorded map[uint64]bool
}

// pruneDue reports that the back-off is over, or is cut short. A disk that is
// near full is tried often, since each job that ends releases what it pinned.
func (d *daemon) pruneDue(now time.Time, f filesystem) bool {
	g := d.guardOf(f.resource)
	if f.last().At.Before(g.progress) {
		return false // the reading is from before the last pass ended
	}
	if rested := now.Sub(g.progress); !d.cfg.DryRun && rested > g.passes.took {
		if f.disk.Used() >= g.passes.leftAt+regrowth || (d.pressed(f) && rested > plan.Retry(0)) {
			return true
		}
	}
	return !now.Before(g.passes.retryAt) || (d.cfg.DryRun && f.disk.Used() >= g.passes.leftAt+dryRunGrowth)
}

func (d *daemon) newPass(f filesystem, record func(incident.Action)) *prune.Pass {
	return &prune.Pass{
		Path: f.path, Levels: f.levels, DryRun: d.cfg.DryRun, Reserves: f.reserves(),
		Record: func(action incident.Action) {
			d.post(func(context.Context) {
				d.log.Debug("removed", "kind", action.Kind, "what", action.What, "why", action.Why, "bytes", action.Bytes, "error", action.Error)
				record(action)
			})
		},
	}
}

func (d *daemon) startPrune(ctx context.Context, now time.Time, f filesystem, page *book.Page, trigger plan.Trigger) {
	g := d.guardOf(f.resource)
	g.busy, g.progress, g.asked, page.Await = true, now, plan.NoTrigger, true
	d.repair.yield(f)
	pass := d.newPass(f, func(action incident.Action) {
		if action.Error == "" {
			g.progress = time.Now()
		}
		if g.passes.repeats(action) {
			return
		}
		g.survey.removed(page, action)
		page.AddAction(action)
	})
	d.tasks.Go(func() {
		// The low mark must still hold once the reserve is made again.
		if !pass.DryRun && (f.disk.Full() || pass.Reserves[0].Size() == 0) {
			pass.Levels.Low = max(pass.Levels.Low-float64(f.reserve)/float64(f.disk.TotalBytes), 0)
		}
		o := d.prune(ctx, f, pass)
		d.post(func(ctx context.Context) { d.endPrune(ctx, f, page, trigger, now, o) })
	})
}

// repeats keeps to one record a removal that is planned, or fails, on every pass.
func (h *passHistory) repeats(action incident.Action) bool {
	if action.Error == "" && !action.DryRun {
		return false
	}
	key := maphash.String(idSeed, action.What)
	if h.recorded[key] {
		return true
	}
	if h.recorded == nil {
		h.recorded = map[uint64]bool{}
	}
	h.recorded[key] = true
	return false
}

func (d *daemon) endPrune(ctx context.Context, f filesystem, page *book.Page, trigger plan.Trigger, began time.Time, o outcome) {
	g, now := d.guardOf(f.resource), time.Now()
	g.busy, g.progress, g.passes.took, g.passes.leftAt = false, now, now.Sub(began), o.after.Used()
	g.sampleAt, g.reserve.dueAt = time.Time{}, time.Time{}
	if o.after.Used() >= f.levels.High || o.err != nil {
		g.passes.misses++
	} else {
		g.passes.misses = 0
	}
	switch g.passes.retryAt = now; {
	case d.cfg.DryRun:
		g.passes.retryAt, g.passes.leftAt = now.Add(dryRunEvery), f.disk.Used()
	case g.passes.misses > 0 || len(o.totals) == 0:
		g.passes.retryAt = now.Add(max(plan.Retry(g.passes.misses), g.passes.took))
	}

	failure := ""
	if o.err != nil && ctx.Err() == nil {
		if failure = o.err.Error(); failure != g.passes.failure {
			d.log.Warn("a prune could not finish", "disk", f.resource, "error", failure)
		}
	}
	g.passes.failure = failure
	page.FreedBytes += o.freedBytes
	page.FreedInodes += o.freedInodes
	page.Kept = o.kept
	summary := summarise(f, o, d.cfg.DryRun, string(trigger), began, now)
	d.counts.addPrune(summary)
	if len(o.totals) == 0 && failure == "" && d.lastPrune != nil {
		return
	}
	d.lastPrune = &summary
	if len(o.totals) == 0 {
		return
	}
	page.Touch()
	if d.cfg.DryRun {
		d.log.Info("planned a prune", "disk", f.resource, "would_remove", summary.Removed(), "would_leave_percent", summary.AfterPercent)
	} else {
		d.log.Info("pruned", "disk", f.resource, "removed", summary.Removed(), "freed_bytes", o.freedBytes, "used_percent", summary.AfterPercent)
	}
	if f.has(watcher.AreaDocker) && page.Cause == watcher.CauseDiskFull {
		d.tryWrites(ctx, true)
	}
}
