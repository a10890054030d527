package source

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/engine"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/position"
)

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
	r.do(func() { r.catchingUp = true })
	defer r.do(func() { r.catchingUp = false })
	current, err := findContainer(ctx, client, f.name, r)
	if err != nil {
		r.do(func() {
			// Whatever is logged from now on is after the start.
			if !r.started && ctx.Err() == nil {
				r.pos = position.Feed{At: r.began}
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
	pos, started := r.current()
	switch {
	case !started:
		r.do(func() { r.pos = position.Feed{} }) // an earlier look back may have broken off
	case pos.Container == "":
		// The container was away at the first start, whose time pos.At holds.
		r.do(func() {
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
		r.do(func() {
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
