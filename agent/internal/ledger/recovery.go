package ledger

// This file carries the daemon's state into a new ledger, when the old one is corrupt or was deleted.

import (
	"cmp"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

var errDamaged = errors.New("the ledger is corrupt")

// resultCode returns SQLite's primary code for err, or 0 if it is not SQLite's.
func resultCode(err error) int {
	if e, ok := errors.AsType[*sqlite.Error](err); ok {
		return e.Code() & 0xff
	}
	return 0
}

// damaged tells a bad file from a full, busy or failing disk.
func damaged(err error) bool {
	code := resultCode(err)
	return errors.Is(err, errDamaged) || code == sqlite3.SQLITE_CORRUPT || code == sqlite3.SQLITE_NOTADB
}

// corruptFile is a ledger that was found damaged.
type corruptFile struct {
	file  fs.FileInfo
	cause error
	// salvage is what could still be read, for the new file.
	salvage []statement
}

// identify returns the file now at path, or nil.
func identify(path string) fs.FileInfo {
	info, _ := os.Stat(path) // the error comes up again when the file is opened
	return info
}

// update runs work in a transaction, on a new file if the old one proves
// damaged. It needs l.fileMu.
func (l *Ledger) update(work func(*sql.Tx) error) error {
	if l.state != nil {
		work = l.state.before(work)
	}
	if l.corrupt == nil {
		file := identify(l.path)
		err := update(l.path, work)
		if !damaged(err) {
			return err
		}
		l.corrupt = &corruptFile{file: file, cause: err}
	}
	if err := l.setAside(); err != nil {
		return fmt.Errorf("set the corrupt file aside: %w", err)
	}
	err := update(l.path, func(tx *sql.Tx) error {
		if err := execAll(tx, l.corrupt.salvage); err != nil {
			return err
		}
		return work(tx)
	})
	if err == nil || damaged(err) {
		l.corrupt = nil
	}
	return err
}

// setAside renames the corrupt file, unless that has been done already, here
// or by another process. It first reads what it can of the daemon's state.
func (l *Ledger) setAside() error {
	c := l.corrupt
	if now := identify(l.path); c.file == nil || now == nil || !os.SameFile(c.file, now) {
		return nil
	}
	stored, _ := restore(l.path, c.file) // known to fail, at least in part
	delete(stored.Values, markKey)       // the new file may lack some of the state
	c.salvage = stored.statements()

	aside := l.path + ".corrupt-" + time.Now().UTC().Format("20060102T150405.000000Z")
	// The journal goes first, so that it can never be played into the new file.
	if err := os.Rename(l.path+"-journal", aside+"-journal"); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.Rename(l.path, aside); err != nil {
		return err
	}
	c.file = nil
	l.log.Error("the ledger is corrupt: set it aside and started a new one, without its history",
		"aside", aside, "error", c.cause)
	return nil
}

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
