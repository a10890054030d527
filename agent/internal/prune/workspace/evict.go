package workspace

import (
	"context"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
)

const (
	// Batches start small, so that space comes back at once, and grow, since
	// each waits for cargo's lock.
	firstBatch = 16
	maxBatch   = 1024
	// batchPlanning bounds the time spent measuring one batch.
	batchPlanning = 300 * time.Millisecond
	// warm is how lately an entry was used to be likely to be wanted again.
	warm = time.Hour
	// keptMeasuring bounds the time spent on sizes for a report.
	keptMeasuring = 200 * time.Millisecond
)

// evictKinds scans and ranks the given kinds, and evicts their entries.
func (r *run) evictKinds(ctx context.Context, kinds []kind) error {
	if r.pass.Done() {
		return nil
	}
	found := r.scan(kinds...)
	readLastUse(r.path, found)
	var entries []*entry
	for _, k := range kinds {
		t := k.traits()
		own := found[t.Kind]
		if t.lockFree != nil {
			own = slices.DeleteFunc(own, func(e *entry) bool { return r.recorded[e.path()] })
		}
		if t.prepare != nil {
			var err error
			if own, err = t.prepare(ctx, r, own); err != nil {
				return err
			}
		}
		entries = append(entries, own...)
	}
	return r.evict(ctx, r.rank(ctx, entries))
}

// evictAhead evicts the kinds that pick chooses out of turn, from a fresh scan, so
// that a target which has fallen idle since the pass began goes too.
func (r *run) evictAhead(ctx context.Context, pick func(traits) bool) error {
	if r.ahead {
		return nil
	}
	r.ahead, r.hurried = true, r.pass.Hurried()
	defer func() { r.ahead, r.hurried = false, false }()
	return r.evictKinds(ctx, slices.DeleteFunc(slices.Clone(kinds), func(k kind) bool { return !pick(k.traits()) }))
}

// hurryIfLate takes the slots' entries first if the disk will not wait for cheaper
// ones. They hold the most, and listing them does not wait for cargo-home's scan.
func (r *run) hurryIfLate(ctx context.Context) error {
	if !r.pass.Hurried() {
		return nil
	}
	return r.evictAhead(ctx, func(t traits) bool { return t.inSlot })
}

