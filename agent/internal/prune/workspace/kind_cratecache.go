package workspace

import (
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/tree"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// crateCache is rustwide's copy of a crate under test: a .crate file or a git
// repository. Once its crate is finished, only another experiment wants it.
type crateCache struct{}

func (k crateCache) traits() traits {
	return traits{Kind: incident.CrateCache, minCost: 0.01, neverWarm: true, lockFree: k.takenUp, damage: truncatedDownload}
}

func (k crateCache) scan(r *run, _ scanned) []*entry {
	var entries []*entry
	for _, folder := range r.subfolders(rustwide.Cache) {
		if folder == rustwide.GitRepos {
			entries = append(entries, r.list(k, acceptFolder, folder)...)
		} else if strings.HasSuffix(folder, rustwide.CrateSourcesSuffix) {
			entries = append(entries, r.list(k, acceptCrate, r.subfolders(folder)...)...)
		}
	}
	return entries
}

func (crateCache) recheck(_ *run, e *entry, _ *tree.Dir, now tree.Info) keepReason {
	return changedSinceScan.when(e.changedBy(now))
}

func (crateCache) cost(*run, *entry) float64         { return 0 }
func (crateCache) reason(*run, *entry) removalReason { return "its crate is finished" }
func (crateCache) inPlace(e *entry) (string, bool)   { return "", e.dir != rustwide.GitRepos }

// cacheUse is what the sources show of the crates that are being tested.
type cacheUse struct {
	// crates holds the crateKey of each source.
	crates []string
	// accounted reports that every worker is in an attempt on the very crate
	// that the log shows, so that none is about to use any other. It is asked
	// last, since it looks at every process.
	accounted func() bool
	// stale reports a worker at work on a crate that the log does not show.
	stale bool
}

// pinned rests on the log, since an entry is written before any source exists
// and under no lock.
func (crateCache) pinned(r *run, e *entry, p pins) keepReason {
	key := cacheKey(e.name)
	workers, finished := r.Log.crate(key)
	switch {
	case len(workers) == 0 && !e.poisoned:
		return "no agent's log shows which crates are finished"
	case anyWorkerOn(workers, key), slices.Contains(p.cache().crates, key):
		return "a worker is on that crate"
	case e.poisoned: // none is writing it, and one that takes it up would fail
		return ""
	case p.cache().stale:
		return "the log lags behind the workers"
	case time.Unix(0, e.changed).Before(finished), p.cache().accounted():
		return ""
	}
	return "the log does not show that its crate is finished"
}

// takenUp reads the sources again, since the log may not show a new job yet.
func (k crateCache) takenUp(r *run, e *entry, p pins) keepReason {
	use := r.readCacheUse()
	use.accounted = p.cache().accounted
	p.cache = func() cacheUse { return use }
	return k.pinned(r, e, p)
}

func (r *run) readCacheUse() cacheUse {
	workers := r.Log.currentWorkers()
	slots, err := r.slots()
	use, known := cacheUse{}, err == nil
	var agreed, disputed []rustwide.Slot // slots whose source is, or is not, what the log shows
	for _, slot := range slots {
		crate := crateIn(r.source(slot))
		if crate != "" && !r.gone[slot] {
			use.crates = append(use.crates, crate)
		}
		if i := slices.IndexFunc(workers, func(w crater.Worker) bool { return w.Name == slot.Worker() }); i < 0 || slot.Other() == "" {
			known = false
		} else if crate == crateKey(workers[i].Crate) {
			agreed = append(agreed, slot)
		} else if crate != "" {
			disputed = append(disputed, slot)
		}
	}
	use.stale = len(r.inUse(disputed)) > 0
	use.accounted = sync.OnceValue(func() bool {
		if !known || len(agreed) < len(workers) {
			return false
		}
		live := r.inUse(agreed)
		return !slices.ContainsFunc(workers, func(w crater.Worker) bool {
			both := rustwide.SlotsOf(w.Name)
			return !live[both[0]] && !live[both[1]]
		})
	})
	return use
}

var clonedFrom = regexp.MustCompile(`(?m)^\s*url = "?.*/` + path.Base(rustwide.GitRepos) + `/([^/"\n]+)`)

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
	if crate, ok := strings.CutSuffix(name, crateSuffix); ok {
		return crateKey(crate)
	}
	if address, err := url.PathUnescape(name); err == nil {
		name = address
	}
	return crateKey(name)
}
