package source

import (
	"bytes"
	"context"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/engine"
	"github.com/crater-sidecar/crater-sidecar/internal/jsonlog"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/position"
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
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	target, err := api.FindLogTarget(ctx, name)
	return container{api: api, target: target, r: r}, err
}

// open prefers the log's file. The engine spends more time on serving a line
// than on logging it, and cannot follow a log that a full disk has torn. The
// receiver's position, if it has one, must be in this container's log.
func (c container) open() containerLog {
	if c.target.File != "" {
		if file, err := jsonlog.Open(c.target.File, c.target.OlderFiles); err == nil {
			return newFileLog(c, file)
		}
	}
	return apiLog{c}
}

// follow reads the log from the receiver's position, or at a first start from near its end.
func (c container) follow(ctx context.Context) error {
	log := c.open()
	defer log.close()
	if _, started := c.r.current(); !started {
		if err := log.lookBack(ctx); err != nil {
			return err
		}
	}
	return log.follow(ctx)
}

// streamTimes is indexed by streamOf.
type streamTimes [2]position.Stream

func streamOf(m jsonlog.Entry) int {
	if m.Stderr {
		return 1
	}
	return 0
}

func (p streamTimes) latest() int64 { return max(p[0].At, p[1].At) }

// skip reports whether m, the log's next message, is still before the position.
// It uses the position up.
func (p *streamTimes) skip(m jsonlog.Entry) bool {
	old, at := &p[streamOf(m)], m.At.UnixNano()
	if at < old.At || at == old.At && old.Count != 0 {
		if at == old.At && old.Count > 0 && bytes.HasSuffix(m.Text, []byte("\n")) {
			old.Count--
		}
		return true
	}
	*old = position.Stream{} // from here on, the clock may even step back
	return false
}

// last returns the time that has been read up to, and whether a line had it.
func (c container) last() (at int64, known bool) {
	pos, _ := c.r.current()
	return streamTimes(pos.Streams).latest(), pos.Streams[0].Count > 0 || pos.Streams[1].Count > 0
}

// write takes in a message, and reports whether it ends a line. It runs within
// the receiver's do.
func (c container) write(m jsonlog.Entry) bool {
	if !c.r.write(streamOf(m), m.At, m.Text) {
		return false
	}
	now := &c.r.pos.Streams[streamOf(m)]
	if at := m.At.UnixNano(); now.At != at {
		*now = position.Stream{At: at}
	}
	now.Count++
	return true
}

func (c container) gap(reason string) {
	c.r.do(func() {
		c.r.gap(reason)
		for i := range c.r.pos.Streams {
			c.r.pos.Streams[i].Count = position.AllLines
		}
	})
}

// beginLookBack starts a sink. midway reports that the log's start is not read.
func (c container) beginLookBack(midway bool) {
	r := c.r
	r.do(func() {
		r.pos = position.Feed{Container: c.target.ID, Midline: [2]bool{midway, midway}}
		r.begin(c.target.ID+"/"+r.began.Format(time.RFC3339Nano), midway)
	})
}

// caughtUp says that a running container's lines now arrive as they are logged.
func (c container) caughtUp() {
	c.setEnded(false)
	c.r.do(func() {
		c.r.out.SetProblem(nil)
		c.r.catchingUp, c.r.joined = false, true
	})
}

func (c container) setEnded(ended bool) {
	c.r.do(func() {
		if c.r.pos.Ended != ended {
			c.r.pos.Ended = ended
			c.r.out.Moved()
		}
	})
}
