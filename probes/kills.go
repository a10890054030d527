package probes

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/engine"
	"github.com/crater-sidecar/crater-sidecar/internal/pause"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

const (
	// cgroupPoll dates a kill that only a cgroup's counter shows.
	cgroupPoll = time.Second
	// maxReports bounds the memory that a storm of kills can take.
	maxReports = 1024
)

// Kills collects the kernel's kills for memory from three sources, any of which
// may be missing: the kernel's log, the sandboxes' cgroups and Docker's events.
// It is safe for concurrent use.
type Kills struct {
	inventory *engine.Inventory // nil without Docker
	workspace string
	root      string // holds dev, proc and sys
	started   chan struct{}

	mu        sync.Mutex
	reports   []killReport
	sandboxes map[string]*sandbox
}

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

// NewKills returns a collector for the sandboxes of the workspace at the given
// path. The inventory, which is nil without Docker, must pass its events to Listen.
func NewKills(inventory *engine.Inventory, workspace string) *Kills {
	return &Kills{inventory: inventory, workspace: workspace, root: "/", started: make(chan struct{}, 1), sandboxes: map[string]*sandbox{}}
}

// Run collects until ctx ends. While no sandbox runs, it only waits.
func (k *Kills) Run(ctx context.Context) {
	var wg sync.WaitGroup
	wg.Go(func() {
		followKmsg(ctx, filepath.Join(k.root, "dev/kmsg"), func(s killReport) {
			k.mu.Lock()
			defer k.mu.Unlock()
			k.add(s)
		})
	})
	defer wg.Wait()
	var tick <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-k.started:
		case <-tick:
		}
		k.mu.Lock()
		tick = nil
		if k.poll() {
			tick = time.After(cgroupPoll)
		}
		k.mu.Unlock()
	}
}

// Since returns the kills from t on, oldest first, as far back as History.
func (k *Kills) Since(t time.Time) []Kill {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.poll()
	k.dropOld()
	oldest := time.Now().Add(-History)
	return slices.DeleteFunc(mergeReports(k.reports, k.sandboxes), func(kill Kill) bool { return kill.At.Before(t) || kill.At.Before(oldest) })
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

// addOOMEvent notes Docker's oom event. Under cgroup v1 it means that a limit was
// passed; under v2 it follows any kill in the container, the host's too.
func (k *Kills) addOOMEvent(e engine.Event) {
	s := killReport{at: e.At, source: fromDocker, scope: ScopeUnknown, container: e.ID}
	_, err := os.Stat(filepath.Join(k.root, "sys/fs/cgroup/memory/memory.oom_control"))
	k.mu.Lock()
	defer k.mu.Unlock()
	if box := k.sandboxes[e.ID]; err == nil && box != nil && box.limit > 0 {
		s.scope = ScopeSandbox
	}
	k.poll()
	k.add(s)
}

// poll reads the sandboxes' cgroups, and reports whether any is left. The
// caller holds mu, as for the methods below.
func (k *Kills) poll() (running bool) {
	for id, box := range k.sandboxes {
		counts, ok := box.cgroup.read()
		if !ok {
			box.cgroup = cgroup{}
			continue
		}
		running = true
		if counts.kills > box.counts.kills {
			k.add(killReport{at: time.Now(), source: fromCgroup, scope: box.cgroup.scope(box.counts, counts), container: id})
			box.counts = counts
		}
	}
	return running
}

func (k *Kills) add(s killReport) {
	k.reports = append(k.reports[max(0, len(k.reports)+1-maxReports):], s)
}

// dropOld keeps a report until those merged with it are too old to be returned. Left
// alone, they would pass for another kill.
func (k *Kills) dropOld() {
	oldest := time.Now().Add(-History - lateReport)
	k.reports = slices.DeleteFunc(k.reports, func(s killReport) bool { return s.at.Before(oldest) })
	maps.DeleteFunc(k.sandboxes, func(_ string, box *sandbox) bool { return !box.gone.IsZero() && box.gone.Before(oldest) })
}
