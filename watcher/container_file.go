package watcher

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"

	"github.com/crater-sidecar/crater-sidecar/internal/engine"
	"github.com/crater-sidecar/crater-sidecar/internal/jsonlog"
	"github.com/crater-sidecar/crater-sidecar/internal/pause"
)

// filePlace is where a container's json-file resumes. Unlike a time, it holds
// when the clock steps back.
type filePlace struct {
	Mark jsonlog.Mark `json:"mark"`
	// Midline holds, for stdout and stderr, whether a long line spans the mark.
	Midline [2]bool `json:"midline,omitzero"`
}

// fileLog reads a container's log from its json-file.
type fileLog struct {
	container
	file   *jsonlog.Reader
	joined bool
	// had passes over the lines that were read through the engine.
	had streamPlaces
	// expectOld is set until a line shows whether the file reaches back to had.
	expectOld bool
}

func (l *fileLog) close() { _ = l.file.Close() } // it was only read

func (l *fileLog) lookBack(ctx context.Context) error {
	whole, err := l.file.Back(lookBack)
	if err != nil {
		return err
	}
	l.joined = true
	l.beginLookBack(!whole)
	l.r.do(l.r.reconnect)
	if err = l.catchUp(ctx); err == nil {
		l.r.do(func() {
			if l.r.place.File == nil {
				l.notePlace()
			}
			l.r.arrive()
		})
	}
	return err
}

// join goes to the receiver's place.
func (l *fileLog) join() {
	r := l.r
	l.joined = true
	r.do(r.reconnect)
	place, _ := r.where()
	if place.File == nil {
		l.had = place.Streams
		_, l.expectOld = l.last()
		return
	}
	l.file.Resume(place.File.Mark)
	r.do(func() {
		for stream, midline := range place.File.Midline {
			if midline { // indented, the rest of a line cannot pass for the start of one
				_, _ = r.lines[stream].Write([]byte(" "))
			}
		}
	})
}

// notePlace runs within the receiver's do.
func (l *fileLog) notePlace() {
	r := l.r
	r.place.File = &filePlace{Mark: l.file.Mark(), Midline: [2]bool{r.lines[0].Pending() > 0, r.lines[1].Pending() > 0}}
}

func (l *fileLog) catchUp(ctx context.Context) error {
	if !l.joined {
		l.join()
	}
	for ctx.Err() == nil {
		entry, err := l.file.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case errors.Is(err, jsonlog.ErrTorn), errors.Is(err, jsonlog.ErrCut):
			if l.had == (streamPlaces{}) {
				l.skipGap(err)
			}
		case err != nil:
			return err
		default:
			l.take(engine.LogMessage(entry))
		}
	}
	return ctx.Err()
}

func (l *fileLog) take(m engine.LogMessage) {
	if l.had != (streamPlaces{}) {
		reached := max(l.had[0].At, l.had[1].At)
		if l.expectOld && m.At.UnixNano() > reached {
			l.lose(jsonlog.ErrCut.Error())
		}
		if l.expectOld = false; m.At.UnixNano() > reached {
			l.had = streamPlaces{}
		} else if l.had.skip(m) {
			return
		}
	}
	l.r.do(func() {
		if l.write(m) {
			l.notePlace()
		}
	})
}

func (l *fileLog) skipGap(why error) {
	l.lose(why.Error())
	l.r.do(func() {
		l.r.reconnect()
		l.notePlace()
	})
}

func (l *fileLog) follow(ctx context.Context) error {
	written, unwatch := watchFile(l.target.File)
	defer unwatch()
	if err := l.catchUp(ctx); err != nil {
		return err
	}
	if !l.target.Running {
		l.setEnded(true)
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
			l.setEnded(err == nil || engine.IsNotFound(err))
			return err
		case <-written:
		case <-poll.C:
		}
		if err := l.catchUp(ctx); err != nil {
			return err
		}
		pause.For(ctx, gatherTime)
	}
}

// watchFile returns a channel that delivers when a file has changed, or never
// where inotify has run out. While nobody receives, the kernel merges the events.
func watchFile(path string) (changes <-chan fsnotify.Event, stop func()) {
	notifier, err := fsnotify.NewWatcher()
	if err != nil {
		return nil, func() {}
	}
	_ = notifier.Add(path) // polling does without
	return notifier.Events, func() { _ = notifier.Close() }
}
