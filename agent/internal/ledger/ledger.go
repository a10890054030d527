// Package ledger remembers incidents, jobs, actions, log positions and the
// outbox of alerts and archive records in SQLite.
//
// It lives on a disk that fills, so no caller ever waits for it: what cannot
// be written stays in a bounded backlog, which a Handover takes to the next daemon.
package ledger

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"path/filepath"
	"sync"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/alert"
	"github.com/crater-sidecar/crater-sidecar/internal/archive"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/pause"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

// fileName is the ledger's name in the state folder.
const fileName = "ledger.db"

const (
	// coalesce is how long a change of positions alone may wait for company.
	coalesce   = 2 * time.Second
	retryEvery = 2 * time.Second
	trimEvery  = time.Hour
	closeLimit = 3 * time.Second
)

// ErrNewer marks a ledger that a later release wrote.
var ErrNewer = errors.New("written by a newer version of crater-sidecar")

// Limits bound the ledger. A zero field sets no bound.
type Limits struct {
	MaxAge time.Duration
	// MaxSize is in bytes, and covers the database and its journal.
	MaxSize uint64
}

// Stored is what a daemon needs to carry on where the last one stopped.
type Stored struct {
	// Incidents holds the open ones and those resolved in the last hour,
	// oldest first, each with its first 100 jobs and actions.
	Incidents []incident.Incident
	// Positions and Values are never nil.
	Positions map[string]watcher.Position
	Values    map[string][]byte
	// Outbox holds the messages not yet delivered, in the order recorded.
	Outbox []alert.Message
	// Archive holds the records not yet in the archive, oldest first.
	Archive []archive.Waiting
	// Findings holds the IDs of the newest 20,000 jobs, oldest first.
	Findings []string
}

// Batch is a set of changes that are stored together.
type Batch struct {
	// Incidents replace those with the same ID. Their Jobs and Actions are ignored.
	Incidents []incident.Incident
	// Jobs with an ID that is already stored replace it, within the same incident.
	Jobs      []incident.Job
	Actions   []incident.Action
	Positions map[string]watcher.Position
	// Values are the caller's own. A nil one deletes its key.
	Values map[string][]byte
	// Outbox adds messages and Delivered removes them, by ID. Record a message
	// before queueing it, or its removal may come first.
	Outbox    []alert.Message
	Delivered []string
	// Archive adds, replaces and removes the records that wait for the archive.
	Archive []archive.Waiting
}

// Ledger writes the ledger. Its methods are safe for concurrent use, and other
// processes may write the same file.
type Ledger struct {
	path string
	log  *slog.Logger
	// wake has Run look at writeAt and trimAt again.
	wake chan struct{}

	// fileMu is held while a goroutine works on the file.
	fileMu sync.Mutex
	// corrupt is a damaged file still to be set aside. It needs fileMu.
	corrupt *corruptFile
	// handover and state are nil except in a daemon. state needs fileMu.
	handover *Handover
	state    *state
	// trimFailing belongs to Run.
	trimFailing bool

	mu       sync.Mutex // never held across I/O on the ledger's file
	limits   Limits
	backlog  backlog
	inFlight []statement // being written
	// writeAt is when the backlog is due. After a failure retryAt stands in for it, so
	// that a full disk is not hammered with every batch.
	writeAt, retryAt, trimAt time.Time
	closed                   bool
	err                      error
	dropped                  int
	dropping                 bool // keeps a run of losses to one log line
}

// Open returns the ledger in dir, and what it could read there. It fails only
// with ErrNewer: any other trouble is logged, shows in Health, and leaves a
// Ledger that writes as soon as it can. A daemon gives a handover, and a command nil.
func Open(dir string, limits Limits, handover *Handover, log *slog.Logger) (*Ledger, Stored, error) {
	l := &Ledger{path: filepath.Join(dir, fileName), log: log, limits: limits, handover: handover, wake: make(chan struct{}, 1)}
	file := identify(l.path)
	stored, err := restore(l.path, file)
	switch {
	case errors.Is(err, ErrNewer):
		return nil, Stored{}, fmt.Errorf("open ledger %s: %w", l.path, err)
	case damaged(err):
		l.corrupt = &corruptFile{file: file, cause: err}
	case err != nil:
		log.Warn("cannot read all of the ledger: open incidents, unsent alerts and log positions may be missing",
			"path", l.path, "error", err)
	}
	mark := string(stored.Values[markKey])
	delete(stored.Values, markKey)
	if handover != nil {
		l.state = newState(stored, mark)
		left, err := handover.read(l.path)
		if err == nil {
			l.backlog.add(left, math.MaxInt)
			stored, err = stored.with(left)
		}
		if err != nil {
			log.Error("cannot read what the last daemon could not store: the ledger and retry-list may be incomplete", "error", err)
		}
	}
	_ = l.write(true) // logged, and shown in Health
	return l, stored, nil
}

// Record queues a batch and returns at once. Of b it keeps only the archive's lines,
// which must not change.
// Batches are stored whole and in order unless the backlog overflows, which
// costs jobs and actions first.
func (l *Ledger) Record(b Batch) {
	statements, errs := b.statements()
	if len(statements)+len(errs) == 0 {
		return
	}
	due := time.Now()
	if len(statements) == len(b.Positions) {
		due = due.Add(coalesce)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.backlog.statements) == 0 || due.Before(l.writeAt) {
		l.writeAt = due
	}
	room := burstRoom
	if l.err != nil {
		room = failingRoom
	}
	l.lose(len(errs), errors.Join(errs...))
	l.lose(l.backlog.add(statements, room), errOverflow)
	pause.Wake(l.wake)
}

// Run writes what is recorded and keeps the ledger within its limits, until
// ctx ends. Close writes what is left.
func (l *Ledger) Run(ctx context.Context) {
	pause.Loop(ctx, l.wake, func() time.Duration {
		l.writeIfDue()
		if _, trim := l.untilDue(); trim <= 0 {
			l.trim(ctx)
		}
		return min(l.untilDue())
	})
}

// Flush returns once everything recorded so far is stored, or with the error
// that prevents it. It does not need Run.
func (l *Ledger) Flush(ctx context.Context) error { return l.flush(ctx, false) }

func (l *Ledger) flush(ctx context.Context, force bool) error {
	if err := pause.ForCall(ctx, func() error { return l.write(force) }); err != nil {
		return writeError(err)
	}
	return nil
}

// SetLimits replaces the limits, which Run then applies.
func (l *Ledger) SetLimits(limits Limits) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.limits, l.trimAt = limits, time.Now()
	pause.Wake(l.wake)
}

// Health says how writing stands.
func (l *Ledger) Health() status.LedgerStatus {
	l.mu.Lock()
	defer l.mu.Unlock()
	h := status.LedgerStatus{Backlog: len(l.backlog.statements) + len(l.inFlight), Dropped: l.dropped}
	if l.err != nil {
		h.Error = writeError(l.err).Error()
	}
	return h
}

// Crowded reports that records come faster than they are written, so their maker should wait.
func (l *Ledger) Crowded() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.err == nil && l.backlog.used[historyShare] > failingRoom/4
}

// Close makes a last, short try to store the backlog, and hands over what is left. An error
// means that this is lost when the process ends.
func (l *Ledger) Close() error {
	if l.handover == nil && l.Health().Backlog == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), closeLimit)
	defer cancel()
	err := l.flush(ctx, true) // even with nothing new, since the file may have been replaced
	if l.handover == nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	if keepErr := l.handover.put(l.path, l.unstored()); keepErr != nil {
		return errors.Join(err, keepErr)
	}
	return nil
}
