package compat

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

// dockerHost has both disks at their real size, an engine, an agent, a receiver and an archive.
type dockerHost struct {
	disk, boot *rig.Disk
	ws         *rig.Workspace
	engine     *rig.Engine
	agent      *rig.Agent
	hook       *rig.Receiver
	archive    string
}

func newDockerHost(t *testing.T) dockerHost {
	t.Helper()
	const gib = 1024 * rig.MiB
	h := dockerHost{
		disk: rigtest.Disk(t, rig.DiskOptions{Size: 375 * gib, HostDefaults: true}),
		boot: rigtest.Disk(t, rig.DiskOptions{Size: 30 * gib, HostDefaults: true}),
		hook: rigtest.Receiver(t), archive: t.TempDir(),
	}
	h.ws = rigtest.Workspace(t, h.disk)
	h.engine = rigtest.Engine(t, rig.EngineOptions{Dir: h.boot.Dir})
	h.agent = rigtest.Agent(t, h.engine, rig.AgentOptions{Workspace: h.ws.Dir, Flags: []string{"--init"}})
	return h
}

// options keeps records for a century, so that a fixture does not age out.
func (h dockerHost) options() rig.SidecarOptions {
	return rig.SidecarOptions{
		Workspace: h.ws.Dir, Engine: h.engine, StateDir: h.boot.Path("state"),
		Config: fmt.Sprintf("host = \"agent-1\"\nledger.max_age = \"36500d\"\narchive.url = %q\n[[alert]]\nurl = %q\nmin_severity = \"info\"\n",
			"file://"+h.archive, h.hook.URL),
	}
}

// startSandbox runs a script in a sandbox of worker-3, which has the host's /usr.
func (h dockerHost) startSandbox(t *testing.T, script string) (id string) {
	t.Helper()
	source, err := h.ws.PlantSource("worker-3-tc1")
	target := h.ws.Path("builds", "worker-3-tc1", "target")
	rigtest.Check(t, errors.Join(err, os.MkdirAll(target, 0o755)))
	return rigtest.Docker(t, h.engine, "run", "--detach", "--network", "none",
		"-v", source+":/opt/rustwide/workdir:ro,Z", "-v", target+":/opt/rustwide/target:rw,Z", "-v", "/usr:/usr:ro",
		"-e", "SOURCE_DIR=/opt/rustwide/workdir", "-e", "CARGO_TARGET_DIR=/opt/rustwide/target", "-e", "CARGO_HOME=/opt/rustwide/cargo-home",
		"-w", "/opt/rustwide/workdir", rigtest.Pull(t, h.engine, rig.SandboxImage, 0).Pinned, "sh", "-c", script)
}
