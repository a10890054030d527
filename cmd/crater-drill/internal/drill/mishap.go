package drill

import (
	"context"
	"os"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
)

// mishap is what befalls a host, beside its jobs, once they are under way.
type mishap struct {
	after time.Duration
	// workspaceRate and bootRate are the bytes a second that somebody else writes.
	// They go on taking whatever is freed.
	workspaceRate, bootRate int64
	// every, if set, is how often the workspace is filled, each time for fullFor.
	every, fullFor time.Duration
	// abort kills the workspace's filesystem.
	abort bool
	// fault, if set, fails every new job in a way that no probe reads.
	fault fault
}

type fault int

const (
	// noInodesInRun lets containers be made, and not started.
	noInodesInRun fault = iota + 1
	// lostCargo takes the second toolchain's, which crater files as a bad manifest.
	lostCargo
	zeroedRustupSettings
	workspaceNoExec
)

func (h *host) cause(f fault) error {
	switch f {
	case noInodesInRun:
		return h.engine.FillRun()
	case lostCargo:
		return os.RemoveAll(h.workspace.ToolchainDir(2) + "/bin/cargo")
	case zeroedRustupSettings:
		return os.WriteFile(h.workspace.Path("rustup-home/settings.toml"), make([]byte, 100), 0o644)
	default:
		return h.work.ForbidExec()
	}
}

func (r *run) startMishap(ctx context.Context) {
	const pause = 100 * time.Millisecond
	m := r.setup.mishap
	for disk, rate := range map[*rig.Disk]int64{r.work: m.workspaceRate, r.boot: m.bootRate} {
		if rate == 0 {
			continue
		}
		began := time.Now().Add(m.after)
		r.every(ctx, m.after, pause, func() {
			if m.every > 0 && time.Since(began)%m.every >= m.fullFor {
				r.note("foreign data", disk.Unfill())
			} else {
				r.note("foreign data", disk.Grow(int64(float64(rate)*pause.Seconds())))
			}
		})
	}
	if m.fault != 0 { // again and again, since a sandbox that ends gives its inodes back
		r.every(ctx, m.after, pause, func() { r.note("fault", r.cause(m.fault)) })
	}
	if m.abort {
		r.after(ctx, m.after, func() {
			r.locked(func() { r.record.diedAt = time.Now() })
			r.note("abort", r.work.Abort())
		})
	}
}
