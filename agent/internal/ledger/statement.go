package ledger

import (
	"bytes"
	"database/sql"
	"encoding/json"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

// statement is one change to the ledger. A handover stores it, so its field names, the
// names of the ops and the order of their Args are a promise to the next release.
type statement struct {
	Op op
	// Key and Body are the query's ?1 and ?2, and Args the parameters after those.
	Key  string
	Body []byte
	Args []any
}

// op names a query.
type op string

const (
	putOpenIncident     op = "put open incident"
	putResolvedIncident op = "put resolved incident"
	putJob              op = "put job"
	putAction           op = "put action"
	putMessage          op = "put message"
	deleteMessage       op = "delete message"
	putRecord           op = "put archive record"
	deleteRecord        op = "delete archive record"
	putPosition         op = "put position"
	putValue            op = "put value"
	deleteValue         op = "delete value"
)

const upsertIncident = `INSERT INTO incidents (id, body, opened, updated, open) VALUES (?1, CAST(?2 AS TEXT), ?3, ?4, ?5)
	ON CONFLICT (id) DO UPDATE SET opened = excluded.opened, updated = excluded.updated, open = excluded.open, body = excluded.body`

var ops = map[op]struct {
	// table is set if a statement makes an earlier one with the same table and key needless.
	table string
	share share
	// isState is set for what a daemon records once, and needs after a restart.
	isState bool
	query   string
}{
	putOpenIncident:     {"incidents", stateShare, true, upsertIncident},
	putResolvedIncident: {"incidents", stateShare, false, upsertIncident},
	putJob: {"", historyShare, false, `INSERT INTO jobs (id, body, incident, at) VALUES (nullif(?1, ''), CAST(?2 AS TEXT), ?3, ?4)
		ON CONFLICT (id) DO UPDATE SET body = excluded.body WHERE incident = excluded.incident`},
	putAction: {"", historyShare, false, `INSERT INTO actions (body, incident, at) VALUES (CAST(?2 AS TEXT), ?3, ?4)`},
	putMessage: {"outbox", stateShare, true, `INSERT INTO outbox (id, body, receiver, severity_before) VALUES (?1, CAST(?2 AS TEXT), ?3, ?4)
		ON CONFLICT (id) DO NOTHING`},
	deleteMessage: {"outbox", stateShare, false, `DELETE FROM outbox WHERE id = ?1`},
	putRecord:     {"outbox", archiveShare, true, `REPLACE INTO outbox (id, body, receiver, severity_before) VALUES (?1, CAST(?2 AS TEXT), ?3, '')`},
	deleteRecord:  {"outbox", archiveShare, false, `DELETE FROM outbox WHERE id = ?1`},
	// An empty body comes back from a handover as nil, which is NULL.
	putPosition: {"positions", stateShare, true, `REPLACE INTO positions (key, value) VALUES (?1, coalesce(?2, x''))`},
	putValue:    {"memos", stateShare, true, `REPLACE INTO memos (key, value) VALUES (?1, coalesce(?2, x''))`},
	deleteValue: {"memos", stateShare, false, `DELETE FROM memos WHERE key = ?1`},
}

// statements returns what stores the batch. It leaves out, with an error each, the records
// that JSON cannot carry.
func (b Batch) statements() (all []statement, errs []error) {
	addJSON := func(op op, key string, record any, args ...any) {
		if body, err := json.Marshal(record); err != nil {
			errs = append(errs, err)
		} else {
			all = append(all, statement{op, key, body, args})
		}
	}
	for _, in := range b.Incidents {
		in.Jobs, in.Actions = nil, nil
		op, open := putResolvedIncident, in.State != incident.Resolved
		if open {
			op = putOpenIncident
		}
		updated := max(in.OpenedAt.UnixMicro(), in.UpdatedAt.UnixMicro(), in.ResolvedAt.UnixMicro())
		addJSON(op, in.ID, in, in.OpenedAt.UnixMicro(), updated, open)
	}
	for _, job := range b.Jobs {
		addJSON(putJob, job.ID, job, job.Incident, job.At.UnixMicro())
	}
	for _, action := range b.Actions {
		addJSON(putAction, "", action, action.Incident, action.At.UnixMicro())
	}
	for _, m := range b.Outbox {
		addJSON(putMessage, m.ID, m.Event, m.Receiver, string(m.Event.Before))
	}
	for _, id := range b.Delivered {
		all = append(all, statement{Op: deleteMessage, Key: id})
	}
	for _, w := range b.Archive {
		if len(w.Line) == 0 {
			all = append(all, statement{Op: deleteRecord, Key: w.Key})
		} else {
			all = append(all, statement{putRecord, w.Key, w.Line, []any{forArchive}})
		}
	}
	for source, position := range b.Positions {
		all = append(all, statement{Op: putPosition, Key: source, Body: []byte(position)})
	}
	for key, value := range b.Values {
		if value == nil {
			all = append(all, statement{Op: deleteValue, Key: key})
		} else {
			all = append(all, statement{Op: putValue, Key: key, Body: bytes.Clone(value)})
		}
	}
	return all, errs
}

// execAll runs statements in order, up to the first error.
func execAll(tx *sql.Tx, all []statement) (err error) {
	prepared := map[op]*sql.Stmt{}
	for _, s := range all {
		if prepared[s.Op] == nil {
			if prepared[s.Op], err = tx.Prepare(ops[s.Op].query); err != nil { //nolint:sqlclosecheck // the transaction closes it
				return err
			}
		}
		if _, err := prepared[s.Op].Exec(append([]any{s.Key, s.Body}, s.Args...)...); err != nil {
			return err
		}
	}
	return nil
}
