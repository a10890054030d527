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
