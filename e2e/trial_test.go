package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
)

// workingHost has a worker that takes crates through rustup, and logs as crater does.
type workingHost struct {
	agentHost
	upstream *rig.Upstream
	worker   *rig.Worker
	daemon   *rig.Sidecar
	crates   int
}

func newWorkingHost(t *testing.T, style rig.Sandbox, config string) *workingHost {
	h := &workingHost{agentHost: newAgentHost(t), upstream: rigtest.Upstream(t)}
	rigtest.Check(t, h.ws.InstallToolchains())
	h.daemon = h.startDaemon(t, h.options(config))
	h.worker = rigtest.Worker(t, rig.WorkerOptions{
		Workspace: h.ws, Upstream: h.upstream, Mode: rig.ModeCheck, Sandbox: style, Engine: h.engine, Image: h.image, Stream: h.agent, LikeCrater: true,
	})
	for _, result := range h.process(t, rig.NoFlaw) {
		rigtest.Check(t, result.Err())
	}
	awaitStatus(t, h.daemon, "a trial of both toolchains", func(s status.Status) bool {
		return s.LastTrial.Outcome == incident.TrialPassed && len(s.LastTrial.Toolchains) == 2
	})
	return h
}

func (h *workingHost) process(t *testing.T, flaw rig.Flaw) [2]rig.Result {
	h.crates++
	return h.worker.Process(t.Context(), rigtest.Crate(t, h.upstream, rig.Package{Name: fmt.Sprint("crate", h.crates), Flaw: flaw}))
}

func TestAHostThatLostItsCargoIsFencedAndComesBack(t *testing.T) {
	h := newWorkingHost(t, rig.SandboxDocker, "")
	rigtest.Check(t, os.Remove(h.ws.ToolchainDir(2)+"/bin/cargo"))
	for range 3 {
		h.process(t, rig.NoFlaw)
	}
	in := awaitAlert(t, h.hook, "the fence", isFence)
	wantText(t, in.Summary+in.Reason+in.Next, "could not start a toolchain", "bin/cargo is missing", "the toolchain's folder")
	h.awaitState(t, h.agent.Name, "exited")
	if got := run(t, h.daemon, "retry-list"); got != "crate2\ncrate3\ncrate4" {
		t.Errorf("the retry list is %q", got)
	}
	doctor, _ := h.daemon.Command(t.Context(), "doctor").Output()
	wantText(t, string(doctor), "trial job", "bin/cargo is missing")
	if _, err := h.daemon.Run(t.Context(), "unfence"); err == nil || !strings.Contains(err.Error(), "bin/cargo is missing") {
		t.Errorf("unfence: %v", err)
	}
	rigtest.Check(t, os.RemoveAll(h.ws.ToolchainDir(2)))
	wantText(t, run(t, h.daemon, "unfence"), "Started the container")
	awaitStatus(t, h.daemon, "the end of the fence", fenceIs(""))
}

// The agent logs nothing of a crate that it cannot download.
func TestADryRunListsTheCratesThatCouldNotBeDownloaded(t *testing.T) {
	rigtest.Need(t, "chattr")
	h := newWorkingHost(t, rig.SandboxDockerExec, "[fence]\nenabled = false\n[hold]\nenabled = false")
	rigtest.Check(t, exec.Command("chattr", "+i", h.ws.Path("cache/cratesio-sources")).Run())
	for range 5 {
		h.process(t, rig.NoFlaw)
	}
	in := awaitAlert(t, h.hook, "the verdict", isFence)
	if in.Fence.Stage != incident.WouldFence || in.Trial.Step != incident.StepWorkspace || h.suspended(t) {
		t.Errorf("got %+v", in)
	}
	rigtest.Eventually(t, "the retry list", func() bool { return run(t, h.daemon, "retry-list") == "crate2\ncrate3\ncrate4\ncrate5" })
}

