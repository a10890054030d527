package ledger

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	sqlite3 "modernc.org/sqlite/lib"

	"github.com/crater-sidecar/crater-sidecar/internal/alert"
	"github.com/crater-sidecar/crater-sidecar/internal/archive"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/plaintext"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

const (
	recentlyResolved = time.Hour
	restoredHistory  = 100
	restoredFindings = 20_000
	// unlimited is SQLite's LIMIT for all rows.
	unlimited = -1
)

// restore reads what a daemon starts from, and checks the whole file. Beside
// an error it returns whatever it could read.
func restore(path string, file fs.FileInfo) (Stored, error) {
	stored := newStored()
	if file == nil {
		return stored, nil
	}
	db, err := connectReader(path)
	if err != nil {
		return stored, err
	}
	defer db.Close()
	err = transact(context.Background(), db, func(tx *sql.Tx) error {
		if version, err := formatVersion(tx, len(migrations)); err != nil || version == 0 {
			return err
		}
		return errors.Join(stored.read(tx), check(tx))
	})
	if resultCode(err) == sqlite3.SQLITE_ERROR {
		err = fmt.Errorf("%w: %w", errDamaged, err) // a table or column is missing
	}
	return stored, err
}

func newStored() Stored {
	return Stored{Positions: map[string]watcher.Position{}, Values: map[string][]byte{}}
}

func (s *Stored) read(tx *sql.Tx) error {
	return errors.Join(s.readOutbox(tx), s.readPairs(tx), s.readIncidents(tx), s.readFindings(tx))
}

// statements returns what it takes to store s in another file.
func (s Stored) statements() []statement {
	batch := Batch{Incidents: s.Incidents, Positions: s.Positions, Values: s.Values, Outbox: s.Outbox, Archive: s.Archive}
	for _, in := range s.Incidents {
		batch.Jobs, batch.Actions = append(batch.Jobs, in.Jobs...), append(batch.Actions, in.Actions...)
	}
	all, _ := batch.statements() // what was decoded can be encoded
	return all
}

func check(tx *sql.Tx) error {
	var verdict string
	if err := tx.QueryRow("PRAGMA quick_check(1)").Scan(&verdict); err != nil {
		return err
	}
	if verdict != "ok" {
		return fmt.Errorf("%w: %s", errDamaged, verdict)
	}
	return nil
}

func (s *Stored) readOutbox(tx *sql.Tx) error {
	return rowsOf(tx.Query("SELECT id, receiver, severity_before, body FROM outbox ORDER BY seq")).each(func(rows *sql.Rows) error {
		var m alert.Message
		var body []byte
		if err := rows.Scan(&m.ID, &m.Receiver, &m.Event.Before, &body); err != nil {
			return err
		}
		if m.Receiver == forArchive {
			s.Archive = append(s.Archive, archive.Waiting{Key: m.ID, Line: body})
			return nil
		}
		if err := decode(body, &m.Event); err != nil {
			return err
		}
		s.Outbox = append(s.Outbox, m)
		return nil
	})
}

func (s *Stored) readPairs(tx *sql.Tx) error {
	read := func(table string, put func(key string, value []byte)) error {
		return rowsOf(tx.Query("SELECT key, value FROM " + table)).each(func(rows *sql.Rows) error {
			var key string
			var value []byte
			if err := rows.Scan(&key, &value); err != nil {
				return err
			}
			put(key, value)
			return nil
		})
	}
	return errors.Join(
		read("positions", func(key string, value []byte) { s.Positions[key] = watcher.Position(value) }),
		read("memos", func(key string, value []byte) { s.Values[key] = value }),
	)
}

func (s *Stored) readIncidents(tx *sql.Tx) error {
	all, err := bodies[incident.Incident](rowsOf(tx.Query(
		"SELECT body FROM incidents WHERE open = 1 OR (open = 0 AND updated >= ?) ORDER BY opened, seq",
		time.Now().Add(-recentlyResolved).UnixMicro())))
	for _, in := range all {
		err = errors.Join(err, readHistory(tx, &in, restoredHistory))
		s.Incidents = append(s.Incidents, in)
	}
	return err
}

func (s *Stored) readFindings(tx *sql.Tx) error {
	defer func() { slices.Reverse(s.Findings) }()
	return rowsOf(tx.Query("SELECT id FROM jobs WHERE +id IS NOT NULL ORDER BY seq DESC LIMIT ?", restoredFindings)).each(func(rows *sql.Rows) error {
		var id string
		if err := rows.Scan(&id); err != nil {
			return err
		}
		s.Findings = append(s.Findings, id)
		return nil
	})
}

// readHistory fills in an incident's first jobs and actions.
func readHistory(tx *sql.Tx, in *incident.Incident, limit int) error {
	var jobsErr, actionsErr error
	in.Jobs, jobsErr = bodies[incident.Job](rowsOf(tx.Query(
		"SELECT body FROM jobs WHERE incident = ? ORDER BY seq LIMIT ?", in.ID, limit)))
	in.Actions, actionsErr = bodies[incident.Action](rowsOf(tx.Query(
		"SELECT body FROM actions WHERE incident = ? ORDER BY seq LIMIT ?", in.ID, limit)))
	return errors.Join(jobsErr, actionsErr)
}

type record interface {
	incident.Incident | incident.Job | incident.Action | incident.Event
}

// decode hides the secrets of URLs, which earlier releases stored.
func decode[T record](body []byte, into *T) error {
	if err := json.Unmarshal([]byte(plaintext.HideSecrets(string(body))), into); err != nil {
		return fmt.Errorf("%w: %w", errDamaged, err)
	}
	return nil
}

// bodies decodes a column of JSON, up to the first error. It never returns nil.
func bodies[T record](set rowSet) ([]T, error) {
	all := []T{}
	err := set.each(func(rows *sql.Rows) error {
		var body []byte
		var value T
		if err := rows.Scan(&body); err != nil {
			return err
		}
		if err := decode(body, &value); err != nil {
			return err
		}
		all = append(all, value)
		return nil
	})
	return all, err
}
