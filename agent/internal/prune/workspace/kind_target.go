package workspace

import (
	"os"
	"path"
	"slices"
	"strings"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/tree"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

const (
	// A target keeps the output of every crate that its worker built, and only
	// the common dependencies serve again: at most this share of the disk.
	warmTargetShare = 0.005
)

// target is a slot's build output, which outlives its attempts.
type target struct{}

func (k target) traits() traits {
	// The least cost keeps even a bloated target behind stale dependencies.
	return traits{
		Kind: incident.Target, minCost: 0.5, inSlot: true, lockFree: k.pinned, damage: brokenOutput,
		removed: func(r *run, e *entry) {
			if !r.pass.DryRun {
				r.targets.forget(e.slot())
			}
		},
	}
}

func (k target) scan(r *run, _ scanned) []*entry {
	return r.splitForfeit(r.list(k, func(dir *tree.Dir, e *entry, info tree.Info) bool {
		// The slot's own time moves as each attempt starts and ends.
		if slot, err := dir.Stat("."); err == nil {
			e.used = max(e.used, slot.Modified.UnixNano())
		}
		return e.name == rustwide.Target && info.Dir
	}, r.subfolders(rustwide.Builds)...))
}

func (target) pinned(r *run, e *entry, _ pins) keepReason {
	_, err := os.Lstat(r.source(e.slot()))
	return inAttempt.when(!absent(err) && !r.gone[e.slot()] && (!e.isPart() || !r.isForfeit(e.slot())))
}

func (target) cost(r *run, e *entry) float64 {
	return entryCost + buildCost*min(float64(e.size.Bytes), warmTargetShare*float64(r.disk))
}

// recheck looks for mounts, which is too slow for pinned. A paused job's parts go in spite of its sandbox.
func (target) recheck(r *run, e *entry, _ *tree.Dir, _ tree.Info) keepReason {
	const mounted keepReason = "a running container has it mounted"
	return mounted.when(!e.isPart() && len(r.users([]rustwide.Slot{e.slot()}, rustwide.Target, false)) > 0)
}

func (target) inPlace(e *entry) (string, bool) { return "", e.inDoc() }

func (target) reason(_ *run, e *entry) removalReason {
	if e.isPart() {
		return "its job was given up"
	}
	return "its worker is not using it"
}

// isLiveTarget reports a name in the trash that was the target of a slot which is
// in an attempt. A pass that was killed just after the move never saw the job begin.
func (w *Workspace) isLiveTarget(trashName string) bool {
	slots, _ := w.slots() // without builds/ no job runs
	return slices.ContainsFunc(slots, func(slot rustwide.Slot) bool {
		if !strings.HasSuffix(trashName, originSuffix(path.Join(slot.Dir(), rustwide.Target))) {
			return false
		}
		_, err := os.Lstat(w.source(slot))
		return !absent(err)
	})
}
