package agent

import (
	"context"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/book"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/verdict"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

const (
	// trendSpan is the history that the fill rate is taken from.
	trendSpan = 6 * time.Second
	// leastPruneTime allows for the wait for cargo's lock.
	leastPruneTime = 10 * time.Second
)

// guard is the state of one filesystem's defence.
type guard struct {
	sampleAt time.Time
	toFull   time.Duration

	// busy is set while a task works on the disk, and progress is when it last
	// removed something.
	busy     bool
	progress time.Time
	// asked is a reason for a prune that the latest reading does not show.
	asked plan.Trigger

	passes  passHistory
	reserve reserveState
	// overSince is when the disk last rose over its high mark, and stuckSince
	// when pruning was found unable to cure that.
	overSince, stuckSince time.Time
	// unreadSince is when the disk's readings began to fail.
	unreadSince time.Time
	survey      survey
}

func (d *daemon) guardOf(resource incident.Resource) *guard {
	if d.guards[resource] == nil {
		d.guards[resource] = &guard{toFull: plan.Never}
	}
	return d.guards[resource]
}

// sampleDisks reads each disk that is due, and returns the time until the next is.
func (d *daemon) sampleDisks(ctx context.Context) time.Duration {
	wait := plan.SlowestSample
	for _, p := range d.places {
		g := d.guardOf(p.resource)
		if p.probe == nil {
			continue
		}
		// Disks that are nearly due share one wake-up.
		if time.Until(g.sampleAt) < plan.FastestSample {
			p.probe.Sample(ctx)
			recent := p.probe.Since(time.Now().Add(-trendSpan))
			g.toFull = plan.TimeToFull(recent)
			g.sampleAt = time.Now().Add(plan.SampleEvery(recent, d.cfg.disk(p.area).marks()))
		}
		wait = min(wait, time.Until(g.sampleAt))
	}
	return wait
}

// defend acts on one filesystem's latest reading.
func (d *daemon) defend(ctx context.Context, now time.Time, f filesystem) {
	g := d.guardOf(f.resource)
	if !f.usable && d.book.Open(f.resource) == nil && !f.disk.Full() {
		return // the marks of a workspace do not apply to some other folder
	}
	if f.disk.Full() && f.has(watcher.AreaDocker) {
		d.dockerLogsLost(now)
	}
	trigger := g.trigger(now, f)
	page := d.diskIncident(ctx, now, f, trigger)

	switch {
	case g.busy:
		if f.disk.Full() && page != nil && !d.cfg.DryRun && !g.reserve.spent {
			g.reserve.spent = true
			d.spare(f, page) // the task may be waiting for cargo's lock
		}
	case trigger != plan.NoTrigger && f.usable && d.pruneDue(now, f):
		d.startPrune(ctx, now, f, page, trigger)
	case trigger == plan.NoTrigger:
		d.keepReserve(ctx, now, f)
	}
	if f.has(watcher.AreaWorkspace) && !g.busy {
		d.stepRepair(ctx, now, f)
	}
}

// trigger says why the disk needs a prune, if it does, and keeps track of how
// long it has been over its mark.
func (g *guard) trigger(now time.Time, f filesystem) plan.Trigger {
	deadline := 1.0
	if f.has(watcher.AreaWorkspace) {
		deadline = plan.CraterPurge
	}
	trigger := plan.Start(f.disk, f.levels, deadline, g.toFull, max(2*g.passes.took, leastPruneTime))
	if trigger == plan.NoTrigger && f.disk.Used() > f.levels.Low {
		trigger = g.asked
	}
	if trigger != plan.OverMark {
		g.overSince, g.passes.misses = time.Time{}, 0
	} else if g.overSince.IsZero() {
		g.overSince = now
	}
	return trigger
}

// diskIncident opens the disk's incident or brings it up to date. It returns
// nil when there is none.
func (d *daemon) diskIncident(ctx context.Context, now time.Time, f filesystem, trigger plan.Trigger) *book.Page {
	g := d.guardOf(f.resource)
	page := d.book.Open(f.resource)
	if trigger != plan.NoTrigger || f.disk.Full() {
		page = d.diskTrouble(now, f, string(trigger))
	} else {
		g.asked = plan.NoTrigger
	}
	if page == nil {
		g.passes.recorded = nil
		return nil
	}
	d.observeDisk(page, f)
	d.checkStuck(ctx, now, f, page)
	d.explain(ctx, now, f, page)
	if (g.busy && !g.progress.IsZero()) || g.survey.running {
		d.diskTrouble(now, f, "")
	}
	page.Await = (g.busy && page.FreedBytes == 0) || g.survey.running
	return page
}

// pressed reports a disk so full that new jobs would fail on it.
func (d *daemon) pressed(f filesystem) bool {
	return plan.PressureOn(f.disk, f.levels, d.hold.On()) != plan.Roomy
}

// diskTrouble returns the disk's open incident, and opens one if need be.
func (d *daemon) diskTrouble(now time.Time, f filesystem, reason string) *book.Page {
	return d.book.Trouble(now, incident.Incident{
		Resource: f.resource, Cause: incident.DiskPressure, Area: f.area, Blame: watcher.BlameHost,
		Verdict: incident.Confirmed, Severity: incident.Info, Reason: reason, DryRun: d.cfg.DryRun,
	})
}

// observeDisk adds the latest reading to an incident. A disk that refuses
// writes is full whether or not a job says so: Docker's loses the very lines
// that would.
func (d *daemon) observeDisk(page *book.Page, f filesystem) {
	if page.Observe(verdict.DiskReading(f.resource, f.path, f.last())) {
		page.Summary = diskSummary(f, verdict.Fullness(f.disk))
		page.Touch()
	}
	if f.disk.Full() {
		d.diskFull(page, "the probe found no room left")
	}
}

func (d *daemon) diskFull(page *book.Page, reason string) {
	if page.Cause != watcher.CauseDiskFull {
		page.Cause, page.Reason = watcher.CauseDiskFull, reason
		page.Raise(incident.Warning)
		page.Touch()
		d.repair.due = true
	}
}

func diskSummary(f filesystem, fullness string) string {
	return fmt.Sprintf("%s (%s, %s) is %s", f.resource.Name(), f.path, humanize.IBytes(f.disk.TotalBytes), fullness)
}
