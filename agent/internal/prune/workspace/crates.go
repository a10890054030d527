package workspace

// This file tells from the build folders alone when each worker's crate began, and whether
// it is finished. A crate is one attempt in the first slot, then up to five in the second.

import (
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// How long a worker's folders can stand still while its crate is unfinished.
const (
	// longestAttempt is more than all of an attempt's commands get, at 15 minutes each.
	longestAttempt = 2 * time.Hour
	// longestReport is the wait for the server between toolchains. By then it has
	// given the crate to another host.
	longestReport = 20 * time.Minute
	// longestRetry is the moment in which a retry replaces its source.
	longestRetry = time.Second
)

// crates follows each worker's latest crate from one look to the next.
type crates struct {
	mu       sync.Mutex
	lookedAt moment
	byWorker map[string]crateRun
}

type crateRun struct {
	// began is the last look before its first attempt was seen.
	began moment
	// second reports that its latest attempt is on the second toolchain. changed is when
	// that began or ended, and seen when its source was last there.
	second        bool
	changed, seen time.Time
	// ranCode is set once the crate's own code may have run. Until then its lockfile says all.
	ranCode bool
	running bool
}

// crateTimes is the result of a look at the build folders.
type crateTimes struct {
	// oldest is when the oldest unfinished crate began, and oldestRun the oldest
	// that has run code of its own. Either is never if there is none.
	oldest, oldestRun moment
	// latest is when an attempt last began or ended.
	latest time.Time
}

func (w *Workspace) lookAtCrates() crateTimes {
	c := &w.crates
	c.mu.Lock()
	defer c.mu.Unlock()
	w.opens.drain() // so that no earlier open counts for a later crate
	now, times, byWorker := momentNow(), crateTimes{oldest: never, oldestRun: never}, map[string]crateRun{}
	slots, err := w.slots()
	if err != nil {
		return crateTimes{} // any crate may be running still
	}
	for _, slot := range slots {
		worker := slot.Worker()
		if _, done := byWorker[worker]; done || slot.Other() == "" {
			continue
		}
		crate := w.followCrate(worker, c.byWorker[worker], c.lookedAt)
		byWorker[worker] = crate
		if crate.changed.After(times.latest) {
			times.latest = crate.changed
		}
		if crate.running {
			times.oldest = min(times.oldest, crate.began)
		}
		if crate.running && crate.ranCode {
			times.oldestRun = min(times.oldestRun, crate.began)
		}
	}
	c.lookedAt, c.byWorker = now, byWorker
	w.opens.forgetBefore(min(times.oldest, now)) // a crate may have begun since
	return times
}

// followCrate brings a worker's crate up to date. Attempts that fell between two
// looks only make it seem to have begun earlier.
func (w *Workspace) followCrate(worker string, crate crateRun, lastLook moment) crateRun {
	slots := rustwide.SlotsOf(worker)
	first, second := w.lastAttempt(slots[0]), w.lastAttempt(slots[1])
	if lastLook == 0 && first.changed.IsZero() && !second.hasSource {
		// Its target may have been pruned between the toolchains.
		first.changed, first.built = first.slotChanged, !first.slotChanged.IsZero()
	}
	switch {
	case first.changed.After(second.changed) && first.changed.After(crate.changed):
		if first.hasSource || crate.second || !crate.running {
			crate = crateRun{began: lastLook}
		}
		crate.changed = first.changed
	case second.changed.After(crate.changed), second.hasSource && second.changed.Equal(crate.changed):
		if !crate.running && !second.changed.Equal(crate.changed) {
			crate.began = lastLook
		}
		crate.second, crate.changed = true, second.changed
	}
	crate.ranCode = crate.ranCode || first.built || crate.second && (!first.slotChanged.IsZero() || second.built)

	idle := min(time.Since(crate.changed), time.Since(crate.seen))
	switch {
	case w.Log.agentStart().After(crate.changed):
		crate.running = false
	case crate.second && second.hasSource, !crate.second && first.hasSource:
		crate.running, crate.seen = time.Since(crate.changed) < longestAttempt, time.Now()
	case crate.second:
		crate.running = idle < longestRetry && crate.running
	default:
		// What an agent left before the first look counts only if that agent is still there.
		// A prune by hand reads no log, and so must assume that it is.
		crate.running = idle < longestReport && (crate.began > 0 || !crate.seen.IsZero() || w.DaemonUse != nil || w.Log.showsAgent(worker))
	}
	return crate
}

// attempt is what a slot shows of its latest attempt.
type attempt struct {
	// changed is when its source was made, or else removed. It is zero if nothing shows that.
	changed time.Time
	// slotChanged is the folder's own time, or zero if there is no folder.
	slotChanged time.Time
	hasSource   bool
	// built reports a target, which rustwide makes before the first sandbox. What is in it
	// shows nothing: cargo writes some of that late, and a crate can delete it.
	built bool
}

// lastAttempt uses only times that no sandbox can set.
func (w *Workspace) lastAttempt(slot rustwide.Slot) (a attempt) {
	info, err := os.Stat(filepath.Join(w.path, slot.Dir()))
	if err != nil {
		return a
	}
	_, err = os.Lstat(w.target(slot))
	a.slotChanged, a.built = info.ModTime(), err == nil
	var source unix.Statx_t
	a.hasSource = unix.Statx(unix.AT_FDCWD, w.source(slot), 0, unix.STATX_BTIME, &source) == nil
	switch {
	case a.hasSource && source.Mask&unix.STATX_BTIME != 0:
		a.changed = time.Unix(source.Btime.Sec, int64(source.Btime.Nsec))
	case a.hasSource, a.built: // with no target, the folder's time may be that of a prune
		a.changed = a.slotChanged
	}
	return a
}
