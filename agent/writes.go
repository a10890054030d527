package agent

import (
	"context"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/kmsg"
	"github.com/crater-sidecar/crater-sidecar/internal/pause"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

// A dead disk fails a job in milliseconds, so a host that builds is probed often, and
// any host at once when the kernel logs an error.
const (
	writesAfterAlarm    = time.Millisecond
	writesEveryBuilding = 100 * time.Millisecond
	writesEveryIdle     = time.Second
)

// writeWatch is the task that probes one filesystem for taking writes.
type writeWatch struct {
	path  string
	probe *probes.Probe[struct{}]
	stop  context.CancelFunc
}

func (w *watchedDir) lastWrite() probes.Reading[struct{}] {
	if w.writes == nil {
		return probes.Reading[struct{}]{}
	}
	return w.writes.probe.Last()
}

// writeProbe returns a new probe of whether the folder's filesystem takes writes.
func (h *host) writeProbe(dir *watchedDir, openOnly bool) *probes.Probe[struct{}] {
	if dir.resource == incident.WorkspaceDisk {
		return probes.NewWritable(dir.path, h.workspace.Lock().Path(), openOnly)
	}
	return probes.NewWritable(dir.path, prune.ReserveIn(dir.path).Path, openOnly)
}

// watchWrites keeps one task for each filesystem that jobs need. That includes one
// too sick to be measured, and leaves out a folder that is no workspace.
func (d *daemon) watchWrites() {
	for _, dir := range d.dirs {
		state := dir.last().State
		wanted := state == probes.StateHung || state == probes.StateDown
		for _, f := range d.disks {
			wanted = wanted || (f.resource == dir.resource && dir.usable)
		}
		if dir.writes != nil && (!wanted || dir.writes.path != dir.path) {
			dir.writes.stop()
			dir.writes = nil
		}
		if dir.writes == nil && wanted {
			dir.writes = d.startWriteWatch(dir)
		}
	}
}

func (d *daemon) startWriteWatch(dir *watchedDir) *writeWatch {
	ctx, stop := context.WithCancel(d.tasks.ctx)
	w := &writeWatch{path: dir.path, probe: d.writeProbe(dir, false), stop: stop}
	alarms := make(chan struct{}, 1)
	d.tasks.start(func(context.Context) { kmsg.SignalErrors(ctx, alarms) })
	d.tasks.start(func(context.Context) {
		last := probes.StateOK
		repeatAfterAlarms(ctx, alarms, func() time.Duration {
			state := w.probe.Sample(ctx).State
			if state != last || state == probes.StateReadOnly || state == probes.StateBroken {
				d.tasks.post(func() { d.stepNow = true })
			}
			last = state
			if d.building.Load() {
				return writesEveryBuilding
			}
			return pause.OnBeat(writesEveryIdle)
		})
	})
	return w
}

// repeatAfterAlarms repeats probe, which says how long to wait each time, until ctx ends.
// An alarm cuts the wait short, and the next few too: a filesystem logs its error
// before it refuses writes.
func repeatAfterAlarms(ctx context.Context, alarms <-chan struct{}, probe func() time.Duration) {
	longest := writesEveryIdle
	for {
		select {
		case <-ctx.Done():
			return
		case <-alarms:
			longest = writesAfterAlarm
		case <-time.After(min(probe(), longest)):
			longest = min(2*longest, writesEveryIdle)
		}
	}
}
