package ledger

import (
	"database/sql"
	"fmt"
)

// applicationID marks the file as a ledger: "crsc".
const applicationID = 0x63727363

// forArchive is the receiver of the outbox's rows that wait for the archive. No real one has an
// empty name.
const forArchive = ""

// migrations[n] takes a ledger from format version n to n+1. A released entry
// is never edited: add another, and a fixture in testdata.
// Readers never migrate, and the daemon restores before it writes, so the code that reads
// must go on working on every older version.
//
// Times are Unix microseconds. Bodies are the JSON that users see, and their
// checks let quick_check find damage inside a row.
var migrations = []string{`
CREATE TABLE incidents (
	seq     INTEGER PRIMARY KEY,
	id      TEXT NOT NULL UNIQUE,
	opened  INTEGER NOT NULL,
	updated INTEGER NOT NULL,
	open    INTEGER NOT NULL,
	body    TEXT NOT NULL CHECK (json_valid(body))
);
CREATE INDEX incidents_by_time ON incidents (open, updated);

CREATE TABLE jobs (
	seq      INTEGER PRIMARY KEY,
	id       TEXT UNIQUE,
	incident TEXT NOT NULL,
	at       INTEGER NOT NULL,
	body     TEXT NOT NULL CHECK (json_valid(body))
);
CREATE INDEX jobs_by_incident ON jobs (incident);
CREATE INDEX jobs_by_time ON jobs (at);

CREATE TABLE actions (
	seq      INTEGER PRIMARY KEY,
	incident TEXT NOT NULL,
	at       INTEGER NOT NULL,
	body     TEXT NOT NULL CHECK (json_valid(body))
);
CREATE INDEX actions_by_incident ON actions (incident);
CREATE INDEX actions_by_time ON actions (at);

CREATE TABLE outbox (
	seq             INTEGER PRIMARY KEY,
	id              TEXT NOT NULL UNIQUE,
	receiver        TEXT NOT NULL,
	severity_before TEXT NOT NULL,
	body            TEXT NOT NULL CHECK (json_valid(body))
);

CREATE TABLE positions (key TEXT PRIMARY KEY, value BLOB NOT NULL) WITHOUT ROWID;
CREATE TABLE memos (key TEXT PRIMARY KEY, value BLOB NOT NULL) WITHOUT ROWID;
CREATE TABLE padding (filler BLOB);
`}

// formatVersion returns the file's version, which is 0 while it is empty.
func formatVersion(tx *sql.Tx, newest int) (int, error) {
	var version, application, objects int
	err := tx.QueryRow(`SELECT user_version, application_id, (SELECT count(*) FROM sqlite_schema)
		FROM pragma_user_version, pragma_application_id`).Scan(&version, &application, &objects)
	switch {
	case err != nil:
		return 0, err
	case version > newest:
		return 0, fmt.Errorf("%w (format %d, and this one knows up to %d): upgrade, or move the file away to start afresh",
			ErrNewer, version, newest)
	case version == 0 && objects == 0:
		return 0, nil
	case version <= 0 || application != applicationID:
		return 0, fmt.Errorf("%w: it is some other database", errDamaged)
	}
	return version, nil
}

// migrate brings the file up to date inside tx, so a crash leaves the old version.
func migrate(tx *sql.Tx, steps []string) error {
	version, err := formatVersion(tx, len(steps))
	if err != nil || version == len(steps) {
		return err
	}
	for i, step := range steps[version:] {
		if _, err := tx.Exec(step); err != nil {
			return fmt.Errorf("set up format %d: %w", version+i+1, err)
		}
	}
	_, err = tx.Exec(fmt.Sprintf("PRAGMA application_id = %d; PRAGMA user_version = %d", applicationID, len(steps)))
	return err
}
