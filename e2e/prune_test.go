package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
)

func TestPruneByHandIsPrintedAndRecorded(t *testing.T) {
	h := newHost(t)
	cold := h.plantCold(t)
	daemon := rigtest.Daemon(t, h.options(""))
	if wantText(t, run(t, daemon, "prune"), "nothing to do"); !allPresent(cold) {
		t.Error("a disk under its low mark was pruned")
	}
	lines := strings.Split(run(t, daemon, "prune", "--all", "--json"), "\n")
	wantText(t, lines[0], `"type":"action"`, `"why":"no live job needs it"`)
	summary := decode[status.PruneSummary](t, []byte(lines[len(lines)-1]))
	if slices.ContainsFunc(cold, rig.Planted.Present) || summary.FreedBytes < 24*rig.MiB || len(lines) != 25 {
		t.Errorf("got %+v", summary)
	}
	if all := incidents(t, daemon); len(all) != 1 || all[0].Cause != "by-hand" || len(all[0].Actions) != 24 {
		t.Errorf("the ledger has %+v", all)
	}
}

// The test keeps cargo's lock until both prunes have chosen the same entries
// and wait for it, so whichever comes second finds some of its choices gone.
func TestPruneByHandBesideTheDaemon(t *testing.T) {
	h := newHost(t)
	cold := h.plantCold(t)
	pinned := rigtest.Plant(t, h.ws.PlantGit, rig.Plant{Name: "pinned", Size: rig.MiB, Age: 90 * day})
	_, err := h.ws.PlantSource("worker-0-tc1", pinned)
	rigtest.Check(t, err)
	rigtest.Check(t, h.disk.FillTo(0.8))
	lock, err := os.Open(filepath.Join(h.ws.CargoHome(), ".package-cache"))
	rigtest.Check(t, err)
	defer lock.Close()
	rigtest.Check(t, syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))

	daemon := rigtest.Daemon(t, h.options("[workspace]\nreserve = \"0\"\n"))
	awaitQueued(t, "the daemon's prune", daemon.PID())
	var out rig.Buffer
	byHand := daemon.Command(t.Context(), "prune", "--all")
	byHand.Stdout, byHand.Stderr = &out, &out
	rigtest.Check(t, byHand.Start())
	awaitQueued(t, "the prune by hand", byHand.Process.Pid)
	if !allPresent(cold) {
		t.Error("something was removed without cargo's lock")
	}
	rigtest.Check(t, syscall.Flock(int(lock.Fd()), syscall.LOCK_UN))
	if err := byHand.Wait(); err != nil {
		t.Errorf("prune: %v\n%s", err, out.String())
	}
	awaitStatus(t, daemon, "the end of the daemon's prune", func(s status.Status) bool {
		if s.LastPrune != nil && s.LastPrune.Error != "" {
			t.Errorf("the daemon's prune failed: %s", s.LastPrune.Error)
		}
		return s.LastPrune != nil
	})
	rigtest.Check(t, daemon.Stop())

	removals, byCause := map[string]int{}, map[string]int{}
	for _, in := range incidents(t, daemon) {
		for _, action := range in.Actions {
			if action.Error != "" {
				t.Errorf("%s failed on %s: %s", in.Cause, action.What, action.Error)
			}
			if action.Kind != "trash" { // either may help to empty the other's
				removals[h.ws.Path(action.What)]++
				byCause[string(in.Cause)]++
			}
		}
	}
	for _, entry := range cold {
		for _, path := range []string{entry.Dir, entry.Store} {
			if rig.Exists(path) || removals[path] != 1 {
				t.Errorf("%s is recorded as removed %d times, and is there: %t", path, removals[path], rig.Exists(path))
			}
		}
	}
	if byCause["disk-pressure"] == 0 || byCause["by-hand"] == 0 {
		t.Errorf("both must have removed something: got %v", byCause)
	}
	if !pinned.Present() {
		t.Error("the live job's checkout is gone")
	}
}

// awaitQueued waits until a process is in the kernel's queue for a lock.
func awaitQueued(t *testing.T, who string, pid int) {
	t.Helper()
	waiting := regexp.MustCompile(fmt.Sprintf(`-> FLOCK +ADVISORY +WRITE +%d `, pid))
	rigtest.Eventually(t, who+" to wait for cargo's lock", func() bool {
		locks, err := os.ReadFile("/proc/locks")
		rigtest.Check(t, err)
		return waiting.Match(locks)
	})
}
