package ledger

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/alert"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

func TestRestoresWhatWasRecorded(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "odd ?#% name", "state")
	l := open(t, dir, Limits{})
	same(t, "a new ledger", l.stored, Stored{Positions: map[string]watcher.Position{}, Values: map[string][]byte{}})
	batch, _ := everything()
	l.Record(batch)
	batch.Values["cooldown"][0], batch.Jobs[0].Crate = 9, "changed after Record"
	must(t, l.Close())
	_, want := everything()
	same(t, "restored", open(t, dir, Limits{}).stored, want)
	same(t, "log lines", l.logs.count("\n"), 0)
}

func TestLaterBatchesWinHoweverTheyAreGrouped(t *testing.T) {
	first, want := everything()
	want.Incidents[0].JobCount = 2
	want.Positions = map[string]watcher.Position{"docker:crater-agent": "further"}
	want.Values = map[string][]byte{"other": []byte("x")}
	want.Outbox = []alert.Message{message("m1"), message("m0")}
	second := Batch{
		Incidents: want.Incidents, Jobs: first.Jobs, Positions: want.Positions,
		Values: map[string][]byte{"cooldown": nil, "other": []byte("x")},
		Outbox: want.Outbox, Delivered: []string{"m2", "unknown"},
	}
	for _, flushBetween := range []bool{false, true} {
		dir := t.TempDir()
		l := open(t, dir, Limits{})
		l.Record(first)
		if flushBetween {
			must(t, l.Flush(t.Context()))
		}
		l.save(t, second)
		same(t, fmt.Sprint("flushed between: ", flushBetween), open(t, dir, Limits{}).stored, want)
	}
}

func TestRestoreIsBounded(t *testing.T) {
	dir, now := t.TempDir(), time.Now()
	open(t, dir, Limits{}).save(t, Batch{
		Incidents: []incident.Incident{
			newIncident("recent", incident.Resolved, now.Add(-time.Minute)),
			newIncident("over", incident.Resolved, now.Add(-2*time.Hour)),
			newIncident("open", incident.Open, now.Add(-48*time.Hour)),
		},
		Jobs: jobs("open", now, 0, 20_005),
	})
	s := open(t, dir, Limits{}).stored
	if len(s.Incidents) != 2 || len(s.Incidents[0].Jobs) != 100 || len(s.Findings) != 20_000 {
		t.Fatalf("restored %d incidents and %d findings", len(s.Incidents), len(s.Findings))
	}
	same(t, "ends", []string{s.Incidents[0].Jobs[99].ID, s.Incidents[1].ID, s.Findings[0], s.Findings[19_999]},
		[]string{"open-99", "recent", "open-5", "open-20004"})
}

func TestOnlyPositionsWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		l := open(t, dir, Limits{}).run(t)
		backlog := func(what string, after time.Duration, want int) {
			time.Sleep(after)
			synctest.Wait()
			same(t, what, l.Health(), status.LedgerStatus{Backlog: want})
		}
		l.Record(Batch{Positions: map[string]watcher.Position{"log": "1"}})
		backlog("a position", coalesce/2, 1)
		l.Record(Batch{Positions: map[string]watcher.Position{"log": "2"}})
		backlog("positions, later", coalesce/2, 0)
		l.Record(Batch{Outbox: []alert.Message{message("m")}})
		backlog("a message", 0, 0)

		before := identify(l.path).ModTime()
		backlog("idle", 3*trimEvery, 0)
		if !identify(l.path).ModTime().Equal(before) {
			t.Error("an idle ledger was written")
		}
	})
}

func TestARecordThatCannotBeEncodedCostsOnlyItself(t *testing.T) {
	dir := t.TempDir()
	l := open(t, dir, Limits{})
	batch, want := everything()
	batch.Incidents = append(batch.Incidents, incident.Incident{ID: "bad", HeldSeconds: math.NaN()})
	l.save(t, batch)
	same(t, "health", l.Health(), status.LedgerStatus{Dropped: 1})
	same(t, "restored", open(t, dir, Limits{}).stored, want)
}

func TestFollowsAFolderThatWasDeleted(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "state")
	l := open(t, dir, Limits{})
	must(t, os.RemoveAll(dir))
	batch, want := everything()
	l.save(t, batch)
	same(t, "restored", open(t, dir, Limits{}).stored, want)
}

func TestTrimsByAge(t *testing.T) {
	dir, now := t.TempDir(), time.Now()
	old := now.Add(-48 * time.Hour)
	l := open(t, dir, Limits{MaxAge: 24 * time.Hour})
	l.save(t, Batch{
		Incidents: []incident.Incident{
			newIncident("old", incident.Resolved, old), newIncident("open", incident.Open, old), newIncident("new", incident.Resolved, now),
		},
		Jobs:    slices.Concat(jobs("old", old, 0, 3*maxStep), jobs("open", old, 0, 1), jobs("new", old, 0, 1)),
		Actions: []incident.Action{{At: old}, {At: old, Incident: "old"}, {At: now}},
	})
	_, before := files(t, dir)
	l.trim(t.Context())
	_, ids := readIncidents(t, dir, incident.Filter{})
	same(t, "incidents", ids, []string{"open", "new"})
	same(t, "jobs", readJobs(t, dir, time.Time{}), []string{"open-0", "new-0"})
	var actions int
	must(t, reader(t, dir).db.QueryRow("SELECT count(*) FROM actions").Scan(&actions))
	same(t, "actions", actions, 1)
	if _, after := files(t, dir); after > before/2 {
		t.Errorf("%d bytes before and %d after", before, after)
	}
}

