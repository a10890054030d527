package workspace

import (
	"context"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/tree"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

// kinds lists what the pruner removes. A kind comes after those that are
// derived from it.
var kinds = []kind{
	gitCheckout{},
	gitDB{},
	registrySource{},
	crateFile{},
	crateCache{},
	rustupFile{},
	target{},
	deadSource{},
}

// kind is one kind of entry. No method has a default, so a new kind does not
// compile until it says what pins its entries.
type kind interface {
	traits() traits
	// scan lists the entries with no lock, given those of the kinds before it.
	scan(r *run, earlier scanned) []*entry
	// pinned says why a live job may need e, or nothing. It is asked for the
	// ranking, and again as the last step before e is moved.
	pinned(r *run, e *entry, p pins) keepReason
	// recheck says what has changed since the scan that keeps e, or nothing. It
	// is asked just before pinned, once e is known to be the same inode in dir.
	recheck(r *run, e *entry, dir *tree.Dir, now tree.Info) keepReason
	// cost is that of getting a measured entry back, in bytes unpacked.
	cost(r *run, e *entry) float64
	reason(r *run, e *entry) removalReason
	// inPlace says whether e may be deleted where it is, on a disk too full to
	// rename on. A folder needs a marker: the file that tells cargo it is whole.
	inPlace(e *entry) (marker string, allowed bool)
}

// traits is what holds for every entry of a kind. Kind and minCost are required.
type traits struct {
	Kind incident.Kind
	// minCost is the least cost of a byte, whatever the entry's size.
	minCost float64
	// lastUse selects the parent folder, name and Unix time of each entry from
	// cargo's database.
	lastUse string
	// downloaded entries come back only over the network. neverWarm ones are no
	// more likely to be wanted for having just been used.
	downloaded, neverWarm bool
	// linked entries hold files that linking entries have hard links to.
	linked, linking bool
	// lockFree is set for a kind that cargo's lock does not guard, whose entries go
	// even while a download keeps it. It is asked once the entry is in the trash,
	// and says why a job that began just before the move needs it back.
	lockFree func(*run, *entry, pins) keepReason
	// inSlot entries are few, quick to list, and may be too large to measure.
	inSlot bool
	// damage is set for a kind that a repair looks into. It is asked again before the move.
	damage damageProof
	// prepare runs once all kinds are scanned, and returns the entries to rank.
	prepare func(context.Context, *run, []*entry) ([]*entry, error)
	// removed runs once an entry has left its place, in a dry run too.
	removed func(*run, *entry)
}

// keepReason says why an entry stays. The empty one lets it go.
type keepReason string

// when returns why if keep is set, and nothing otherwise.
func (why keepReason) when(keep bool) keepReason {
	if keep {
		return why
	}
	return ""
}

// removalReason says why an entry goes.
type removalReason string

const notNeeded removalReason = "no live job needs it"

// Removables lists the kinds that the pruner removes.
func Removables() []incident.Kind {
	var all []incident.Kind
	for _, k := range kinds {
		all = append(all, k.traits().Kind)
	}
	return append(all, incident.Trash)
}
