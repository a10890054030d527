package source

// This file follows a container's log by time, through the engine. The engine
// says nothing of an entry that a full disk tore: it stops there, or skips some
// lines and goes on. So each catch-up checks that no line was skipped. Assuming the worst
// would be simpler, but a gap makes the parser forget the jobs in flight, and every restart
// would then lose their names or count them twice.
//
// Three losses can go unreported: what the engine skips when a burst outruns the
// rotation, what it skips at a torn entry while the container is still logging, and jobs
// around a backward step of the clock, which may also be counted twice.

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/engine"
	"github.com/crater-sidecar/crater-sidecar/internal/jsonlog"
	"github.com/crater-sidecar/crater-sidecar/internal/pause"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/position"
)

const (
	// recentLines is how far back a read starts when it can, which spares the
	// engine from decoding the whole log.
	recentLines = 2048
	// A follower that hears nothing asks, ever less often, whether the log has
	// moved on without it.
	stallFirst = 500 * time.Millisecond
	stallMost  = 15 * time.Second
	// decodeTimeout is how long the engine may take to reach a line in a large log.
	decodeTimeout = 2 * time.Minute
)

// apiLog reads a container's log through the engine.
type apiLog struct{ container }

func (l apiLog) close() {}

// timeOfLine returns the time of the nth line from the end, or of the first line if
// n is 0 or there are fewer, or 0 for an empty log. It steps over a torn entry.
func (l apiLog) timeOfLine(ctx context.Context, n int) (at int64, err error) {
	for try := 0; try < 2 && at == 0 && err == nil; try++ {
		err = l.api.ReadLog(ctx, l.target, engine.LogQuery{Last: n + try, IdleTimeout: decodeTimeout}, func(m jsonlog.Entry) bool {
			at = m.At.UnixNano()
			return false
		})
	}
	return at, err
}

func (l apiLog) catchUp(ctx context.Context) error { return l.readToEnd(ctx, recentLines) }

// span is a run of entries that the engine sent: how many, and their first and latest times.
type span struct {
	count    int
	from, to int64
}

func (s *span) add(at int64) {
	s.count, s.from, s.to = s.count+1, cmp.Or(s.from, at), max(s.to, at)
}

// readToEnd reads up to the line that is now the last, and reports a gap if the
// engine left some out. It first tries the given number of lines at the end.
func (l apiLog) readToEnd(ctx context.Context, recent int) error {
	newest, err := l.timeOfLine(ctx, 1)
	if at, _ := l.readUpTo(); err != nil || at >= newest {
		return err
	}
	got, err := l.read(ctx, engine.LogQuery{Last: recent, IdleTimeout: decodeTimeout})
	if err == nil && got.count == 0 {
		since, _ := l.readUpTo()
		got, err = l.read(ctx, engine.LogQuery{Since: since, IdleTimeout: decodeTimeout})
		if errors.Is(err, engine.ErrHung) {
			_, err = l.timeOfLine(ctx, 1) // if this is answered, the log is only too large
		}
	}
	complete := got.to >= newest
	if err == nil && complete {
		complete, err = l.noneSkipped(ctx, got)
	}
	if err == nil && !complete {
		l.gap("the engine left out a part of the container's log, as it does at an entry that a full disk tore")
		l.startAfter(max(newest, got.to))
	}
	return err
}

// noneSkipped asks for as many lines at the end as were just read. The engine counts
// those that it skips, so fewer come if it skipped any, or they start later.
func (l apiLog) noneSkipped(ctx context.Context, got span) (bool, error) {
	var again span
	err := l.api.ReadLog(ctx, l.target, engine.LogQuery{Last: got.count, IdleTimeout: decodeTimeout}, func(m jsonlog.Entry) bool {
		again.add(m.At.UnixNano())
		return true
	})
	grown := again.to > got.to
	return again.count >= got.count && (grown || again.from <= got.from), err
}

// startAfter moves the position past a line that may be only the end of a long one.
func (l apiLog) startAfter(at int64) {
	l.r.locked(func() {
		l.r.pos.Streams = streamTimes{{At: at, Count: position.AllLines}, {At: at, Count: position.AllLines}}
	})
}

// read passes on a query's lines that are after the position, and returns their span.
// If the query's first line is already past the position, some lines are missing. A query
// for the last lines then reads nothing, and any other query reports a gap.
func (l apiLog) read(ctx context.Context, query engine.LogQuery) (got span, err error) {
	r := l.r
	r.locked(r.dropUnfinished)
	pos, _ := r.position()
	seekTo := streamTimes(pos.Streams)
	start, first := seekTo.latest(), true
	err = l.api.ReadLog(ctx, l.target, query, func(m jsonlog.Entry) bool {
		at := m.At.UnixNano()
		if first && at > start {
			if query.Last > 0 {
				return false
			}
			if _, known := l.readUpTo(); known {
				l.gap("the container's log was truncated or rotated while it was not being read")
			}
		}
		first = false
		if got.count > 0 || at >= start {
			got.add(at)
		}
		if seekTo.skip(m) {
			return true
		}
		r.locked(func() {
			// At a rotation the engine may send old lines again. A line may also be older
			// because the clock has stepped back, but then our own clock is behind too.
			if read := r.pos.Streams[streamOf(m)].At; at < read && read < time.Now().UnixNano() {
				seekTo = r.pos.Streams
				r.dropUnfinished()
				return
			}
			r.pos.Entry = nil
			l.write(m)
		})
		return true
	})
	return got, err
}

// lookBack reads the end of the log at a first start.
func (l apiLog) lookBack(ctx context.Context) error {
	first, err := l.timeOfLine(ctx, lookBackLines)
	if err != nil {
		return err
	}
	oldest, err := l.timeOfLine(ctx, 0)
	if err != nil {
		return err
	}
	l.beginLookBack(oldest != first)
	if oldest != first {
		l.startAfter(first)
	}
	if err = l.readToEnd(ctx, lookBackLines+recentLines); err == nil {
		l.r.locked(l.r.endLookBack)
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
	query := engine.LogQuery{Last: recentLines, Follow: true}
	newest, err := l.timeOfLine(ctx, 1)
	if err != nil {
		return err
	}
	if newest == 0 {
		query.Last = 0
		if _, known := l.readUpTo(); known {
			l.gap("the container's log was emptied while it was not being read")
		}
	}
	l.caughtUp()

	following, stop := context.WithCancelCause(ctx)
	var watch sync.WaitGroup
	watch.Go(func() { stop(l.watchStall(following)) })
	defer watch.Wait()
	defer stop(nil)
	_, err = l.read(following, query)
	if following.Err() != nil {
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
		at, _ := l.readUpTo()
		if at != before {
			before, awaited, wait = at, 0, stallFirst
			continue
		}
		if awaited > at {
			return nil
		}
		ask, cancel := context.WithTimeout(ctx, requestTimeout)
		awaited, _ = l.timeOfLine(ask, 1) // any failure but a hang also ends the read
		hung := errors.Is(ask.Err(), context.DeadlineExceeded)
		cancel()
		if hung {
			return engine.ErrHung
		}
		wait = min(2*wait, stallMost)
		if awaited > at {
			wait = stallFirst
		}
	}
	return nil
}
