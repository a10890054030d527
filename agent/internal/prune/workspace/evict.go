package workspace

import (
	"context"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
)

const (
	// Batches start small, so that space comes back at once, and grow, since
	// each waits its turn for cargo's lock.
	firstBatch = 16
	maxBatch   = 1024
	// batchPlanning bounds the time spent measuring one batch.
	batchPlanning = 300 * time.Millisecond
	// warm is how lately an entry was used for its loss to be felt.
	warm = time.Hour
	// keptMeasuring bounds the time spent on sizes for a report.
	keptMeasuring = 200 * time.Millisecond
)

// evict removes entries in the queue's order, measuring the disk after each
// batch, until the pass is done or nothing worth removing is left.
func (s *sweep) evict(ctx context.Context, q *queue) error {
	judged, spareWarm := s.pass.All, false
	slack := s.slack()
	for size := firstBatch; !s.pass.Done(); size = min(4*size, maxBatch) {
		need, deadline := s.pass.Need(), time.Now().Add(batchPlanning)
		var batch []*entry
		for len(batch) == 0 || (len(batch) < size && time.Now().Before(deadline) && (s.pass.All || !need.Met())) {
			e := q.peek(ctx)
			if e == nil {
				break
			}
			if s.isHotDownload(e) && need.Less(slack.Bytes, slack.Inodes).Met() {
				e.taken = true
				s.pass.Keep(e.kind, e.path(), "jobs lately wanted it, and the disk is clear of its high mark without it", e.size.Bytes)
				continue
			}
			if s.isWarm(e) && !judged {
				if len(batch) > 0 {
					break // judge the disk as the cold entries leave it
				}
				judged, spareWarm = true, !q.worthwhile(ctx)
			}
			if spareWarm && s.isWarm(e) {
				e.taken = true
				s.pass.Keep(e.kind, e.path(), "it is warm, and removing all that is warm would free too little to matter", e.size.Bytes)
				continue
			}
			for _, part := range s.take(ctx, e) {
				batch, need = append(batch, part), need.Less(part.size.Bytes, part.size.Inodes)
			}
		}
		if len(batch) == 0 {
			s.measureKept(ctx)
			break
		}
		if err := s.remove(ctx, batch); err != nil {
			return err
		}
		if slices.ContainsFunc(batch, func(e *entry) bool { return e.kind == incident.GitCheckout }) {
			q.relink()
		}
	}
	return ctx.Err()
}

// removeAll removes entries that have no rank, whatever the marks.
func (s *sweep) removeAll(ctx context.Context, entries []*entry) error {
	var batch []*entry
	for _, e := range entries {
		batch = append(batch, s.take(ctx, e)...)
	}
	return s.remove(ctx, batch)
}

// take returns e after whatever is left of its derived entries.
func (s *sweep) take(ctx context.Context, e *entry) []*entry {
	var parts []*entry
	for _, part := range append(slices.Clip(e.derived), e) {
		if !part.taken && s.measure(ctx, part) {
			part.taken = true
			parts = append(parts, part)
		}
	}
	return parts
}

// slack is the part of the way down to the low mark that is not worth fetching
// anything again for: all but the first quarter.
func (s *sweep) slack() plan.Need {
	d, _ := s.pass.Disk() // a disk that cannot be measured has none
	share := 0.75 * (s.pass.Levels.High - s.pass.Levels.Low)
	return plan.Need{Bytes: uint64(share * float64(d.TotalBytes)), Inodes: uint64(share * float64(d.TotalInodes))}
}

func (s *sweep) isHotDownload(e *entry) bool {
	return !s.pass.All && e.wanted && !e.damaged && (e.kind == incident.GitDB || e.kind == incident.CrateFile)
}

func (s *sweep) isWarm(e *entry) bool {
	return !e.damaged && e.kind != incident.CrateCache && s.now.Sub(e.lastUsed()) < warm
}

// worthwhile measures just enough of what is left to tell whether removing it
// all would matter.
func (q *queue) worthwhile(ctx context.Context) bool {
	disk, err := q.pass.Disk()
	if err != nil {
		return false
	}
	var bytes, inodes uint64
	enough := func(e *entry) bool {
		if e != nil && !e.taken {
			bytes, inodes = bytes+e.size.Bytes, inodes+e.size.Inodes
		}
		return plan.Worthwhile(disk, q.pass.Levels, bytes, inodes)
	}
	if slices.ContainsFunc(q.measured, enough) || slices.ContainsFunc(q.linked, enough) {
		return true
	}
	for len(q.waiting) > 0 && ctx.Err() == nil {
		if enough(q.admitNext(ctx)) {
			return true
		}
	}
	return false
}

// keptEntry is an entry that was pinned when the pass was planned.
type keptEntry struct {
	*entry
	why string
}

// measureKept adds sizes to the report of what is pinned, largest kinds first,
// when the pass has run out of things to remove. A disk in that state is tried
// again soon, so the time is bounded and the sizes are a lower bound.
func (s *sweep) measureKept(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, keptMeasuring)
	defer cancel()
	for _, k := range slices.Backward(s.kept) {
		if ctx.Err() != nil {
			return
		}
		if s.measure(ctx, k.entry) {
			s.pass.AddKeptBytes(k.kind, k.why, k.size.Bytes)
		}
	}
}
