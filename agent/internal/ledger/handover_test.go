package ledger

import (
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/crater-sidecar/crater-sidecar/internal/archive"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

// everyOp returns batches with a statement of each op, and what they restore as.
// testdata/v1.handover holds them.
func everyOp() ([]Batch, Stored) {
	first, want := everything()
	first.Values = map[string][]byte{"cooldown": {0, 0xff}, "empty": {}, "deleted": {1}}
	first.Archive = []archive.Waiting{{Key: "job/a", Line: []byte("{}")}, {Key: "job/b", Line: []byte("[]")}}
	second := Batch{
		Incidents: []incident.Incident{newIncident("over", incident.Resolved, onset)},
		Values:    map[string][]byte{"deleted": nil}, Delivered: []string{"m2"}, Archive: []archive.Waiting{{Key: "job/a"}},
	}
	want.Values["empty"], want.Outbox, want.Archive = []byte{}, want.Outbox[1:], first.Archive[1:]
	return []Batch{first, second}, want
}

func wantHandedOver(t *testing.T, dir, runtime string) {
	t.Helper()
	_, want := everyOp()
	if !(&Handover{Dir: runtime}).HasRecords(dir) || Position(t.Context(), dir, &Handover{Dir: runtime}, "docker:crater-agent") != watcher.Position("here") {
		t.Error("a command does not see the handover")
	}
	l, stored, err := Open(dir, Limits{}, &Handover{Dir: runtime}, slog.New(slog.DiscardHandler))
	must(t, err)
	must(t, l.Close())
	same(t, "restored", stored, want)
	same(t, "stored", open(t, dir, Limits{}).stored, want)
	_, ids := readIncidents(t, dir, incident.Filter{})
	same(t, "incidents", ids, []string{"a", "over"})
	left, _ := files(t, runtime)
	same(t, "left in the runtime folder", left, nil)
}

func TestWhatCannotBeStoredReachesTheNextProcess(t *testing.T) {
	blocker, runtime := filepath.Join(t.TempDir(), "blocker"), t.TempDir()
	must(t, os.WriteFile(blocker, nil, 0o600))
	l, _, err := Open(blocker+"/state", Limits{}, &Handover{Dir: runtime}, slog.New(slog.DiscardHandler))
	must(t, err)
	batches, _ := everyOp()
	for _, b := range batches {
		l.Record(b)
	}
	must(t, l.Close())
	must(t, os.Remove(blocker))
	wantHandedOver(t, blocker+"/state", runtime)
}

func TestTakesAHandoverOfFormat1(t *testing.T) {
	dir, h := t.TempDir(), &Handover{Dir: t.TempDir()}
	must(t, os.WriteFile(h.fileFor(filepath.Join(dir, fileName)), contents(t, "testdata/v1.handover"), 0o600))
	wantHandedOver(t, dir, h.Dir)
}

func TestAHandoverThatCannotRunFailsNoWrite(t *testing.T) {
	dir, h := t.TempDir(), &Handover{Dir: t.TempDir()}
	must(t, h.put(filepath.Join(dir, fileName), []statement{{Op: "of a later release"}}))
	logs := new(logBuffer)
	l, _, err := Open(dir, Limits{}, &Handover{Dir: h.Dir}, slog.New(slog.NewTextHandler(logs, nil)))
	must(t, err)
	same(t, "error", l.Health().Error, "")
	same(t, "log lines", logs.count("cannot read what the last daemon"), 1)
}
