package ledger

import (
	"cmp"
	"crypto/rand"
	"database/sql"
	"maps"
	"slices"

	"github.com/crater-sidecar/crater-sidecar/internal/archive"
)

// markKey is the value by which a daemon knows its file. An inode's number would not do: a
// new file often gets that of the one that was deleted.
const markKey = "ledger"

// state is a copy of what a daemon has stored and will not record again: values, positions,
// open incidents and the outbox. It goes into any file that takes the place of the ledger.
type state struct {
	rows *backlog
	// mark is the value of markKey in a file that has the rows.
	mark string
}

// newState takes what a file held, and its mark if it had one.
func newState(stored Stored, mark string) *state {
	s := &state{rows: newBacklog(), mark: cmp.Or(mark, rand.Text())}
	s.add(stored.rows())
	return s
}

// before returns work with the state stored first, in a file that lacks the mark. That
// changes nothing in one that has the rows already.
func (s *state) before(work func(*sql.Tx) error) func(*sql.Tx) error {
	return func(tx *sql.Tx) error {
		var marked bool
		err := tx.QueryRow("SELECT EXISTS (SELECT 1 FROM memos WHERE key = ? AND value = ?)", markKey, []byte(s.mark)).Scan(&marked)
		if err == nil && !marked {
			err = join(s.rows, &backlog{values: map[string][]byte{markKey: []byte(s.mark)}}).store(tx)
		}
		if err != nil {
			return err
		}
		return work(tx)
	}
}

// add takes in what has been stored.
func (s *state) add(stored *backlog) {
	b := join(s.rows, stored)
	maps.DeleteFunc(b.values, func(_ string, value []byte) bool { return value == nil })
	s.rows = &backlog{
		incidents: slices.DeleteFunc(b.incidents, func(row incidentRow) bool { return !row.Open }),
		archive:   slices.DeleteFunc(b.archive, func(w archive.Waiting) bool { return w.Line == nil }),
		positions: b.positions, values: b.values, outbox: b.outbox,
	}
}
