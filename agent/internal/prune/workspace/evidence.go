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

// crate returns every worker's crate, and when the log showed the end of the one with this key.
// That time is rounded up to a second, and zero if the crate is not finished.
func (v *Evidence) crate(key string) (workers []crater.Worker, finished time.Time) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if at, ok := v.finished[maphash.String(keySeed, key)]; ok {
		finished = time.Unix(int64(at)+1, 0)
	}
	return v.workers, finished
}

func anyWorkerOn(workers []crater.Worker, key string) bool {
	return slices.ContainsFunc(workers, func(w crater.Worker) bool { return crateKey(w.Crate) == key })
}

// finishedSince reports that the log has shown the end of the crate with this key since t,
// and shows no worker on it now.
func (v *Evidence) finishedSince(key string, t time.Time) bool {
	workers, finished := v.crate(key)
	return key != "" && t.Before(finished) && !anyWorkerOn(workers, key)
}

func (v *Evidence) currentWorkers() []crater.Worker {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.workers
}

// showsAgent reports that an agent runs, which may be between a worker's toolchains.
func (v *Evidence) showsAgent(worker string) bool {
	return !v.agentStart().IsZero() || slices.ContainsFunc(v.currentWorkers(), func(w crater.Worker) bool { return w.Name == worker })
}

func (v *Evidence) agentStart() time.Time {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.started
}
