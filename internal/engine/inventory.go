package engine

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"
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
	// running and paused are as last listed. On a full disk Docker cannot update its list,
	// so only a change in them says more than the last inspection.
	running, paused bool
	stale           bool
}

// NewInventory asks the engine nothing yet.
func NewInventory(client *Client) *Inventory {
	return &Inventory{client: client, known: map[string]*record{}}
}

// List returns every container, and inspects those that are new or may have changed. One
// that the engine has never described is not Inspected, and has only what a listing shows.
func (v *Inventory) List(ctx context.Context) ([]Details, error) {
	asked := time.Now()
	listed, err := v.client.ListContainers(ctx)
	if err != nil {
		return nil, err
	}
	var all []Details
	for _, c := range listed {
		details, fresh := v.noteListed(c)
		if !fresh {
			now, err := v.Inspect(ctx, c.ID)
			if IsNotFound(err) {
				continue
			}
			if err == nil {
				details = now
			}
		}
		all = append(all, details)
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	maps.DeleteFunc(v.known, func(id string, r *record) bool {
		return r.Created.Before(asked) && !slices.ContainsFunc(listed, func(c Listed) bool { return c.ID == id })
	})
	return all, ctx.Err()
}

func (v *Inventory) noteListed(c Listed) (details Details, fresh bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	r := v.known[c.ID]
	if r == nil {
		r = &record{Details: Details{Listed: c}, stale: true}
		v.known[c.ID] = r
	}
	if r.running != c.Running || r.paused != c.Paused || r.Name != c.Name {
		r.running, r.paused, r.stale = c.Running, c.Paused, true
	}
	return r.Details, !r.stale && !r.Paused
}

// Inspect describes a container as it is now. Its LayerDir is kept from when it last ran,
// since the containerd store shows it only then.
func (v *Inventory) Inspect(ctx context.Context, id string) (Details, error) {
	c, err := v.client.InspectContainer(ctx, id)
	if err != nil {
		v.Invalidate(id)
		return c, err
	}
	c.LayerDir = c.WritableLayer()
	v.mu.Lock()
	defer v.mu.Unlock()
	r := v.known[c.ID]
	if r == nil {
		r = &record{running: c.Running, paused: c.Paused}
		v.known[c.ID] = r
	}
	c.LayerDir = cmp.Or(c.LayerDir, r.LayerDir)
	r.Details, r.stale = c, false
	return c, nil
}

// Invalidate has the next List inspect a container again.
func (v *Inventory) Invalidate(id string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if r := v.known[id]; r != nil {
		r.stale = true
	}
}

// Listener hears of one event. For the creation, start or death of a container it gets a fresh
// description, which is not Inspected if there is none.
type Listener func(ctx context.Context, e Event, c Details)

// Follow passes the engine's events to each listener in turn until ctx ends, across its restarts.
func (v *Inventory) Follow(ctx context.Context, listeners ...Listener) {
	v.client.FollowEvents(ctx, func(e Event) {
		var c Details
		switch e.Kind {
		case ContainerCreated, ContainerStarted, ContainerDied:
			c, _ = v.Inspect(ctx, e.ID) // the next List tries again
		case Connected:
			v.mu.Lock()
			for _, r := range v.known {
				r.stale = true
			}
			v.mu.Unlock()
		}
		for _, listen := range listeners {
			listen(ctx, e, c)
		}
	}, ContainerCreated, ContainerStarted, ContainerOOM, ContainerDied, ExecDied, ContainerRemoved, ImagePulled, ImageTagged, ImageLoaded, ImageImported)
}
