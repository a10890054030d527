package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/describe"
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

// The arguments of crater's commands.
const (
	build   = "check --frozen --message-format=json"
	testRun = "test --frozen"
)

// job is a script that stands in for cargo, in a sandbox that is run as rustwide runs one.
type job struct {
	sandbox, slot string
	client        *exec.Cmd
	output        rig.Buffer
	// hadDoc reports that crater would have found target/doc to remove.
	hadDoc bool
}

// startJob runs a script in a sandbox of worker-N, which has the host's /usr.
func (h agentHost) startJob(t *testing.T, worker int, style rig.Sandbox, args, script string) *job {
	t.Helper()
	j := &job{slot: fmt.Sprintf("worker-%d-tc1", worker)}
	source, err := h.ws.PlantSource(j.slot)
	target := h.ws.Path("builds", j.slot, "target")
	rigtest.Check(t, errors.Join(err, os.MkdirAll(target, 0o755), os.WriteFile(filepath.Join(source, "cargo"), []byte("#!/bin/sh\n"+script), 0o755)))
	taken := fmt.Sprintf("worker-%d processing crate hog%[1]d-1.0.0", worker)
	rigtest.Check(t, h.agent.Log(strings.TrimSpace(rig.StreamLine(time.Now(), "INFO", "crater::runner::worker", taken))))
	create := []string{"create", "--network", "none", "-v", source + ":/opt/rustwide/workdir:ro", "-v", target + ":/opt/rustwide/target", "-v", "/usr:/usr:ro", h.image}
	command := strings.Fields("/opt/rustwide/workdir/cargo +stable " + args)
	if style == rig.SandboxDocker {
		j.sandbox = rigtest.Docker(t, h.engine, append(create, command...)...)
		j.client = h.engine.Command(t.Context(), "start", "-a", j.sandbox)
	} else {
		j.sandbox = rigtest.Docker(t, h.engine, "start", rigtest.Docker(t, h.engine, append(create, "sleep", "infinity")...))
		j.client = h.engine.Command(t.Context(), append([]string{"exec", j.sandbox}, command...)...)
	}
	j.client.Stderr = &j.output
	rigtest.Check(t, j.client.Start())
	t.Cleanup(func() { _ = j.client.Wait() }) // its context has killed it
	return j
}

// finish waits for the command, and then clears up as rustwide does.
func (h agentHost) finish(t *testing.T, j *job) (exitCode int) {
	t.Helper()
	timeout := time.AfterFunc(90*time.Second, func() { _ = j.client.Process.Kill() })
	defer timeout.Stop()
	_ = j.client.Wait() // the code says it all
	j.hadDoc = rig.Exists(h.ws.Path("builds", j.slot, "target", "doc"))
	rigtest.Docker(t, h.engine, "rm", "--force", j.sandbox)
	rigtest.Check(t, os.RemoveAll(h.ws.Path("builds", j.slot, "source")))
	return j.client.ProcessState.ExitCode()
}

func (h agentHost) wantEnded(t *testing.T, j *job) {
	t.Helper()
	if code := h.finish(t, j); code != 137 || !j.hadDoc {
		t.Errorf("its exit code is %d; it had a doc: %t", code, j.hadDoc)
	}
	wantText(t, j.output.String(), "crater-sidecar: no space left on device", "this job wrote ")
}

func (h agentHost) wantInService(t *testing.T, daemon *rig.Sidecar) {
	t.Helper()
	awaitStatus(t, daemon, "the agent to run", fenceIs(""))
	if slices.ContainsFunc(incidents(t, daemon), isFence) || h.state(t, h.agent.Name) != "running" || h.suspended(t) {
		t.Errorf("the agent is %s", h.state(t, h.agent.Name))
	}
}

