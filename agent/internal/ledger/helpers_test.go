package ledger

import (
	"bytes"
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/crater-sidecar/crater-sidecar/internal/alert"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

func TestMain(m *testing.M) {
	if dir := os.Getenv(childDir); dir != "" {
		writeUntilKilled(dir)
	}
	goleak.VerifyTestMain(m)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same[T Stored | status.LedgerStatus | int | string | []string | []incident.Incident](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) count(phrase string) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return strings.Count(b.text.String(), phrase)
}

// opened is a Ledger with what Open restored and what it has logged.
type opened struct {
	*Ledger
	stored Stored
	logs   *logBuffer
}

func open(t *testing.T, dir string, limits Limits) opened {
	t.Helper()
	logs := new(logBuffer)
	l, stored, err := Open(dir, limits, nil, slog.New(slog.NewTextHandler(logs, nil)))
	must(t, err)
	return opened{l, stored, logs}
}

func (o opened) run(t *testing.T) opened {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { o.Run(ctx) })
	t.Cleanup(func() { cancel(); running.Wait() })
	return o
}

func (o opened) save(t *testing.T, b Batch) {
	t.Helper()
	o.Record(b)
	must(t, o.Flush(t.Context()))
}

var onset = time.Date(2026, 8, 20, 10, 0, 0, 0, time.UTC)

func newIncident(id string, state incident.State, at time.Time) incident.Incident {
	in := incident.Incident{
		ID: id, Host: "crater-7", Resource: incident.WorkspaceDisk, Cause: crater.CauseDiskFull, Area: crater.AreaWorkspace,
		Verdict: incident.Confirmed, Severity: incident.Critical, State: state, OpenedAt: at, UpdatedAt: at,
		Summary: "workspace disk is 100% full",
	}
	if state == incident.Resolved {
		in.ResolvedAt = at
	}
	return in
}

// jobs returns the jobs numbered from first, each about 400 bytes and a
// millisecond after the last.
func jobs(of string, at time.Time, first, n int) []incident.Job {
	all := make([]incident.Job, n)
	for i := range all {
		all[i] = incident.Job{
			ID: fmt.Sprint(of, "-", first+i), Incident: of, At: at.Add(time.Duration(first+i) * time.Millisecond),
			Job: crater.Job{Crate: "serde-1.0.0", Evidence: []crater.Evidence{{Line: 1, Text: strings.Repeat("no space ", 25)}}},
		}
	}
	return all
}

func message(id string) alert.Message {
	return alert.Message{ID: id, Receiver: "ops", Event: incident.Event{
		Type: incident.EventUpdated, Timestamp: onset, Data: newIncident("a", incident.Open, onset), Before: incident.Warning,
	}}
}

// everything returns a batch with one of each record, and what it restores as.
// testdata/v1.db holds it.
func everything() (Batch, Stored) {
	in := newIncident("a", incident.Open, onset)
	b := Batch{
		Incidents: []incident.Incident{in},
		Jobs:      jobs("a", onset, 0, 2),
		Actions:   []incident.Action{{At: onset, Kind: incident.GitDB, What: "cargo-home/git/db/x", Bytes: 7, Incident: "a"}},
		Positions: map[string]watcher.Position{"docker:crater-agent": "here"},
		Values:    map[string][]byte{"cooldown": {0, 0xff}},
		Outbox:    []alert.Message{message("m2"), message("m1")},
	}
	in.Jobs, in.Actions = b.Jobs, b.Actions
	return b, Stored{
		Incidents: []incident.Incident{in}, Positions: b.Positions, Values: b.Values, Outbox: b.Outbox, Findings: []string{"a-0", "a-1"},
	}
}

func reader(t *testing.T, dir string) *Reader {
	t.Helper()
	r, err := OpenReader(dir)
	must(t, err)
	t.Cleanup(func() { must(t, r.Close()) })
	return r
}

func readIncidents(t *testing.T, dir string, f incident.Filter) (all []incident.Incident, ids []string) {
	t.Helper()
	must(t, reader(t, dir).Incidents(t.Context(), f, func(in incident.Incident) error {
		all, ids = append(all, in), append(ids, in.ID)
		return nil
	}))
	return all, ids
}

func readJobs(t *testing.T, dir string, since time.Time) (ids []string) {
	t.Helper()
	must(t, reader(t, dir).Jobs(t.Context(), since, func(job incident.Job) error {
		ids = append(ids, job.ID)
		return nil
	}))
	return ids
}

func execute(t *testing.T, dir, query string) {
	t.Helper()
	db, err := sql.Open("sqlite", filepath.Join(dir, fileName))
	must(t, err)
	_, err = db.Exec(query)
	must(t, err)
	must(t, db.Close())
}

// files lists a folder's names with their sizes.
func files(t *testing.T, dir string) (list []string, total int64) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	must(t, err)
	for _, entry := range entries {
		info, err := entry.Info()
		must(t, err)
		list, total = append(list, fmt.Sprint(entry.Name(), " ", info.Size())), total+info.Size()
	}
	return list, total
}
