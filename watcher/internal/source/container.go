package source

import (
	"bytes"
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/engine"
	"github.com/crater-sidecar/crater-sidecar/internal/jsonlog"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/position"
)

// containerLog reads one container's log into a receiver: a fileLog or an apiLog.
type containerLog interface {
	// lookBack reads the end of the log at a first start.
	lookBack(ctx context.Context) error
	// catchUp reads at least as far as the line that is now the last.
	catchUp(ctx context.Context) error
	// follow reads until the container stops, or the log has to be joined again.
	follow(ctx context.Context) error
	close()
}

// container is what fileLog and apiLog share.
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
	if _, pastLookBack := c.r.position(); !pastLookBack {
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
// It counts the position down as it goes, so call it on a copy.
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

// readUpTo returns the position's time, and whether that is the time of a line that was read.
func (c container) readUpTo() (at int64, known bool) {
	pos, _ := c.r.position()
	return streamTimes(pos.Streams).latest(), pos.Streams[0].Count > 0 || pos.Streams[1].Count > 0
}

// write takes in a message, and reports whether it ends a line. It runs under
// the receiver's lock.
func (c container) write(m jsonlog.Entry) bool {
	if !c.r.write(streamOf(m), m.At, m.Text) {
		return false
	}
	stream := &c.r.pos.Streams[streamOf(m)]
	if at := m.At.UnixNano(); stream.At != at {
		*stream = position.Stream{At: at}
	}
	stream.Count++
	return true
}

func (c container) gap(reason string) {
	c.r.locked(func() {
		c.r.gap(reason)
		for i := range c.r.pos.Streams {
			c.r.pos.Streams[i].Count = position.AllLines
		}
	})
}

// beginLookBack starts a sink. midway reports that the log's start is not read.
func (c container) beginLookBack(midway bool) {
	r := c.r
	r.locked(func() {
		r.pos = position.Feed{Container: c.target.ID, Midline: [2]bool{midway, midway}}
		r.begin(c.target.ID+"/"+r.startedAt.Format(time.RFC3339Nano), midway)
	})
}

// caughtUp says that a running container's lines now arrive as they are logged.
func (c container) caughtUp() {
	c.setEnded(false)
	c.r.locked(func() {
		c.r.out.SetProblem(nil)
		c.r.catchingUp, c.r.following = false, true
	})
}

func (c container) setEnded(ended bool) {
	c.r.locked(func() {
		if c.r.pos.Ended != ended {
			c.r.pos.Ended = ended
			c.r.out.Moved()
		}
	})
}

// requestTimeout bounds a request that should be answered at once.
const requestTimeout = 30 * time.Second

// dockerFeed reads whichever container has a name.
type dockerFeed struct{ host, name string }

func (f dockerFeed) read(ctx context.Context, r *receiver) error {
	if f.host == "" {
		return fmt.Errorf("no Docker host is set, so container %s cannot be read: set one, or follow another source", f.name)
	}
	client, err := engine.New(f.host)
	if err != nil {
		return err
	}
	defer client.Close()
	r.locked(func() { r.catchingUp = true })
	defer r.locked(func() { r.catchingUp = false })
	current, err := findContainer(ctx, client, f.name, r)
	if err != nil {
		r.locked(func() {
			// Whatever is logged from now on is after the start.
			if !r.pastLookBack && ctx.Err() == nil {
				r.pos = position.Feed{At: r.startedAt}
				r.endLookBack()
			}
		})
		if engine.IsNotFound(err) {
			return fmt.Errorf("no container is named %s: waiting for one", f.name)
		}
		return fmt.Errorf("look up container %s: %w", f.name, err)
	}
	if err = f.switchTo(ctx, current); err == nil {
		err = current.follow(ctx)
	}
	switch {
	case err != nil && !engine.IsNotFound(err):
		return fmt.Errorf("read the log of container %s: %w", f.name, err)
	case !current.target.Running:
		return fmt.Errorf("container %s is not running: waiting for it", f.name)
	}
	return nil
}

// switchTo moves a receiver's position to this container's log.
func (f dockerFeed) switchTo(ctx context.Context, current container) error {
	r, target := current.r, current.target
	pos, pastLookBack := r.position()
	switch {
	case !pastLookBack:
		r.locked(func() { r.pos = position.Feed{} }) // an earlier look back may have broken off
	case pos.Container == "":
		// The container was away at the first start, whose time pos.At holds.
		r.locked(func() {
			start := position.Stream{At: pos.At.UnixNano()}
			r.pos.Container, r.pos.Streams = target.ID, streamTimes{start, start}
			r.begin(target.ID+"/"+strconv.FormatInt(start.At, 36), target.Started.Before(pos.At))
		})
	case pos.Container != target.ID:
		// The container that had the name may still be there to finish.
		old, err := findContainer(ctx, current.api, pos.Container, r)
		if err == nil {
			rest := old.open()
			err = rest.catchUp(ctx)
			rest.close()
		} else if !engine.IsNotFound(err) {
			return err
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		r.locked(func() {
			if err != nil && !r.pos.Ended {
				r.gap("container " + f.name + " was replaced while its log was not being read")
			}
			r.pos = position.Feed{Container: target.ID}
			r.begin(target.ID, false)
			r.out.Moved()
		})
	}
	return nil
}
