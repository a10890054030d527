package ledger

import (
	"cmp"
	"crypto/rand"
	"database/sql"
	"errors"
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
	// mark is the file's value of markKey, and empty until it has one.
	mark string
}

// around returns work for a transaction, and what to call once that is committed.
func (s *state) around(work func(*sql.Tx) error) (all func(*sql.Tx) error, committed func()) {
	mark := cmp.Or(s.mark, rand.Text())
	return func(tx *sql.Tx) error {
		var found string
		err := tx.QueryRow("SELECT value FROM memos WHERE key = ?", markKey).Scan(&found)
		if errors.Is(err, sql.ErrNoRows) {
			err = nil
		}
		if err == nil && found != s.mark {
			err = s.rows.store(tx)
		}
		if err == nil && found != mark {
			err = (&backlog{values: map[string][]byte{markKey: []byte(mark)}}).store(tx)
		}
		if err != nil {
			return err
		}
		return work(tx)
	}, func() { s.mark = mark }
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
