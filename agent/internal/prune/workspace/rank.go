package workspace

import (
	"cmp"
	"container/heap"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tree"
)

// An entry's score is what its removal is expected to cost for each byte that
// it frees: the cost of getting it back, times how likely a job is to want it.
// The lowest goes first. Costs are in bytes unpacked from the local disk.
const (
	// fetchCost is a byte that must come over the network again.
	fetchCost = 2
	// buildCost is a byte that must be compiled again.
	buildCost = 4
	// entryCost is the fixed cost of getting any entry back.
	entryCost = 32 << 10
	// A target keeps the output of every crate that its worker built, and only
	// the common dependencies serve again: at most this share of the disk.
	warmTargetShare = 0.005
	// leastTargetCost keeps even a bloated target behind stale dependencies.
	leastTargetCost = 0.5
	// justUsed is how coarse cargo's record of last use is.
	justUsed = 5 * time.Minute
	// bytesPerInode prices an inode when inodes are what the disk lacks.
	bytesPerInode = 4 << 10
)

// floor is the least cost of a byte of e, whatever its size.
func (e *entry) floor() float64 {
	switch e.kind {
	case incident.GitDB, incident.CrateFile:
		return fetchCost
	case incident.Target:
		return leastTargetCost
	case incident.CrateCache:
		return 0.01 // its crate is finished, and next wanted in another experiment
	}
	return 1
}

func (q *queue) score(e *entry) float64 {
	cost := e.floor()
	if e.measured && e.kind != incident.CrateCache {
		lost, gain := float64(e.size.Bytes), float64(e.size.Bytes)
		if q.inodes {
			gain = float64(e.size.Inodes) * bytesPerInode
		}
		switch e.kind {
		case incident.Target:
			lost = min(lost, warmTargetShare*float64(q.disk)) * buildCost
		case incident.GitDB:
			lost = (lost + float64(e.size.Shared)) * cost
		default:
			lost *= cost
		}
		cost = max(cost, (lost+entryCost)/max(gain, 1))
	}
	idle := max(q.now.Sub(e.lastUsed()), 0) + justUsed
	if e.damaged {
		return -idle.Seconds()
	}
	return cost * float64(e.uses) / idle.Seconds()
}

// lookahead bounds the entries measured to choose one.
const lookahead = 8

// queue yields entries in the order of their scores. Measuring them all would
// take minutes, so it measures only those whose lowest possible score could
// beat the best so far.
type queue struct {
	*sweep
	inodes   bool     // the disk lacks inodes more than bytes
	waiting  []*entry // not measured, by lowest possible score
	measured byScore
	// linked are dbs whose files are mostly hard links into checkouts, as a
	// submodule's are. They are tried again whenever checkouts have gone.
	linked []*entry
}

// rank drops what is pinned now, and orders the rest.
func (s *sweep) rank(ctx context.Context, entries []*entry) *queue {
	q := &queue{sweep: s}
	if d, err := s.pass.Disk(); err == nil {
		q.inodes = d.InodesUsed() > d.BytesUsed()
	}
	for _, e := range entries {
		s.demand.apply(e, s.now)
	}
	pins := s.firstPins(ctx)
	for _, e := range entries {
		for _, d := range e.derived {
			e.used = max(e.used, d.used)
		}
		if why := s.pinned(e, pins); why != "" {
			s.pass.Keep(e.kind, e.path(), why, 0)
			s.kept = append(s.kept, keptEntry{e, why})
			e.taken = true
			continue
		}
		e.score = q.score(e)
		q.waiting = append(q.waiting, e)
	}
	slices.SortFunc(q.waiting, compare)
	return q
}

func compare(a, b *entry) int {
	return cmp.Or(cmp.Compare(a.score, b.score), cmp.Compare(a.dir, b.dir), cmp.Compare(a.name, b.name))
}

// peek returns the next entry, or nil when none is left.
func (q *queue) peek(ctx context.Context) *entry {
	for looked := 0; ctx.Err() == nil; looked++ {
		for len(q.measured) > 0 && q.measured[0].taken {
			heap.Pop(&q.measured)
		}
		switch {
		case len(q.measured) > 0 && (len(q.waiting) == 0 || looked >= lookahead || q.waiting[0].score >= q.measured[0].score):
			return q.measured[0]
		case len(q.waiting) > 0:
			q.admitNext(ctx)
		case len(q.linked) > 0:
			q.measured, q.linked = q.linked, nil
			heap.Init(&q.measured)
		default:
			return nil
		}
	}
	return nil
}

// admitNext measures the first waiting entry, and returns it unless it is out.
func (q *queue) admitNext(ctx context.Context) *entry {
	e := q.waiting[0]
	q.waiting = q.waiting[1:]
	if e.taken || !q.measure(ctx, e) {
		return nil
	}
	if e.score = q.score(e); e.kind == incident.GitDB && e.size.Shared > e.size.Bytes {
		q.linked = append(q.linked, e)
	} else {
		heap.Push(&q.measured, e)
	}
	return e
}

// relink gives the linked dbs another turn.
func (q *queue) relink() {
	for _, e := range q.linked {
		e.measured = false
		e.score = q.score(e)
	}
	slices.SortFunc(q.linked, compare)
	q.waiting, q.linked = append(q.linked, q.waiting...), nil
}

// measure sets what removing e frees once its derived entries are gone. It
// rules out an entry that cannot be removed whole.
func (s *sweep) measure(ctx context.Context, e *entry) bool {
	if e.measured {
		return true
	}
	var tally tree.Tally
	add := func(e *entry) (tree.Size, error) {
		dir, err := s.root.Sub(e.dir)
		if err != nil {
			return tree.Size{}, err
		}
		defer dir.Close()
		return tally.Add(ctx, dir, e.name)
	}
	if e.kind == incident.GitDB { // checkouts hard-link its packs
		for _, d := range e.derived {
			_, _ = add(d) // one that cannot be read only makes the db look smaller
		}
	}
	size, err := add(e)
	if errors.Is(err, tree.ErrMount) {
		s.pass.Keep(e.kind, e.path(), "a filesystem is mounted inside it", 0)
		e.taken = true
		return false
	}
	e.size, e.measured = size, true
	return true
}

// byScore is a heap of entries.
type byScore []*entry

func (h byScore) Len() int           { return len(h) }
func (h byScore) Less(i, j int) bool { return compare(h[i], h[j]) < 0 }
func (h byScore) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *byScore) Push(e any)        { *h = append(*h, e.(*entry)) }

func (h *byScore) Pop() any {
	e := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return e
}
