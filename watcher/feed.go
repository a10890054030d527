package watcher

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"sync"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/jsonlog"
	"github.com/crater-sidecar/crater-sidecar/internal/pause"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/logline"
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
)

// errFeedOver says that a feed will never give another line.
var errFeedOver = errors.New("standard input has ended")

// feed is a source that pushes its lines: a container, the journal or a pipe.
type feed interface {
	// read passes text to r until the feed breaks off. It is then called again.
	read(ctx context.Context, r *receiver) error
}

// feedPlace is where a feed resumes.
type feedPlace struct {
	// Log names the container that is being read.
	Log string `json:"log,omitempty"`
	// At is the time of the last whole line.
	At time.Time `json:"at,omitzero"`
	// Streams holds how far a container's stdout and stderr have been read.
	Streams streamPlaces `json:"streams,omitzero"`
	// File is the same place in the log's file, if that is what was read.
	// Unlike a time, it holds when the clock steps back.
	File *jsonlog.Mark `json:"file,omitempty"`
	// Midline holds, for stdout and stderr, whether the next text may be only the
	// end of a long line, which a crate can shape like the start of the agent's.
	Midline [2]bool `json:"midline,omitzero"`
	// Ended reports that the container stopped, and its log was read to the end.
	Ended bool `json:"ended,omitempty"`
	// Cursor is the journal's name for the last whole line.
	Cursor string          `json:"cursor,omitempty"`
	Parser json.RawMessage `json:"parser,omitempty"`
}

// receiver takes a feed's text. The feed's goroutine and the one that ticks
// share it; a feed touches it only within do.
type receiver struct {
	mu     sync.Mutex
	book   *rulebook
	news   *news
	parser *parser
	place  feedPlace
	// placed is false while a first start reads what was logged before it began.
	placed bool
	began  time.Time
	// lines has one splitter for stdout and one for stderr.
	lines [2]logline.Splitter
	// behind stops the clock while a feed looks for lines that are already
	// logged: they may say whose a waiting failure is.
	behind bool
	// received counts writes, by which the clock tells a lull from a backlog.
	received int
	wake     chan struct{}
}

func followFeed(ctx context.Context, book *rulebook, n *news, place json.RawMessage, f feed) {
	r := &receiver{book: book, news: n, began: time.Now(), wake: make(chan struct{}, 1)}
	r.placed = json.Unmarshal(place, &r.place) == nil
	r.begin(strconv.FormatInt(r.began.UnixNano(), 36), r.place.Parser)
	for i := range r.lines {
		r.lines[i] = logline.Splitter{Max: maxFeedLine, Line: func(line []byte) { r.parser.Line(line) }}
	}
	var clock sync.WaitGroup
	clock.Go(func() { r.keepTime(ctx) })
	for wait := retryFirst; ; wait = min(2*wait, retryMost) {
		var before int
		r.do(func() { before = r.received })
		err := f.read(ctx, r)
		if ctx.Err() != nil {
			break
		}
		r.do(func() {
			if n.setProblem(err); r.received != before {
				wait = retryFirst
			}
		})
		if errors.Is(err, errFeedOver) || !pause.For(ctx, wait) {
			break
		}
	}
	clock.Wait()
	r.do(func() { n.flush(r.save) })
}

// begin starts a parser for the log that origin names.
func (r *receiver) begin(origin string, state json.RawMessage) {
	r.parser = newLiveParser(r.book, r.news, r.news.Source, origin, state)
}

// do runs change with the receiver to itself.
func (r *receiver) do(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
	if r.placed && r.news.full() {
		r.news.send(r.save)
	}
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

func (r *receiver) where() (place feedPlace, placed bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.place, r.placed
}

// write takes in text that was logged at a time, and reports whether it ends a line.
func (r *receiver) write(stream int, at time.Time, text []byte) bool {
	if !at.Before(r.began) {
		r.arrive()
	}
	lines := &r.lines[stream]
	r.received++
	r.parser.logged = at
	if r.place.Midline[stream] && lines.Pending() == 0 {
		_, _ = lines.Write([]byte(" "))
	}
	_, _ = lines.Write(text)
	if lines.Cut > 0 {
		lines.Cut = 0
		r.news.gap(at, "a line of more than "+strconv.Itoa(maxFeedLine>>20)+" MiB was cut")
	}
	if lines.Pending() > 0 {
		return false
	}
	r.place.At, r.place.Midline[stream], r.news.moved = at, false, true
	return true
}

// reconnect drops unfinished lines, which the feed sends again or has lost.
func (r *receiver) reconnect() {
	for i := range r.lines {
		r.lines[i].Reset()
	}
}

// arrive ends a first start: what the log held so far only told who is at work.
func (r *receiver) arrive() {
	if r.placed {
		return
	}
	p := r.parser
	p.JobLog, p.Stream.Strays = jobLog{}, nil
	for _, w := range p.Stream.Slots {
		w.Trial.Now, w.Trial.Earlier, w.Trial.Due, w.Listening = attempt{}, nil, 0, false
	}
	r.news.Findings, r.news.Gaps = nil, nil
	r.news.Finished = r.news.Finished[max(0, len(r.news.Finished)-maxBatch):]
	r.placed, r.news.moved = true, true
}

// lose reports that lines since the last one may be missing.
func (r *receiver) lose(reason string) {
	r.news.gap(r.place.At, reason)
	r.parser.Lost()
	r.reconnect()
	r.place.Midline = [2]bool{true, true}
	r.news.Workers, r.news.moved = []Worker{}, true
}

func (r *receiver) save() json.RawMessage {
	if !r.placed || r.news.Source == stdinSource {
		return nil
	}
	place := r.place
	place.Parser = r.parser.Save()
	text, err := json.Marshal(place)
	if err != nil {
		return nil
	}
	return text
}

// keepTime ticks the parser and sends updates, and sleeps while there is
// nothing to do.
func (r *receiver) keepTime(ctx context.Context) {
	last, lull := 0, 0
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
		if lull++; r.received != last {
			last, lull = r.received, 0
		}
		busy = r.tick(lull)
		r.mu.Unlock()
	}
}

// tick reports whether another is needed. lull counts the ticks without text.
func (r *receiver) tick(lull int) bool {
	if !r.placed {
		// Of a first start's look back, only a problem is news yet.
		if n := r.news; n.Problem != n.sentProblem {
			n.sentProblem = n.Problem
			n.emit(Update{Source: n.Source, Problem: n.Problem})
		}
		return false
	}
	if r.parser.Pending() && !r.behind {
		r.parser.Tick()
		r.news.moved = true
	}
	const peekAfter = quietTicks - 1
	partial := r.lines[0].Partial()
	if len(partial) > 0 && lull == peekAfter {
		r.parser.Peek(partial)
	}
	r.news.send(r.save)
	return r.parser.Pending() || r.news.waiting() || len(partial) > 0 && lull < peekAfter
}
