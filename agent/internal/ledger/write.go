package ledger

import (
	"database/sql"
	"fmt"
	"slices"

	"github.com/crater-sidecar/crater-sidecar/internal/pause"
)

// write stores the backlog, and puts it back if that fails. With force, or
// after a failure, it tries the file even when there is nothing to store.
func (l *Ledger) write(force bool) error {
	l.turn <- struct{}{}
	defer func() { <-l.turn }()

	l.mu.Lock()
	writing := l.backlog.statements
	if !force && l.err == nil && len(writing) == 0 {
		l.mu.Unlock()
		return nil
	}
	l.backlog, l.inFlight = backlog{}, writing
	limit := l.limits.MaxSize
	l.mu.Unlock()

	err := l.update(func(tx *sql.Tx) error { return execAll(tx, writing) })
	if err != nil {
		err = fmt.Errorf("write ledger: %w", err)
		pause.Wake(l.writeSoon) // Run may be waiting with no retry set
	} else if limit > 0 && diskSize(l.path) > limit {
		pause.Wake(l.trimNow)
	}
	if err == nil && l.state != nil {
		l.state.add(writing)
	}
	l.finishWrite(err)
	return err
}

// finishWrite notes how a write went. After a failure, its statements go back to the front of the backlog.
func (l *Ledger) finishWrite(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case err != nil && l.err == nil:
		l.log.Warn("cannot write the ledger: records wait in memory, and are lost if the host goes down first",
			"path", l.path, "error", err)
	case err == nil && l.err != nil:
		l.log.Info("the ledger is being written again", "path", l.path)
		pause.Wake(l.trimNow)
	}
	var unstored backlog
	if err == nil {
		l.dropping = false
	} else {
		l.lose(unstored.add(slices.Concat(l.inFlight, l.backlog.statements), failingRoom), errOverflow)
		l.backlog = unstored
	}
	l.err, l.inFlight = err, nil
	if l.handover != nil && !l.closed {
		_ = l.handover.put(l.path, slices.Clone(unstored.statements)) // for a crash; Close reports a failure
	}
}

// room and lose need l.mu.
func (l *Ledger) room() int {
	if l.err != nil {
		return failingRoom
	}
	return burstRoom
}

func (l *Ledger) lose(records int, why error) {
	l.dropped += records
	if records > 0 && !l.dropping {
		l.dropping = true
		l.log.Error("dropping records: the ledger and retry-list will be incomplete", "error", why)
	}
}

// unstored returns a copy of the statements that may not be in the file yet. It needs l.mu.
func (l *Ledger) unstored() []statement { return join(l.inFlight, l.backlog.statements) }
