package watcher

import (
	"bytes"
	"context"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/engine"
	"github.com/crater-sidecar/crater-sidecar/internal/jsonlog"
)

// containerLog is a way to read one container's log into a receiver.
type containerLog interface {
	// lookBack reads the end of the log at a first start.
	lookBack(ctx context.Context) error
	// catchUp reads at least as far as the line that is now the last.
	catchUp(ctx context.Context) error
	// follow reads until the container stops, or the log has to be joined again.
	follow(ctx context.Context) error
	close()
}

// container is what both ways share.
type container struct {
	api    *engine.Client
	target engine.LogTarget
	r      *receiver
}

func findContainer(ctx context.Context, api *engine.Client, name string, r *receiver) (container, error) {
	ctx, cancel := context.WithTimeout(ctx, askLimit)
	defer cancel()
	target, err := api.FindLogTarget(ctx, name)
	return container{api: api, target: target, r: r}, err
}

// open prefers the log's file. The engine spends more time on serving a line
// than on logging it, and cannot follow a log that a full disk has torn. The
// receiver's place, if it has one, must be in this container's log.
func (c container) open() containerLog {
	if c.target.File != "" {
		if file, err := jsonlog.Open(c.target.File, c.target.OlderFiles); err == nil {
			return newFileLog(c, file)
		}
	}
	return apiLog{c}
}

// follow reads the log from the receiver's place, or at a first start from near its end.
func (c container) follow(ctx context.Context) error {
	log := c.open()
	defer log.close()
	if _, placed := c.r.where(); !placed {
		if err := log.lookBack(ctx); err != nil {
			return err
		}
	}
	return log.follow(ctx)
}

// streamPlace is the time of the last whole line of stdout or stderr, and how
// many lines had that time. With a count of 0 it is only a time to start from.
type streamPlace struct {
	At    int64 `json:"at,omitempty"`
	Count int   `json:"count,omitempty"`
}

// allLines is the Count of a time to start after.
const allLines = -1

// streamPlaces is indexed by streamOf.
type streamPlaces [2]streamPlace

func streamOf(m jsonlog.Entry) int {
	if m.Stderr {
		return 1
	}
	return 0
}

func (p *streamPlaces) latest() int64 { return max(p[0].At, p[1].At) }

// skip reports whether m, the log's next message, is still before the place.
// It uses the place up.
func (p *streamPlaces) skip(m jsonlog.Entry) bool {
	old, at := &p[streamOf(m)], m.At.UnixNano()
	if at < old.At || at == old.At && old.Count != 0 {
		if at == old.At && old.Count > 0 && bytes.HasSuffix(m.Text, []byte("\n")) {
			old.Count--
		}
		return true
	}
	*old = streamPlace{} // from here on, the clock may even step back
	return false
}

// last returns the time that has been read up to, and whether a line had it.
func (c container) last() (at int64, known bool) {
	place, _ := c.r.where()
	return place.Streams.latest(), place.Streams[0].Count > 0 || place.Streams[1].Count > 0
}

// write takes in a message, and reports whether it ends a line. It runs within
// the receiver's do.
func (c container) write(m jsonlog.Entry) bool {
	if !c.r.write(streamOf(m), m.At, m.Text) {
		return false
	}
	now := &c.r.place.Streams[streamOf(m)]
	if at := m.At.UnixNano(); now.At != at {
		*now = streamPlace{At: at}
	}
	now.Count++
	return true
}

func (c container) lose(reason string) {
	c.r.do(func() {
		c.r.lose(reason)
		for i := range c.r.place.Streams {
			c.r.place.Streams[i].Count = allLines
		}
	})
}

// beginLookBack starts a parser. midway reports that the log's start is not read.
func (c container) beginLookBack(midway bool) {
	r := c.r
	r.do(func() {
		r.place = feedPlace{Log: c.target.ID, Midline: [2]bool{midway, midway}}
		r.begin(c.target.ID+"/"+r.began.Format(time.RFC3339Nano), nil)
		r.parser.Stream.Partial = midway
	})
}

// caughtUp says that a running container's lines now arrive as they are logged.
func (c container) caughtUp() {
	c.setEnded(false)
	c.r.do(func() {
		c.r.news.setProblem(nil)
		c.r.behind = false
	})
}

func (c container) setEnded(ended bool) {
	c.r.do(func() {
		c.r.news.moved = c.r.news.moved || c.r.place.Ended != ended
		c.r.place.Ended = ended
	})
}
