package workspace

import (
	"hash/maphash"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/crater-sidecar/crater-sidecar/watcher"
)

// cacheUse is what the sources show of the crates that are being tested.
type cacheUse struct {
	// crates holds the crateKey of each slot's source.
	crates map[string]string
	// accounted reports that every worker is in an attempt on the very crate
	// that the log shows, so that none is about to use any other. It is asked
	// last, since it looks at every process.
	accounted func() bool
	// stale reports a worker at work on a crate that the log does not show.
	stale bool
}

// cacheNeeded says why an entry of cache/ must stay, or nothing. It is written
// before any source exists and under no lock, so only the log can release it.
func (s *sweep) cacheNeeded(e *entry, use func() cacheUse) string {
	key := cacheKey(e.name)
	s.Log.mu.Lock()
	workers := s.Log.workers
	finished, isFinished := s.Log.finished[maphash.String(keySeed, key)]
	s.Log.mu.Unlock()

	if len(workers) == 0 {
		return "no agent's log shows which crates are finished"
	}
	for _, crate := range use().crates {
		workers = append(slices.Clip(workers), watcher.Worker{Crate: crate})
	}
	switch {
	case slices.ContainsFunc(workers, func(w watcher.Worker) bool { return crateKey(w.Crate) == key }):
		return "a worker is on that crate"
	case use().stale:
		return "the log lags behind the workers"
	case isFinished && e.changed < (int64(finished)+1)*int64(time.Second):
		return ""
	case use().accounted():
		return ""
	}
	return "the log does not show that its crate is finished"
}

func (s *sweep) readCacheUse() cacheUse {
	s.Log.mu.Lock()
	workers := s.Log.workers
	s.Log.mu.Unlock()
	slots, err := s.slots()
	use, known := cacheUse{crates: map[string]string{}}, err == nil
	var agreed, disputed []string // slots whose source is, or is not, what the log shows
	for _, slot := range slots {
		crate := crateIn(s.source(slot))
		if crate != "" && !s.gone[slot] {
			use.crates[slot] = crate
		}
		name, _ := workerOf(slot)
		if i := slices.IndexFunc(workers, func(w watcher.Worker) bool { return w.Name == name }); i < 0 {
			known = false
		} else if crate == crateKey(workers[i].Crate) {
			agreed = append(agreed, slot)
		} else if crate != "" {
			disputed = append(disputed, slot)
		}
	}
	use.stale = len(s.inUse(disputed)) > 0
	use.accounted = sync.OnceValue(func() bool {
		if !known || len(agreed) < len(workers) {
			return false
		}
		live := s.inUse(agreed)
		return !slices.ContainsFunc(workers, func(w watcher.Worker) bool { return !live[w.Name+"-tc1"] && !live[w.Name+"-tc2"] })
	})
	return use
}

var clonedFrom = regexp.MustCompile(`(?m)^\s*url = "?.*/git-repos/([^/"\n]+)`)

// crateIn returns the crateKey of the crate in a source, or nothing.
func crateIn(source string) string {
	if config, err := readInSource(source, ".git/config"); err == nil {
		if m := clonedFrom.FindSubmatch(config); m != nil {
			return cacheKey(string(m[1]))
		}
	}
	if p := readManifest(source); p.Name != "" {
		return crateKey(p.Name + "-" + p.Version)
	}
	return ""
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
