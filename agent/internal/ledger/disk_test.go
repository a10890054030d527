package ledger

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/internal/alert"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

func wantFailing(t *testing.T, l opened) {
	t.Helper()
	if err, h := l.Flush(t.Context()), l.Health(); err == nil || h.Error == "" || h.Backlog == 0 {
		t.Fatalf("Flush gave %v, and Health %+v", err, h)
	}
}

func awaitRecovery(t *testing.T, l opened) {
	t.Helper()
	rigtest.Eventually(t, "the backlog to be written", func() bool { h := l.Health(); return h.Error == "" && h.Backlog == 0 })
	same(t, "warnings", l.logs.count("cannot write"), 1)
	same(t, "recoveries", l.logs.count("written again"), 1)
}

func TestFirstStartOnAFullDisk(t *testing.T) {
	for name, c := range map[string]struct {
		fill      func(*rig.Disk) error
		hasFolder bool
	}{
		"no block for the folder": {(*rig.Disk).Fill, false},
		"no block for the file":   {(*rig.Disk).Fill, true},
		"no inode":                {(*rig.Disk).FillInodes, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			disk := rigtest.Disk(t, rig.DiskOptions{Size: 16 << 20, Inodes: 1000})
			dir := disk.Path("state")
			if c.hasFolder {
				must(t, os.Mkdir(dir, 0o750))
			}
			must(t, c.fill(disk))
			l := open(t, dir, Limits{}).run(t)
			batch, want := everything()
			l.Record(batch)
			wantFailing(t, l)
			must(t, disk.Unfill())
			awaitRecovery(t, l)
			same(t, "restored", open(t, dir, Limits{}).stored, want)
			var vacuum int
			must(t, reader(t, dir).db.QueryRow("PRAGMA auto_vacuum").Scan(&vacuum))
			same(t, "auto_vacuum, which lets the file shrink", vacuum, 2)
		})
	}
}

func TestADiskThatFillsLater(t *testing.T) {
	disk := rigtest.Disk(t, rig.DiskOptions{})
	dir := disk.Path("state")
	first := open(t, dir, Limits{})
	first.trim(t.Context())
	must(t, disk.Fill())

	// The spare pages take the news of the full disk.
	batch, want := everything()
	first.save(t, batch)
	l := open(t, dir, Limits{}).run(t)
	same(t, "restored on a full disk", l.stored, want)

	l.Record(Batch{Jobs: jobs("a", onset, 2, 2000), Positions: map[string]watcher.Position{"docker:crater-agent": "further"}})
	wantFailing(t, l)
	same(t, "restored after a failed write", open(t, dir, Limits{}).stored, want)
	before, _ := files(t, dir)
	got, _ := readIncidents(t, dir, incident.Filter{})
	same(t, "read on a full disk", got, want.Incidents)
	after, _ := files(t, dir)
	same(t, "number of files after reading", len(after), len(before))

	must(t, disk.Unfill())
	awaitRecovery(t, l)
	same(t, "jobs", len(readJobs(t, dir, time.Time{})), 2002)
}

func TestAReadOnlyDisk(t *testing.T) {
	disk := rigtest.Disk(t, rig.DiskOptions{})
	dir := disk.Path("state")
	batch, want := everything()
	open(t, dir, Limits{}).save(t, batch)
	must(t, unix.Mount("", disk.Dir, "", unix.MS_REMOUNT|unix.MS_RDONLY, ""))

	l := open(t, dir, Limits{}).run(t)
	same(t, "restored", l.stored, want)
	same(t, "jobs", readJobs(t, dir, time.Time{}), want.Findings)
	l.Record(Batch{Delivered: []string{"m1", "m2"}})
	wantFailing(t, l)

	must(t, unix.Mount("", disk.Dir, "", unix.MS_REMOUNT, ""))
	awaitRecovery(t, l)
	same(t, "messages", len(open(t, dir, Limits{}).stored.Outbox), 0)
}

func TestACorruptLedgerOnAFullDisk(t *testing.T) {
	disk := rigtest.Disk(t, rig.DiskOptions{})
	batch, want := everything()
	open(t, disk.Dir, Limits{}).save(t, batch)
	smashTable(t, disk.Dir, "jobs_by_time")
	damaged := contents(t, disk.Path(fileName))
	must(t, disk.Fill())

	l := open(t, disk.Dir, Limits{}).run(t)
	same(t, "restored", l.stored, want)
	must(t, disk.Unfill())
	awaitRecovery(t, l)
	wantAside(t, l, damaged)
	same(t, "carried over", open(t, disk.Dir, Limits{}).stored, want)
}

func TestAnOverflowingBacklogKeepsIncidentsAndAlerts(t *testing.T) {
	blocker := t.TempDir() + "/blocker"
	must(t, os.WriteFile(blocker, nil, 0o600))
	dir := blocker + "/state"
	l := open(t, dir, Limits{})
	in := newIncident("a", incident.Open, onset)
	for i := range 2000 {
		in.JobCount += 10
		passing := message(fmt.Sprint(i))
		passing.Event.Data.Summary = strings.Repeat("x", 5000)
		l.Record(Batch{Incidents: []incident.Incident{in}, Jobs: jobs("a", onset, 10*i, 10), Outbox: []alert.Message{passing}})
		l.Record(Batch{Delivered: []string{passing.ID}})
	}
	l.Record(Batch{Outbox: []alert.Message{message("last")}})
	wantFailing(t, l)
	dropped := l.Health().Dropped
	if size := l.backlog.used[historyShare] + l.backlog.used[stateShare]; dropped == 0 || size > failingRoom {
		t.Errorf("dropped %d records and holds %d bytes", dropped, size)
	}

	must(t, os.Remove(blocker))
	must(t, l.Flush(t.Context()))
	s := open(t, dir, Limits{}).stored
	if s.Incidents[0].JobCount != 20_000 || len(s.Findings) != 20_000-dropped || len(s.Outbox) != 1 {
		t.Errorf("counted %d jobs, stored %d and dropped %d, with %d messages", s.Incidents[0].JobCount, len(s.Findings), dropped, len(s.Outbox))
	}
	same(t, "log lines", l.logs.count("dropping records"), 1)
}
