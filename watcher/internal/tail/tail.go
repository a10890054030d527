// Package tail follows the files that a path, a folder or a glob names.
//
// Events from inotify only say where to look first; sizes and offsets decide
// what is read, so polling alone gives the same lines later. A file is known by
// its inode, not its name, and a renamed file is read to its end before the one
// that took its name. A gap is reported when a file is truncated and no copy
// lies beside it, is deleted while its writer carries on, or is rotated away
// unseen. A renamed file is not read once its successor has a line.
package tail

import (
	"context"
	"encoding/json"
	"path/filepath"
	"slices"
	"time"
)

const (
	// MaxLine is the longest line that is read whole.
	MaxLine = 16 << 20
	// maxKnown files have their offset remembered, maxActive also the job in
	// progress, and maxHeld are kept open.
	maxKnown  = 1024
	maxActive = 128
	maxHeld   = 32
	// holdTime is how long a file in a folder stays open after its last line.
	holdTime = time.Minute
	// peekTicks is how long an unfinished line waits before it is looked at.
	peekTicks = 3
)

// Parser takes the lines of one log.
type Parser interface {
	Line(text []byte)
	// Peek shows an unfinished line that has stopped growing. It will come
	// again through Line.
	Peek(partial []byte)
	Tick()
	// Pending reports whether the parser wants more ticks.
	Pending() bool
	End()
	// Lost says that lines are missing before the next.
	Lost()
	// Interleaved reports whether the log goes on in the next file of its name.
	Interleaved() bool
	Save() json.RawMessage
}

// Consumer gets what a Tailer finds.
type Consumer interface {
	// Open returns the parser for a file, restored from state if that is not
	// nil. origin is the same whenever the same lines are read again. midway
	// reports that the file's start will not be read.
	Open(path, origin string, state json.RawMessage, midway bool) Parser
	Gap(from time.Time, reason string)
	// Moved says that Place has changed, and may be called now.
	Moved()
}

// Tailer follows one source. One goroutine owns it, and drives it by Poll and Tick.
type Tailer struct {
	source   string
	consumer Consumer
	watch    *watch

	known map[string]*cursor
	// active holds the cursors that have a parser, the least recently read first.
	active []*cursor
	// A file that is not known and last changed before horizon was read long
	// ago. forgotten is the latest change of a file dropped from known.
	horizon, forgotten int64
	// skipping is set during a first start, which only notes where files end.
	skipping bool

	// unsettled counts the files beyond maxKnown that are too new to forget.
	unsettled int

	scanning bool
	reading  time.Duration // of the current scan, which is not its cost
	scans    int
	scanned  time.Time
	scanCost time.Duration
	problem  error
	buffer   []byte
}

// New returns a Tailer that resumes from place, or starts at the end of what
// exists at the first Poll if place is nil.
func New(source string, place json.RawMessage, consumer Consumer) *Tailer {
	if abs, err := filepath.Abs(source); err == nil {
		source = abs
	}
	t := &Tailer{source: source, consumer: consumer, known: map[string]*cursor{}, buffer: make([]byte, 64<<10)}
	t.watch = newWatch(t.concerns)
	t.skipping = !t.restore(place)
	return t
}

// Close lets go of every file.
func (t *Tailer) Close() {
	t.watch.close()
	for _, c := range t.active {
		c.release()
	}
}

// Wake delivers a value when a Poll would find something.
func (t *Tailer) Wake() <-chan struct{} { return t.watch.wake }

// Problem says why the source, or a part of it, could not be read lately.
func (t *Tailer) Problem() error { return t.problem }

// Poll reads whatever is new. Call it after Wake, and every second or two.
func (t *Tailer) Poll(ctx context.Context) {
	began := time.Now()
	changes, rescan := t.watch.take()
	for _, c := range slices.Clone(t.active) {
		t.checkHeld(ctx, c)
	}
	for _, path := range changes {
		rescan = t.changed(ctx, path) || rescan
	}
	switch {
	case rescan || t.scanDue():
		t.scan(ctx)
	case t.watch.complete() && ctx.Err() == nil:
		t.forget(began)
		t.horizon = t.forgotten
	}
}

// scanDue keeps looking at every file to a small share of a core, however
// many there are.
func (t *Tailer) scanDue() bool {
	if t.watch.complete() {
		return time.Since(t.scanned) >= 2000*t.scanCost
	}
	return time.Since(t.scanned) >= 200*t.scanCost
}

// Pending reports whether Tick has anything to do.
func (t *Tailer) Pending() bool {
	return slices.ContainsFunc(t.active, func(c *cursor) bool { return c.peekIn > 0 || c.parser.Pending() })
}

// Tick lets the parsers' time pass.
func (t *Tailer) Tick() {
	moved := false
	for _, c := range t.active {
		if c.parser.Pending() {
			c.parser.Tick()
			moved = true
		}
		if c.peekIn > 0 {
			if c.peekIn--; c.peekIn == 0 {
				t.lastLine(c, c.parser.Peek)
				moved = true
			}
		}
	}
	if moved {
		t.consumer.Moved()
	}
}

// activate gives c a parser, and makes it the most recently read.
func (t *Tailer) activate(c *cursor) {
	if n := len(t.active); n > 0 && t.active[n-1] == c {
		return
	}
	if c.parser == nil {
		c.Path = c.at
		c.parser = t.consumer.Open(c.Path, c.origin(), nil, c.Offset > 0)
	}
	t.active = append(slices.DeleteFunc(t.active, func(other *cursor) bool { return other == c }), c)
	if n := len(t.active); n > maxHeld {
		t.active[n-maxHeld-1].release()
	}
	if len(t.active) > maxActive {
		// An agent's stream outlasts the job logs around it.
		i := slices.IndexFunc(t.active[:maxActive], func(c *cursor) bool { return !c.parser.Interleaved() })
		t.retire(t.active[max(i, 0)])
	}
}

// retire ends the log that c is reading.
func (t *Tailer) retire(c *cursor) {
	if parser := t.detach(c); parser != nil {
		parser.End()
	}
}

// detach takes c's parser away, once it has had c's unfinished line.
func (t *Tailer) detach(c *cursor) Parser {
	parser := c.parser
	if parser == nil {
		return nil
	}
	t.lastLine(c, func(line []byte) {
		parser.Line(line)
		c.Offset, c.Midline = c.size, true
		c.Check = 0
	})
	c.release()
	c.parser, c.Path, c.peekIn = nil, "", 0
	t.active = slices.DeleteFunc(t.active, func(other *cursor) bool { return other == c })
	return parser
}
