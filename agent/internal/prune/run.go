package prune

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

// Outcome is what a pass has done to its filesystem.
type Outcome struct {
	Before, After probes.Disk
	// FreedBytes and FreedInodes are the size of what the pass removed. The disk's own figure
	// would also count what others freed meanwhile.
	FreedBytes, FreedInodes uint64
	Err                     error
}

// Run has each pruner work in turn. A full disk first gets its reserves back.
func (p *Pass) Run(ctx context.Context, pruners ...Pruner) Outcome {
	before, err := p.Disk()
	if err != nil {
		return Outcome{Err: err}
	}
	if before.Full() {
		p.ReleaseReserves()
	}
	if !p.DryRun && !slices.ContainsFunc(p.Reserves, func(r Reserve) bool { return r.Size() > 0 }) {
		p.Levels.Low = max(p.Levels.Low-p.ReserveShare, 0)
	}
	for _, pruner := range pruners {
		err = errors.Join(err, pruner.Prune(ctx, p))
	}
	return p.Outcome(before, err)
}

// Outcome sums up the pass since the disk stood at before, and sorts Kept by size.
func (p *Pass) Outcome(before probes.Disk, err error) Outcome {
	after, readErr := p.Disk()
	o := Outcome{Before: before, After: after, Err: cmp.Or(err, readErr, p.Err())}
	slices.SortStableFunc(p.Kept, func(a, b incident.Kept) int { return cmp.Compare(b.Bytes, a.Bytes) })
	if !p.DryRun {
		o.FreedBytes, o.FreedInodes = p.bytes, p.inodes
	}
	return o
}
