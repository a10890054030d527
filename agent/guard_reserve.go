package agent

import (
	"context"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/book"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune"
)

const (
	reserveEvery = time.Minute
	// reserveMargin keeps the making of a reserve from starting a prune.
	reserveMargin = 0.01
)

// reserveState is the upkeep of one filesystem's reserve.
type reserveState struct {
	spent   bool // it was given back, and has not been made since
	dueAt   time.Time
	problem string // why it could not be made the last time
}

// spare gives back the reserves at once. Unlinking does not wait.
func (d *daemon) spare(f filesystem, page *book.Page) {
	pass := prune.Pass{Reserves: f.reserves(), Record: page.AddAction}
	if pass.ReleaseReserves() {
		bytes, inodes := pass.Sum()
		page.FreedBytes, page.FreedInodes = page.FreedBytes+bytes, page.FreedInodes+inodes
	}
}

// keepReserve makes the reserve of a healthy disk, where it fits under the
// high mark.
func (d *daemon) keepReserve(ctx context.Context, now time.Time, f filesystem) {
	g := d.guardOf(f.resource)
	if d.cfg.DryRun || !f.usable || now.Before(g.reserve.dueAt) || f.last().At.Before(g.progress) {
		return
	}
	if f.disk.Used()+float64(f.reserve)/float64(f.disk.TotalBytes) >= f.levels.High-reserveMargin {
		return
	}
	g.busy, g.progress, g.reserve.dueAt = true, time.Time{}, now.Add(reserveEvery)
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
			if problem != "" && problem != g.reserve.problem && ctx.Err() == nil {
				d.log.Warn("the disk has no reserve, so it may not be rescued once full", "disk", f.resource, "error", problem)
			}
			g.busy, g.reserve.spent, g.reserve.problem = false, false, problem
		})
	})
}
