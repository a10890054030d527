package ledger

import (
	"database/sql"
	"fmt"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/pause"
)

func writeError(err error) error { return fmt.Errorf("write ledger: %w", err) }

// untilDue returns the waits until the next write and the next trim.
func (l *Ledger) untilDue() (write, trim time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	write = pause.Forever
	if l.err != nil {
		write = time.Until(l.retryAt)
	} else if len(l.backlog.statements) > 0 {
		write = time.Until(l.writeAt)
	}
	return write, time.Until(l.trimAt)
}

func (l *Ledger) writeIfDue() {
	if wait, _ := l.untilDue(); wait <= 0 {
		_ = l.write(false) // logged, and shown in Health
	}
}

// write stores the backlog, and puts it back if that fails. With force, or
// after a failure, it tries the file even when there is nothing to store.
func (l *Ledger) write(force bool) error {
	l.fileMu.Lock()
	defer l.fileMu.Unlock()

	l.mu.Lock()
	writing := l.backlog.statements
	if !force && l.err == nil && len(writing) == 0 {
		l.mu.Unlock()
		return nil
	}
	l.backlog, l.inFlight = backlog{}, writing
	l.mu.Unlock()

	err := l.update(func(tx *sql.Tx) error { return execAll(tx, writing) })
	if err == nil && l.state != nil {
		l.state.add(writing)
	}
	l.finishWrite(err, diskSize(l.path))
	return err
}

// finishWrite notes how a write went, and the file's size after it. After a failure,
// the statements go back to the front of the backlog.
func (l *Ledger) finishWrite(err error, size uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	defer pause.Wake(l.wake)
	var unstored backlog
	if err != nil {
		if l.err == nil {
			l.log.Warn("cannot write the ledger: records wait in memory, and are lost if the host goes down first",
				"path", l.path, "error", writeError(err))
		}
		l.lose(unstored.add(slices.Concat(l.inFlight, l.backlog.statements), failingRoom), errOverflow)
		l.backlog, l.retryAt = unstored, time.Now().Add(retryEvery)
	} else {
		if l.err != nil {
			l.log.Info("the ledger is being written again", "path", l.path)
		}
		if l.err != nil || l.limits.MaxSize > 0 && size > l.limits.MaxSize {
			l.trimAt = time.Now()
		}
		l.dropping = false
	}
	l.err, l.inFlight = err, nil
	if l.handover != nil && !l.closed {
		_ = l.handover.put(l.path, slices.Clone(unstored.statements)) // for a crash; Close reports a failure
	}
}

// lose counts records that will never be stored. It needs l.mu.
func (l *Ledger) lose(records int, why error) {
	l.dropped += records
	if records > 0 && !l.dropping {
		l.dropping = true
		l.log.Error("dropping records: the ledger and retry-list will be incomplete", "error", why)
	}
}

// unstored returns a copy of the statements that may not be in the file yet. It needs l.mu.
func (l *Ledger) unstored() []statement { return join(l.inFlight, l.backlog.statements) }
