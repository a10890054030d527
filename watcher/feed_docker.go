package watcher

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/engine"
)

const (
	inspectLimit = 10 * time.Second
	// streamSkew is how far stdout's and stderr's times may be out of order.
	streamSkew = time.Second
	// A follower that has heard nothing for stallCheck asks whether the log
	// has moved on without it, as it does after a truncation.
	stallCheck = 15 * time.Second
)

// streamPlace is the time of a stream's last whole line, and how many lines
// had that time.
type streamPlace struct {
	At    int64 `json:"at,omitempty"`
	Count int   `json:"count,omitempty"`
}

// dockerFeed reads whichever container has a name, through the logs API.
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
	target, err := findTarget(ctx, client, f.name)
	if err != nil {
		r.do(func() {
			// Whatever is logged from now on is after the start.
			if !r.placed {
				r.place.At = time.Now()
				r.arrive(true)
			}
		})
		if engine.IsNotFound(err) {
			return fmt.Errorf("no container is named %s: waiting for one", f.name)
		}
		return fmt.Errorf("look up container %s: %w", f.name, err)
	}
	if err := f.follow(ctx, client, target, r); err != nil && !engine.IsNotFound(err) {
		return fmt.Errorf("read the log of container %s: %w", f.name, err)
	}
	if !target.Running {
		return fmt.Errorf("container %s is not running: waiting for it", f.name)
	}
	return nil
}

func findTarget(ctx context.Context, client *engine.Client, name string) (engine.LogTarget, error) {
	ctx, cancel := context.WithTimeout(ctx, inspectLimit)
	defer cancel()
	return client.FindLogTarget(ctx, name)
}

func (f dockerFeed) follow(ctx context.Context, client *engine.Client, target engine.LogTarget, r *receiver) error {
	var place feedPlace
	var placed bool
	r.do(func() { place, placed = r.place, r.placed })
	switch {
	case !placed:
		if err := lookBackDocker(ctx, client, target, r); err != nil {
			return err
		}
	case place.Log == "":
		// The engine was away at the first start, which place.At holds.
		r.do(func() {
			start := streamPlace{At: place.At.UnixNano()}
			r.place.Log, r.place.Streams = target.ID, [2]streamPlace{start, start}
			r.begin(target.ID+"/"+r.parser.Origin, nil)
			r.parser.Stream.Partial = target.Started.Before(place.At)
		})
	case place.Log != target.ID:
		if err := f.replace(ctx, client, place, target, r); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	stalled := make(chan struct{})
	go func() {
		defer close(stalled)
		defer cancel()
		watchStall(ctx, client, target, r)
	}()
	err := readDocker(ctx, client, target, r, true)
	cancel()
	<-stalled
	return err
}

// replace finishes the container that used to have the name, if it is still there.
func (f dockerFeed) replace(ctx context.Context, client *engine.Client, place feedPlace, target engine.LogTarget, r *receiver) error {
	old, err := findTarget(ctx, client, place.Log)
	if err == nil {
		err = readDocker(ctx, client, old, r, false)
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
	return nil
}

func lookBackDocker(ctx context.Context, client *engine.Client, target engine.LogTarget, r *receiver) error {
	r.do(func() {
		r.place = feedPlace{Log: target.ID}
		r.begin(target.ID+"/"+time.Now().Format(time.RFC3339Nano), nil)
	})
	began, count := time.Now(), 0
	err := client.ReadLog(ctx, target, engine.LogQuery{Last: lookBack}, func(m engine.LogMessage) {
		r.do(func() {
			// The first message may be the end of a long line.
			if count++; count == 1 && m.At.Sub(target.Started) > streamSkew {
				r.write(streamOf(m), m.At, []byte(" "))
			}
			if m.At.Before(began) {
				r.message(m)
			}
		})
	})
	if ctx.Err() != nil {
		return ctx.Err()
	}
	r.do(func() {
		// A log that is damaged further up can still be followed from here.
		if err != nil || count >= lookBack {
			for i := range r.place.Streams {
				r.place.Streams[i] = streamPlace{At: began.UnixNano()}
			}
		}
		r.arrive(err == nil && count < lookBack)
	})
	return nil
}

func streamOf(m engine.LogMessage) int {
	if m.Stderr {
		return 1
	}
	return 0
}

func (r *receiver) message(m engine.LogMessage) {
	if !r.write(streamOf(m), m.At, m.Text) {
		return
	}
	at := &r.place.Streams[streamOf(m)]
	if at.At != m.At.UnixNano() {
		*at = streamPlace{At: m.At.UnixNano()}
	}
	at.Count++
}

// readDocker reads on from the receiver's place. It asks for a little that it
// has had already: if the last line read does not come again, the log was cut.
func readDocker(ctx context.Context, client *engine.Client, target engine.LogTarget, r *receiver, follow bool) error {
	var had [2]streamPlace
	r.do(func() {
		had = r.place.Streams
		if r.reconnect(); target.Running {
			r.news.setProblem(nil)
			r.place.Ended = false
		}
	})
	query := engine.LogQuery{Follow: follow}
	if last := max(had[0].At, had[1].At); last > 0 {
		query.Since = time.Unix(0, last).Add(-streamSkew)
	}
	joined := had[0].Count+had[1].Count == 0
	err := client.ReadLog(ctx, target, query, func(m engine.LogMessage) {
		old := &had[streamOf(m)]
		if at := m.At.UnixNano(); at < old.At || at == old.At && old.Count > 0 {
			if joined = true; at == old.At && len(m.Text) > 0 && m.Text[len(m.Text)-1] == '\n' {
				old.Count--
			}
			return
		}
		*old = streamPlace{} // from here on, the clock may even step back
		r.do(func() {
			if !joined {
				joined = true
				r.lose("the container's log was truncated or rotated while it was not being read")
			}
			r.message(m)
		})
	})
	switch {
	case ctx.Err() != nil:
		return nil
	case err == nil:
		r.do(func() { r.place.Ended, r.news.moved = true, r.news.moved || !r.place.Ended })
	case errors.Is(err, engine.ErrLogDamaged):
		// Every read from before the damage would end here again.
		r.do(func() {
			r.lose("the container's log is damaged, as a full disk leaves it")
			now := streamPlace{At: time.Now().Add(streamSkew).UnixNano()}
			r.place.Streams = [2]streamPlace{now, now}
		})
	}
	return err
}

// watchStall returns when the log has lines that the follower is not getting.
func watchStall(ctx context.Context, client *engine.Client, target engine.LogTarget, r *receiver) {
	var before time.Time
	for sleep(ctx, stallCheck) {
		var heard, newest time.Time
		r.mu.Lock()
		heard = r.place.At
		r.mu.Unlock()
		if heard.Equal(before) {
			ask, cancel := context.WithTimeout(ctx, inspectLimit)
			err := client.ReadLog(ask, target, engine.LogQuery{Last: 1}, func(m engine.LogMessage) { newest = m.At })
			cancel()
			if err == nil && newest.Sub(heard) > streamSkew && time.Since(newest) > streamSkew {
				return
			}
		}
		before = heard
	}
}
