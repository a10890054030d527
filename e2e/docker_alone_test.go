package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
)

func TestDockerIsGuardedWithoutAWorkspace(t *testing.T) {
	t.Parallel()
	boot := rigtest.Disk(t, rig.DiskOptions{Size: 192 * rig.MiB})
	engine := rigtest.Engine(t, rig.EngineOptions{Dir: boot.Dir})
	rigtest.Import(t, engine, "unused:1", 40*rig.MiB)
	daemon := rigtest.Daemon(t, rig.SidecarOptions{
		Workspace: "none", Engine: engine, Config: "logs = []\n[docker]\nmin_age = \"0s\"\nimages = \"unused\"\n",
	})
	awaitReserves(t, daemon)
	wantText(t, run(t, daemon, "doctor"), "none, so only Docker's disk is pruned")
	wantText(t, run(t, daemon, "status"), "workspace  none", "hold       disabled")
	wantText(t, run(t, daemon, "prune"), "docker disk", "nothing to do")

	rigtest.Check(t, boot.FillTo(0.85))
	rigtest.Eventually(t, "the image to go", func() bool { return rigtest.Docker(t, engine, "images", "-q") == "" })
	rigtest.Check(t, boot.FillTo(0.99))
	filled := time.Now()
	awaitStatus(t, daemon, "two seconds past the hold mark", func(s status.Status) bool {
		if s.Hold.On || s.WorkspaceProblem != "" || s.Disks[0].Resource != incident.DockerDisk {
			t.Fatalf("got %+v", s)
		}
		return s.At.Sub(filled) > 2*time.Second
	})

	rigtest.Check(t, boot.Unfill())
	awaitReserves(t, daemon)
	rigtest.Check(t, daemon.Stop())
	wantText(t, run(t, daemon, "release"), "gave back reserve")
	if said := daemon.Output(); strings.Count(said, "workspace") != 1 || !strings.Contains(said, "workspace=none") {
		t.Errorf("it spoke of a workspace:\n%s", said)
	}
}
