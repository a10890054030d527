package ledger

import (
	"log/slog"
	"os"
	"path/filepath"
	"testing"
)

// An earlier release's file has no mark, and on a full disk it cannot be given one.
func TestStateOutlivesAFileThatTheDaemonNeverWrote(t *testing.T) {
	dir := t.TempDir()
	b, want := everything()
	open(t, dir, Limits{}).save(t, b)
	execute(t, dir, "CREATE TRIGGER no_room BEFORE INSERT ON memos BEGIN SELECT RAISE(ABORT, 'no room'); END")
	l, _, err := Open(dir, Limits{}, &Handover{}, slog.New(slog.DiscardHandler))
	must(t, err)
	if l.Health().Error == "" {
		t.Fatal("the file was written")
	}
	must(t, os.Remove(filepath.Join(dir, fileName)))
	must(t, l.Close())

	want.Incidents[0].Jobs, want.Incidents[0].Actions, want.Findings = want.Incidents[0].Jobs[:0], want.Incidents[0].Actions[:0], nil
	same(t, "restored", open(t, dir, Limits{}).stored, want)
}

func TestMarkingAFileRepeatsNothing(t *testing.T) {
	dir := t.TempDir()
	b, want := everything()
	open(t, dir, Limits{}).save(t, b)
	l, _, err := Open(dir, Limits{}, &Handover{}, slog.New(slog.DiscardHandler))
	must(t, err)
	must(t, l.Close())
	same(t, "restored", open(t, dir, Limits{}).stored, want)
}
