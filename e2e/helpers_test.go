package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
)

const (
	day     = 24 * time.Hour
	lowMark = 0.65
)

// host is a workspace on a small real disk, a followed log and a receiver.
type host struct {
	disk *rig.Disk
	ws   *rig.Workspace
	log  *os.File
	hook *rig.Receiver
}

func newHost(t *testing.T) host {
	t.Helper()
	return newHostOn(t, rig.DiskOptions{})
}

func newHostOn(t *testing.T, disk rig.DiskOptions) host {
	t.Helper()
	t.Parallel()
	h := host{disk: rigtest.Disk(t, disk), hook: rigtest.Receiver(t)}
	h.ws = rigtest.Workspace(t, h.disk)
	h.log = createLog(t)
	return h
}

func createLog(t *testing.T) *os.File {
	t.Helper()
	log, err := os.OpenFile(filepath.Join(t.TempDir(), "worker.log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	rigtest.Check(t, err)
	t.Cleanup(func() { log.Close() })
	return log
}

func (h host) options(config string) rig.SidecarOptions {
	return rig.SidecarOptions{Workspace: h.ws.Dir, Logs: []string{h.log.Name()}, Webhook: h.hook.URL, Config: config}
}

// plantCold fills about 45% of the disk with checkouts that no job needs, oldest first.
func (h host) plantCold(t *testing.T) []rig.Planted {
	t.Helper()
	var cold []rig.Planted
	for i := range 12 {
		cold = append(cold, rigtest.Plant(t, h.ws.PlantGit, rig.Plant{Name: fmt.Sprint("cold", i), Size: 2 * rig.MiB, Age: time.Duration(30-i) * day}))
	}
	return cold
}

// failJob writes the log of a job that ended with the given lines of cargo's.
func (h host) failJob(t *testing.T, crate string, lines ...string) {
	t.Helper()
	_, err := fmt.Fprintf(h.log, "[INFO] checking %s against beta for pr-1\n[INFO] extracting crate into /workspace/builds/worker-0-tc1/source\n[INFO] [stderr] %s\n",
		crate, strings.Join(lines, "\n[INFO] [stderr] "))
	rigtest.Check(t, err)
}

const noSpace = "error: failed to write `/workspace/cargo-home/registry/cache/x/y-1.0.0.crate`: No space left on device (os error 28)"

func (h host) awaitShare(t *testing.T, most float64) {
	t.Helper()
	rigtest.Eventually(t, fmt.Sprintf("the disk to be at most %.0f%% full", 100*most), func() bool { return rigtest.Usage(t, h.disk).Share() <= most })
}

func allPresent(entries []rig.Planted) bool {
	return !slices.ContainsFunc(entries, func(p rig.Planted) bool { return !p.Present() })
}

func decode[T any](t *testing.T, text []byte) (value T) {
	t.Helper()
	if err := json.Unmarshal(text, &value); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return value
}

// awaitAlert waits for a delivery that match accepts.
func awaitAlert(t *testing.T, hook *rig.Receiver, what string, match func(incident.Incident) bool) incident.Incident {
	t.Helper()
	event := rigtest.Event(t, hook, what, func(e rig.Event) bool { return match(decode[incident.Incident](t, e.Data)) })
	return decode[incident.Incident](t, event.Data)
}

func resolved(in incident.Incident) bool { return in.State == "resolved" }

func incidents(t *testing.T, s *rig.Sidecar) []incident.Incident {
	t.Helper()
	var all []incident.Incident
	for line := range strings.Lines(run(t, s, "incidents", "--json")) {
		all = append(all, decode[incident.Incident](t, []byte(line)))
	}
	return all
}

// awaitRecord waits for an incident in the ledger that match accepts.
func awaitRecord(t *testing.T, s *rig.Sidecar, what string, match func(incident.Incident) bool) (found incident.Incident) {
	t.Helper()
	rigtest.Eventually(t, what, func() bool {
		time.Sleep(200 * time.Millisecond) // each look starts a process
		all := incidents(t, s)
		i := slices.IndexFunc(all, match)
		if i >= 0 {
			found = all[i]
		}
		return i >= 0
	})
	return found
}

func awaitStatus(t *testing.T, s *rig.Sidecar, what string, match func(status.Status) bool) {
	t.Helper()
	rigtest.Eventually(t, what, func() bool {
		time.Sleep(100 * time.Millisecond)
		out, err := s.Run(t.Context(), "status", "--json")
		return err == nil && match(decode[status.Status](t, []byte(out)))
	})
}

func run(t *testing.T, s *rig.Sidecar, command string, args ...string) string {
	t.Helper()
	out, err := s.Run(t.Context(), command, args...)
	rigtest.Check(t, err)
	return out
}

func wantText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

func awaitReserves(t *testing.T, s *rig.Sidecar) {
	t.Helper()
	awaitStatus(t, s, "the reserves", func(st status.Status) bool {
		return !slices.ContainsFunc(st.Disks, func(d status.DiskStatus) bool { return d.ReserveBytes == 0 })
	})
}
