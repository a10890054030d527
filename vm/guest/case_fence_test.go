//go:build vm

package guest

import (
	"testing"

	"github.com/crater-sidecar/crater-sidecar/internal/alert"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
)

func TestADiskThatStaysFullFencesTheHost(t *testing.T) {
	h := newHost(t)
	// The daemon gives back its reserve, which the filler must take too.
	await(t, "the fence", func() bool {
		rootDisk.fill(t)
		return awaitStatus(t, "the daemon", func(status.Status) bool { return true }).Fence.Stage == incident.Fenced
	})
	if in := h.awaitAlert(t, "the fence", func(in incident.Incident) bool { return in.Fence.Stage != "" }); in.Severity != incident.Critical {
		t.Errorf("got %s", alert.Text(in))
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
