package ledger

import (
	"database/sql"
	"fmt"

	"github.com/crater-sidecar/crater-sidecar/internal/pause"
)

// write stores the backlog, and puts it back if that fails. With force, or
// after a failure, it tries the file even when there is nothing to store.
func (l *Ledger) write(force bool) error {
	l.turn <- struct{}{}
	defer func() { <-l.turn }()

	l.mu.Lock()
	taken := l.backlog
	if !force && l.err == nil && taken.len() == 0 {
		l.mu.Unlock()
		return nil
	}
	l.backlog, l.inFlight = newBacklog(), taken
	limit := l.limits.MaxSize
	l.mu.Unlock()

	err := l.update(taken.store)
	if err != nil {
		err = fmt.Errorf("write ledger: %w", err)
		pause.Wake(l.writeSoon) // Run may be waiting with no retry set
	} else if limit > 0 && diskSize(l.path) > limit {
		pause.Wake(l.trimNow)
	}
	if err == nil && l.state != nil {
		l.state.add(taken)
	}
	l.settle(taken, err)
	return err
}

func (l *Ledger) settle(taken *backlog, err error) {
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
	l.err, l.inFlight = err, newBacklog()
	left := newBacklog()
	if err == nil {
		l.dropping = false
	} else {
		l.lose(left.merge(taken, failingRoom)+left.merge(l.backlog, failingRoom), errOverflow)
		l.backlog = join(left)
	}
	if l.handover != nil && !l.closed {
		_ = l.handover.put(l.path, left) // for a crash; Close reports a failure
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

func (b *backlog) store(tx *sql.Tx) error {
	s := statements{tx: tx}
	s.run(len(b.incidents), `INSERT INTO incidents (id, opened, updated, open, body) VALUES (?, ?, ?, ?, ?)
		ON CONFLICT (id) DO UPDATE SET opened = excluded.opened, updated = excluded.updated, open = excluded.open, body = excluded.body`,
		func(stmt *sql.Stmt, i int) (sql.Result, error) {
			row := b.incidents[i]
			return stmt.Exec(row.ID, row.Opened, row.Updated, row.Open, string(row.Body))
		})
	s.run(len(b.jobs), `INSERT INTO jobs (id, incident, at, body) VALUES (nullif(?, ''), ?, ?, ?)
		ON CONFLICT (id) DO UPDATE SET body = excluded.body WHERE incident = excluded.incident`,
		func(stmt *sql.Stmt, i int) (sql.Result, error) {
			row := b.jobs[i]
			return stmt.Exec(row.ID, row.Incident, row.At, string(row.Body))
		})
	s.run(len(b.actions), `INSERT INTO actions (incident, at, body) VALUES (?, ?, ?)`,
		func(stmt *sql.Stmt, i int) (sql.Result, error) {
			row := b.actions[i]
			return stmt.Exec(row.Incident, row.At, string(row.Body))
		})
	s.run(len(b.outbox), `INSERT INTO outbox (id, receiver, severity_before, body) VALUES (?, ?, ?, ?) ON CONFLICT (id) DO NOTHING`,
		func(stmt *sql.Stmt, i int) (sql.Result, error) {
			row := b.outbox[i]
			return stmt.Exec(row.ID, row.Receiver, string(row.Before), string(row.Body))
		})
	s.run(len(b.delivered), `DELETE FROM outbox WHERE id = ?`,
		func(stmt *sql.Stmt, i int) (sql.Result, error) { return stmt.Exec(b.delivered[i]) })
	s.run(len(b.archive), `DELETE FROM outbox WHERE id = ?`,
		func(stmt *sql.Stmt, i int) (sql.Result, error) { return stmt.Exec(b.archive[i].Key) })
	s.run(len(b.archive), `INSERT INTO outbox (id, receiver, severity_before, body) SELECT ?1, ?2, '', ?3 WHERE ?3 != ''`,
		func(stmt *sql.Stmt, i int) (sql.Result, error) {
			return stmt.Exec(b.archive[i].Key, forArchive, string(b.archive[i].Line))
		})
	s.put("positions", b.positions)
	s.put("memos", b.values)
	return s.err
}

// statements runs a transaction's statements until the first error.
type statements struct {
	tx  *sql.Tx
	err error
}

func (s *statements) run(rows int, query string, exec func(stmt *sql.Stmt, row int) (sql.Result, error)) {
	if s.err != nil || rows == 0 {
		return
	}
	stmt, err := s.tx.Prepare(query)
	if err != nil {
		s.err = err
		return
	}
	defer stmt.Close()
	for i := 0; i < rows && s.err == nil; i++ {
		_, s.err = exec(stmt, i)
	}
}

func (s *statements) put(table string, values map[string][]byte) {
	for key, value := range values {
		switch {
		case s.err != nil:
			return
		case value == nil:
			_, s.err = s.tx.Exec("DELETE FROM "+table+" WHERE key = ?", key)
		default:
			_, s.err = s.tx.Exec("INSERT OR REPLACE INTO "+table+" (key, value) VALUES (?, ?)", key, value)
		}
	}
}
