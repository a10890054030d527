package watcher

// This file finds a place in a container's log by counting lines from its end.
// Asking by time would have the engine decode the whole log, however long,
// and stop without a word at the first entry that a full disk tore.

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/engine"
	"github.com/crater-sidecar/crater-sidecar/internal/jsonlog"
	"github.com/crater-sidecar/crater-sidecar/internal/pause"
)

const (
	// overlap is how many lines before its place a read asks for, since the log
	// grows between one request and the next.
	overlap = 2048
	// mostLines is more than a boot disk holds.
	mostLines = 1 << 30
	// A follower that hears nothing asks, ever less often, whether the log has
	// moved on without it.
	stallFirst = 500 * time.Millisecond
	stallMost  = 15 * time.Second
	// searchLimit is how long the engine may look for a line in a large log.
	searchLimit = 2 * time.Minute
)

// apiLog reads a container's log through the engine.
type apiLog struct{ container }

func (l apiLog) close() {}

// ask reads a part of the log that is already written.
func (l apiLog) ask(ctx context.Context, last int, use func(jsonlog.Entry) bool) error {
	return l.api.ReadLog(ctx, l.target, engine.LogQuery{Last: last, Patience: searchLimit}, use)
}

// timeOf returns the time of the nth line from the end, or of the first line if
// there are fewer, or 0 for an empty log. It steps over a torn entry.
func (l apiLog) timeOf(ctx context.Context, n int) (at int64, err error) {
	for try := 0; try < 2 && at == 0 && err == nil; try++ {
		err = l.ask(ctx, n+try, func(m jsonlog.Entry) bool {
			at = m.At.UnixNano()
			return false
		})
	}
	return at, err
}

// largest returns the largest n from low up to, but not including, high for
// which holds is true. It is taken to hold for low.
func largest(low, high int, holds func(n int) (bool, error)) (int, error) {
	for high-low > 1 {
		middle := (low + high) / 2
		ok, err := holds(middle)
		if err != nil {
			return 0, err
		}
		if ok {
			low = middle
		} else {
			high = middle
		}
	}
	return low, nil
}

// window returns how many lines from the end reach back to the last one that
// is no later than at. If there is none, whole is set and they are all the lines.
func (l apiLog) window(ctx context.Context, at int64) (n int, whole bool, err error) {
	high := 8
	for before := int64(-1); high < mostLines; high *= 8 {
		first, err := l.timeOf(ctx, high)
		if err != nil {
			return 0, false, err
		}
		if whole = first == before && high > overlap; whole {
			at = first
		}
		if before = first; first <= at {
			break
		}
	}
	n, err = largest(0, high, func(n int) (bool, error) {
		first, err := l.timeOf(ctx, n)
		return first > at, err
	})
	return n + 1, whole, err
}

// afterTear returns the time of the first line after the last torn entry among
// the last n lines, or 0 if none is torn. The engine says nothing of a tear: it
// stops there, or skips some lines and goes on.
func (l apiLog) afterTear(ctx context.Context, n int) (int64, error) {
	intact := func(n int) (bool, error) {
		err := l.ask(ctx, n, func(jsonlog.Entry) bool {
			n--
			return true
		})
		return n <= 0, err
	}
	if ok, err := intact(n); ok || err != nil {
		return 0, err
	}
	n, err := largest(1, n, intact)
	if err != nil {
		return 0, err
	}
	return l.timeOf(ctx, n)
}

// catchUp reads up to the line that is now the last.
func (l apiLog) catchUp(ctx context.Context) error {
	newest, err := l.timeOf(ctx, 1)
	for before := int64(-1); err == nil; {
		at, _ := l.last()
		if at >= newest || at == before {
			break
		}
		before, err = at, l.advance(ctx)
	}
	return err
}

