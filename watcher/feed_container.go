package watcher

// This file finds a place in a container's log by counting lines from its end.
// Asking by time would have the engine decode the whole log, which never
// rotates, and stop without a word at the first entry that a full disk tore.

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/engine"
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
)

// streamPlace is the time of the last whole line of stdout or stderr, and how
// many lines had that time. With a count of 0 it is only a time to start from,
// and with -1 a time to start after.
type streamPlace struct {
	At    int64 `json:"at,omitempty"`
	Count int   `json:"count,omitempty"`
}

// containerLog reads one container's log into a receiver.
type containerLog struct {
	api    *engine.Client
	target engine.LogTarget
	r      *receiver
}

// last returns the time that has been read up to, and whether a line had it.
func (l *containerLog) last() (at int64, known bool) {
	place, _ := l.r.where()
	out, err := place.Streams[0], place.Streams[1]
	return max(out.At, err.At), out.Count > 0 || err.Count > 0
}

// timeOf returns the time of the nth line from the end, or of the first line if
// there are fewer, or 0 for an empty log. It steps over a torn entry.
func (l *containerLog) timeOf(ctx context.Context, n int) (at int64, err error) {
	for try := 0; try < 2 && at == 0 && err == nil; try++ {
		err = l.api.ReadLog(ctx, l.target, engine.LogQuery{Last: n + try}, func(m engine.LogMessage) bool {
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
func (l *containerLog) window(ctx context.Context, at int64) (n int, whole bool, err error) {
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
func (l *containerLog) afterTear(ctx context.Context, n int) (int64, error) {
	intact := func(n int) (bool, error) {
		err := l.api.ReadLog(ctx, l.target, engine.LogQuery{Last: n}, func(engine.LogMessage) bool {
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
func (l *containerLog) catchUp(ctx context.Context) error {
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
func (l *containerLog) advance(ctx context.Context) error {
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
		if err := l.read(ctx, engine.LogQuery{Last: last}, resume); err != nil {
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
func (l *containerLog) startAfter(at int64) {
	l.r.do(func() { l.r.place.Streams = [2]streamPlace{{At: at, Count: -1}, {At: at, Count: -1}} })
}

func (l *containerLog) lose(reason string) {
	l.r.do(func() {
		l.r.lose(reason)
		for i := range l.r.place.Streams {
			l.r.place.Streams[i].Count = -1
		}
	})
}

// read passes on the lines of a query that the receiver has not had. If until
// is not 0, it stops at that time. A window that does not reach back to the
// place is not read at all.
func (l *containerLog) read(ctx context.Context, query engine.LogQuery, until int64) error {
	r := l.r
	r.do(r.reconnect)
	place, _ := r.where()
	had, first := place.Streams, true
	return l.api.ReadLog(ctx, l.target, query, func(m engine.LogMessage) bool {
		stream, at := 0, m.At.UnixNano()
		if m.Stderr {
			stream = 1
		}
		if first && query.Last > 0 && at > max(had[0].At, had[1].At) || until != 0 && at >= until {
			return false
		}
		first = false
		if old := &had[stream]; at < old.At || at == old.At && old.Count != 0 {
			if at == old.At && old.Count > 0 && len(m.Text) > 0 && m.Text[len(m.Text)-1] == '\n' {
				old.Count--
			}
			return true
		}
		had[stream] = streamPlace{} // from here on, the clock may even step back
		r.do(func() {
			if r.write(stream, m.At, m.Text) {
				now := &r.place.Streams[stream]
				if now.At != at {
					*now = streamPlace{At: at}
				}
				now.Count++
			}
		})
		return true
	})
}

// lookBack reads the end of the log at a first start.
func (l *containerLog) lookBack(ctx context.Context) error {
	first, err := l.timeOf(ctx, lookBack)
	if err != nil {
		return err
	}
	earlier, err := l.timeOf(ctx, lookBack+overlap)
	if err != nil {
		return err
	}
	r := l.r
	r.do(func() {
		r.place = feedPlace{Log: l.target.ID}
		r.begin(l.target.ID+"/"+r.began.Format(time.RFC3339Nano), nil)
		r.parser.Stream.Partial = earlier != first
	})
	if earlier != first {
		l.startAfter(first)
	}
	if err = l.catchUp(ctx); err == nil {
		r.do(r.arrive)
	}
	return err
}

// follow reads until the container stops, or the log has to be joined again.
func (l *containerLog) follow(ctx context.Context) error {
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
	l.setEnded(false)
	l.r.do(func() {
		l.r.news.setProblem(nil)
		l.r.behind = false
	})

	following, stop := context.WithCancelCause(ctx)
	var watch sync.WaitGroup
	watch.Go(func() { stop(l.watchStall(following)) })
	defer watch.Wait()
	defer stop(nil)
	if err = l.read(following, query, 0); following.Err() != nil {
		if cause := context.Cause(following); errors.Is(cause, errEngineHung) {
			return cause
		}
		return ctx.Err()
	}
	l.setEnded(err == nil)
	return err
}

func (l *containerLog) setEnded(ended bool) {
	l.r.do(func() {
		l.r.news.moved = l.r.news.moved || l.r.place.Ended != ended
		l.r.place.Ended = ended
	})
}

var errEngineHung = errors.New("the engine does not answer")

// watchStall returns when the log has a line that the follower is not getting,
// as happens when a log is truncated while the engine is still sending it.
// It returns errEngineHung when it cannot even ask.
func (l *containerLog) watchStall(ctx context.Context) error {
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
			return errEngineHung
		}
		if wait = min(2*wait, stallMost); awaited > at {
			wait = stallFirst
		}
	}
	return nil
}
