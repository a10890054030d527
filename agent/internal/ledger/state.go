package ledger

import (
	"cmp"
	"crypto/rand"
	"database/sql"
	"slices"
)

// markKey is the value by which a daemon knows its file. An inode's number would not do: a
// new file often gets that of the one that was deleted.
const markKey = "ledger"

// state is a copy of what a daemon has stored and will not record again: values, positions,
// open incidents and the outbox. It goes into any file that takes the place of the ledger.
type state struct {
	statements []statement
	// mark is the value of markKey in a file that has the state.
	mark string
}

// newState takes what a file held, and its mark if it had one.
func newState(stored Stored, mark string) *state {
	s := &state{mark: cmp.Or(mark, rand.Text())}
	s.add(stored.statements())
	return s
}

// before returns work with the state stored first, in a file that lacks the mark. That
// changes nothing in one that has the state already.
func (s *state) before(work func(*sql.Tx) error) func(*sql.Tx) error {
	return func(tx *sql.Tx) error {
		var marked bool
		err := tx.QueryRow("SELECT EXISTS (SELECT 1 FROM memos WHERE key = ? AND value = ?)", markKey, []byte(s.mark)).Scan(&marked)
		if err == nil && !marked {
			err = execAll(tx, append(slices.Clone(s.statements), statement{Op: putValue, Key: markKey, Body: []byte(s.mark)}))
		}
		if err != nil {
			return err
		}
		return work(tx)
	}
}

// add takes in what has been stored.
func (s *state) add(stored []statement) {
	s.statements = slices.DeleteFunc(join(s.statements, stored), func(s statement) bool { return !ops[s.Op].isState })
}
