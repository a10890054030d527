package workspace

import (
	"context"
	"errors"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/cargolock"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tree"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

// Workspace is the pruner of one workspace. It is safe for concurrent use.
type Workspace struct {
	path string
	lock *cargolock.Lock
	// Log is what the agent's log shows. While it is empty, whatever
	// needs that evidence is kept.
	Log *Evidence
	// DaemonUse, if set, asks a running daemon for its Use.
	DaemonUse func(context.Context) (Use, error)

	minAge    atomic.Int64
	lockfiles lockfiles
	opens     opens
	crates    crates
	relisting relisting // Observe owns it
	targets   targetSizes
	// forfeit holds, by slot, the tree.Info of a source whose job will not run again.
	forfeit sync.Map
	// beforeMove lets a test stall a pass between its last check and the rename.
	beforeMove func(*entry)

	// pruning allows one pass at a time, and guards verified and suspects.
	pruning sync.Mutex
	// verified is the time before which every .crate file is known to be whole.
	verified time.Time
	// suspects holds the paths of the damaged entries that the last repair had to leave.
	suspects   map[string]bool
	damageLeft atomic.Bool
}

// New returns a pruner for the workspace at path, which need not exist yet.
// A job's folder counts as abandoned only after minAge.
func New(path string, minAge time.Duration) *Workspace {
	w := &Workspace{path: path, lock: cargolock.New(filepath.Join(path, rustwide.CargoHome)), Log: &Evidence{}, beforeMove: func(*entry) {}}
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
	return w.withRun(ctx, pass, func(r *run) error {
		r.evicting, r.keptBefore = true, len(pass.Kept)
		r.makeDocs()
		defer r.makeDocs() // there may be room now
		if err := r.hurryIfLate(ctx); err != nil {
			return err
		}
		if err := r.evictKinds(ctx, kinds); err != nil {
			return err
		}
		return r.evictUnwatched(ctx)
	})
}

// run is the state of one pass over the workspace.
type run struct {
	*Workspace
	root *tree.Dir
	pass *prune.Pass
	now  time.Time
	disk uint64 // the filesystem's size in bytes
	// urgent is set on a disk so full that new jobs fail.
	urgent   bool
	trash    *trash
	verifier verifier
	// gone holds the slots whose dead source a dry run would have removed.
	gone map[rustwide.Slot]bool
	// abandoned holds, by slot, the sources without a usable lockfile that no
	// process has been seen to use.
	abandoned map[rustwide.Slot]uint64
	// unlisted holds the folders that were reported as unreadable.
	unlisted map[string]bool
	kept     []keptEntry
	// keptBefore is how much of the pass's Kept is not this prune's.
	keptBefore int
	// lastResort lets go of what is only unwatched, and noPurge ignores what looks like a purge.
	lastResort, noPurge bool
	noDaemon            bool
	// skipped counts entries that were chosen and then not removed.
	skipped int
	// busy is set once a cargo on the host has kept us from its cache.
	busy          error
	awaitedCargos bool
	// evicting is set for a prune, as opposed to a repair. ahead is set while it
	// takes some kinds out of turn, and hurried while that is for lack of time.
	evicting, ahead, hurried bool
	// recorded holds the entries that a later scan must skip: their removal
	// failed, or was only planned.
	recorded map[string]bool
}

// withRun calls work with a new run, after emptying the trash.
func (w *Workspace) withRun(ctx context.Context, pass *prune.Pass, work func(*run) error) error {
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
	r := &run{
		Workspace: w, root: root, pass: pass, now: time.Now(), disk: disk.TotalBytes,
		trash: &trash{root: root, pass: pass}, gone: map[rustwide.Slot]bool{}, unlisted: map[string]bool{}, recorded: map[string]bool{},
	}
	r.urgent = r.isUrgent(disk)
	defer r.trash.close()
	r.trash.finishLeftovers(ctx, w.isLiveTarget)
	err = work(r)
	if purge, ok := errors.AsType[*purgeError](err); ok {
		pass.Keep(incident.Folder, purge.folder, purge.Error(), 0)
		return nil
	}
	return err
}

func (r *run) isUrgent(disk probes.Disk) bool {
	return disk.Writable().Full() || disk.Writable().Used() >= r.pass.Levels.Hold
}

// keep reports that e stays. An entry that is looked at out of turn is reported
// in its turn.
func (r *run) keep(e *entry, why keepReason) {
	if !r.ahead {
		r.pass.Keep(e.kind.traits().Kind, e.path(), string(why), e.size.Bytes)
	}
}

func (r *run) pastMinAge(t time.Time) bool { return r.now.Sub(t) >= time.Duration(r.minAge.Load()) }
