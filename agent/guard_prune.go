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
	reserveEvery = time.Minute
	// reserveMargin keeps the making of a reserve from starting a prune.
	reserveMargin = 0.01
)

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
		if g.repeats(action) {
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
func (g *guard) repeats(action incident.Action) bool {
	if action.Error == "" && !action.DryRun {
		return false
	}
	key := maphash.String(idSeed, action.What)
	if g.recorded[key] {
		return true
	}
	if g.recorded == nil {
		g.recorded = map[uint64]bool{}
	}
	g.recorded[key] = true
	return false
}

func (d *daemon) endPrune(ctx context.Context, f filesystem, page *book.Page, trigger plan.Trigger, began time.Time, o outcome) {
	g, now := d.guardOf(f.resource), time.Now()
	g.busy, g.progress, g.took, g.leftAt = false, now, now.Sub(began), o.after.Used()
	g.sampleAt, g.reserveAt = time.Time{}, time.Time{}
	if o.after.Used() >= f.levels.High || o.err != nil {
		g.misses++
	} else {
		g.misses = 0
	}
	switch g.retryAt = now; {
	case d.cfg.DryRun:
		g.retryAt, g.leftAt = now.Add(dryRunEvery), f.disk.Used()
	case g.misses > 0 || len(o.totals) == 0:
		g.retryAt = now.Add(max(plan.Retry(g.misses), g.took))
	}

	failure := ""
	if o.err != nil && ctx.Err() == nil {
		if failure = o.err.Error(); failure != g.failure {
			d.log.Warn("a prune could not finish", "disk", f.resource, "error", failure)
		}
	}
	g.failure = failure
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

// spare gives back the reserves at once. Unlinking does not wait.
func (d *daemon) spare(f filesystem, page *book.Page) {
	pass := prune.Pass{Reserves: f.reserves(), Record: page.AddAction}
	if pass.Spare() {
		bytes, inodes := pass.Sum()
		page.FreedBytes, page.FreedInodes = page.FreedBytes+bytes, page.FreedInodes+inodes
	}
}

// keepReserve makes the reserve of a healthy disk, where it fits under the
// high mark.
func (d *daemon) keepReserve(ctx context.Context, now time.Time, f filesystem) {
	g := d.guardOf(f.resource)
	if d.cfg.DryRun || !f.usable || now.Before(g.reserveAt) || f.last().At.Before(g.progress) {
		return
	}
	if f.disk.Used()+float64(f.reserve)/float64(f.disk.TotalBytes) >= f.levels.High-reserveMargin {
		return
	}
	g.busy, g.progress, g.reserveAt = true, time.Time{}, now.Add(reserveEvery)
	d.tasks.Go(func() {
		problem := ""
		for i, reserve := range f.reserves() {
			size := f.reserve
			if i > 0 {
				size = 0
			}
			if err := reserve.Make(size); err != nil {
				problem = err.Error()
			}
		}
		d.post(func(context.Context) {
			if problem != "" && problem != g.reserveErr && ctx.Err() == nil {
				d.log.Warn("the disk has no reserve, so it may not be rescued once full", "disk", f.resource, "error", problem)
			}
			g.busy, g.spared, g.reserveErr = false, false, problem
		})
	})
}
