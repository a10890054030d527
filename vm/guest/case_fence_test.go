//go:build vm

package guest

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/describe"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
)

// wantNoFence checks that the agent runs, and that the ledger has no fence.
func wantNoFence(t *testing.T) {
	t.Helper()
	awaitStatus(t, "the agent to be at work", func(s status.Status) bool { return s.Fence.AgentFound && s.Fence.Stage == "" })
	if slices.ContainsFunc(records(t), func(in incident.Incident) bool { return in.Fence.Stage == incident.Fenced }) || state(t, agentName) != "running" {
		t.Fatal("the host was fenced")
	}
}

func TestOnlyOthersDataFencesTheHost(t *testing.T) {
	h := newHost(t)
	checkout := h.newJob(t, 0, "huge", containerPerCommand, productionLimit).source
	// A fence takes 10 s.
	for range 5 {
		out, _ := try("fallocate", "--length", "1T", filepath.Join(checkout, "big")) // it keeps what it got
		wantText(t, out, "No space left")
		time.Sleep(3 * time.Second)
	}
	wantNoFence(t)
	rigtest.Check(t, os.RemoveAll(checkout))

	// The daemon gives back its reserve, which the filler must take too.
	await(t, "the fence", func() bool {
		rootDisk.fill(t)
		return awaitStatus(t, "the daemon", func(status.Status) bool { return true }).Fence.Stage == incident.Fenced
	})
	if in := h.awaitAlert(t, "the fence", func(in incident.Incident) bool { return in.Fence.Stage != "" }); in.Severity != incident.Critical {
		t.Errorf("got %s", describe.Text(in))
	}
	await(t, "the agent's unit to end", func() bool {
		out, _ := try("systemctl", "is-active", agentName) // it fails unless the unit runs
		return out == "failed" || out == "inactive"
	})
	rootDisk.fill(t)
	if out, err := try("crater-sidecar", "unfence"); err == nil {
		t.Errorf("unfence on a full disk: %s", out)
	}

	rootDisk.unfill(t)
	t.Log(run(t, "crater-sidecar", "unfence"))
	awaitState(t, agentName, "running")
	run(t, "systemctl", "is-active", agentName)
	h.awaitAlert(t, "the fence's end", func(in incident.Incident) bool { return in.Fence.Stage == incident.Lifted })
}