func TestTrimsBySize(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		l := open(t, dir, Limits{MaxSize: 2 << 20}).run(t)
		batch, want := everything()
		batch.Incidents = append(batch.Incidents, newIncident("older", incident.Resolved, onset.Add(-time.Hour)))
		l.Record(batch)
		within := func(limit int64) {
			synctest.Wait()
			if _, size := files(t, dir); size > limit || size < limit*6/10 {
				t.Errorf("%d bytes under a limit of %d", size, limit)
			}
			kept := readJobs(t, dir, time.Time{})
			same(t, "newest job", kept[len(kept)-1], "a-9999")
		}
		l.Record(Batch{Jobs: jobs("a", onset, 0, 10_000)})
		within(2 << 20)
		l.SetLimits(Limits{MaxSize: 1 << 20})
		within(1 << 20)

		_, ids := readIncidents(t, dir, incident.Filter{})
		same(t, "incidents", ids, []string{"a"})
		got := open(t, dir, Limits{}).stored
		got.Incidents, got.Findings = want.Incidents, want.Findings
		same(t, "state", got, want)
	})
}

func TestFilter(t *testing.T) {
	dir := t.TempDir()
	a := newIncident("aa1", incident.Open, onset)
	b := newIncident("ab2", incident.Resolved, onset.Add(time.Hour))
	b.Cause, b.Area, b.Severity = incident.DiskPressure, crater.AreaDocker, incident.Info
	c := newIncident("b_3", incident.Resolved, onset.Add(2*time.Hour))
	c.Cause, c.Area, c.Severity, c.Verdict = crater.CauseOutOfMemory, "", incident.Warning, incident.Refuted
	open(t, dir, Limits{}).save(t, Batch{Incidents: []incident.Incident{c, a, b}, Jobs: jobs("aa1", onset, 0, 1200)})

	for _, test := range []struct {
		filter incident.Filter
		want   []string
	}{
		{incident.Filter{}, []string{"aa1", "ab2", "b_3"}},
		{incident.Filter{ID: "a"}, []string{"aa1", "ab2"}},
		{incident.Filter{ID: "_"}, nil},
		{incident.Filter{Since: onset.Add(90 * time.Minute)}, []string{"aa1", "b_3"}},
		{incident.Filter{Causes: []crater.Cause{incident.DiskPressure, crater.CauseOutOfMemory}}, []string{"ab2", "b_3"}},
		{incident.Filter{Area: crater.AreaDocker}, []string{"ab2"}},
		{incident.Filter{Verdict: incident.Refuted}, []string{"b_3"}},
		{incident.Filter{OpenOnly: true}, []string{"aa1"}},
		{incident.Filter{Limit: 2}, []string{"ab2", "b_3"}},
		{incident.Filter{MinSeverity: incident.Warning, Limit: 2}, []string{"aa1", "b_3"}},
	} {
		_, got := readIncidents(t, dir, test.filter)
		same(t, fmt.Sprintf("%+v", test.filter), got, test.want)
	}
	all, _ := readIncidents(t, dir, incident.Filter{})
	if len(all[0].Jobs) != 1200 || all[1].Jobs == nil || all[1].Actions == nil {
		t.Errorf("%d jobs, or a nil list in %+v", len(all[0].Jobs), all[1])
	}
	same(t, "jobs since", len(readJobs(t, dir, onset.Add(100*time.Millisecond))), 1100)
}

func TestAReaderNeverStallsTheWriter(t *testing.T) {
	dir := t.TempDir()
	l := open(t, dir, Limits{})
	batch, _ := everything()
	l.save(t, batch)
	r, enough := reader(t, dir), errors.New("enough")
	write := func(value string) error {
		l.save(t, Batch{Values: map[string][]byte{"key": []byte(value)}})
		got, err := r.Values(t.Context())
		must(t, err)
		same(t, "value", string(got["key"]), value)
		return enough
	}
	for _, err := range []error{
		r.Incidents(t.Context(), incident.Filter{}, func(incident.Incident) error { return write("one") }),
		r.Jobs(t.Context(), time.Time{}, func(incident.Job) error { return write("two") }),
	} {
		if !errors.Is(err, enough) {
			t.Errorf("got %v, want the callback's error", err)
		}
	}
}

func TestOpenReaderWithoutALedger(t *testing.T) {
	empty, blank := t.TempDir(), t.TempDir()
	must(t, os.WriteFile(filepath.Join(blank, fileName), nil, 0o600))
	for _, dir := range []string{filepath.Join(empty, "missing"), empty, blank} {
		if _, err := OpenReader(dir); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s: %v", dir, err)
		}
	}
	inEmpty, _ := files(t, empty)
	inBlank, _ := files(t, blank)
	same(t, "files", append(inEmpty, inBlank...), []string{"ledger.db 0"})
}
