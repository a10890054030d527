package source

// A tailer follows the files that a path, a folder or a glob names.
//
// Events from inotify only say where to look first; sizes and offsets decide
// what is read, so polling alone gives the same lines later. A file is known by
// its inode, not its name, and a renamed file is read to its end before the one
// that took its name. A gap is reported when a file is truncated, is deleted
// while its writer carries on, or is rotated away unseen. A renamed file is
// not read once its successor has a line.

import (
	"context"
	"path/filepath"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/pause"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/position"
)

const (
	// maxKnown files have their offset remembered, maxActive also the job in
	// progress, and maxOpen are kept open.
	maxKnown  = 1024
	maxActive = 128
	maxOpen   = 32
	// openTime is how long a file in a folder stays open after its last line.
	openTime = time.Minute
	// peekTicks is how long an unfinished line waits before it is looked at.
	peekTicks = 3
)

// tailer follows one source. One goroutine owns it, and drives it by Poll and Tick.
type tailer struct {
	source string
	out    Output
	watch  *watch

	known map[string]*cursor
	// active holds the cursors that have a sink, the least recently read first.
	active []*cursor
	// A file that is not known and last changed before readBefore was read long
	// ago. forgotten is the latest change of a file dropped from known.
	readBefore, forgotten int64
	// firstScan is set during a first start, which only notes where files end.
	firstScan bool

	// tooNew counts the files beyond maxKnown that are too new to forget.
	tooNew int

	scanning bool
	reading  time.Duration // spent on files' text in this scan, which scanCost leaves out
	scans    int
	scanned  time.Time
	scanCost time.Duration
	problem  error // why the source, or a part of it, could not be read lately
	buffer   []byte
}

// newTailer resumes from stored, or starts at the end of what exists at the
// first Poll if that is nil.
func newTailer(source string, stored *position.Source, out Output) *tailer {
	if abs, err := filepath.Abs(source); err == nil {
		source = abs
	}
	t := &tailer{source: source, out: out, known: map[string]*cursor{}, buffer: make([]byte, 64<<10)}
	t.watch = newWatch(t.relevant)
	t.firstScan = stored == nil
	if stored != nil {
		t.restore(stored)
	}
	return t
}

// Close lets go of every file.
func (t *tailer) Close() {
	t.watch.close()
	for _, c := range t.active {
		c.release()
	}
}

// Poll reads whatever is new. Call it when the watch wakes, and every second or two.
func (t *tailer) Poll(ctx context.Context) {
	began := time.Now()
	changes, rescan := t.watch.take()
	for _, c := range slices.Clone(t.active) {
		t.checkOpen(ctx, c)
	}
	for _, path := range changes {
		rescan = t.visitChanged(ctx, path) || rescan
	}
	switch {
	case rescan || t.scanDue():
		t.scan(ctx)
	case t.watch.complete() && ctx.Err() == nil:
		t.forget(began)
		t.readBefore = t.forgotten
	}
	if ctx.Err() == nil {
		t.out.SetUnread(false)
	}
}

// scanDue keeps looking at every file to a small share of a core, however
// many there are.
func (t *tailer) scanDue() bool {
	if t.watch.complete() {
		return time.Since(t.scanned) >= 2000*t.scanCost
	}
	return time.Since(t.scanned) >= 200*t.scanCost
}

// Pending reports whether Tick has anything to do.
func (t *tailer) Pending() bool {
	return slices.ContainsFunc(t.active, func(c *cursor) bool { return c.ticksToPeek > 0 || c.sink.Pending() })
}

// Tick lets the sinks' time pass.
func (t *tailer) Tick() {
	moved := false
	for _, c := range t.active {
		if c.sink.Pending() {
			c.sink.Tick()
			moved = true
		}
		if c.ticksToPeek > 0 {
			c.ticksToPeek--
			if c.ticksToPeek == 0 {
				t.lastLine(c, c.sink.Peek)
				moved = true
			}
		}
	}
	if moved {
		t.moved()
	}
}

