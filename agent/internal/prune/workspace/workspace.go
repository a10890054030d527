// Package workspace frees space in a rustwide workspace beside running jobs.
// docs/workspace.md gives the protocol and the reasons for it.
package workspace

import (
	"context"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/cargolock"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tree"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// The only folders, below the workspace, that entries are taken from.
const (
	cargoHome    = "cargo-home"
	gitDBs       = "cargo-home/git/db"
	gitCheckouts = "cargo-home/git/checkouts"
	registrySrc  = "cargo-home/registry/src"
	registryFile = "cargo-home/registry/cache"
	builds       = "builds"
	crateCache   = "cache"
)

// Workspace is the pruner of one workspace. It is safe for concurrent use.
type Workspace struct {
	path string
	lock *cargolock.Lock
	// Log is what the agent's log shows. While it is told nothing, whatever
	// needs that evidence is kept.
	Log *Evidence

	minAge    atomic.Int64
	lockfiles lockfiles
	demand    demand

	// pruning admits one pass at a time, and guards verified.
	pruning sync.Mutex
	// verified is the time before which every .crate file is known to be whole.
	verified time.Time
}

// New returns a pruner for the workspace at path, which need not exist yet.
// A job's folder counts as abandoned only after minAge.
func New(path string, minAge time.Duration) *Workspace {
	w := &Workspace{path: path, lock: cargolock.New(filepath.Join(path, cargoHome)), Log: &Evidence{}}
	w.SetMinAge(minAge)
	return w
}

// SetMinAge changes the age given to New.
func (w *Workspace) SetMinAge(age time.Duration) { w.minAge.Store(int64(age)) }

// Lock returns cargo's lock, to be shared with the hold.
func (w *Workspace) Lock() *cargolock.Lock { return w.lock }

// Prune finishes any clean-up that was cut off, then removes what is damaged,
// what is dead, and the least valuable of the rest, until the pass is done.
func (w *Workspace) Prune(ctx context.Context, pass *prune.Pass) error {
	return w.sweep(ctx, pass, func(s *sweep) error {
		if pass.Done() {
			return nil
		}
		entries := s.scan()
		// Repair goes on from where this leaves off.
		quick, cancel := context.WithTimeout(ctx, quickVerify)
		s.markTruncated(quick, entries, w.verified)
		cancel()
		if err := s.removeDeadSources(ctx); err != nil {
			return err
		}
		return s.evict(ctx, s.rank(ctx, entries))
	})
}

// Repair finishes any clean-up that was cut off, and removes the .crate files
// that would fail every later job, however much room the disk has. Unless
// afresh is set, it skips files that an earlier call found whole.
func (w *Workspace) Repair(ctx context.Context, pass *prune.Pass, afresh bool) error {
	return w.sweep(ctx, pass, func(s *sweep) error {
		if afresh {
			w.verified = time.Time{}
		}
		// File times come from a clock that lags by a tick.
		started := time.Now().Add(-time.Second)
		truncated := s.markTruncated(ctx, s.scanRegistry(), w.verified)
		err := s.removeAll(ctx, truncated)
		if err == nil && ctx.Err() == nil && !pass.DryRun && s.skipped == 0 {
			w.verified = started
		}
		return err
	})
}

// sweep is one pass over the workspace.
type sweep struct {
	*Workspace
	root *tree.Dir
	pass *prune.Pass
	now  time.Time
	disk uint64 // the filesystem's size in bytes
	// urgent is set on a disk so full that new jobs fail.
	urgent bool
	trash  *trash
	// gone holds the slots whose dead source a dry run would have removed.
	gone map[string]bool
	// abandoned holds, by slot, the sources without a usable lockfile that no
	// process has been seen to use.
	abandoned map[string]uint64
	kept      []keptEntry
	// skipped counts entries that were chosen and then not removed.
	skipped int
	// busy is set once a cargo on the host has kept us from its cache.
	busy error
}

func (w *Workspace) sweep(ctx context.Context, pass *prune.Pass, work func(*sweep) error) error {
	w.pruning.Lock()
	defer w.pruning.Unlock()
	if err := rustwide.Check(w.path); err != nil {
		return err
	}
	root, err := tree.Open(w.path)
	if err != nil {
		return err
	}
	defer root.Close()
	disk, err := pass.Disk()
	if err != nil {
		return err
	}
	s := &sweep{
		Workspace: w, root: root, pass: pass, now: time.Now(), disk: disk.TotalBytes, urgent: disk.Full() || disk.Used() >= pass.Levels.Hold,
		trash: &trash{root: root}, gone: map[string]bool{},
	}
	defer s.trash.close()
	s.trash.finishLeftovers(ctx, pass)
	return work(s)
}

// Removables lists the kinds that the pruner removes.
func Removables() []prune.Removable {
	const git, crates, idle = "git dependencies that no job needed", "crates that no job needed", "idle build folders"
	return []prune.Removable{
		{Kind: incident.GitCheckout, Group: git}, {Kind: incident.GitDB, Group: git},
		{Kind: incident.RegistrySource, Group: crates}, {Kind: incident.CrateFile, Group: crates}, {Kind: incident.CrateCache, Group: crates},
		{Kind: incident.Target, Group: idle}, {Kind: incident.DeadSource, Group: idle}, {Kind: incident.Trash},
	}
}
