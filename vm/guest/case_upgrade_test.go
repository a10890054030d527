//go:build vm

package guest

import (
	"slices"
	"testing"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
)

func TestAnUpgradeKeepsTheLedger(t *testing.T) {
	h := newIdleHost(t)
	current := run(t, "dpkg-deb", "--field", currentDeb, "Version")
	run(t, "dpkg", "--purge", "crater-sidecar")
	t.Cleanup(func() {
		if t.Failed() { // the next test installs the current package
			run(t, "dpkg", "--purge", "crater-sidecar")
		}
	})
	startAgent(t)
	agentID := inspect(t, agentName, ".Id")
	install(t, releasedDeb)
	wantText(t, run(t, "crater-sidecar", "version"), run(t, "dpkg-deb", "--field", releasedDeb, "Version"))
	killed := h.exhaust(t, victims{name: "Before", count: 1}, containerPerCommand, smallLimit)
	wantKilled(t, killed, crater.BlameSandboxLimit, smallLimit)
	workspaceDisk.fillTo(t, 0.77)
	open := awaitRecord(t, "the workspace's pressure", func(in incident.Incident) bool { return in.Resource == incident.WorkspaceDisk })

	run(t, "dpkg", "--force-confold", "--install", currentDeb)
	awaitStatus(t, "the new daemon to take up the incident", func(s status.Status) bool {
		return s.Version == current && slices.ContainsFunc(s.Incidents, func(in incident.Incident) bool { return in.ID == open.ID })
	})
	workspaceDisk.unfill(t)
	killed = append(killed, h.exhaust(t, victims{name: "After", count: 1}, containerPerCommand, smallLimit)...)
	h.awaitAlert(t, "the incident's end", func(in incident.Incident) bool { return in.ID == open.ID && in.State == incident.Resolved })
	wantKilled(t, killed, crater.BlameSandboxLimit, smallLimit)
	if inspect(t, agentName, ".Id") != agentID {
		t.Error("the agent was replaced")
	}
}
