package source

import (
	"context"
	"errors"
	"io"
	"path/filepath"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"

	"github.com/crater-sidecar/crater-sidecar/internal/engine"
	"github.com/crater-sidecar/crater-sidecar/internal/jsonlog"
	"github.com/crater-sidecar/crater-sidecar/internal/pause"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/position"
)

// fileLog reads a container's log from its json-file.
type fileLog struct {
	container
	file *jsonlog.Reader
	// seekTo is set while the position has to be found by its time. missing is then the gap
	// to report, unless a line shows that the file reaches back to that time.
	seekTo  *streamTimes
	missing error
}

// newFileLog goes to the receiver's position.
func newFileLog(c container, file *jsonlog.Reader) *fileLog {
	l := &fileLog{container: c, file: file}
	c.r.locked(c.r.dropUnfinished)
	pos, pastLookBack := c.r.position()
	if pos.Entry != nil && pos.Entry.Length > 0 {
		file.Resume(jsonlog.Cursor(*pos.Entry))
	} else if cut := pastLookBack && file.Trimmed(); cut || pos.Streams != (streamTimes{}) {
		l.seekTo = new(streamTimes(pos.Streams))
		if _, known := c.readUpTo(); cut || known && pos.Entry == nil {
			l.missing = jsonlog.ErrCut
		}
	}
	return l
}

func (l *fileLog) close() { _ = l.file.Close() } // it was only read

func (l *fileLog) lookBack(ctx context.Context) error {
	whole, err := l.file.Back(lookBackLines)
	if err != nil {
		return err
	}
	l.beginLookBack(!whole)
	l.r.locked(func() {
		// Until there is an entry to resume from, only the time keeps older files unread.
		start := position.Stream{At: l.r.startedAt.UnixNano()}
		l.r.pos.Streams = streamTimes{start, start}
		l.notePosition()
	})
	if err = l.catchUp(ctx); err == nil {
		l.r.locked(l.r.endLookBack)
	}
	return err
}

// notePosition runs under the receiver's lock.
func (l *fileLog) notePosition() {
	r := l.r
	r.pos.Entry = new(position.Entry(l.file.Cursor()))
	r.out.Moved()
	for stream := range r.lines {
		r.pos.Midline[stream] = r.pos.Midline[stream] || r.lines[stream].Pending() > 0
	}
}

func (l *fileLog) catchUp(ctx context.Context) error {
	// One more entry after ctx has ended shows, by its age, whether a backlog is left.
	for last := false; !last; {
		last = ctx.Err() != nil
		entry, err := l.file.Next()
		damaged := errors.Is(err, jsonlog.ErrTorn) || errors.Is(err, jsonlog.ErrCut)
		switch {
		case err == nil:
			l.take(entry)
		case errors.Is(err, io.EOF):
			if l.seekTo != nil {
				l.found()
				l.r.locked(l.notePosition)
			}
			return nil
		case !damaged:
			return err
		case l.seekTo != nil:
			l.missing = err
		case errors.Is(err, jsonlog.ErrTorn):
			l.gap(err.Error())
			l.r.locked(l.notePosition)
		default:
			// What is left may be old: a power cut takes a log's end, not its start.
			l.gap(err.Error())
			l.r.locked(func() {
				l.seekTo, l.r.pos.Entry = new(streamTimes(l.r.pos.Streams)), nil
			})
		}
	}
	return ctx.Err()
}

func (l *fileLog) take(e jsonlog.Entry) {
	if l.seekTo != nil {
		if e.At.UnixNano() > l.seekTo.latest() {
			l.found()
		} else {
			l.missing = nil
			if l.seekTo.skip(e) {
				return
			}
		}
	}
	l.r.locked(func() {
		if l.write(e) {
			l.notePosition()
		}
	})
}

// found ends the search by time.
func (l *fileLog) found() {
	if l.missing != nil {
		l.gap(l.missing.Error())
	}
	l.seekTo, l.missing = nil, nil
}

// end notes that the container has stopped, and so will finish no entry.
func (l *fileLog) end() {
	if pos, _ := l.r.position(); !pos.Ended && l.file.Unfinished() {
		l.gap(jsonlog.ErrTorn.Error())
	}
	l.setEnded(true)
}

func (l *fileLog) follow(ctx context.Context) error {
	// Events are received only between reads, so the kernel merges those of a busy log.
	var written <-chan fsnotify.Event
	var overflowed <-chan error
	if notifier, err := fsnotify.NewWatcher(); err == nil {
		defer notifier.Close()
		_ = notifier.Add(filepath.Dir(l.target.File)) // polling does without
		written, overflowed = notifier.Events, notifier.Errors
	}
	if err := l.catchUp(ctx); err != nil {
		return err
	}
	if !l.target.Running {
		l.end()
		return nil
	}
	l.caughtUp()

	waiting, stop := context.WithCancel(ctx)
	stopped := make(chan error, 1)
	var wait sync.WaitGroup
	wait.Go(func() { stopped <- l.api.AwaitStop(waiting, l.target.ID) })
	defer wait.Wait()
	defer stop()
	poll := time.NewTicker(pollInterval)
	defer poll.Stop()
	for {
		select {
		case err := <-stopped:
			// The open file still has the last lines of a container that was removed.
			if err := l.catchUp(ctx); err != nil {
				return err
			}
			if err == nil || engine.IsNotFound(err) {
				l.end()
			}
			return err
		case <-written:
		case <-overflowed: //nolint:errcheck // the catch-up finds what was missed, and fsnotify delivers no event while an error waits
		case <-poll.C:
		}
		if err := l.catchUp(ctx); err != nil {
			return err
		}
		pause.For(ctx, gatherTime)
	}
}
