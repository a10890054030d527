package workspace

import (
	"crypto/sha256"
	"hash/maphash"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

const (
	// demandHalfLife is how fast a dependency's popularity fades.
	demandHalfLife = time.Hour
	maxDemand      = 1 << 15
)

// demand counts the jobs that wanted each dependency. Cargo records only the
// last use, to within five minutes, which cannot tell serde from a one-off.
type demand struct {
	mu     sync.Mutex
	wanted map[uint64]want // by the hash of a crate, short commit or repository
	seen   map[rustwide.Slot]seenLockfile
}

type want struct {
	jobs float32
	last uint32 // Unix seconds
}

// seenLockfile is the last lockfile seen for a worker's slot.
type seenLockfile struct {
	modified time.Time
	sum      [sha256.Size]byte
}

func (w want) at(now time.Time) float32 {
	age := max(now.Sub(time.Unix(int64(w.last), 0)), 0)
	return w.jobs * float32(math.Exp2(-age.Seconds()/demandHalfLife.Seconds()))
}

// observeDemand only serves the ranking, so a missed job is no harm.
func (w *Workspace) observeDemand() {
	d := &w.demand
	slots, _ := w.slots()
	if d.seen == nil || len(d.seen) > maxSlots {
		d.seen = map[rustwide.Slot]seenLockfile{}
	}
	for _, slot := range slots {
		info, err := os.Lstat(filepath.Join(w.source(slot), "Cargo.lock"))
		if err != nil || info.ModTime().Equal(d.seen[slot].modified) {
			continue
		}
		now := seenLockfile{modified: info.ModTime(), sum: d.seen[slot].sum}
		if lock, err := w.lockfiles.read(w.source(slot)); err == nil {
			// Retries and the other toolchain are the same crate.
			if lock.sum != now.sum && lock.sum != d.seen[slot.Other()].sum {
				d.count(lock, time.Now())
			}
			now.sum = lock.sum
		}
		d.seen[slot] = now
	}
}

func (d *demand) count(lock *lockfile, now time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.wanted == nil {
		d.wanted = map[uint64]want{}
	}
	if len(d.wanted) >= maxDemand { // the least wanted make room
		for least := float32(1); len(d.wanted) > maxDemand*3/4; least *= 2 {
			maps.DeleteFunc(d.wanted, func(_ uint64, w want) bool { return w.at(now) < least })
		}
	}
	keys := slices.AppendSeq(slices.Clone(lock.repos), maps.Keys(lock.crates))
	for _, commit := range lock.commits {
		keys = append(keys, shortCommit(commit))
	}
	for _, key := range keys[:min(len(keys), maxDemand/4)] {
		hash := maphash.String(keySeed, key)
		d.wanted[hash] = want{jobs: d.wanted[hash].at(now) + 1, last: uint32(now.Unix())}
	}
}

// apply sets how often and how lately e was wanted.
func (d *demand) apply(e *entry, now time.Time) {
	e.uses = 1
	key := e.kind.demandKey(e)
	if key == "" {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if w, ok := d.wanted[maphash.String(keySeed, key)]; ok {
		e.uses, e.wanted = max(w.at(now), 1), now.Sub(time.Unix(int64(w.last), 0)) < warm
		e.used = max(e.used, int64(w.last)*int64(time.Second))
	}
}
