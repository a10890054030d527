package workspace

import (
	"cmp"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tree"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// gitCheckout is one commit of a git dependency, named by a prefix of its hash.
type gitCheckout struct{}

func (gitCheckout) traits() traits {
	return traits{
		Removable: prune.Removable{Kind: incident.GitCheckout}, minCost: 1, linking: true, damage: zeroedSource,
		lastUse: "SELECT d.name, c.name, c.timestamp FROM git_checkout c JOIN git_db d ON d.id = c.git_id",
	}
}

func (k gitCheckout) scan(r *run, _ scanned) []*entry {
	return r.list(k, acceptUnpacked, r.subfolders(rustwide.GitCheckouts)...)
}

func (gitCheckout) pinned(_ *run, e *entry, p pins) keepReason {
	return cmp.Or(p.byLockfile(func(lock *lockfile) bool { return lock.hasCommit(e.name) }), p.byCheckout(e))
}

func (gitCheckout) recheck(_ *run, e *entry, dir *tree.Dir, _ tree.Info) keepReason {
	return changedSinceScan.when(e.damaged && !halfWritten(dir, e.name))
}

func (gitCheckout) cost(_ *run, e *entry) float64         { return entryCost + float64(e.size.Bytes) }
func (gitCheckout) reason(_ *run, e *entry) removalReason { return unpackedReason(e) }
func (gitCheckout) inPlace(*entry) (string, bool)         { return okFile, true }
