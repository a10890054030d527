package e2e

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/alert"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
)

// agentHost has both disks at their real size, an engine and an agent.
type agentHost struct {
	host
	boot   *rig.Disk
	engine *rig.Engine
	agent  *rig.Agent
	image  string
}

func newAgentHost(t *testing.T, agentFlags ...string) agentHost {
	t.Helper()
	h := agentHost{host: newFullSizeHost(t), boot: rigtest.Disk(t, rig.DiskOptions{Size: 30 * gib, HostDefaults: true})}
	h.engine = rigtest.Engine(t, rig.EngineOptions{Dir: h.boot.Dir})
	h.agent = rigtest.Agent(t, h.engine, rig.AgentOptions{Workspace: h.ws.Dir, Flags: agentFlags})
	h.image = rigtest.Pull(t, h.engine, rig.SandboxImage, 0).Pinned
	return h
}

func (h agentHost) options(config string) rig.SidecarOptions {
	return rig.SidecarOptions{Workspace: h.ws.Dir, Engine: h.engine, Webhook: h.hook.URL, Config: config, StateDir: h.boot.Path("state")}
}

// startSandbox runs a command in a sandbox of worker-3, which has the host's /usr.
func (h agentHost) startSandbox(t *testing.T, command ...string) (id string) {
	t.Helper()
	source, err := h.ws.PlantSource("worker-3-tc1")
	target := h.ws.Path("builds", "worker-3-tc1", "target")
	rigtest.Check(t, errors.Join(err, os.MkdirAll(target, 0o755)))
	rigtest.Check(t, h.agent.Log(strings.TrimSpace(rig.StreamLine(time.Now(), "INFO", "crater::runner::worker", "worker-3 processing crate hog-1.0.0"))))
	return rigtest.Docker(t, h.engine, append([]string{
		"run", "--detach", "--network", "none", "-v", source + ":/opt/rustwide/workdir:ro", "-v", target + ":/opt/rustwide/target", "-v", "/usr:/usr:ro", h.image,
	}, command...)...)
}

// growing is a script that adds step MiB to a file ten times a second, up to a limit.
func growing(file string, step, limit int) string {
	return fmt.Sprintf(`i=0; while :; do [ $i -lt %d ] && /usr/bin/fallocate -o ${i}M -l %dM %s; i=$((i+%[2]d)); sleep 0.1; done`, limit, step, file)
}

func (h agentHost) state(t *testing.T, container string) string {
	t.Helper()
	state, err := h.engine.Docker(t.Context(), "inspect", "--format", "{{.State.Status}}", container)
	if err != nil {
		return "gone"
	}
	return state
}

func (h agentHost) awaitState(t *testing.T, container, want string) {
	t.Helper()
	rigtest.Eventually(t, "the container to be "+want, func() bool { return h.state(t, container) == want })
}

func hasContained(state incident.ContainState) func(incident.Incident) bool {
	return func(in incident.Incident) bool { return len(in.Contained) == 1 && in.Contained[0].State == state }
}

func TestARunawayTargetIsPausedNamedAndFreed(t *testing.T) {
	h := newAgentHost(t)
	rigtest.Check(t, h.disk.FillTo(0.85))
	daemon := rigtest.Daemon(t, h.options(""))
	id := h.startSandbox(t, "sh", "-c", growing("/opt/rustwide/target/big", 400, 1e6))

	in := awaitAlert(t, h.hook, "the pause", hasContained(incident.Paused))
	wantText(t, alert.Text(in), "Paused hog-1.0.0 on worker-3, which wrote ", " GiB to its target at ", "files that as spurious")
	if room := h.disk.RootRoom(rigtest.Usage(t, h.disk)); h.state(t, id) != "paused" || room < 5*gib {
		t.Fatalf("it is %s, with %d bytes left", h.state(t, id), room)
	}
	rigtest.Check(t, daemon.Restart(t.Context()))
	awaitStatus(t, daemon, "the job", func(s status.Status) bool {
		return len(s.Jobs) == 1 && s.Jobs[0].Paused && s.Jobs[0].Target.Bytes > 30*gib
	})
	wantText(t, run(t, daemon, "status"), "PAUSED hog-1.0.0 on worker-3")

	// This is what rustwide does at its time-out.
	rigtest.Docker(t, h.engine, "rm", "--force", id)
	rigtest.Check(t, os.RemoveAll(h.ws.Path("builds", "worker-3-tc1", "source")))
	h.awaitShare(t, 0.86)
	in = awaitRecord(t, daemon, "the time-out", hasContained(incident.TimedOut))
	if len(in.Jobs) != 1 || !in.Jobs[0].Contained || run(t, daemon, "retry-list") != "hog" || h.state(t, h.agent.Name) != "running" {
		t.Errorf("got %+v", in)
	}
}

