package rig_test

import (
	"context"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

func TestEngine(t *testing.T) {
	disk := rigtest.Disk(t, rig.DiskOptions{})
	e := rigtest.Engine(t, rig.EngineOptions{Dir: disk.Dir})
	ctx := t.Context()

	old := rigtest.Pull(t, e, rig.SandboxImage, rig.MiB)
	rigtest.Pull(t, e, rig.SandboxImage, rig.MiB)
	names := rigtest.Docker(t, e, "inspect", "--format", "{{.RepoTags}} {{.RepoDigests}}", old.ID)
	if want := "[] [" + old.Pinned + "]"; names != want {
		t.Errorf("names of a superseded image = %s, want %s", names, want)
	}
	if hub := rigtest.Pull(t, e, "rustops/crates-build-env", 0); !e.HasImage(ctx, hub.Pinned) {
		t.Errorf("%s is missing", hub.Pinned)
	}
	if imported := rigtest.Import(t, e, "stranger:1", rig.MiB); !e.HasImage(ctx, imported.ID) {
		t.Errorf("%s is missing", imported.ID)
	}

	rigtest.Check(t, e.Freeze())
	short, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
	defer cancel()
	if _, err := e.Docker(short, "ps"); err == nil {
		t.Error("a frozen engine answered")
	}
	rigtest.Check(t, e.Thaw())
	rigtest.Check(t, e.Restart(ctx))

	agent := rigtest.Agent(t, e, rig.AgentOptions{Workspace: t.TempDir()})
	first := agent.ID()
	rigtest.Check(t, agent.Replace(ctx, rig.AgentImage))
	if agent.ID() == first {
		t.Error("Replace kept the container")
	}
	rigtest.Check(t, agent.Log("hello"))
	rigtest.Eventually(t, "the line in the log", func() bool {
		log, _ := os.ReadFile(agent.LogPath())
		return strings.Contains(string(log), "hello")
	})

	pid := rigtest.Docker(t, e, "inspect", "--format", "{{.State.Pid}}", agent.Name)
	rigtest.Check(t, disk.Fill())
	rigtest.Check(t, e.Close())
	rigtest.Eventually(t, "the agent to end", func() bool {
		cmdline, _ := os.ReadFile("/proc/" + pid + "/cmdline")
		return len(cmdline) == 0
	})
	mounts, err := os.ReadFile("/proc/mounts")
	rigtest.Check(t, err)
	if strings.Contains(string(mounts), e.DockerRoot) {
		t.Errorf("mounts are left:\n%s", mounts)
	}
}
