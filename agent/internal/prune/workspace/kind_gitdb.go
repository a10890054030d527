package workspace

import (
	"cmp"
	"errors"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/tree"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// gitDB is the bare clone of a git dependency. Its checkouts are derived from it.
type gitDB struct{}

func (gitDB) traits() traits {
	return traits{
		Kind: incident.GitDB, minCost: fetchCost, downloaded: true, linked: true,
		lastUse: "SELECT 'db', name, timestamp FROM git_db", removed: removeCheckoutsFolder, damage: corruptRepository,
	}
}

func (k gitDB) scan(r *run, earlier scanned) []*entry {
	dbs := r.list(k, acceptFolder, rustwide.GitDBs)
	linkDerived(dbs, earlier[incident.GitCheckout], func(checkout *entry) (parent, name string) { return "db", path.Base(checkout.dir) })
	return dbs
}

// pinned matches by name too, for a job that has yet to make its checkout.
func (gitDB) pinned(r *run, e *entry, p pins) keepReason {
	return cmp.Or(p.byLockfile(func(lock *lockfile) bool { return slices.Contains(lock.repos, repoOf(e.name)) }), p.byDerived(r, e))
}

// recheck keeps a db for as long as it has any checkout, since a job that
// needs the one needs the other.
func (gitDB) recheck(r *run, e *entry, _ *tree.Dir, _ tree.Info) keepReason {
	const stays keepReason = "a checkout of it stays"
	dir, err := r.root.Sub(path.Join(rustwide.GitCheckouts, e.name))
	if err != nil {
		return stays.when(!errors.Is(err, unix.ENOENT))
	}
	defer dir.Close()
	names, err := dir.Names()
	left := len(names)
	for _, checkout := range e.derived {
		if checkout.removed && r.pass.DryRun {
			left--
		}
	}
	return stays.when(err != nil || left > 0)
}

func (gitDB) cost(_ *run, e *entry) float64 {
	return entryCost + fetchCost*float64(e.size.Bytes+e.size.Shared)
}
func (gitDB) reason(*run, *entry) removalReason { return notNeeded }
func (gitDB) inPlace(*entry) (string, bool)     { return "HEAD", true }

func removeCheckoutsFolder(r *run, db *entry) {
	if r.pass.DryRun {
		return
	}
	if checkouts, err := r.root.Sub(rustwide.GitCheckouts); err == nil {
		checkouts.RemoveEmpty(db.name)
		checkouts.Close()
	}
}
