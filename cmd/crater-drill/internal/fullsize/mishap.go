package fullsize

import (
	"context"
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
	if m.abort {
		r.after(ctx, m.after, func() {
			r.locked(func() { r.record.diedAt = time.Now() })
			r.note("abort", r.work.Abort())
		})
	}
}
