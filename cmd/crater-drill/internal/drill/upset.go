package drill

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
)

// upset is what befalls the daemon, or something that it relies on. The host stays healthy.
type upset int

const (
	killDaemon upset = iota + 1
	restartEngine
	receiverDown
	jumpClock
)

const (
	// upsetAfter is while the first prune of withUpset goes on, with every worker in a build.
	upsetAfter = 10 * time.Second
	// restartPause is the unit's RestartSec=.
	restartPause = 2 * time.Second
	outage       = 45 * time.Second
	clockJump    = 24 * time.Hour
	// deliveryLimit outlasts the daemon's longest wait between two tries.
	deliveryLimit = 90 * time.Second
)

func (r *run) startUpset(ctx context.Context) {
	switch r.setup.load.upset {
	case killDaemon:
		if r.sidecar != nil {
			r.every(ctx, upsetAfter, upsetAfter, func() { r.note("kill the daemon", r.killDaemon(context.WithoutCancel(ctx))) })
		}
	case restartEngine:
		r.after(ctx, upsetAfter, func() {
			r.upsetting.Lock()
			defer r.upsetting.Unlock()
			r.replacing.Store(true)
			r.note("restart the engine", r.engine.Restart(ctx))
		})
	case receiverDown:
		if r.receiver != nil {
			r.receiver.SetDown(true)
			r.background.Go(func() {
				_ = rig.Sleep(ctx, outage) // it comes back at the end of a shorter run too
				r.receiver.SetDown(false)
			})
		}
	case jumpClock:
		r.after(ctx, upsetAfter, func() { r.note("jump the clock", r.jumpClock(ctx)) })
	}
}

// killDaemon starts it again, as systemd would.
func (r *run) killDaemon(ctx context.Context) error {
	r.sidecar.Kill()
	return errors.Join(rig.Sleep(ctx, restartPause), r.sidecar.Start(ctx))
}

// jumpClock shows the workspace as it would be after the clock leapt forward: every time in it,
// live jobs' too, is suddenly a day old. The machine's clock is not ours to set, so Docker's times stay.
func (h *host) jumpClock(ctx context.Context) error {
	db, err := sql.Open("sqlite", "file:"+h.workspace.Path("cargo-home/.global-cache")+"?mode=rw&_pragma=busy_timeout(5000)")
	if err != nil {
		return err
	}
	defer db.Close()
	for _, table := range []string{"registry_index", "registry_crate", "registry_src", "git_db", "git_checkout"} {
		if _, err := db.ExecContext(ctx, "UPDATE "+table+" SET timestamp = timestamp - ?", int64(clockJump.Seconds())); err != nil {
			return err
		}
	}
	limit := time.Now().Add(-clockJump / 2)
	return filepath.WalkDir(h.workspace.Dir, func(path string, _ fs.DirEntry, _ error) error {
		// Paths come and go during the walk, and a hard link is met twice. The toolchains link to the machine's own.
		if path == h.workspace.Path("rustup-home") || path == h.workspace.Path("cargo-home/bin") {
			return fs.SkipDir
		}
		if info, err := os.Lstat(path); err == nil && info.Mode().Type() != fs.ModeSymlink && info.ModTime().After(limit) {
			then := info.ModTime().Add(-clockJump)
			_ = os.Chtimes(path, then, then)
		}
		return nil
	})
}

// awaitAlerts lets a daemon that was upset deliver what it has queued.
func (r *run) awaitAlerts(ctx context.Context) error {
	if r.sidecar == nil || r.setup.load.upset == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, deliveryLimit)
	defer cancel()
	var err error
	r.note("wait for alerts", rig.Poll(ctx, func() bool {
		var queued int
		queued, err = r.sidecar.Queued(context.WithoutCancel(ctx))
		return queued == 0 || err != nil
	}))
	return err
}

// scoreAlerts counts the incidents of a daemon that was upset which its receiver never heard of.
func (r *run) scoreAlerts(ctx context.Context) error {
	if r.sidecar == nil || r.setup.load.upset == 0 {
		return nil
	}
	incidents, err := r.sidecar.Incidents(ctx)
	events := r.receiver.Events()
	for _, in := range incidents {
		if !slices.ContainsFunc(events, func(e rig.Event) bool { return e.Incident.ID == in.ID }) {
			r.record.unheard++
			fmt.Fprintf(&r.notes, "no alert for incident %s\n", in.ID)
		}
	}
	return err
}
