package probes

// This file follows the sandboxes in which a kill may happen.

import (
	"context"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/engine"
	"github.com/crater-sidecar/crater-sidecar/internal/pause"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// sandbox is what must be known of a container before it is gone.
type sandbox struct {
	slot                rustwide.Slot
	limit               uint64
	created, superseded time.Time
	// gone is when it was removed, and zero until then.
	gone time.Time
	// cgroup is zero unless it runs.
	cgroup cgroup
	counts cgroupCounts
	// exit is zero until a command has ended, and execs is set if that was by `docker exec`.
	exit  Exit
	execs bool
	// command is the latest of cargo's, and exec its name if that is by `docker exec`.
	command rustwide.Command
	exec    string
	started bool
}

// Listen is an engine.Listener.
func (k *Kills) Listen(ctx context.Context, e engine.Event, c engine.Details) {
	switch e.Kind {
	case engine.Connected:
		k.catchUp(ctx)
	case engine.ContainerCreated, engine.ContainerStarted:
		k.track(c, true)
	case engine.ContainerOOM:
		k.addOOMEvent(e)
	case engine.ContainerDied, engine.ExecStarted, engine.ExecDied:
		k.noteCommand(e)
	case engine.ContainerRemoved:
		k.noteCommand(e)
		k.mu.Lock()
		defer k.mu.Unlock()
		if box := k.sandboxes[e.ID]; box != nil {
			box.gone = e.At
		}
		k.dropOld()
	}
}

// catchUp finds what came and went while no events arrived.
func (k *Kills) catchUp(ctx context.Context) {
	all, err := k.inventory.List(engine.Patient(ctx))
	if err != nil {
		return
	}
	workspace, exists := engine.WorkspaceAt(k.workspace), map[string]bool{}
	for _, c := range all {
		exists[c.ID] = true
		if _, ok := workspace.Sandbox(c); ok && !c.Inspected {
			c, _ = k.inventory.Inspect(ctx, c.ID) // the kernel's log still shows its kills
		}
		k.track(c, false)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	for id, box := range k.sandboxes {
		if !exists[id] && box.gone.IsZero() {
			box.gone = time.Now()
		}
	}
}

// track notes a container if it is a sandbox. The kills that its cgroup already
// counts are reported only if it is fresh.
func (k *Kills) track(c engine.Details, fresh bool) {
	job, ok := engine.WorkspaceAt(k.workspace).Sandbox(c)
	if !c.Inspected || !ok {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	box := k.sandboxes[c.ID]
	if box == nil {
		box = &sandbox{slot: job.Slot, limit: c.MemoryLimit, created: c.Created, command: c.Command}
		for _, other := range k.sandboxes {
			box.supersede(other)
			other.supersede(box)
		}
		k.sandboxes[c.ID] = box
	}
	box.started = box.started || !c.Started.IsZero()
	if found, ok := findCgroup(k.root, c.PID, c.ID); ok && box.cgroup != found {
		box.cgroup, box.counts = found, cgroupCounts{}
		if !fresh {
			box.counts, _ = found.read()
		}
		pause.Wake(k.started)
	}
}

// supersede marks older if b is the next sandbox of its worker, on either toolchain.
func (b *sandbox) supersede(older *sandbox) {
	if b.slot.Worker() == older.slot.Worker() && b.created.After(older.created) && (older.superseded.IsZero() || b.created.Before(older.superseded)) {
		older.superseded = b.created
	}
}
