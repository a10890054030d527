package ledger

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
)

// Handover takes what one daemon could not store to the next: in memory across a reload,
// and in a file across a restart or a crash. It is safe for concurrent use.
type Handover struct {
	// Dir should be in memory, and so have room when the ledger's disk has none. If it is
	// empty, nothing outlives the process.
	Dir string

	mu sync.Mutex
	// left is what the last put was given, if wasPut is set.
	left   []statement
	wasPut bool
	// file is the one that may exist.
	file string
}

// fileFor names the file for a ledger, or nothing.
func (h *Handover) fileFor(ledger string) string {
	if h.Dir == "" {
		return ""
	}
	return filepath.Join(h.Dir, fmt.Sprintf("backlog-%.8x", sha256.Sum256([]byte(ledger))))
}

// read returns what the last daemon left for a ledger. It stays until the next put.
func (h *Handover) read(ledger string) (left []statement, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.wasPut {
		return h.left, nil
	}
	h.file = h.fileFor(ledger)
	f, err := os.Open(h.file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer f.Close()
	if err := gob.NewDecoder(f).Decode(&left); err != nil {
		return nil, err
	}
	// A statement that cannot run would fail every later write.
	if slices.ContainsFunc(left, func(s statement) bool { return ops[s.Op].query == "" }) {
		return nil, ErrNewer
	}
	return left, nil
}

// put replaces what is left for the next daemon, and keeps the list. An error means that it
// would not outlive the process.
func (h *Handover) put(ledger string, left []statement) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	file := h.fileFor(ledger)
	if h.file != "" && (len(left) == 0 || h.file != file) {
		_ = os.Remove(h.file) // at worst, the next daemon stores it again
		h.file = ""
	}
	h.left, h.wasPut = left, true
	if len(left) == 0 {
		return nil
	}
	if file == "" {
		return errors.New("there is no runtime folder to keep them in")
	}
	if err := os.MkdirAll(h.Dir, 0o750); err != nil {
		return err
	}
	f, err := os.OpenFile(file+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	err = gob.NewEncoder(f).Encode(left)
	if err = errors.Join(err, f.Close()); err != nil {
		return err
	}
	h.file = file
	return os.Rename(f.Name(), file)
}

// with returns what s would be if the ledger had run the statements too.
func (s Stored) with(statements []statement) (Stored, error) {
	if len(statements) == 0 {
		return s, nil
	}
	db, err := sql.Open("sqlite", ":memory:")
	if err != nil {
		return s, err
	}
	defer db.Close()
	all := newStored()
	err = transact(context.Background(), db, func(tx *sql.Tx) error {
		return errors.Join(migrate(tx, migrations), execAll(tx, s.statements()), execAll(tx, statements), all.read(tx))
	})
	if err != nil {
		return s, err
	}
	all.Findings = slices.Concat(s.Findings, all.Findings)
	return all, nil
}

// HasRecords reports whether a daemon left jobs or incidents that it could not store in the ledger in dir.
func (h *Handover) HasRecords(dir string) bool {
	left, _ := h.read(filepath.Join(dir, fileName)) // the daemon reports a file that it cannot read
	return slices.ContainsFunc(left, func(s statement) bool { return s.Op == putJob || ops[s.Op].table == "incidents" })
}