// activate gives c a sink, and makes it the most recently read.
func (t *tailer) activate(c *cursor) {
	if n := len(t.active); n > 0 && t.active[n-1] == c {
		return
	}
	if c.sink == nil {
		c.Path = c.name
		c.sink = t.out.Begin(c.Path, c.origin(), nil, c.Offset > 0)
	}
	t.active = append(slices.DeleteFunc(t.active, func(other *cursor) bool { return other == c }), c)
	if n := len(t.active); n > maxOpen {
		t.active[n-maxOpen-1].release()
	}
	if len(t.active) > maxActive {
		// An agent's stream outlasts the job logs around it.
		i := slices.IndexFunc(t.active[:maxActive], func(c *cursor) bool { return !c.sink.Interleaved() })
		t.endLog(t.active[max(i, 0)])
	}
}

// endLog ends the log that c is reading.
func (t *tailer) endLog(c *cursor) {
	if sink := t.detach(c); sink != nil {
		sink.End()
	}
}

// detach takes c's sink away, once it has had c's unfinished line.
func (t *tailer) detach(c *cursor) Sink {
	sink := c.sink
	if sink == nil {
		return nil
	}
	t.lastLine(c, func(at time.Time, line []byte) {
		sink.Line(at, line)
		c.Offset, c.Midline = c.size, true
		c.Check = 0
	})
	c.release()
	c.sink, c.Path, c.ticksToPeek = nil, "", 0
	t.active = slices.DeleteFunc(t.active, func(other *cursor) bool { return other == c })
	return sink
}

const (
	// pollInterval is how often files are looked at when no event comes.
	pollInterval = 2 * time.Second
	// gatherTime lets a busy writer's lines be read in batches.
	gatherTime = 50 * time.Millisecond
)

func followFiles(ctx context.Context, source string, stored *position.Source, out Output) {
	t := newTailer(source, stored, out)
	defer t.Close()
	defer func() {
		unreported := func(c *cursor) bool { return c.sink.Unreported() }
		if t.Pending() || slices.ContainsFunc(t.active, unreported) { // only the next start can report that failure
			out.SetUnread(true)
		}
		out.Flush(t.Save)
	}()
	timer := time.NewTimer(pollInterval)
	defer timer.Stop()
	out.Moved()
	ticked := time.Now()
	for {
		if !t.Pending() {
			ticked = time.Now()
		}
		t.Poll(ctx)
		if time.Since(ticked) >= tickInterval {
			ticked = time.Now()
			t.Tick()
		}
		out.SetProblem(t.problem)
		out.Send(t.Save)

		timer.Reset(pollInterval)
		if t.Pending() {
			timer.Reset(tickInterval - time.Since(ticked))
		}
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
		case <-t.watch.wake:
			if !pause.For(ctx, gatherTime) {
				return
			}
		}
	}
}

// Save returns what newTailer needs to carry on from here, or nil until a first
// start has found the end of every file.
func (t *tailer) Save() *position.Source {
	if t.firstScan {
		return nil
	}
	s := &position.Source{ReadBefore: t.readBefore, Files: make([]position.File, 0, len(t.known))}
	for _, c := range t.known {
		if c.sink == nil {
			s.Files = append(s.Files, c.File)
		}
	}
	for _, c := range t.active {
		file := c.File
		file.ReadAt, file.Parser = max(c.lastRead.Unix(), 0), c.sink.Save()
		s.Files = append(s.Files, file)
	}
	return s
}

func (t *tailer) restore(s *position.Source) {
	t.readBefore, t.forgotten = s.ReadBefore, s.ReadBefore
	for _, file := range s.Files {
		if t.known[file.Key] != nil {
			continue
		}
		c := &cursor{File: file}
		c.ReadAt, c.Parser = 0, nil // Save fills them in
		t.known[c.Key] = c
		if file.ReadAt > 0 {
			c.lastRead = time.Unix(file.ReadAt, 0)
		}
		if file.Parser != nil {
			c.name, c.sink = c.Path, t.out.Begin(c.Path, c.origin(), file.Parser, true)
			t.active = append(t.active, c)
		}
	}
}

// moved says that the position has changed, at a point where it can be saved.
func (t *tailer) moved() {
	t.out.Moved()
	if t.out.Full() {
		t.out.SetUnread(true) // until the Poll ends
		t.out.Send(t.Save)
	}
}
