package workspace

import (
	"cmp"
	"path"
	"strings"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/tree"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

const crateSuffix = ".crate"

// crateFile is a downloaded dependency. Its registrySource is derived from it.
type crateFile struct{}

func (crateFile) traits() traits {
	return traits{
		Kind: incident.CrateFile, minCost: fetchCost, downloaded: true,
		lastUse: "SELECT i.name, c.name, c.timestamp FROM registry_crate c JOIN registry_index i ON i.id = c.registry_id",
		prepare: verifyBriefly,
	}
}

func (k crateFile) scan(r *run, earlier scanned) []*entry {
	files := r.list(k, acceptCrate, r.subfolders(rustwide.RegistryFiles)...)
	linkDerived(files, earlier[incident.RegistrySource], func(source *entry) (parent, name string) {
		return path.Base(source.dir), source.name + crateSuffix
	})
	return files
}

func (crateFile) pinned(r *run, e *entry, p pins) keepReason {
	if e.damaged {
		return "" // no job can be using it, and one that waits for it will fetch it again
	}
	return cmp.Or(p.byLockfile(func(lock *lockfile) bool { return lock.crates[rustwide.CrateOfFile(e.name)] }), p.byDerived(r, e))
}

func (crateFile) recheck(r *run, e *entry, _ *tree.Dir, now tree.Info) keepReason {
	if e.damaged {
		return changedSinceScan.when(e.changedBy(now) || r.isUnpacked(e))
	}
	return keepReason("its unpacked source stays").when(r.isUnpacked(e) && (len(e.derived) == 0 || !e.derived[0].removed))
}

func (crateFile) reason(_ *run, e *entry) removalReason {
	if e.damaged {
		return "truncated: it would fail every job that needs it"
	}
	return notNeeded
}

func (crateFile) cost(_ *run, e *entry) float64 { return entryCost + fetchCost*float64(e.size.Bytes) }
func (crateFile) inPlace(*entry) (string, bool) { return "", true }

func acceptCrate(_ *tree.Dir, e *entry, info tree.Info) bool {
	return info.Regular && strings.HasSuffix(e.name, crateSuffix)
}

// isUnpacked reports whether a .crate file has a finished source now.
func (r *run) isUnpacked(file *entry) bool {
	dir, err := r.root.Sub(path.Join(rustwide.RegistrySources, path.Base(file.dir)))
	if err != nil {
		return !absent(err)
	}
	defer dir.Close()
	return !halfWritten(dir, rustwide.CrateOfFile(file.name))
}