func TestBrokenCratesStartATrialAndNothingElse(t *testing.T) {
	h := newWorkingHost(t, rig.SandboxDockerExec, "")
	before := decode[status.Status](t, []byte(run(t, h.daemon, "status", "--json"))).Counts.Trials[incident.TrialPassed]
	for _, flaw := range []rig.Flaw{rig.CompileError, rig.BadManifest, rig.CompileError} {
		h.process(t, flaw)
	}
	awaitStatus(t, h.daemon, "another trial", func(s status.Status) bool { return s.Counts.Trials[incident.TrialPassed] > before })
	if h.wantInService(t, h.daemon); len(incidents(t, h.daemon)) > 0 || rig.Exists(h.ws.Path(".crater-sidecar-trial")) {
		t.Errorf("there are incidents or leftovers: %+v", incidents(t, h.daemon))
	}
}

func TestASandboxThatOutlivesItsAgentIsEndedOnAHealthyDisk(t *testing.T) {
	h := newAgentHost(t)
	daemon := h.startDaemon(t, h.options(""))
	isRunning := func(j *job) {
		h.awaitState(t, j.sandbox, "running")
		awaitStatus(t, daemon, "the job", func(s status.Status) bool {
			return slices.ContainsFunc(s.Jobs, func(seen status.JobStatus) bool { return seen.Sandbox == j.sandbox })
		})
	}
	orphan := h.startJob(t, 0, rig.SandboxDocker, build, "sleep 600")
	isRunning(orphan)
	rigtest.Check(t, h.agent.Replace(t.Context(), rig.AgentImage))
	live, unread := h.startJob(t, 1, rig.SandboxDocker, build, "sleep 600"), h.startJob(t, 2, rig.SandboxDocker, build, "sleep 600")
	h.awaitState(t, orphan.sandbox, "gone")
	isRunning(live)
	isRunning(unread)

	// With no agent at all, one that a docker client still reads is somebody's job.
	rigtest.Check(t, unread.client.Process.Kill())
	rigtest.Docker(t, h.engine, "rm", "--force", h.agent.Name)
	h.awaitState(t, unread.sandbox, "gone")
	if time.Sleep(time.Second); h.state(t, live.sandbox) != "running" {
		t.Error("a sandbox that was being read has gone")
	}
}

func TestASyslogThatFillsTheBootDiskIsFreed(t *testing.T) {
	h := newAgentHost(t)
	o := h.options("")
	o.Syslog = h.boot.Path("syslog")
	log := rigtest.Syslog(t, o.Syslog, false)
	line := strings.TrimSpace(rig.StreamLine(time.Now(), "INFO", "rustwide::cmd", "[stdout] "+strings.Repeat("test output ", 500)))
	rigtest.Check(t, log.Send("sshd[3]", "the first"))
	for range 4000 {
		rigtest.Check(t, log.Send("docker[812]", line))
	}
	rigtest.Check(t, log.Send("sshd[3]", "the last"))
	content := func() string {
		text, _ := os.ReadFile(o.Syslog)
		return string(text)
	}
	rigtest.Eventually(t, "the last line", func() bool { return strings.Contains(content(), "the last") })
	daemon := h.startDaemon(t, o)
	doctor, _ := daemon.Command(t.Context(), "doctor").Output()
	wantText(t, string(doctor), "gets a copy of the agent's output", "StandardOutput=null")

	rigtest.Check(t, h.boot.FillTo(0.85))
	awaitRecord(t, daemon, "the trim", func(in incident.Incident) bool { return incident.Did(in, incident.Syslog) })
	if wantText(t, content(), "sshd[3]: the first\n", "sshd[3]: the last\n"); strings.Contains(content(), "test output") {
		t.Error("the agent's lines are still there")
	}
}

func TestALayerThatAKilledEngineLeftIsNamedAndStays(t *testing.T) {
	h := newAgentHost(t)
	layer := h.engine.DockerRoot + "/overlay2/" + strings.Repeat("ab", 32)
	rigtest.Check(t, errors.Join(os.MkdirAll(layer+"/diff", 0o755), exec.Command("fallocate", "-l", "25G", layer+"/diff/payload").Run()))
	daemon := rigtest.Daemon(t, h.options(""))
	in := awaitRecord(t, daemon, "the largest things", func(in incident.Incident) bool { return in.Stuck })
	if top := in.Largest[0]; top.Path != layer || !strings.Contains(top.What, "no image or container has") || len(in.Largest) > 2 || !rig.Exists(layer+"/diff/payload") {
		t.Errorf("got %+v", in.Largest)
	}
}
