package workspace

import (
	"cmp"
	"context"
	"slices"
	"time"
)

// An entry's score is what its removal is expected to cost for each byte that
// it frees: the cost of getting it back, over the time since its last use.
// The lowest goes first. Costs are in bytes unpacked from the local disk.
const (
	// fetchCost is a byte that must come over the network again.
	fetchCost = 2
	// buildCost is a byte that must be compiled again.
	buildCost = 4
	// entryCost is the fixed cost of getting any entry back.
	entryCost = 32 << 10
	// justUsed is how coarse cargo's record of last use is.
	justUsed = 5 * time.Minute
	// bytesPerInode prices an inode when inodes are what the disk lacks.
	bytesPerInode = 4 << 10
)

func (q *queue) score(e *entry) float64 {
	if q.hurried {
		return q.slowness(e)
	}
	cost := e.kind.traits().minCost
	if e.measured {
		gain := float64(e.size.Bytes)
		if q.inodes {
			gain = float64(e.size.Inodes) * bytesPerInode
		}
		cost = max(cost, e.kind.cost(q.run, e)/max(gain, 1))
	}
	idle := max(q.now.Sub(e.lastUsed()), 0) + justUsed
	if e.damaged {
		return -idle.Seconds()
	}
	return cost / idle.Seconds()
}

// slowness is the score of a pass that has no time: about how long each byte takes
// to free. Deleting costs the same for a file of any size.
func (q *queue) slowness(e *entry) float64 {
	const filesPerEntry = 100 // the move and the checks before it
	switch {
	case !e.measured && e.kind.traits().inSlot:
		return 0
	case !e.measured:
		return 1
	case q.inodes:
		return 1 / float64(e.size.Inodes+1)
	}
	return float64(e.size.Inodes+filesPerEntry) / float64(e.size.Bytes+1)
}

// lookahead bounds the entries measured to choose one.
const lookahead = 8

// queue yields entries in the order of their scores. Measuring them all would
// take minutes, so it measures only those whose lowest possible score could
// beat the best so far.
type queue struct {
	*run
	inodes   bool     // the disk lacks inodes more than bytes
	waiting  []*entry // not measured, by lowest possible score
	measured []*entry // by score
	// linked holds entries whose files are mostly kept by hard links, as a
	// submodule's db is by checkouts. They are measured again as those go.
	linked []*entry
	// keepWarm is the answer of keepsWarm, once judgedWarm is set.
	judgedWarm, keepWarm bool
}

// rank drops what is pinned now, and orders the rest.
func (r *run) rank(ctx context.Context, entries []*entry) *queue {
	q := &queue{run: r, judgedWarm: r.pass.All}
	if d, err := r.pass.Disk(); err == nil {
		q.inodes = d.InodesUsed() > d.BytesUsed()
	}
	pins := r.firstPins(ctx)
	for _, e := range entries {
		for _, d := range e.derived {
			e.used = max(e.used, d.used)
		}
		if why := e.kind.pinned(r, e, pins); why != "" {
			r.ruleOut(e, why)
			if !r.ahead {
				r.kept = append(r.kept, keptEntry{e, why})
			}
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
		for len(q.measured) > 0 && q.measured[0].decided {
			q.measured = q.measured[1:]
		}
		switch {
		case len(q.measured) > 0 && (len(q.waiting) == 0 || looked >= lookahead || q.waiting[0].score >= q.measured[0].score):
			return q.measured[0]
		case len(q.waiting) > 0:
			q.measureNext(ctx)
		case len(q.linked) > 0:
			q.measured, q.linked = q.linked, nil
			slices.SortFunc(q.measured, compare)
		default:
			return nil
		}
	}
	return nil
}

// measureNext measures the first waiting entry, and returns it unless it is ruled out.
func (q *queue) measureNext(ctx context.Context) *entry {
	e := q.waiting[0]
	q.waiting = q.waiting[1:]
	if e.decided || !q.measure(ctx, e) {
		return nil
	}
	e.score = q.score(e)
	if e.kind.traits().linked && e.size.Shared > e.size.Bytes {
		q.linked = append(q.linked, e)
	} else {
		at, _ := slices.BinarySearchFunc(q.measured, e, compare)
		q.measured = slices.Insert(q.measured, at, e)
	}
	return e
}

// remeasureLinked puts the linked entries back among the waiting.
func (q *queue) remeasureLinked() {
	for _, e := range q.linked {
		e.measured = false
		e.score = q.score(e)
	}
	slices.SortFunc(q.linked, compare)
	q.waiting, q.linked = append(q.linked, q.waiting...), nil
}
