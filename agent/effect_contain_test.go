package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/process"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/snapshot"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker"
	"github.com/crater-sidecar/crater-sidecar/internal/config"
	"github.com/crater-sidecar/crater-sidecar/internal/engine"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

const (
	buildArgs = "check --message-format=json"
	testArgs  = "test"
)

// sandboxHost is a daemon whose loop does not run, beside a real engine.
type sandboxHost struct {
	*daemon
	engine *rig.Engine
	ws     *rig.Workspace
	image  string
	slots  int
}

func newSandboxHost(t *testing.T) *sandboxHost {
	t.Helper()
	h := &sandboxHost{ws: rigtest.Workspace(t, nil), engine: rigtest.Engine(t, rig.EngineOptions{Dir: rigtest.Disk(t, rig.DiskOptions{Size: 256 * rig.MiB}).Dir})}
	h.image = rigtest.Pull(t, h.engine, rig.SandboxImage, 0).Pinned
	t.Setenv("RUNTIME_DIRECTORY", t.TempDir())
	cfg, err := config.Load(os.DevNull, config.Overrides{Syslog: config.None, Workspace: h.ws.Dir, StateDir: t.TempDir(), DockerHost: h.engine.Host, Containerd: config.None})
	rigtest.Check(t, err)
	opts := RunOptions{Log: slog.New(slog.DiscardHandler), Supervisor: unsupervised{}}
	h.daemon, err = start(t.Context(), readSecrets(cfg, opts), opts)
	rigtest.Check(t, err)
	t.Cleanup(func() {
		h.tasks.finish()
		h.close()
	})
	return h
}

// startSandbox starts a sandbox whose command idles after script. With read set, a docker client reads its output.
func (h *sandboxHost) startSandbox(t *testing.T, args, script string, read bool) (snapshot.Job, process.Container, *rig.Buffer) {
	t.Helper()
	h.slots++
	slot, output := rustwide.SlotsOf(fmt.Sprint("worker-", h.slots))[0], &rig.Buffer{}
	source, err := h.ws.PlantSource(string(slot))
	target := h.ws.Path(slot.Dir(), "target")
	script = "#!/bin/sh\n" + script + "\n: >/target/ready; while :; do sleep 600; done"
	rigtest.Check(t, errors.Join(err, os.MkdirAll(target, 0o755), os.WriteFile(filepath.Join(source, "cargo"), []byte(script), 0o755)))
	create := fmt.Sprintf("create --network none -v %s:/opt/rustwide/workdir -v %s:/target %s /opt/rustwide/workdir/cargo %s", source, target, h.image, args)
	id := rigtest.Docker(t, h.engine, strings.Fields(create)...)
	if client := h.engine.Command(t.Context(), "start", "-a", id); read {
		client.Stderr = output
		rigtest.Check(t, client.Start())
		t.Cleanup(func() { _ = client.Wait() }) // its context has killed it
	} else {
		rigtest.Docker(t, h.engine, "start", id)
	}
	var details engine.Details
	rigtest.Eventually(t, "the command", func() bool {
		details, _ = h.client.InspectContainer(t.Context(), id)
		return details.Running && rig.Exists(filepath.Join(target, "ready"))
	})
	return snapshot.Job{Sandbox: id, PID: details.PID, Slot: slot}, process.Container{ID: id, PID: details.PID}, output
}

func TestAJobIsKilledOnlyWhereCraterWillFileThatAsSpurious(t *testing.T) {
	h := newSandboxHost(t)
	kill := effect.EndJob{Line: "the line", Kill: true}
	for name, c := range map[string]struct {
		args, script            string
		end                     effect.EndJob
		unread, unpaused, noDoc bool
		wantTold, wantKilled    bool
	}{
		"a build":                       {args: buildArgs, end: kill, wantTold: true, wantKilled: true},
		"that the policy does not kill": {args: buildArgs, end: effect.EndJob{Line: "the line"}, wantTold: true},
		"that has become a test":        {args: testArgs, end: effect.EndJob{Kill: true, Arrived: true}},
		"that is no longer paused":      {args: buildArgs, end: kill, unpaused: true},
		"that nobody reads":             {args: buildArgs, end: kill, unread: true},
		"whose stderr is a file":        {args: buildArgs, script: "exec 2>/target/stderr", end: kill},
		"whose doc cannot be made":      {args: buildArgs, end: kill, noDoc: true, wantTold: true},
	} {
		t.Run(name, func(t *testing.T) {
			job, box, output := h.startSandbox(t, c.args, c.script, !c.unread)
			target := h.ws.Path(job.Slot.Dir(), "target")
			if !c.unpaused {
				rigtest.Docker(t, h.engine, "pause", box.ID)
			}
			if c.noDoc {
				rigtest.Check(t, os.RemoveAll(target))
			}
			result, _ := h.end(t.Context(), c.end, job, box)
			if c.wantTold {
				rigtest.Eventually(t, "the line", func() bool { return output.String() != "" })
			}
			inFile, _ := os.ReadFile(filepath.Join(target, "stderr"))
			if told := output.String()+string(inFile) != ""; told != c.wantTold || result.Killed != c.wantKilled || box.Alive() == c.wantKilled {
				t.Errorf("told: %t, alive: %t, %+v", told, box.Alive(), result)
			}
		})
	}
}

func TestASandboxIsPausedOnlyInTheCommandThatThePolicySaw(t *testing.T) {
	h := newSandboxHost(t)
	_, box, _ := h.startSandbox(t, testArgs, "", false)
	for _, kind := range []rustwide.Command{rustwide.Build, rustwide.Test} {
		tries := 0
		paused, err := box.PauseCommand(kind, func() error {
			rigtest.Eventually(t, "the command to stop", box.Suspended)
			if tries++; tries == 1 {
				return errors.New("unable to freeze")
			}
			return nil
		})
		if paused != (kind == rustwide.Test) || err != nil {
			t.Errorf("as a %s: paused is %t (%v)", kind, paused, err)
		}
		rigtest.Eventually(t, "the command to go on", func() bool { return !box.Suspended() })
	}
}

func TestAStepThatWaitsForTheLedgerIsCalledOffByTheBrake(t *testing.T) {
	h := newSandboxHost(t)
	var ran atomic.Bool
	h.onJob(effect.SuspendAgent{}, "", func(context.Context, snapshot.Job, process.Container) func() []effect.Effect {
		ran.Store(true)
		return func() []effect.Effect { return nil }
	})
	h.turnOnDryRun()
	h.commit(tracker.Changes{})
	if h.tasks.finish(); ran.Load() {
		t.Error("it ran")
	}
}
