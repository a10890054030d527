package agent

import (
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
)

// noticeableHold is how long jobs must have waited for a person to hear of it.
const noticeableHold = 3 * time.Second

// stepHold makes new jobs wait while any disk is too full for them.
func (d *daemon) stepHold(now time.Time, disks []filesystem) {
	on, held := d.hold.On(), 0.0
	if on && !d.heldAt.IsZero() {
		held = now.Sub(d.heldAt).Seconds()
	}
	d.counts.HeldSeconds += held
	if d.heldAt = (time.Time{}); on {
		d.heldAt = now
	}

	worst := plan.Roomy
	for _, f := range disks {
		pressure := plan.PressureOn(f.disk, f.levels, on)
		if f.usable {
			worst = max(worst, pressure)
		}
		page := d.book.Open(f.resource)
		if page == nil {
			continue
		}
		holding := on && pressure != plan.Roomy
		if holding || page.Holding {
			page.HeldSeconds += held
		}
		if holding != page.Holding {
			page.Holding, page.HoldExpired = holding, !on && pressure != plan.Roomy && d.rations.Spent()
			page.Touch()
		}
		if page.HeldSeconds >= noticeableHold.Seconds() {
			page.Raise(incident.Warning)
		}
	}
	err := d.hold.Err()
	if err != nil && !d.holdFailed {
		d.log.Warn("new jobs cannot be held", "error", err)
	}
	d.holdFailed = err != nil
	if !d.cfg.Hold.Enabled || d.cfg.DryRun || !d.workspacePlace().usable {
		worst = plan.Roomy
	}
	if d.rations.Step(now, worst, on, d.hold.Draining()) {
		d.hold.Renew()
	} else {
		d.hold.End()
	}
}