func TestAnUnlinkedFileInTmpIsPausedAndGoesOnAfterAKill(t *testing.T) {
	h := newAgentHost(t)
	rigtest.Check(t, h.boot.FillTo(0.7))
	daemon := rigtest.Daemon(t, h.options(""))
	id := h.startSandbox(t, "sleep", "infinity")
	rigtest.Docker(t, h.engine, "exec", "--detach", id, "sh", "-c", "exec 3>/tmp/f; rm /tmp/f; "+growing("/proc/$$/fd/3", 50, 12000))

	h.awaitState(t, id, "paused")
	daemon.Kill()
	rigtest.Check(t, h.boot.Unfill())
	rigtest.Check(t, daemon.Start(t.Context()))
	h.awaitState(t, id, "running")
	if in := awaitRecord(t, daemon, "the end of the pause", hasContained(incident.Resumed)); in.Contained[0].Place != incident.InLayer || in.JobCount > 0 {
		t.Errorf("got %+v", in)
	}
}

func TestASandboxBetweenCommandsIsNotPaused(t *testing.T) {
	h := newAgentHost(t)
	rigtest.Check(t, h.disk.FillTo(0.95))
	daemon := rigtest.Daemon(t, h.options(""))
	id := h.startSandbox(t, "sleep", "infinity")
	// The command ends, and leaves a writer behind.
	rigtest.Docker(t, h.engine, "exec", id, "sh", "-c", "("+growing("/opt/rustwide/target/big", 400, 28000)+") >/dev/null 2>&1 &")
	awaitStatus(t, daemon, "the writer to finish", func(s status.Status) bool {
		if s.Counts.Contained > 0 {
			t.Fatal("it was paused")
		}
		return slices.ContainsFunc(s.Jobs, func(j status.JobStatus) bool { return j.Target.Bytes > 27*gib })
	})
}

func TestAJobThatFillsADiskInOneCallLosesItsFilesAndNotTheHost(t *testing.T) {
	for _, file := range []string{"/opt/rustwide/target/big", "/tmp/big"} {
		t.Run(file, func(t *testing.T) {
			h := newAgentHost(t)
			daemon := h.startDaemon(t, h.options(""))
			id := h.startSandbox(t, "sh", "-c", fmt.Sprintf("exec 3>%s; /usr/bin/fallocate -l 1T %[1]s; sleep 600", file))
			awaitStatus(t, daemon, "the room to come back", func(s status.Status) bool {
				return len(s.Contain.Jobs) == 1 && s.Contain.Jobs[0].Emptied && s.Disks[0].UsedPercent+s.Disks[1].UsedPercent < 10 && s.Fence.Stage == ""
			})
			rigtest.Check(t, daemon.Restart(t.Context()))
			time.Sleep(4 * time.Second) // time enough to resume it
			if h.state(t, id) != "paused" || h.state(t, h.agent.Name) != "running" || h.suspended(t) {
				t.Errorf("the job is %s, and the agent %s", h.state(t, id), h.state(t, h.agent.Name))
			}
		})
	}
}
