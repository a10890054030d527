package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
)

func isFence(in incident.Incident) bool { return in.Fence.Stage != "" }

func fenceIs(stage incident.FenceStage) func(status.Status) bool {
	return func(s status.Status) bool { return s.Fence.Stage == stage }
}

func (h agentHost) startDaemon(t *testing.T, o rig.SidecarOptions) *rig.Sidecar {
	t.Helper()
	daemon := rigtest.Daemon(t, o)
	awaitStatus(t, daemon, "the agent", func(s status.Status) bool { return s.Fence.AgentFound })
	awaitReserves(t, daemon)
	return daemon
}

// suspended reports a stopped process in the agent's container.
func (h agentHost) suspended(t *testing.T) bool {
	t.Helper()
	return strings.Contains(rigtest.Docker(t, h.engine, "exec", h.agent.Name, "sh", "-c", "cat /proc/[0-9]*/status 2>&1; true"), "(stopped)")
}

func TestADeadWorkspaceIsAlertedAndThenFenced(t *testing.T) {
	h := newAgentHost(t, "--init", "--rm")
	daemon := h.startDaemon(t, h.options(""))
	h.hook.SetDelay(time.Second)
	rigtest.Check(t, h.disk.Abort())

	in := awaitAlert(t, h.hook, "the fence", isFence)
	if in.Fence.Stage != incident.Stopping || in.Cause != "host-fault" || in.Severity != incident.Critical {
		t.Errorf("the first word is %+v", in)
	}
	h.awaitState(t, h.agent.Name, "gone")
	awaitStatus(t, daemon, "the fence", func(s status.Status) bool { return s.Fence.Stage == incident.Fenced && s.Counts.Fences == 1 })
	wantText(t, run(t, daemon, "status"), "cannot be written (read-only)", "FENCED")
	doctor, _ := daemon.Command(t.Context(), "doctor").Output()
	wantText(t, string(doctor), "is read-only", "the agent was stopped")
	if _, err := daemon.Run(t.Context(), "unfence"); err == nil || !strings.Contains(err.Error(), "read-only") {
		t.Errorf("unfence: %v", err)
	}
}

func TestAFullBootDiskIsFencedAndTheAgentComesBack(t *testing.T) {
	h := newAgentHost(t, "--restart", "unless-stopped")
	daemon := h.startDaemon(t, h.options(""))
	h.hook.SetDown(true)
	rigtest.Check(t, h.boot.Grow(40*gib))
	awaitStatus(t, daemon, "the fence", fenceIs(incident.Fenced))
	h.awaitState(t, h.agent.Name, "exited")
	if _, err := daemon.Run(t.Context(), "unfence"); err == nil {
		t.Error("unfence started an agent on a full disk")
	}

	h.hook.SetDown(false)
	rigtest.Check(t, h.boot.Unfill())
	wantText(t, run(t, daemon, "unfence"), "Started the container")
	awaitStatus(t, daemon, "the end of the fence", fenceIs(""))
	if awaitAlert(t, h.hook, "the end of the incident", func(in incident.Incident) bool { return resolved(in) && isFence(in) }); h.state(t, h.agent.Name) != "running" {
		t.Error("the agent does not run")
	}
}

func TestAKillOfTheDaemonLeavesNoAgentSuspended(t *testing.T) {
	h := newAgentHost(t, "--init")
	o := h.options("")
	o.StateDir = ""
	daemon := h.startDaemon(t, o)
	rigtest.Check(t, h.boot.Grow(40*gib))
	awaitStatus(t, daemon, "the suspension", fenceIs(incident.Suspended))
	daemon.Kill()
	rigtest.Check(t, h.boot.Unfill())
	if !h.suspended(t) {
		t.Fatal("the agent is not suspended")
	}
	rigtest.Check(t, daemon.Start(t.Context()))
	rigtest.Eventually(t, "the agent to go on", func() bool { return !h.suspended(t) })
}