// evict removes entries in the queue's order, measuring the disk after each
// batch, until the pass is done or nothing worth removing is left.
func (r *run) evict(ctx context.Context, q *queue) error {
	for size := firstBatch; !r.pass.Done(); size = min(4*size, maxBatch) {
		batch := q.nextBatch(ctx, size)
		if len(batch) == 0 {
			if !r.ahead {
				r.measureKept(ctx)
			}
			break
		}
		if err := r.remove(ctx, batch); err != nil {
			return err
		}
		if slices.ContainsFunc(batch, func(e *entry) bool { return e.kind.traits().linking }) {
			q.remeasureLinked()
		}
		if err := r.hurryIfLate(ctx); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// nextBatch chooses up to about size entries, and no more than the pass needs. It is empty
// once nothing worth removing is left.
func (q *queue) nextBatch(ctx context.Context, size int) (batch []*entry) {
	need, slack, deadline := q.pass.Need(), q.slack(), time.Now().Add(batchPlanning)
	for len(batch) == 0 || (len(batch) < size && time.Now().Before(deadline) && (q.pass.All || !need.Met())) {
		e := q.peek(ctx)
		switch {
		case e == nil:
			return batch
		case q.isHotDownload(e) && need.Less(slack.Bytes, slack.Inodes).Met():
			q.ruleOut(e, "cargo used it in the last hour, and the disk is clear of its high mark without it")
			continue
		case q.isWarm(e) && !q.judgedWarm && len(batch) > 0:
			return batch // judge the disk as the cold entries leave it
		case q.isWarm(e) && q.keepsWarm(ctx):
			q.ruleOut(e, "used in the last hour, and too small to help")
			continue
		case q.recorded[e.path()]:
			e.decided = true
			continue
		}
		for _, part := range q.take(ctx, e) {
			batch, need = append(batch, part), need.Less(part.size.Bytes, part.size.Inodes)
		}
		if e.sizeUncertain && len(batch) > 0 {
			return batch // it may be all that is needed
		}
	}
	return batch
}

// keepsWarm reports that the warm entries are not worth removing. It is judged once, at the first of them.
func (q *queue) keepsWarm(ctx context.Context) bool {
	if !q.judgedWarm {
		q.judgedWarm, q.keepWarm = true, !q.worthwhile(ctx)
	}
	return q.keepWarm
}

// ruleOut keeps e for the rest of the pass.
func (r *run) ruleOut(e *entry, why keepReason) {
	r.keep(e, why)
	e.decided = true
}

// removeAll removes entries that have no rank, whatever the marks.
func (r *run) removeAll(ctx context.Context, entries []*entry) error {
	var batch []*entry
	for _, e := range entries {
		batch = append(batch, r.take(ctx, e)...)
	}
	return r.remove(ctx, batch)
}

// take returns e after whatever is left of its derived entries.
func (r *run) take(ctx context.Context, e *entry) []*entry {
	var parts []*entry
	for _, part := range append(slices.Clip(e.derived), e) {
		if !part.decided && r.measure(ctx, part) {
			part.decided = true
			parts = append(parts, part)
		}
	}
	return parts
}

// slack is the part of the way down to the low mark that is not worth fetching
// anything again for: all but the first quarter.
func (r *run) slack() plan.Need {
	d, _ := r.pass.Disk() // a disk that cannot be measured has none
	share := 0.75 * (r.pass.Levels.High - r.pass.Levels.Low)
	return plan.Need{Bytes: uint64(share * float64(d.TotalBytes)), Inodes: uint64(share * float64(d.TotalInodes))}
}

func (r *run) isHotDownload(e *entry) bool {
	return !r.pass.All && e.byCargo && r.isWarm(e) && e.kind.traits().downloaded
}

func (r *run) isWarm(e *entry) bool {
	return !e.damaged && !e.kind.traits().neverWarm && r.now.Sub(e.lastUsed()) < warm
}

// worthwhile measures just enough of what is left to tell whether removing it
// all would matter.
func (q *queue) worthwhile(ctx context.Context) bool {
	disk, err := q.pass.Disk()
	if err != nil {
		return false
	}
	var bytes, inodes uint64
	nearLimit := q.pass.NearLimit()
	enough := func(e *entry) bool {
		if e != nil && !e.decided {
			bytes, inodes = bytes+e.size.Bytes, inodes+e.size.Inodes
		}
		averts := nearLimit && bytes > plan.NeedFor(disk, q.pass.Limit).Bytes
		return averts || (e != nil && !e.decided && e.sizeUncertain) || plan.Worthwhile(disk, q.pass.Levels, bytes, inodes)
	}
	if slices.ContainsFunc(q.measured, enough) || slices.ContainsFunc(q.linked, enough) {
		return true
	}
	for len(q.waiting) > 0 && ctx.Err() == nil {
		if enough(q.measureNext(ctx)) {
			return true
		}
	}
	return false
}

// keptEntry is an entry that was pinned when the pass was planned.
type keptEntry struct {
	*entry
	why keepReason
}

// measureKept adds sizes to the report of what is pinned, largest kinds first,
// when the pass has run out of things to remove. A disk in that state is tried
// again soon, so the time is bounded and the sizes are a lower bound.
func (r *run) measureKept(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, keptMeasuring)
	defer cancel()
	for _, k := range slices.Backward(r.kept) {
		if ctx.Err() != nil {
			return
		}
		if r.measure(ctx, k.entry) {
			r.pass.AddKeptBytes(k.kind.traits().Kind, string(k.why), k.size.Bytes)
		}
	}
}
