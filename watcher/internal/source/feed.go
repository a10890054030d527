package source

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/pause"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/logline"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/position"
)

const (
	// maxFeedLine is the longest line kept from a container, the journal or a pipe.
	maxFeedLine = 8 << 20
	// lookBackLines is how many lines a first start reads to learn the workers.
	lookBackLines = 20000
	// A feed that has ended is tried again after retryFirst, and less and less
	// often while it yields nothing.
	retryFirst = 250 * time.Millisecond
	retryMost  = 2 * time.Second
	// maxLag is the age of a line that shows its reader to be behind.
	maxLag = time.Second
)

// errFeedOver says that a feed will never give another line.
var errFeedOver = errors.New("standard input has ended")

// feed is a source that pushes its lines: a container, the journal or a pipe.
type feed interface {
	// read passes text to r until the feed breaks off. It is then called again.
	read(ctx context.Context, r *receiver) error
}

// receiver takes a feed's text. The feed's goroutine and the one that ticks
// share it; a feed touches it only within locked.
type receiver struct {
	mu     sync.Mutex
	source string
	out    Output
	sink   Sink
	pos    position.Feed
	// pastLookBack is false while a first start reads what was logged before startedAt.
	pastLookBack bool
	startedAt    time.Time
	// loggedAt is the time of the last text.
	loggedAt time.Time
	// lines has one splitter for stdout and one for stderr.
	lines [2]logline.Splitter
	// catchingUp stops the clock while a feed looks for lines that are already
	// logged: they may say whose a waiting failure is.
	catchingUp bool
	// behind is set if the feed has shown a backlog since the last tick.
	behind bool
	// following is set while a container's lines arrive as they are logged.
	following bool
	// received counts writes, by which the clock tells a quiet period from a backlog.
	received int
	wake     chan struct{}
}

func followFeed(ctx context.Context, source string, stored *position.Source, out Output, f feed) {
	r := &receiver{source: source, out: out, startedAt: time.Now(), wake: make(chan struct{}, 1), pastLookBack: stored != nil}
	if r.pastLookBack {
		r.pos, r.sink = stored.Feed, out.Begin(source, r.origin(), stored.Parser, true)
	} else {
		r.begin(r.origin(), false)
	}
	for i := range r.lines {
		r.lines[i] = logline.Splitter{Max: maxFeedLine, Line: func(line []byte) { r.sink.Line(r.loggedAt, line) }}
	}
	var clock sync.WaitGroup
	clock.Go(func() { r.runTicker(ctx) })
	for wait := retryFirst; ; wait = min(2*wait, retryMost) {
		var before int
		r.locked(func() { before = r.received })
		err := f.read(ctx, r)
		if ctx.Err() != nil {
			break
		}
		r.locked(func() {
			out.SetProblem(err)
			r.following = false
			if r.received != before {
				wait = retryFirst
			}
		})
		if errors.Is(err, errFeedOver) || !pause.For(ctx, wait) {
			break
		}
	}
	clock.Wait()
	r.locked(func() {
		out.SetUnread(r.unread() || r.sink.Unreported()) // only the next start can report that failure
		out.Flush(r.save)
	})
}

// unread reports a backlog, or a container that may have logged while it was out of reach.
func (r *receiver) unread() bool {
	return r.behind || r.pos.Container != "" && !r.pos.Ended && !r.following
}

// origin names a log whose reading starts with this run of the daemon.
func (r *receiver) origin() string { return strconv.FormatInt(r.startedAt.UnixNano(), 36) }

// begin ends the log that is being read, and starts the one that origin names.
func (r *receiver) begin(origin string, midway bool) {
	if r.sink != nil {
		r.sink.End()
	}
	r.sink = r.out.Begin(r.source, origin, nil, midway)
}

// locked runs change under the lock, and sends an update if one is full.
func (r *receiver) locked(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
	if r.pastLookBack && r.out.Full() {
		r.behind = true
		r.out.SetUnread(true)
		r.out.Send(r.save)
	}
	pause.Wake(r.wake)
}

func (r *receiver) position() (pos position.Feed, pastLookBack bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.pos, r.pastLookBack
}

// write takes in text that was logged at a time, and reports whether it ends a line.
func (r *receiver) write(stream int, at time.Time, text []byte) bool {
	if !at.Before(r.startedAt) {
		r.endLookBack()
	}
	lines := &r.lines[stream]
	r.received++
	r.loggedAt = at
	r.behind = r.behind || r.pastLookBack && !at.IsZero() && time.Since(at) > maxLag
	if r.pos.Midline[stream] && lines.Pending() == 0 {
		_, _ = lines.Write([]byte(" "))
	}
	_, _ = lines.Write(text)
	if lines.Cut > 0 {
		lines.Cut = 0
		r.out.Gap(at, "a line of more than "+strconv.Itoa(maxFeedLine>>20)+" MiB was cut")
	}
	if lines.Pending() > 0 {
		return false
	}
	r.pos.At, r.pos.Midline[stream] = at, false
	r.out.Moved()
	return true
}

// dropUnfinished drops unfinished lines, which the feed sends again or has lost.
func (r *receiver) dropUnfinished() {
	for i := range r.lines {
		r.lines[i].Reset()
	}
}

// endLookBack ends a first start's read of what was logged before it.
func (r *receiver) endLookBack() {
	if r.pastLookBack {
		return
	}
	r.sink.CaughtUp()
	r.pastLookBack = true
	r.out.Moved()
}

// gap reports that lines since the last one may be missing.
func (r *receiver) gap(reason string) {
	r.out.Gap(r.pos.At, reason)
	r.sink.Lost()
	r.dropUnfinished()
	r.pos.Midline = [2]bool{true, true}
	r.out.Moved()
}

func (r *receiver) save() *position.Source {
	if !r.pastLookBack || r.source == Stdin {
		return nil
	}
	s := &position.Source{Feed: r.pos}
	s.Parser = r.sink.Save()
	return s
}

// runTicker ticks the sink and sends updates, and sleeps while there is
// nothing to do.
func (r *receiver) runTicker(ctx context.Context) {
	last, idleTicks := 0, 0
	for busy := false; ; {
		if !busy {
			select {
			case <-ctx.Done():
				return
			case <-r.wake:
			}
		}
		if !pause.For(ctx, tickInterval) {
			return
		}
		r.mu.Lock()
		idleTicks++
		if r.received != last {
			last, idleTicks = r.received, 0
		}
		busy = r.tick(idleTicks)
		r.mu.Unlock()
	}
}

// tick reports whether another is needed. idleTicks counts the ticks without text.
func (r *receiver) tick(idleTicks int) bool {
	if !r.pastLookBack {
		r.out.SendProblem()
		return false
	}
	if r.sink.Pending() && !r.catchingUp {
		r.sink.Tick()
		r.out.Moved()
	}
	partial := r.lines[0].Partial()
	if len(partial) > 0 && idleTicks == peekTicks {
		r.sink.Peek(r.loggedAt, partial)
	}
	r.out.SetUnread(r.unread())
	waiting := r.out.Send(r.save) || r.behind
	r.behind = false
	return waiting || r.sink.Pending() || len(partial) > 0 && idleTicks < peekTicks
}
