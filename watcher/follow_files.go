package watcher

import (
	"context"
	"encoding/json"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/pause"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/tail"
)

const (
	// pollInterval is how often files are looked at when no event comes.
	pollInterval = 2 * time.Second
	// gatherTime lets a busy writer's lines be read in batches.
	gatherTime = 50 * time.Millisecond
)

// fileSource joins a tailer to parsers.
type fileSource struct {
	book   *rulebook
	news   *news
	tailer *tail.Tailer
}

func newFileSource(book *rulebook, n *news, place json.RawMessage) *fileSource {
	f := &fileSource{book: book, news: n}
	f.tailer = tail.New(n.Source, place, f)
	return f
}

func followFiles(ctx context.Context, book *rulebook, n *news, place json.RawMessage) {
	f := newFileSource(book, n, place)
	defer f.tailer.Close()
	defer n.flush(f.tailer.Place)
	timer := time.NewTimer(pollInterval)
	defer timer.Stop()
	n.moved = true
	ticked := time.Now()
	for {
		if !f.tailer.Pending() {
			ticked = time.Now()
		}
		f.tailer.Poll(ctx)
		if time.Since(ticked) >= tickInterval {
			ticked = time.Now()
			f.tailer.Tick()
		}
		n.setProblem(f.tailer.Problem())
		n.send(f.tailer.Place)

		if timer.Reset(pollInterval); f.tailer.Pending() {
			timer.Reset(tickInterval - time.Since(ticked))
		}
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
		case <-f.tailer.Wake():
			if !pause.For(ctx, gatherTime) {
				return
			}
		}
	}
}

func (f *fileSource) Open(path, origin string, state json.RawMessage, midway bool) tail.Parser {
	p := newLiveParser(f.book, f.news, path, origin, state)
	if state == nil {
		p.Stream.Partial = midway
	}
	return p
}

func (f *fileSource) Gap(from time.Time, reason string) { f.news.gap(from, reason) }

func (f *fileSource) Moved() {
	if f.news.moved = true; f.news.full() {
		f.news.send(f.tailer.Place)
	}
}
