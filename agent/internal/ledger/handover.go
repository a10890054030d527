package ledger

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/crater-sidecar/crater-sidecar/internal/archive"
)

// Handover takes what one daemon could not store to the next: in memory across a reload,
// and in a file across a restart or a crash. It is safe for concurrent use.
type Handover struct {
	// Dir should be in memory, and so have room when the ledger's disk has none. If it is
	// empty, nothing outlives the process.
	Dir string

	mu   sync.Mutex
	left *backlog
	// file is the one that may exist.
	file string
}

// handoverFile is a backlog as it is stored. Its field names, and those of its rows, are a
// promise to the next release.
type handoverFile struct {
	Incidents         []incidentRow
	Jobs, Actions     []historyRow
	Positions, Values map[string][]byte
	Outbox            []outboxRow
	Delivered         []string
	Archive           []archive.Waiting
}

// fileFor names the file for a ledger, or nothing.
func (h *Handover) fileFor(ledger string) string {
	if h.Dir == "" {
		return ""
	}
	return filepath.Join(h.Dir, fmt.Sprintf("backlog-%.8x", sha256.Sum256([]byte(ledger))))
}

// take returns what the last daemon left for a ledger. It stays until the next put.
func (h *Handover) take(ledger string) (*backlog, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.left != nil {
		return join(h.left), nil
	}
	h.file = h.fileFor(ledger)
	f, err := os.Open(h.file)
	if errors.Is(err, fs.ErrNotExist) {
		return newBacklog(), nil
	} else if err != nil {
		return newBacklog(), err
	}
	defer f.Close()
	var in handoverFile
	if err := gob.NewDecoder(f).Decode(&in); err != nil {
		return newBacklog(), err
	}
	return join(&backlog{
		incidents: in.Incidents, jobs: in.Jobs, actions: in.Actions, positions: in.Positions, values: in.Values,
		outbox: in.Outbox, delivered: in.Delivered, archive: in.Archive,
	}), nil
}

// put replaces what is left for the next daemon by b, which it keeps. An error means that b
// would not outlive the process.
func (h *Handover) put(ledger string, b *backlog) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	file := h.fileFor(ledger)
	if h.file != "" && (b.len() == 0 || h.file != file) {
		_ = os.Remove(h.file) // at worst, the next daemon stores it again
		h.file = ""
	}
	if h.left = b; b.len() == 0 {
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
	err = gob.NewEncoder(f).Encode(handoverFile{b.incidents, b.jobs, b.actions, b.positions, b.values, b.outbox, b.delivered, b.archive})
	if err = errors.Join(err, f.Close()); err != nil {
		return err
	}
	h.file = file
	return os.Rename(f.Name(), file)
}

// join folds backlogs into a new one, with no bound.
func join(parts ...*backlog) *backlog {
	all := newBacklog()
	for _, b := range parts {
		all.merge(b, math.MaxInt/4)
	}
	return all
}

// with returns what s would be if the ledger had stored b too.
func (s Stored) with(b *backlog) (Stored, error) {
	if b.len() == 0 {
		return s, nil
	}
	db, err := sql.Open("sqlite", ":memory:")
	if err != nil {
		return s, err
	}
	defer db.Close()
	all := newStored()
	err = transact(context.Background(), db, func(tx *sql.Tx) error {
		return errors.Join(migrate(tx, migrations), s.rows().store(tx), b.store(tx), all.read(tx))
	})
	if err != nil {
		return s, err
	}
	all.Findings = slices.Concat(s.Findings, all.Findings)
	return all, nil
}

// Waiting counts the jobs and incidents that a daemon could not store in the ledger in dir.
func (h *Handover) Waiting(dir string) (int, error) {
	left, err := h.take(filepath.Join(dir, fileName))
	return len(left.jobs) + len(left.incidents), err
}
