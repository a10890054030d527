package ledger

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"

	"modernc.org/sqlite"
)

// journalSize is how much of the journal stays allocated between writes.
const journalSize = 128 << 10

// connect opens an existing file, read-only where it cannot be written.
//
// The journal is a rollback journal, since a reader of a write-ahead log must
// create and map a file, which fails on a full disk. It persists, so that a
// small write needs no new block or inode.
// Readers therefore block writers, so ours read in short turns and never while printing.
// A copy-on-write filesystem, such as btrfs, may refuse even a small write when it is full.
func connect(path string, options ...string) (*sql.DB, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	settings := fmt.Sprintf("mode=rw&_error_rc=1&_busy_timeout=5000&_journal_mode=persist&_synchronous=full"+
		"&_pragma=journal_size_limit(%d)&_pragma=cache_size(-1024)&_pragma=temp_store(memory)", journalSize)
	for _, option := range options {
		settings += "&" + option
	}
	connector, err := sqlite.NewConnector((&url.URL{Scheme: "file", Path: path, RawQuery: settings}).String())
	if err != nil {
		return nil, err
	}
	db := sql.OpenDB(connector)
	db.SetMaxOpenConns(1)
	return db, nil
}

// connectReader still undoes a write that a crash cut off, if it has the right.
func connectReader(path string) (*sql.DB, error) { return connect(path, "_query_only=1") }

// connectWriter creates the folder and the file as needed. A writer connects
// for each write, so it holds nothing while idle and follows a file that was
// deleted, set aside by another process, or mounted over.
func connectWriter(path string) (*sql.DB, error) {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = create(path)
	}
	if err != nil {
		return nil, err
	}
	if info == nil || info.Size() == 0 {
		// Only an empty file can be made able to shrink.
		return connect(path, "_txlock=immediate", "_auto_vacuum=incremental")
	}
	return connect(path, "_txlock=immediate")
}

func create(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return err
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o640)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return f.Close()
}

func transact(ctx context.Context, db *sql.DB, work func(*sql.Tx) error) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	if err := work(tx); err != nil {
		_ = tx.Rollback() // SQLite has often rolled back already
		return err
	}
	return tx.Commit()
}

// update runs work in one transaction on an up-to-date ledger.
func update(path string, work func(*sql.Tx) error) error {
	db, err := connectWriter(path)
	if err != nil {
		return err
	}
	defer db.Close()
	return transact(context.Background(), db, func(tx *sql.Tx) error {
		if err := migrate(tx, migrations); err != nil {
			return err
		}
		return work(tx)
	})
}

// rowSet is a query that has not been run yet.
type rowSet struct {
	tx   *sql.Tx
	text string
	args []any
}

func query(tx *sql.Tx, text string, args ...any) rowSet { return rowSet{tx, text, args} }

// each scans every row into columns and calls visit, up to the first error.
func (s rowSet) each(columns []any, visit func() error) error {
	rows, err := s.tx.Query(s.text, s.args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(columns...); err != nil {
			return err
		}
		if err := visit(); err != nil {
			return err
		}
	}
	return rows.Err()
}

// diskSize returns what the ledger takes up once its journal is at full size.
func diskSize(path string) uint64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return uint64(info.Size()) + journalSize
}
