package judge

import "hash/maphash"

// maxRecent is more findings than any source reads again after a restart.
const maxRecent = 20_000

// recentIDs remembers the hashes of the latest findings, in two generations.
type recentIDs struct{ young, old map[uint64]struct{} }

var idSeed = maphash.MakeSeed()

// add reports whether id is new.
func (r *recentIDs) add(id string) bool {
	hash := maphash.String(idSeed, id)
	_, young := r.young[hash]
	_, old := r.old[hash]
	if young || old {
		return false
	}
	if r.young == nil || len(r.young) >= maxRecent {
		r.young, r.old = map[uint64]struct{}{}, r.young
	}
	r.young[hash] = struct{}{}
	return true
}
