// Package prune holds what all pruners share. They are in the folders below.
package prune

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

// Pruner removes things that no job needs, least valuable first, until the
// pass is done. It must be safe beside another process doing the same, and
// beside being killed at any point. In a dry run it changes nothing.
type Pruner interface {
	Prune(ctx context.Context, pass *Pass) error
}

// Pass is one prune of one filesystem. One goroutine uses it at a time.
type Pass struct {
	// Path is any folder on the filesystem.
	Path   string
	Levels plan.Levels
	// Limit is the share in use that the disk must not reach, or 0 for none, and
	// FillRate the share of it that was being filled each second as the pass began.
	Limit, FillRate float64
	// All asks for everything removable, whatever the marks.
	All    bool
	DryRun bool
	// Reserves are the reserve files on this filesystem.
	Reserves []Reserve
	// ReserveShare is how much lower a pass goes on a disk that has no reserve, so
	// that the low mark still holds once one is made.
	ReserveShare float64
	// Record, if set, is called with each action.
	Record func(incident.Action)

	// Totals and Kept are the outcome so far.
	Totals []incident.Total
	Kept   []incident.Kept

	// Waited is the time spent on nothing but waiting for cargo's lock.
	Waited time.Duration

	bytes, inodes uint64 // the sums of all actions
	failures      int
	firstFailure  incident.Action
	undeletable   []string
	// firstLook is when Hurried was first asked, and firstWritten what it found.
	firstLook    time.Time
	firstWritten float64
}

// Disk measures the filesystem. In a dry run it counts what would have gone
// as free.
func (p *Pass) Disk() (probes.Disk, error) {
	d, err := probes.ReadDisk(p.Path)
	if p.DryRun {
		d.FreeBytes = min(d.FreeBytes+p.bytes, d.TotalBytes)
		d.FreeInodes = min(d.FreeInodes+p.inodes, d.TotalInodes)
	}
	return d, err
}

// Need measures what still lies above the low mark. A disk that cannot be
// measured needs nothing: only a reading leads to a deletion.
func (p *Pass) Need() plan.Need {
	d, err := p.Disk()
	if err != nil {
		return plan.Need{}
	}
	return plan.NeedFor(d, p.Levels.Low)
}

// Done measures the filesystem and reports whether to stop.
func (p *Pass) Done() bool { return !p.All && p.Need().Met() }

// RecordAction records an action once it is over, or in a dry run one that
// would be taken. Its size must be what really went; one with an Error has none.
func (p *Pass) RecordAction(action incident.Action) {
	action.At, action.DryRun = time.Now(), p.DryRun
	if action.Error == "" {
		p.bytes += action.Bytes
		p.inodes += action.Inodes
	} else {
		p.failures++
		p.firstFailure = cmp.Or(p.firstFailure, action)
	}
	p.Totals = action.AddTo(p.Totals)
	if p.Record != nil {
		p.Record(action)
	}
}

// Err reports removals that failed, unless the pass is done without them.
func (p *Pass) Err() error {
	if p.failures == 0 || p.Done() {
		return nil
	}
	return fmt.Errorf("%s failed, the first on %s: %s", english.Plural(p.failures, "removal", ""), p.firstFailure.What, p.firstFailure.Error)
}

// Sum adds up the sizes of all actions that succeeded.
func (p *Pass) Sum() (bytes, inodes uint64) { return p.bytes, p.inodes }

// Keep records that one thing was left alone. Things of one kind that share
// a reason are counted together; bytes is 0 when it was not measured.
func (p *Pass) Keep(kind incident.Kind, what, why string, bytes uint64) {
	for i := range p.Kept {
		if k := &p.Kept[i]; k.Kind == kind && k.Why == why {
			k.Count++
			k.Bytes += bytes
			return
		}
	}
	p.Kept = append(p.Kept, incident.Kept{Kind: kind, What: what, Count: 1, Why: why, Bytes: bytes})
}

// AddKeptBytes adds bytes, measured later, to things that were kept.
func (p *Pass) AddKeptBytes(kind incident.Kind, why string, bytes uint64) {
	for i := range p.Kept {
		if k := &p.Kept[i]; k.Kind == kind && k.Why == why {
			k.Bytes += bytes
		}
	}
}

// KeepUndeletable records, once, something that a deletion left behind with err.
func (p *Pass) KeepUndeletable(kind incident.Kind, what string, err error, bytes uint64) {
	if slices.Contains(p.undeletable, what) {
		return
	}
	p.undeletable = append(p.undeletable, what)
	p.Keep(kind, what, "it cannot be deleted: "+cmp.Or(errors.Unwrap(err), err).Error(), bytes)
}

// ReleaseReserves gives back the filesystem's reserves, for a step that failed
// for lack of space. It reports whether that freed anything.
func (p *Pass) ReleaseReserves() bool {
	freed := false
	for _, reserve := range p.Reserves {
		bytes, files := reserve.Size(), uint64(reserveFiles)
		if bytes == 0 {
			continue
		}
		var err error
		if !p.DryRun {
			files, err = reserve.unlink()
		}
		if files > 0 {
			p.RecordAction(incident.Action{Kind: incident.Reserve, What: reserve.Path, Why: "the disk is full", Bytes: bytes, Inodes: files})
			freed = true
		} else if err != nil {
			p.KeepUndeletable(incident.Reserve, reserve.Path, err, bytes)
		}
	}
	p.Reserves = nil
	return freed
}

// Outcome is what a pass has done to its filesystem.
type Outcome struct {
	Before, After probes.Disk
	Err           error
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
	slices.SortStableFunc(p.Kept, func(a, b incident.Kept) int { return cmp.Compare(b.Bytes, a.Bytes) })
	return Outcome{Before: before, After: after, Err: cmp.Or(err, readErr, p.Err())}
}
