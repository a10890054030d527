package docker

// The engine dates everything by the wall clock, which can be set. This file
// keeps a step of it from making a live job's sandbox look leaked.

import (
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/internal/engine"
)

// stepWatch notices when the wall clock is set, or the host resumes from a
// pause. It is safe for concurrent use.
type stepWatch struct {
	mu     sync.Mutex
	offset time.Duration // of the wall clock from the monotonic one, at the last look
	found  time.Time     // when it last changed
}

func clockOffset() time.Duration {
	var wall, steady unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_REALTIME, &wall) // neither clock can be missing
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &steady)
	return time.Duration(wall.Nano() - steady.Nano())
}

// stepped reports a step that was first seen within the given time.
func (w *stepWatch) stepped(within time.Duration) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	offset := clockOffset()
	if w.offset != 0 && (offset-w.offset).Abs() > time.Second {
		w.found = time.Now()
	}
	w.offset = offset
	return !w.found.IsZero() && time.Since(w.found) < within
}

// startedAfter reports that the kernel shows a's process to be younger than b's.
func startedAfter(a, b engine.Details) bool {
	ticks := func(pid int) (uint64, bool) {
		proc, err := procfs.NewProc(pid)
		if err != nil {
			return 0, false
		}
		stat, err := proc.Stat()
		return stat.Starttime, err == nil
	}
	ofA, okA := ticks(a.PID)
	ofB, okB := ticks(b.PID)
	return okA && okB && ofA > ofB
}

// mountsSource reports that the sandbox runs in the very folder that is now its
// worker's source.
func mountsSource(b engine.Sandbox) bool {
	for _, m := range b.Mounts {
		if m.Source == b.Source && b.PID != 0 {
			ours, _ := os.Stat(b.Source)
			theirs, err := os.Stat(fmt.Sprintf("/proc/%d/root%s", b.PID, m.Destination))
			return err == nil && os.SameFile(ours, theirs)
		}
	}
	return false
}
