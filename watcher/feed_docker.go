package watcher

import (
	"context"
	"fmt"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/engine"
)

// askLimit bounds a request that should be answered at once.
const askLimit = 30 * time.Second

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
	r.do(func() { r.behind = true })
	defer r.do(func() { r.behind = false })
	current, err := findContainer(ctx, client, f.name, r)
	if err != nil {
		r.do(func() {
			// Whatever is logged from now on is after the start.
			if !r.placed && ctx.Err() == nil {
				r.place = feedPlace{At: r.began}
				r.arrive()
			}
		})
		if engine.IsNotFound(err) {
			return fmt.Errorf("no container is named %s: waiting for one", f.name)
		}
		return fmt.Errorf("look up container %s: %w", f.name, err)
	}
	if err = f.settle(ctx, current); err == nil {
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

// settle moves a receiver's place to this container's log.
func (f dockerFeed) settle(ctx context.Context, current container) error {
	r, target := current.r, current.target
	place, placed := r.where()
	switch {
	case !placed:
		r.do(func() { r.place = feedPlace{} }) // an earlier look back may have broken off
	case place.Log == "":
		// The container was away at the first start, whose time place.At holds.
		r.do(func() {
			start := streamPlace{At: place.At.UnixNano()}
			r.place.Log, r.place.Streams = target.ID, streamPlaces{start, start}
			r.begin(target.ID+"/"+r.parser.Origin, nil)
			r.parser.Stream.Partial = target.Started.Before(place.At)
		})
	case place.Log != target.ID:
		// The container that had the name may still be there to finish.
		old, err := findContainer(ctx, current.api, place.Log, r)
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
			if err != nil && !r.place.Ended {
				r.lose("container " + f.name + " was replaced while its log was not being read")
			}
			r.parser.End()
			r.place = feedPlace{Log: target.ID}
			r.begin(target.ID, nil)
			r.news.Workers, r.news.moved = []Worker{}, true
		})
	}
	return nil
}