// leave fills a disk with somebody else's data, until root can write only so much.
func leave(t *testing.T, disk *rig.Disk, room int64) {
	t.Helper()
	rigtest.Check(t, disk.Grow(disk.RootRoom(rigtest.Usage(t, disk))-room))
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

var styles = map[string]rig.Sandbox{"create": rig.SandboxDocker, "exec": rig.SandboxDockerExec}

func TestARunawayBuildIsToldKilledAndFreed(t *testing.T) {
	for name, style := range styles {
		t.Run(name, func(t *testing.T) {
			h := newAgentHost(t)
			leave(t, h.disk, 20*gib)
			daemon := rigtest.Daemon(t, h.options(""))
			h.wantEnded(t, h.startJob(t, 3, style, build, growing("/opt/rustwide/target/big", 200, 1e6)))

			in := awaitRecord(t, daemon, "the job", hasContained(incident.Ended))
			wantText(t, describe.Text(in), "Ended hog3-1.0.0 on worker-3, which wrote ", " GiB to its target at ")
			if len(in.Jobs) != 1 || !in.Jobs[0].Contained || in.Cause != incident.DiskPressure || run(t, daemon, "retry-list") != "hog3" {
				t.Errorf("got %+v", in)
			}
			rigtest.Eventually(t, "its space", func() bool { return h.disk.RootRoom(rigtest.Usage(t, h.disk)) > 19*gib })
			h.wantInService(t, daemon)
		})
	}
}

func TestABuildThatFillsADiskInOneCallIsEndedHoweverItHoldsTheSpace(t *testing.T) {
	const take = "/usr/bin/fallocate -l 1T"
	for name, c := range map[string]struct {
		style  rig.Sandbox
		script string
	}{
		"in its target":         {rig.SandboxDocker, take + " /opt/rustwide/target/big"},
		"in /tmp":               {rig.SandboxDocker, take + " /tmp/big"},
		"with no name":          {rig.SandboxDockerExec, "exec 3>/tmp/f; rm /tmp/f; " + take + " /proc/$$/fd/3"},
		"open only for reading": {rig.SandboxDockerExec, "cd /opt/rustwide/target; : >f; exec 3<f; rm f; " + take + " /proc/$$/fd/3"},
	} {
		t.Run(name, func(t *testing.T) {
			h := newAgentHost(t)
			daemon := h.startDaemon(t, h.options(""))
			h.wantEnded(t, h.startJob(t, 3, c.style, build, c.script+"; sleep 600"))
			awaitStatus(t, daemon, "the room to come back", func(s status.Status) bool { return s.Disks[0].UsedPercent+s.Disks[1].UsedPercent < 10 })
			h.wantInService(t, daemon)
		})
	}
}

func TestATestIsToldEmptiedAndLeftPausedAcrossAKill(t *testing.T) {
	h := newAgentHost(t)
	leave(t, h.boot, 2*gib)
	daemon := rigtest.Daemon(t, h.options(""))
	j := h.startJob(t, 3, rig.SandboxDockerExec, testRun, "exec 3>/tmp/f; rm /tmp/f; "+growing("/proc/$$/fd/3", 20, 1e6))
	awaitRecord(t, daemon, "the job", func(in incident.Incident) bool { return len(in.Contained) == 1 && in.Contained[0].Emptied })
	wantText(t, run(t, daemon, "status"), "PAUSED hog3-1.0.0 on worker-3")

	daemon.Kill()
	rigtest.Check(t, h.boot.Unfill())
	doctor, _ := daemon.Command(t.Context(), "doctor").Output() // it finds a fault
	wantText(t, string(doctor), "the job in worker-3-tc1 is paused, and the daemon is not running")
	rigtest.Check(t, daemon.Start(t.Context()))
	time.Sleep(4 * time.Second) // time enough to resume it
	if lines := strings.Count(j.output.String(), "no space left on device"); h.state(t, j.sandbox) != "paused" || lines != 1 || rigtest.Usage(t, h.boot).Share() > 0.03 {
		t.Errorf("it is %s, and was told %d times", h.state(t, j.sandbox), lines)
	}
	rigtest.Check(t, j.client.Process.Kill()) // as rustwide does at its time-out
	h.finish(t, j)
	if in := awaitRecord(t, daemon, "the time-out", hasContained(incident.TimedOut)); len(in.Jobs) != 1 || run(t, daemon, "retry-list") != "hog3" {
		t.Errorf("got %+v", in)
	}
}

func TestABuildWhoseLineReachesNobodyIsNotKilled(t *testing.T) {
	h := newAgentHost(t)
	leave(t, h.boot, 2*gib)
	daemon := rigtest.Daemon(t, h.options(""))
	j := h.startJob(t, 3, rig.SandboxDocker, build, "sleep 1; "+growing("/tmp/f", 20, 1e6))
	h.awaitState(t, j.sandbox, "running")
	rigtest.Check(t, j.client.Process.Signal(syscall.SIGSTOP))
	awaitRecord(t, daemon, "the job", func(in incident.Incident) bool { return len(in.Contained) == 1 && in.Contained[0].Emptied })
	if state := h.state(t, j.sandbox); state != "paused" {
		t.Errorf("it is %s", state)
	}
}

func TestJobsThatFitAreNotTouched(t *testing.T) {
	for name, c := range map[string]struct {
		room   int64
		script string
	}{
		"6 GiB in one call": {15 * gib, "/usr/bin/fallocate -l 6G /tmp/f; sleep 3"},
		"1.1 GiB of 3":      {3 * gib, "for i in 1 2 3 4 5 6 7 8 9 10 11; do /usr/bin/fallocate -l 102M /tmp/$i; sleep 0.3; done"},
	} {
		t.Run(name, func(t *testing.T) {
			h := newAgentHost(t)
			leave(t, h.boot, c.room)
			daemon := rigtest.Daemon(t, h.options(""))
			for worker := range 2 {
				if code := h.finish(t, h.startJob(t, worker, rig.SandboxDocker, build, c.script)); code != 0 {
					t.Errorf("its exit code is %d", code)
				}
			}
			if out := daemon.Output(); strings.Contains(out, "stopping a job") || strings.Contains(out, "suspending") {
				t.Errorf("the daemon acted:\n%s", out)
			}
		})
	}
}

func TestABuildThatWentOnAndThenTimedOutIsOnTheRetryList(t *testing.T) {
	for name, style := range styles {
		t.Run(name, func(t *testing.T) {
			h := newAgentHost(t)
			daemon := h.startDaemon(t, h.options(""))
			j := h.startJob(t, 3, style, build, "/usr/bin/fallocate -l 400M /tmp/f; sleep 600")
			awaitStatus(t, daemon, "the job", func(s status.Status) bool { return len(s.Jobs) == 1 && s.Jobs[0].Layer.Bytes > 0 })
			leave(t, h.boot, 20*rig.MiB)
			h.awaitState(t, j.sandbox, "paused")
			rigtest.Check(t, h.boot.Unfill())
			awaitRecord(t, daemon, "the job to go on", hasContained(incident.Resumed))

			rigtest.Check(t, j.client.Process.Kill())
			h.finish(t, j)
			awaitRecord(t, daemon, "the job", func(in incident.Incident) bool {
				return len(in.Jobs) == 1 && in.Jobs[0].Contained && in.Jobs[0].Cause == "timeout"
			})
			wantText(t, run(t, daemon, "retry-list"), "hog3")
		})
	}
}

func TestASandboxBetweenCommandsIsNotPaused(t *testing.T) {
	h := newAgentHost(t)
	leave(t, h.disk, 12*gib)
	daemon := rigtest.Daemon(t, h.options(""))
	// The command ends, and leaves a writer behind.
	h.startJob(t, 3, rig.SandboxDockerExec, build, "("+growing("/opt/rustwide/target/big", 400, 10000)+") >/dev/null 2>&1 &")
	awaitStatus(t, daemon, "the writer to finish", func(s status.Status) bool {
		if s.Counts.Contained > 0 {
			t.Fatal("it was paused")
		}
		return slices.ContainsFunc(s.Jobs, func(j status.JobStatus) bool { return j.Target.Bytes > 9*gib })
	})
}

func TestADryRunReportsARunawayAndForeseesNoFence(t *testing.T) {
	h := newAgentHost(t)
	leave(t, h.boot, 3*gib)
	daemon := rigtest.Daemon(t, h.options("dry_run = true\n"))
	j := h.startJob(t, 3, rig.SandboxDocker, build, growing("/tmp/f", 30, 1e6)+" 2>/dev/null")
	awaitStatus(t, daemon, "a full disk", func(s status.Status) bool { return s.Disks[1].Writable().Full() })
	for began := time.Now(); time.Since(began) < 13*time.Second; { // a fence takes 10 s
		awaitStatus(t, daemon, "the verdict", func(s status.Status) bool {
			if s.Fence.Stage != "" {
				t.Fatalf("got %+v", s.Fence)
			}
			return len(s.Contain.Jobs) == 1 && s.Contain.Jobs[0].State == incident.WouldPause && s.Contain.Jobs[0].GivenUp
		})
	}
	if h.state(t, j.sandbox) != "running" || j.output.String() != "" {
		t.Errorf("it is %s, and printed %q", h.state(t, j.sandbox), j.output.String())
	}
}

func TestAStopOfTheDaemonLetsAWaitingBuildGoOn(t *testing.T) {
	h := newAgentHost(t)
	daemon := h.startDaemon(t, h.options(""))
	j := h.startJob(t, 3, rig.SandboxDocker, build, "/usr/bin/fallocate -l 400M /tmp/f; sleep 600")
	awaitStatus(t, daemon, "the job", func(s status.Status) bool { return len(s.Jobs) == 1 && s.Jobs[0].Layer.Bytes > 0 })
	leave(t, h.boot, 20*rig.MiB)
	awaitRecord(t, daemon, "the pause", hasContained(incident.Paused))
	rigtest.Check(t, daemon.Stop())
	if state := h.state(t, j.sandbox); state != "running" || h.suspended(t) {
		t.Errorf("the job is %s, or the agent suspended", state)
	}
}

func TestADeletedFileOfSomebodyElsesContainerFencesTheHost(t *testing.T) {
	h := newAgentHost(t)
	daemon := h.startDaemon(t, h.options(""))
	rigtest.Docker(t, h.engine, "run", "--detach", "--name", "other", "--network", "none", "-v", "/usr:/usr:ro", "-v", h.boot.Dir+":/data", h.image,
		"sh", "-c", "exec 3>/data/f; rm /data/f; while :; do /usr/bin/fallocate -l 1T /proc/$$/fd/3; sleep 1; done 2>/dev/null")
	awaitStatus(t, daemon, "the fence", fenceIs(incident.Fenced))
}
