package ledger

import (
	"bytes"
	"database/sql"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
)

// copyOfV1 returns a folder holding a ledger that format 1's code wrote.
func copyOfV1(t *testing.T) (dir, path string) {
	data, err := os.ReadFile("testdata/v1.db")
	must(t, err)
	dir = t.TempDir()
	path = filepath.Join(dir, fileName)
	must(t, os.WriteFile(path, data, 0o600))
	return dir, path
}

func contents(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return data
}

func TestOpensFormat1(t *testing.T) {
	dir, _ := copyOfV1(t)
	_, want := everything()
	got, _ := readIncidents(t, dir, incident.Filter{})
	same(t, "read", got, want.Incidents)
	l := open(t, dir, Limits{})
	same(t, "restored", l.stored, want)
	l.save(t, Batch{Jobs: jobs("a", onset, 1, 2)})
	same(t, "jobs", readJobs(t, dir, time.Time{}), []string{"a-0", "a-1", "a-2"})
}

func TestMigrationsApplyOnceAndWhole(t *testing.T) {
	_, path := copyOfV1(t)
	db, err := connectWriter(path)
	must(t, err)
	defer db.Close()
	apply := func(steps ...string) error {
		return transact(t.Context(), db, func(tx *sql.Tx) error { return migrate(tx, slices.Concat(migrations, steps)) })
	}
	const addColumn = "ALTER TABLE jobs ADD COLUMN note TEXT DEFAULT 'none'"
	if apply(addColumn, "not SQL") == nil {
		t.Fatal("a bad step passed")
	}
	must(t, apply(addColumn))
	must(t, apply(addColumn))
	var noted int
	must(t, db.QueryRow("SELECT count(*) FROM jobs WHERE note = 'none'").Scan(&noted))
	same(t, "migrated jobs", noted, 2)
}

func TestANewerLedgerIsRefusedAndLeftAlone(t *testing.T) {
	dir, path := copyOfV1(t)
	running := open(t, dir, Limits{})
	execute(t, dir, "PRAGMA user_version = 99")
	before := contents(t, path)

	_, _, openErr := Open(dir, Limits{}, nil, slog.New(slog.DiscardHandler))
	_, readErr := OpenReader(dir)
	running.Record(Batch{Delivered: []string{"m1"}})
	for _, err := range []error{openErr, readErr, running.Close()} {
		if !errors.Is(err, ErrNewer) || !strings.Contains(err.Error(), "format 99") {
			t.Errorf("got %v", err)
		}
	}
	if !bytes.Equal(contents(t, path), before) {
		t.Error("the file was changed")
	}
}

// smashTable overwrites the first page of a table.
func smashTable(t *testing.T, dir, table string) {
	var page int
	must(t, reader(t, dir).db.QueryRow("SELECT rootpage FROM sqlite_schema WHERE name = ?", table).Scan(&page))
	path := filepath.Join(dir, fileName)
	data := contents(t, path)
	copy(data[(page-1)*4096:], bytes.Repeat([]byte{0xa5}, 4096))
	must(t, os.WriteFile(path, data, 0o600))
}

func wantAside(t *testing.T, l opened, damaged []byte) {
	t.Helper()
	aside, err := filepath.Glob(l.path + ".corrupt-*Z")
	must(t, err)
	if len(aside) != 1 || !bytes.Equal(contents(t, aside[0]), damaged) {
		t.Errorf("set aside %v, want one file that is unchanged", aside)
	}
	same(t, "health", l.Health(), status.LedgerStatus{})
	same(t, "log lines", l.logs.count("set it aside"), 1)
}

func TestACorruptLedgerIsSetAsideAtOpen(t *testing.T) {
	for name, c := range map[string]struct {
		damage   func(t *testing.T, dir, path string)
		messages int
	}{
		"not a database": {func(t *testing.T, _, path string) { must(t, os.WriteFile(path, []byte("some other text"), 0o600)) }, 0},
		"truncated":      {func(t *testing.T, _, path string) { must(t, os.Truncate(path, 10_000)) }, 0},
		"another's":      {func(t *testing.T, dir, _ string) { execute(t, dir, "PRAGMA application_id = 1") }, 0},
		"a table gone":   {func(t *testing.T, dir, _ string) { execute(t, dir, "DROP TABLE actions") }, 2},
		"a bad page":     {func(t *testing.T, dir, _ string) { smashTable(t, dir, "jobs_by_time") }, 2},
		"a bad row": {func(t *testing.T, _, path string) {
			must(t, os.WriteFile(path, bytes.ReplaceAll(contents(t, path), []byte(`"crate":`), []byte(`"crate"?`)), 0o600))
		}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			dir, path := copyOfV1(t)
			c.damage(t, dir, path)
			damaged := contents(t, path)
			l := open(t, dir, Limits{})
			wantAside(t, l, damaged)
			same(t, "messages restored", len(l.stored.Outbox), c.messages)
			again := open(t, dir, Limits{})
			same(t, "messages carried over", len(again.stored.Outbox), c.messages)
			same(t, "log lines at the next start", again.logs.count("\n"), 0)
		})
	}
}

func TestCorruptionFoundLaterKeepsTheState(t *testing.T) {
	dir, path := copyOfV1(t)
	l, other := open(t, dir, Limits{}), open(t, dir, Limits{})
	smashTable(t, dir, "jobs_by_time")
	damaged := contents(t, path)
	l.save(t, Batch{Jobs: jobs("a", onset, 2, 1)})
	other.save(t, Batch{Jobs: jobs("a", onset, 3, 1)})
	wantAside(t, l, damaged)

	_, want := everything()
	want.Incidents[0].Jobs, want.Findings = jobs("a", onset, 0, 4), []string{"a-0", "a-1", "a-2", "a-3"}
	same(t, "restored", open(t, dir, Limits{}).stored, want)
}
