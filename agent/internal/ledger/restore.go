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

	selectValues = "SELECT key, value FROM memos"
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
	var positionsErr, valuesErr error
	s.Positions, positionsErr = pairs[watcher.Position](query(tx, "SELECT key, value FROM positions"))
	s.Values, valuesErr = pairs[[]byte](query(tx, selectValues))
	return errors.Join(positionsErr, valuesErr, s.readOutbox(tx), s.readIncidents(tx), s.readFindings(tx))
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
	var id, receiver string
	var before incident.Severity
	var body []byte
	return query(tx, "SELECT id, receiver, severity_before, body FROM outbox ORDER BY seq").each([]any{&id, &receiver, &before, &body}, func() error {
		if receiver == forArchive {
			s.Archive = append(s.Archive, archive.Waiting{Key: id, Line: body})
			return nil
		}
		m := alert.Message{ID: id, Receiver: receiver, Event: incident.Event{Before: before}}
		if err := decode(body, &m.Event); err != nil {
			return err
		}
		s.Outbox = append(s.Outbox, m)
		return nil
	})
}

func (s *Stored) readIncidents(tx *sql.Tx) error {
	all, err := bodies[incident.Incident](query(tx, "SELECT body FROM incidents WHERE open = 1 OR (open = 0 AND updated >= ?) ORDER BY opened, seq",
		time.Now().Add(-recentlyResolved).UnixMicro()))
	for _, in := range all {
		err = errors.Join(err, readHistory(tx, &in, restoredHistory))
		s.Incidents = append(s.Incidents, in)
	}
	return err
}

func (s *Stored) readFindings(tx *sql.Tx) error {
	defer func() { slices.Reverse(s.Findings) }()
	var id string
	return query(tx, "SELECT id FROM jobs WHERE +id IS NOT NULL ORDER BY seq DESC LIMIT ?", restoredFindings).each([]any{&id}, func() error {
		s.Findings = append(s.Findings, id)
		return nil
	})
}

// readHistory fills in an incident's first jobs and actions.
func readHistory(tx *sql.Tx, in *incident.Incident, limit int) error {
	var jobsErr, actionsErr error
	in.Jobs, jobsErr = bodies[incident.Job](query(tx, "SELECT body FROM jobs WHERE incident = ? ORDER BY seq LIMIT ?", in.ID, limit))
	in.Actions, actionsErr = bodies[incident.Action](query(tx, "SELECT body FROM actions WHERE incident = ? ORDER BY seq LIMIT ?", in.ID, limit))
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
	var body []byte
	err := set.each([]any{&body}, func() error {
		var value T
		if err := decode(body, &value); err != nil {
			return err
		}
		all = append(all, value)
		return nil
	})
	return all, err
}

// pairs reads a column of keys and one of values, up to the first error. It never returns nil.
func pairs[V any](set rowSet) (map[string]V, error) {
	all := map[string]V{}
	var key string
	var value V
	return all, set.each([]any{&key, &value}, func() error {
		all[key] = value
		return nil
	})
}
