package probes

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/engine"
)

const (
	// cgroupPoll dates a kill that only a cgroup's counter shows.
	cgroupPoll = time.Second
	// maxSightings bounds the memory that a storm of kills can take.
	maxSightings = 1024
)

// Kills collects the kernel's kills for memory from three sources, any of which
// may be missing: the kernel's log, the sandboxes' cgroups and Docker's events.
// It is safe for concurrent use.
type Kills struct {
	client    *engine.Client // nil without Docker
	workspace string
	root      string // holds dev, proc and sys
	started   chan struct{}

	mu        sync.Mutex
	sightings []sighting
	sandboxes map[string]*sandbox
}

// sandbox is what must be known of a container before it is gone.
type sandbox struct {
	worker              string
	limit               uint64
	created, superseded time.Time
	// gone is when it was removed, and zero until then.
	gone time.Time
	// cgroup is zero unless it runs.
	cgroup cgroup
	counts cgroupCounts
}

// NewKills returns a collector for the sandboxes of the workspace at the given
// path. An empty dockerHost means no Docker. It makes no connection yet.
func NewKills(dockerHost, workspace string) (*Kills, error) {
	k := &Kills{workspace: workspace, root: "/", started: make(chan struct{}, 1), sandboxes: map[string]*sandbox{}}
	if dockerHost != "" {
		var err error
		if k.client, err = engine.New(dockerHost); err != nil {
			return nil, err
		}
	}
	return k, nil
}

// Run collects until ctx ends. While no sandbox runs, it only waits.
func (k *Kills) Run(ctx context.Context) {
	var wg sync.WaitGroup
	wg.Go(func() {
		followKmsg(ctx, filepath.Join(k.root, "dev/kmsg"), func(s sighting) {
			k.mu.Lock()
			defer k.mu.Unlock()
			k.add(s)
		})
	})
	if k.client != nil {
		defer k.client.Close()
		wg.Go(func() {
			k.client.FollowEvents(ctx, func(e engine.Event) { k.handle(ctx, e) },
				engine.ContainerCreated, engine.ContainerStarted, engine.ContainerOOM, engine.ContainerRemoved)
		})
	}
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
		if tick = nil; k.poll() {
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
	k.forget()
	return slices.DeleteFunc(mergeSightings(k.sightings, k.sandboxes), func(kill Kill) bool { return kill.At.Before(t) })
}

func (k *Kills) handle(ctx context.Context, e engine.Event) {
	switch e.Kind {
	case engine.Connected:
		k.catchUp(ctx)
	case engine.ContainerCreated, engine.ContainerStarted:
		k.learn(ctx, e.ID, true)
	case engine.ContainerOOM:
		k.sawEvent(e)
	case engine.ContainerRemoved:
		k.mu.Lock()
		defer k.mu.Unlock()
		if box := k.sandboxes[e.ID]; box != nil {
			box.gone = e.At
		}
		k.forget()
	}
}

// catchUp learns what came and went while no events arrived.
func (k *Kills) catchUp(ctx context.Context) {
	all, err := k.client.ListContainers(ctx)
	if err != nil {
		return
	}
	workspace, exists := engine.WorkspaceAt(k.workspace), map[string]bool{}
	for _, c := range all {
		if _, exists[c.ID] = workspace.Sandbox(c); exists[c.ID] {
			k.learn(ctx, c.ID, false)
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	for id, box := range k.sandboxes {
		if !exists[id] && box.gone.IsZero() {
			box.gone = time.Now()
		}
	}
}

// learn notes a container if it is a sandbox. The kills that its cgroup already
// counts are news only if it is fresh.
func (k *Kills) learn(ctx context.Context, id string, fresh bool) {
	c, err := k.client.InspectContainer(ctx, id)
	job, ok := engine.WorkspaceAt(k.workspace).Sandbox(c.Listed)
	if err != nil || !ok {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	box := k.sandboxes[id]
	if box == nil {
		box = &sandbox{worker: job.Worker, limit: c.MemoryLimit, created: c.Created}
		for _, other := range k.sandboxes {
			box.supersede(other)
			other.supersede(box)
		}
		k.sandboxes[id] = box
	}
	if found, ok := findCgroup(k.root, c.PID, id); ok && box.cgroup != found {
		box.cgroup, box.counts = found, cgroupCounts{}
		if !fresh {
			box.counts, _ = found.read()
		}
		select {
		case k.started <- struct{}{}:
		default:
		}
	}
}

// supersede marks older if b is the next sandbox of its worker, on either toolchain.
func (b *sandbox) supersede(older *sandbox) {
	mine, _, _ := strings.Cut(b.worker, "-tc")
	theirs, _, _ := strings.Cut(older.worker, "-tc")
	if mine == theirs && b.created.After(older.created) && (older.superseded.IsZero() || b.created.Before(older.superseded)) {
		older.superseded = b.created
	}
}

// sawEvent notes Docker's oom event. Under cgroup v1 it means that a limit was
// passed; under v2 it follows any kill in the container, the host's too.
func (k *Kills) sawEvent(e engine.Event) {
	s := sighting{at: e.At, source: fromDocker, scope: ScopeUnknown, container: e.ID}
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
			k.add(sighting{at: time.Now(), source: fromCgroup, scope: box.cgroup.scope(box.counts, counts), container: id})
			box.counts = counts
		}
	}
	return running
}

func (k *Kills) add(s sighting) {
	k.sightings = append(k.sightings[max(0, len(k.sightings)+1-maxSightings):], s)
}

func (k *Kills) forget() {
	oldest := time.Now().Add(-History)
	k.sightings = slices.DeleteFunc(k.sightings, func(s sighting) bool { return s.at.Before(oldest) })
	maps.DeleteFunc(k.sandboxes, func(_ string, box *sandbox) bool { return !box.gone.IsZero() && box.gone.Before(oldest) })
}
