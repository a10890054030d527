package agent

import (
	"context"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

// A log can ask for a repair, and crates write the logs, so repairs are spaced.
const (
	repairEvery = 3 * time.Second
	afreshEvery = 10 * time.Minute
)

// repair schedules the search for truncated .crate files: at the start, after
// a full disk, and when a job complains of its cache.
type repair struct {
	due, afresh         bool
	notBefore, afreshAt time.Time
	cancel              context.CancelFunc // set while one runs
}

// yield stops a repair that is in the way of a prune. It is made up later.
func (r *repair) yield(f filesystem) {
	if r.cancel != nil && f.has(watcher.AreaWorkspace) {
		r.cancel()
	}
}

func (d *daemon) stepRepair(ctx context.Context, now time.Time, f filesystem) {
	r := &d.repair
	afresh := r.afresh && now.Sub(r.afreshAt) >= afreshEvery
	if (!r.due && !afresh) || r.cancel != nil || now.Before(r.notBefore) {
		return
	}
	if afresh {
		r.afresh, r.afreshAt = false, now
	}
	ctx, cancel := context.WithCancel(ctx)
	r.due, r.notBefore, r.cancel = false, now.Add(repairEvery), cancel
	pass := d.newPass(f, d.repaired)
	d.tasks.Go(func() {
		err := d.workspace.Repair(ctx, pass, afresh)
		yielded := ctx.Err() != nil
		cancel()
		d.post(func(context.Context) {
			r.cancel, r.due = nil, r.due || yielded || err != nil
			if err != nil && !yielded {
				r.notBefore = time.Now().Add(afreshEvery)
				d.log.Warn("cargo's cache could not be checked for damage", "error", err)
			}
		})
	})
}

func (d *daemon) repaired(action incident.Action) {
	if action.Kind != incident.CrateFile {
		d.book.AddAction(action)
		return
	}
	const reason = "a .crate file in cargo's cache was truncated"
	page := d.book.Trouble(time.Now(), incident.Incident{
		Resource: incident.CargoCache, Cause: watcher.CauseCacheDamaged, Blame: watcher.BlameHost,
		Severity: incident.Info, Summary: "cargo's cache is damaged", DryRun: action.DryRun,
	})
	page.Verdict, page.Reason = incident.Confirmed, reason
	page.AddAction(action)
	if action.Error == "" && !action.DryRun {
		page.FreedBytes += action.Bytes
		page.Next = "The next job that needs it will download it again."
	}
}
