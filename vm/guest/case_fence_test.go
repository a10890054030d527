//go:build vm

package guest

import (
	"testing"

	"github.com/crater-sidecar/crater-sidecar/agent"
)

func TestADiskThatStaysFullFencesTheHost(t *testing.T) {
	h := newHost(t)
	// The daemon gives back its reserve, which the filler must take too.
	await(t, "the fence", func() bool {
		rootDisk.fill(t)
		return awaitStatus(t, "the daemon", func(agent.Status) bool { return true }).Fence.Stage == agent.FenceFenced
	})
	if in := h.awaitAlert(t, "the fence", func(in agent.Incident) bool { return in.Fence.Stage != "" }); in.Severity != agent.SeverityCritical {
		t.Errorf("got %s", agent.Describe(in))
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
	h.awaitAlert(t, "the fence's end", func(in agent.Incident) bool { return in.Fence.Stage == agent.FenceLifted })
}
