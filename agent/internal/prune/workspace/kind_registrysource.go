package workspace

import (
	"cmp"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tree"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// registrySource is an unpacked dependency, named "name-version".
type registrySource struct{}

func (registrySource) traits() traits {
	return traits{
		Removable: prune.Removable{Kind: incident.RegistrySource}, minCost: 1, damage: zeroedSource,
		lastUse: "SELECT i.name, s.name, s.timestamp FROM registry_src s JOIN registry_index i ON i.id = s.registry_id",
	}
}

func (k registrySource) scan(r *run, _ scanned) []*entry {
	return r.list(k, acceptUnpacked, r.subfolders(rustwide.RegistrySources)...)
}

func (registrySource) pinned(_ *run, e *entry, p pins) keepReason {
	return cmp.Or(p.byLockfile(func(lock *lockfile) bool { return lock.crates[e.name] }), p.bySource(e))
}

func (registrySource) recheck(_ *run, e *entry, dir *tree.Dir, _ tree.Info) keepReason {
	return changedSinceScan.when(e.damaged && !halfWritten(dir, e.name))
}

func (registrySource) cost(_ *run, e *entry) float64         { return entryCost + float64(e.size.Bytes) }
func (registrySource) reason(_ *run, e *entry) removalReason { return unpackedReason(e) }
func (registrySource) inPlace(*entry) (string, bool)         { return okFile, true }