// advance reads what is new, or as far as a torn entry and then steps over it.
func (l apiLog) advance(ctx context.Context) error {
	at, known := l.last()
	n, whole, err := l.window(ctx, at)
	if err != nil {
		return err
	}
	resume, err := l.afterTear(ctx, n)
	if err != nil {
		return err
	}
	if resume <= at {
		resume = 0
	}
	windows := []int{n, n + overlap, 16 * (n + overlap)} // for a log that grows ever faster
	if whole {
		if windows = []int{0}; known {
			l.lose("the container's log was truncated or rotated while it was not being read")
		}
	}
	for _, last := range windows {
		if err := l.read(ctx, engine.LogQuery{Last: last, Patience: searchLimit}, resume); err != nil {
			return err
		}
		if now, _ := l.last(); now != at {
			break
		}
	}
	if resume != 0 {
		l.lose("the container's log has a torn entry, as a full disk leaves it")
		l.startAfter(resume)
	}
	return nil
}

// startAfter moves the place past a line that may be only the end of a long one.
func (l apiLog) startAfter(at int64) {
	l.r.do(func() { l.r.place.Streams = streamPlaces{{At: at, Count: allLines}, {At: at, Count: allLines}} })
}

// read passes on the lines of a query that the receiver has not had. If until
// is not 0, it stops at that time. A window that does not reach back to the
// place is not read at all.
func (l apiLog) read(ctx context.Context, query engine.LogQuery, until int64) error {
	r := l.r
	r.do(r.reconnect)
	place, _ := r.where()
	had, first := place.Streams, true
	return l.api.ReadLog(ctx, l.target, query, func(m jsonlog.Entry) bool {
		at := m.At.UnixNano()
		if first && query.Last > 0 && at > had.latest() || until != 0 && at >= until {
			return false
		}
		if first = false; had.skip(m) {
			return true
		}
		r.do(func() {
			// At a rotation the engine may send old lines again. A line that is older
			// because the clock has stepped back finds our own clock behind too.
			if read := r.place.Streams[streamOf(m)].At; at < read && read < time.Now().UnixNano() {
				had = r.place.Streams
				r.reconnect()
				return
			}
			r.place.File = nil
			l.write(m)
		})
		return true
	})
}

// lookBack reads the end of the log at a first start.
func (l apiLog) lookBack(ctx context.Context) error {
	first, err := l.timeOf(ctx, lookBackLines)
	if err != nil {
		return err
	}
	earlier, err := l.timeOf(ctx, lookBackLines+overlap)
	if err != nil {
		return err
	}
	l.beginLookBack(earlier != first)
	if earlier != first {
		l.startAfter(first)
	}
	if err = l.catchUp(ctx); err == nil {
		l.r.do(l.r.arrive)
	}
	return err
}

// follow reads until the container stops, or the log has to be joined again.
func (l apiLog) follow(ctx context.Context) error {
	if err := l.catchUp(ctx); err != nil {
		return err
	}
	if !l.target.Running {
		l.setEnded(true)
		return nil
	}
	query := engine.LogQuery{Last: overlap, Follow: true}
	newest, err := l.timeOf(ctx, 1)
	if err != nil {
		return err
	}
	if _, known := l.last(); newest == 0 {
		if query.Last = 0; known {
			l.lose("the container's log was emptied while it was not being read")
		}
	}
	l.caughtUp()

	following, stop := context.WithCancelCause(ctx)
	var watch sync.WaitGroup
	watch.Go(func() { stop(l.watchStall(following)) })
	defer watch.Wait()
	defer stop(nil)
	if err = l.read(following, query, 0); following.Err() != nil {
		if cause := context.Cause(following); errors.Is(cause, engine.ErrHung) {
			return cause
		}
		return ctx.Err()
	}
	l.setEnded(err == nil)
	return err
}

// watchStall returns when the log has a line that the follower is not getting,
// as happens when a log is truncated while the engine is still sending it.
// It returns engine.ErrHung when it cannot even ask.
func (l apiLog) watchStall(ctx context.Context) error {
	before, awaited := int64(-1), int64(0)
	for wait := stallFirst; pause.For(ctx, wait); {
		at, _ := l.last()
		if at != before {
			before, awaited, wait = at, 0, stallFirst
			continue
		}
		if awaited > at {
			return nil
		}
		ask, cancel := context.WithTimeout(ctx, askLimit)
		awaited, _ = l.timeOf(ask, 1) // any failure but a hang also ends the read
		hung := errors.Is(ask.Err(), context.DeadlineExceeded)
		if cancel(); hung {
			return engine.ErrHung
		}
		if wait = min(2*wait, stallMost); awaited > at {
			wait = stallFirst
		}
	}
	return nil
}
