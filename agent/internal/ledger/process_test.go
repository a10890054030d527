package ledger

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/alert"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

const (
	// childDir turns the test binary into a writer of the ledger in that folder.
	childDir     = "LEDGER_TEST_CHILD_DIR"
	jobsPerBatch = 20
)

// writeUntilKilled stores numbered batches, and prints each number once its
// batch is stored.
func writeUntilKilled(dir string) {
	l, stored, err := Open(dir, Limits{}, nil, slog.Default())
	if err != nil {
		log.Fatal(err)
	}
	go l.Run(context.Background())
	last, _ := strconv.Atoi(string(stored.Positions["log"]))
	in := newIncident("a", incident.Open, onset)
	for n := last + 1; ; n++ {
		in.JobCount = n * jobsPerBatch
		l.Record(Batch{
			Incidents: []incident.Incident{in},
			Jobs:      jobs("a", onset, (n-1)*jobsPerBatch, jobsPerBatch),
			Positions: map[string]watcher.Position{"log": watcher.Position(strconv.Itoa(n))},
			Outbox:    []alert.Message{message(strconv.Itoa(n))},
			Delivered: []string{strconv.Itoa(n - 1)},
		})
		if err := l.Flush(context.Background()); err != nil {
			log.Fatal(err)
		}
		fmt.Println(n)
	}
}

// startWriter returns once the child has stored a batch. kill ends it with
// SIGKILL, and returns the last batch that it called stored.
func startWriter(t *testing.T, dir string) (kill func() int) {
	cmd := exec.CommandContext(t.Context(), os.Args[0])
	cmd.Env, cmd.Stderr = append(os.Environ(), childDir+"="+dir), os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	lines := bufio.NewScanner(stdout)
	if !lines.Scan() {
		t.Fatalf("the writer stored nothing: %v", cmd.Wait())
	}
	return func() int {
		must(t, cmd.Process.Kill())
		last := lines.Text()
		for lines.Scan() {
			last = lines.Text()
		}
		if err := cmd.Wait(); cmd.ProcessState.Exited() {
			t.Fatalf("the writer failed before it was killed: %v", err)
		}
		n, err := strconv.Atoi(last)
		must(t, err)
		return n
	}
}

func wantWholeBatches(t *testing.T, dir string, atLeast int) {
	t.Helper()
	read := len(readJobs(t, dir, time.Time{}))
	l := open(t, dir, Limits{})
	n, err := strconv.Atoi(string(l.stored.Positions["log"]))
	must(t, err)
	if n < atLeast || len(l.stored.Outbox) != 1 {
		t.Fatalf("at batch %d of at least %d, with %d messages", n, atLeast, len(l.stored.Outbox))
	}
	same(t, "jobs", read, n*jobsPerBatch)
	same(t, "job count", l.stored.Incidents[0].JobCount, n*jobsPerBatch)
	same(t, "message", l.stored.Outbox[0].ID, strconv.Itoa(n))
	aside, err := filepath.Glob(l.path + ".corrupt-*")
	must(t, err)
	same(t, "set aside", aside, nil)
}

func TestSurvivesKill(t *testing.T) {
	dir := t.TempDir()
	for range 20 {
		kill := startWriter(t, dir)
		time.Sleep(rand.N(20 * time.Millisecond)) // picks the moment within a write
		wantWholeBatches(t, dir, kill())
	}
}

func TestTwoProcessesWrite(t *testing.T) {
	dir := t.TempDir()
	kill := startWriter(t, dir)
	l := open(t, dir, Limits{})
	for i := range 10 {
		l.Record(Batch{Actions: []incident.Action{{At: onset, What: strconv.Itoa(i), Incident: "a"}}})
		// The child never pauses, so a write may time out waiting for the lock.
		rigtest.Eventually(t, "a turn to write", func() bool { return l.Flush(t.Context()) == nil })
	}
	wantWholeBatches(t, dir, kill())
	all, _ := readIncidents(t, dir, incident.Filter{})
	same(t, "actions", len(all[0].Actions), 10)
}
