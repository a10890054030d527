package workspace

import (
	"hash/maphash"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/crater-sidecar/crater-sidecar/watcher"
)

// maxFinished is about twice the crates that one host takes in an experiment.
const maxFinished = 1 << 15

// Evidence is what the agent's log and container show of its workers. It only
// ever releases things that are otherwise kept, and never starts a prune.
type Evidence struct {
	mu      sync.Mutex
	workers []watcher.Worker
	started time.Time
	// finished holds when each crate was finished, in Unix seconds, by the
	// hash of its key. Within an experiment a crate is taken once.
	finished   map[uint64]uint32
	experiment string
}

var keySeed = maphash.MakeSeed()

// SetWorkers gives every worker's current crate, or none while the log cannot
// be read.
func (v *Evidence) SetWorkers(workers []watcher.Worker) {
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

func (v *Evidence) agentStart() time.Time {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.started
}

// takenAt returns when a worker took its current crate.
func (v *Evidence) takenAt(worker string) (time.Time, bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, w := range v.workers {
		if w.Name == worker {
			return w.Since, true
		}
	}
	return time.Time{}, false
}

// crateKey names a crate as the log writes it: "name-version", "org/repo",
// "org/repo/sha" or a URL. All commits of a repository share one cache entry.
func crateKey(crate string) string {
	parts := strings.Split(strings.ToLower(strings.TrimSuffix(crate, "/")), "/")
	if n := len(parts); n > 2 && (!strings.Contains(crate, "://") || len(parts[n-1]) == 40) {
		parts = parts[:n-1]
	}
	return strings.TrimSuffix(path.Join(parts[max(len(parts)-2, 0):]...), ".git")
}

// cacheKey is the crateKey of the crate that an entry of cache/ holds.
func cacheKey(name string) string {
	if crate, ok := strings.CutSuffix(name, ".crate"); ok {
		return crateKey(crate)
	}
	if address, err := url.PathUnescape(name); err == nil {
		name = address
	}
	return crateKey(name)
}

// logLag is far longer than a line takes to reach us.
const logLag = 2 * time.Second

// cacheNeeded says why an entry of cache/ must stay, or nothing. It is written
// before any source exists and under no lock, so only the log can release it.
func (s *sweep) cacheNeeded(e *entry) string {
	key := cacheKey(e.name)
	s.Log.mu.Lock()
	workers := s.Log.workers
	finished, isFinished := s.Log.finished[maphash.String(keySeed, key)]
	s.Log.mu.Unlock()

	switch {
	case slices.ContainsFunc(workers, func(w watcher.Worker) bool { return crateKey(w.Crate) == key }):
		return "a worker is on that crate"
	case len(workers) == 0:
		return "no agent's log shows which crates are finished"
	case isFinished && e.changed < (int64(finished)+1)*int64(time.Second):
		return ""
	case s.allAccountedFor(workers) && time.Since(time.Unix(0, e.changed)) > logLag:
		return ""
	}
	return "the log does not show that its crate is finished"
}

// allAccountedFor reports that every worker is well into an attempt on the
// crate that the log shows, so that none is about to use any other.
func (s *sweep) allAccountedFor(workers []watcher.Worker) bool {
	slots, err := s.slots()
	if err != nil {
		return false
	}
	for _, slot := range slots {
		name, _ := workerOf(slot)
		if !slices.ContainsFunc(workers, func(w watcher.Worker) bool { return w.Name == name }) {
			return false
		}
	}
	return !slices.ContainsFunc(workers, func(w watcher.Worker) bool {
		settled := func(slot string) bool {
			born, ok := s.born(w.Name + slot)
			return ok && born.changed.After(w.Since) && time.Since(born.changed) > logLag
		}
		return !settled("-tc1") && !settled("-tc2")
	})
}
