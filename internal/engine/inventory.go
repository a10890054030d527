package engine

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	// inspectWait is how long a List waits for an inspection, on an engine that lists at once.
	inspectWait = time.Second
	// listenerLag is how many events a listener may fall behind before the others wait for it.
	listenerLag = 256
)

// Inventory is the one list of an engine's containers, kept fresh by one stream of its
// events. It is safe for concurrent use. What is about to be removed is inspected afresh.
type Inventory struct {
	client *Client

	mu    sync.Mutex
	known map[string]*record
}

type record struct {
	Details
	// listed is the last listing. On a full disk Docker cannot update its list, so only a
	// change in it says more than the last inspection.
	listed Listed
	// Details are fresh if the inspection that gave them began after the last sign of a change.
	inspectedAt, changedAt time.Time
	gone                   bool
	// pending is closed at the end of the inspection that a List began at pendingAt.
	// Both are zero while there is none.
	pending   chan struct{}
	pendingAt time.Time
}

// NewInventory asks the engine nothing yet.
func NewInventory(client *Client) *Inventory {
	return &Inventory{client: client, known: map[string]*record{}}
}

// Client returns the engine's client.
func (v *Inventory) Client() *Client { return v.client }

// List returns every container, and inspects those that are new or may have changed. A slow
// inspection counts in a later List, and its container is meanwhile as last seen. One that the
// engine has never described is not Inspected, and has only what a listing shows.
func (v *Inventory) List(ctx context.Context) ([]Details, error) {
	asked := time.Now()
	listed, err := v.client.listContainers(ctx)
	if err != nil {
		return nil, err
	}
	// An engine that is slow in everything gets longer than one container that hangs.
	wait := inspectWait + 4*time.Since(asked)

	v.mu.Lock()
	maps.DeleteFunc(v.known, func(id string, r *record) bool {
		return r.inspectedAt.Before(asked) && r.changedAt.Before(asked) && !slices.ContainsFunc(listed, func(c Listed) bool { return c.ID == id })
	})
	records, before := make([]*record, len(listed)), make([]record, len(listed))
	for i, c := range listed {
		records[i] = v.noteListed(c, asked)
		v.refresh(ctx, records[i])
		before[i] = *records[i]
	}
	v.mu.Unlock()

	for _, r := range before {
		select {
		case <-r.pending:
		case <-time.After(time.Until(r.pendingAt.Add(wait))):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}

	v.mu.Lock()
	defer v.mu.Unlock()
	var all []Details
	for _, r := range records {
		if !r.gone {
			all = append(all, r.Details)
		}
	}
	return all, nil
}

// noteListed and refresh are called with mu held.
func (v *Inventory) noteListed(c Listed, asked time.Time) *record {
	r := v.known[c.ID]
	if r == nil {
		r = &record{Details: Details{Listed: c}}
		v.known[c.ID] = r
	}
	if r.listed.Running != c.Running || r.listed.Paused != c.Paused || r.listed.Name != c.Name {
		r.changedAt = time.Now()
		if asked.After(r.inspectedAt) {
			r.Running, r.Paused, r.Name = c.Running, c.Paused, c.Name
		}
	}
	r.listed = c
	return r
}

// refresh starts an inspection if one is due. A paused container is always due, since
// the policy acts on it and its thaw may show nowhere else.
func (v *Inventory) refresh(ctx context.Context, r *record) {
	fresh := r.inspectedAt.After(r.changedAt) && !r.Paused
	if fresh || r.pending != nil && !r.pendingAt.Before(r.changedAt) {
		return
	}
	id, done := r.ID, make(chan struct{})
	r.pending, r.pendingAt = done, time.Now()
	go func() {
		defer close(done)
		_, _ = v.Inspect(Patient(context.WithoutCancel(ctx)), id) // the next List tries again
		v.mu.Lock()
		defer v.mu.Unlock()
		if r.pending == done {
			r.pending, r.pendingAt = nil, time.Time{}
		}
	}()
}

// Inspect describes the container with the given ID or name as it is now. Its LayerDir is
// kept from when it last ran, since the containerd store shows it only then.
func (v *Inventory) Inspect(ctx context.Context, id string) (Details, error) {
	began := time.Now()
	c, err := v.client.InspectContainer(ctx, id)
	if err == nil {
		c.LayerDir = c.writableLayer()
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if err != nil {
		if r := v.known[id]; r != nil {
			r.changedAt, r.gone = time.Now(), IsNotFound(err)
		}
		return c, err
	}
	r := v.known[c.ID]
	if r == nil {
		r = &record{listed: c.Listed}
		v.known[c.ID] = r
	}
	c.LayerDir = cmp.Or(c.LayerDir, r.LayerDir)
	if began.After(r.inspectedAt) { // answers can overtake each other
		r.Details, r.inspectedAt, r.gone = c, began, false
	}
	return c, nil
}

// Invalidate has the next List inspect a container again.
func (v *Inventory) Invalidate(id string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if r := v.known[id]; r != nil {
		r.changedAt = time.Now()
	}
}

// Listener hears of one event. For the creation, start or death of a container it gets a fresh
// description, which is not Inspected if there is none.
type Listener func(ctx context.Context, e Event, c Details)

// Follow passes the engine's events to the listeners until ctx ends, across its restarts.
// Each hears them in order, on a goroutine of its own, and so may call the engine.
func (v *Inventory) Follow(ctx context.Context, listeners ...Listener) {
	type news struct {
		event     Event
		container Details
	}
	var listening sync.WaitGroup
	queues := make([]chan news, len(listeners))
	for i, listen := range listeners {
		queues[i] = make(chan news, listenerLag)
		listening.Go(func() {
			for n := range queues[i] {
				listen(ctx, n.event, n.container)
			}
		})
	}
	v.client.followEvents(ctx, func(e Event) {
		n := news{e, v.noteEvent(ctx, e)}
		for _, queue := range queues {
			queue <- n
		}
	})
	for _, queue := range queues {
		close(queue)
	}
	listening.Wait()
}

func (v *Inventory) noteEvent(ctx context.Context, e Event) (c Details) {
	switch e.Kind {
	case ContainerCreated, ContainerStarted, ContainerDied:
		v.Invalidate(e.ID)
		c, _ = v.Inspect(ctx, e.ID) // the next List tries again
	case ContainerPaused, ContainerUnpaused, ContainerRemoved:
		v.Invalidate(e.ID)
	case Connected:
		v.mu.Lock()
		defer v.mu.Unlock()
		for _, r := range v.known {
			r.changedAt = time.Now()
		}
	}
	return c
}