func TestAStopThatWasCutOffIsFinishedWithoutTheEngine(t *testing.T) {
	h := newAgentHost(t)
	pid := rigtest.Docker(t, h.engine, "inspect", "--format", "{{.State.Pid}}", h.agent.Name)
	daemon := h.startDaemon(t, h.options(""))
	h.hook.SetDelay(time.Minute)
	rigtest.Check(t, h.disk.Abort())
	rigtest.Eventually(t, "the record", func() bool { return strings.Contains(run(t, daemon, "incidents", "--json"), `"stopping"`) })
	daemon.Kill()
	rigtest.Check(t, h.engine.Freeze())
	defer func() { rigtest.Check(t, h.engine.Thaw()) }()
	rigtest.Check(t, daemon.Start(t.Context()))
	rigtest.Eventually(t, "the agent to end", func() bool { return !rig.Exists("/proc/" + pid) })
}

func TestLogsAnUpdateAndAnOutageCauseNoStep(t *testing.T) {
	h := newAgentHost(t)
	daemon := h.startDaemon(t, h.options(""))
	for i := range 50 {
		for _, text := range []string{
			fmt.Sprintf("worker-0 processing crate liar-1.0.%d", i), "[stderr] " + noSpace,
			"[stderr] Read-only file system (os error 30)", "[stderr] Error response from daemon: no space left on device",
		} {
			rigtest.Check(t, h.agent.Log(strings.TrimSpace(rig.StreamLine(time.Now(), "INFO", "rustwide::cmd", text))))
		}
	}
	rigtest.Check(t, h.agent.Replace(t.Context(), rig.AgentImage))
	rigtest.Check(t, h.engine.Freeze())
	awaitStatus(t, daemon, "the outage", func(s status.Status) bool { return s.Engines[0].State == "hung" })
	rigtest.Check(t, h.engine.Thaw())
	awaitStatus(t, daemon, "its end", func(s status.Status) bool { return s.Engines[0].State == "ok" && s.Fence.AgentFound })
	if strings.Contains(daemon.Output(), "new jobs would fail") || h.suspended(t) {
		t.Errorf("the daemon acted:\n%s", daemon.Output())
	}
}

func TestUnfenceRestartsTheUnitOfAnAgentThatIsGone(t *testing.T) {
	h := newAgentHost(t)
	rigtest.Docker(t, h.engine, "rm", "--force", h.agent.Name)
	bin := t.TempDir()
	rigtest.Check(t, os.WriteFile(filepath.Join(bin, "systemctl"), []byte("#!/bin/sh\necho \"$@\" >\"$0.args\"\n"), 0o755))
	o := h.options("")
	o.Env = []string{"PATH=" + bin}
	wantText(t, run(t, rigtest.Sidecar(t, o), "unfence"), "Restarted the unit crater-agent")
	if args, _ := os.ReadFile(filepath.Join(bin, "systemctl.args")); string(args) != "restart -- crater-agent\n" {
		t.Errorf("got %q", args)
	}
}

func TestNewJobsWaitWhileTheAgentsContainerdIsDown(t *testing.T) {
	h := newAgentHost(t)
	daemon := h.startDaemon(t, h.options(""))
	h.engine.StopContainerd()
	awaitStatus(t, daemon, "the hold", func(s status.Status) bool { return s.Hold.On })
	rigtest.Check(t, h.engine.StartContainerd(t.Context()))
	awaitStatus(t, daemon, "its end", func(s status.Status) bool { return !s.Hold.On && s.Counts.Fences == 0 })
}

func TestTheBrakeCallsOffAStop(t *testing.T) {
	h := newAgentHost(t)
	daemon := h.startDaemon(t, h.options(""))
	rigtest.Check(t, os.WriteFile(daemon.ConfigPath, []byte("dry_run = true\n"), 0o600))
	h.hook.SetDelay(time.Minute) // the stop waits 3 s for its alert
	rigtest.Check(t, h.disk.Abort())
	rigtest.Eventually(t, "the stop to begin", func() bool { return strings.Contains(daemon.Output(), "agent=stopping") })
	rigtest.Check(t, daemon.Signal(syscall.SIGHUP))
	awaitStatus(t, daemon, "the dry run's verdict", fenceIs(incident.WouldFence))
	if h.state(t, h.agent.Name) != "running" || h.suspended(t) {
		t.Errorf("the agent is %s", h.state(t, h.agent.Name))
	}
}
