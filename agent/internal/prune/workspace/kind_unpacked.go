package workspace

import (
	"cmp"
	"errors"
	"io/fs"
	"path"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/tree"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// okFile is written last into a checkout or an unpacked source.
const okFile = ".cargo-ok"

// unpacked is what checkouts and registry sources have in common: cargo makes each from a download.
type unpacked struct{}

func (unpacked) recheck(_ *run, e *entry, dir *tree.Dir, _ tree.Info) keepReason {
	return changedSinceScan.when(e.damaged && !halfWritten(dir, e.name))
}

func (unpacked) reason(_ *run, e *entry) removalReason {
	if e.damaged {
		return "half-written"
	}
	return notNeeded
}

func (unpacked) cost(_ *run, e *entry) float64 { return entryCost + float64(e.size.Bytes) }
func (unpacked) inPlace(*entry) (string, bool) { return okFile, true }

// halfWritten reports a checkout or source that cargo never finished. The
// look may pass through a link swapped in just now, which only misjudges it.
func halfWritten(dir *tree.Dir, name string) bool {
	_, err := dir.Stat(name + "/" + okFile)
	return errors.Is(err, fs.ErrNotExist)
}

// acceptUnpacked accepts checkouts and sources, and marks the unfinished ones.
func acceptUnpacked(dir *tree.Dir, e *entry, info tree.Info) bool {
	e.damaged = info.Dir && halfWritten(dir, e.name)
	return info.Dir
}

// gitCheckout is one commit of a git dependency, named by a prefix of its hash.
type gitCheckout struct{ unpacked }

func (gitCheckout) traits() traits {
	return traits{
		Kind: incident.GitCheckout, minCost: 1, linking: true, damage: zeroedSource,
		lastUse: "SELECT d.name, c.name, c.timestamp FROM git_checkout c JOIN git_db d ON d.id = c.git_id",
	}
}

func (k gitCheckout) scan(r *run, _ scanned) []*entry {
	return r.list(k, acceptUnpacked, r.subfolders(rustwide.GitCheckouts)...)
}

func (gitCheckout) pinned(_ *run, e *entry, p pins) keepReason {
	return cmp.Or(p.byLockfile(func(lock *lockfile) bool { return lock.hasCommit(e.name) }), p.byUse(e, e.path(), e.path()))
}

// registrySource is an unpacked dependency, named "name-version".
type registrySource struct{ unpacked }

func (registrySource) traits() traits {
	return traits{
		Kind: incident.RegistrySource, minCost: 1, damage: zeroedSource,
		lastUse: "SELECT i.name, s.name, s.timestamp FROM registry_src s JOIN registry_index i ON i.id = s.registry_id",
	}
}

func (k registrySource) scan(r *run, _ scanned) []*entry {
	return r.list(k, acceptUnpacked, r.subfolders(rustwide.RegistrySources)...)
}

func (registrySource) pinned(_ *run, e *entry, p pins) keepReason {
	registry := path.Join(rustwide.RegistryFiles, path.Base(e.dir))
	return cmp.Or(p.byLockfile(func(lock *lockfile) bool { return lock.crates[e.name] }), p.byUse(e, rustwide.CrateFileOf(e.name), registry))
}
