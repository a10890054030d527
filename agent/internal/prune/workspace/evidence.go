package workspace

import (
	"hash/maphash"
	"slices"
	"sync"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
)

// maxFinished is about twice the crates that one host takes in an experiment.
const maxFinished = 1 << 15

// Evidence is what the agent's log and container show of its workers. It never
// starts a prune. The log can lag by any amount, so its times prove nothing about a source.
type Evidence struct {
	mu      sync.Mutex
	workers []crater.Worker
	started time.Time
	// finished holds when each crate was finished, in Unix seconds, by the
	// hash of its key. Within an experiment a crate is taken once.
	finished   map[uint64]uint32
	experiment string
}

var keySeed = maphash.MakeSeed()

// SetWorkers gives every worker's current crate, or none while the log cannot
// be read.
func (v *Evidence) SetWorkers(workers []crater.Worker) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.workers = workers
	for _, w := range workers {
		if w.Experiment != "" && w.Experiment != v.experiment {
			if v.experiment != "" {
				v.finished = nil
			}
			v.experiment = w.Experiment
		}
		delete(v.finished, maphash.String(keySeed, crateKey(w.Crate)))
	}
}

// Finished notes crates whose worker has moved on. Call it before SetWorkers.
func (v *Evidence) Finished(crates []string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, crate := range crates {
		if v.finished == nil || len(v.finished) >= maxFinished {
			v.finished = map[uint64]uint32{}
		}
		v.finished[maphash.String(keySeed, crateKey(crate))] = uint32(time.Now().Unix())
	}
}

// SetAgentStart gives the time at which the running agent started.
func (v *Evidence) SetAgentStart(t time.Time) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.started = t
}

// showsAgent reports that an agent runs, which may be between a worker's toolchains.
func (v *Evidence) showsAgent(worker string) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return !v.started.IsZero() || slices.ContainsFunc(v.workers, func(w crater.Worker) bool { return w.Name == worker })
}

func (v *Evidence) agentStart() time.Time {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.started
}
