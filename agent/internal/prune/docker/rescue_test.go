package docker

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	leases "github.com/containerd/containerd/api/services/leases/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

func TestFullOfImages(t *testing.T) {
	h := newHost(t, rig.EngineOptions{})
	pulled := h.pull(rig.SandboxImage, 12*rig.MiB)
	tagged := h.pull(rig.SandboxImage+":old", 12*rig.MiB)
	h.docker("tag", tagged.Name, rig.SandboxImage+":older")
	current := h.pull(rig.SandboxImage, 0)
	h.agent()

	o := h.run(h.pruner(nil), h.fill(4*rig.MiB))
	if o.count(incident.Reserve) != 1 || o.count(incident.Image) != 2 || len(o.actions) != 3 {
		t.Error("want the reserve given back and two images removed")
	}
	h.wantImages(false, map[string]rig.Image{"pulled": pulled, "twice tagged": tagged})
	h.wantImages(true, map[string]rig.Image{"current": current})
	h.wantRescued(24 * rig.MiB)
}

func TestFullOfImagesWithNoReserve(t *testing.T) {
	h := newHost(t, rig.EngineOptions{})
	old := h.pull(rig.SandboxImage+":old", 12*rig.MiB)
	h.pull(rig.SandboxImage, 0)

	h.run(h.pruner(nil), h.fill(0))
	h.wantImages(false, map[string]rig.Image{"old": old})
	h.wantRescued(12 * rig.MiB)
}

func TestContainerdsDatabaseCanWriteAgain(t *testing.T) {
	h := newHost(t, rig.EngineOptions{})
	h.pull(rig.SandboxImage, 12*rig.MiB)
	h.pull(rig.SandboxImage, 0)
	containerd, err := probes.NewContainerd(h.Containerd)
	rigtest.Check(t, err)
	conn, err := grpc.NewClient("unix://"+h.Containerd, grpc.WithTransportCredentials(insecure.NewCredentials()))
	rigtest.Check(t, err)
	defer conn.Close()

	pass := h.fill(4 * rig.MiB)
	others := metadata.AppendToOutgoingContext(t.Context(), "containerd-namespace", "others")
	rigtest.Eventually(t, "the database's free pages to run out", func() bool {
		for range 50 {
			_, _ = leases.NewLeasesClient(conn).Create(others, &leases.CreateRequest{Labels: map[string]string{"pad": strings.Repeat("x", 500)}})
		}
		return strings.Contains(containerd.Write.Sample(t.Context()).Error, "meta.db: no space left on device")
	})
	h.run(h.pruner(nil), pass)
	if r := containerd.Write.Sample(t.Context()); !r.OK() {
		t.Errorf("after the prune: %s", r.Error)
	}
	h.wantRescued(12 * rig.MiB)
}

func TestFullOfTheAgentsLog(t *testing.T) {
	h := newHost(t, rig.EngineOptions{})
	h.opts.TailDir = h.disk.Path("state", "tails")
	h.pull(rig.SandboxImage, 0)
	agent := h.agent()
	h.chatter(agent, 16*rig.MiB)

	pass := h.fill(0)
	rigtest.Check(t, agent.Chatter(256*rig.KiB)) // more than a pipe holds, so some has met the full disk
	o := h.run(h.pruner(nil), pass)
	if o.count(incident.ContainerLog) != 1 || o.actions[0].Bytes < 15*rig.MiB {
		t.Error("want the log trimmed")
	}
	h.wantRescued(15 * rig.MiB)
	if tails := readTails(t, h.opts.TailDir); len(tails) != 1 || !strings.Contains(tails[0], "the last line") {
		t.Errorf("%d tails on the disk that was full, want one with the last line", len(tails))
	}
	rigtest.Eventually(t, "the engine to log again", func() bool {
		log, _ := os.ReadFile(agent.LogPath())
		return agent.Log("after the rescue") == nil && strings.Contains(string(log), "after the rescue")
	})
}

func TestFullOfLeakedSandboxes(t *testing.T) {
	h := newHost(t, rig.EngineOptions{})
	h.pull(rig.SandboxImage, 0)
	agent := h.agent()
	orphan := h.start("worker-0-tc0", rig.SandboxImage)
	h.docker("exec", orphan, "dd", "if=/dev/zero", "of=/tmp/junk", "bs=1M", "count=12")
	rigtest.Check(t, agent.Replace(t.Context(), rig.AgentImage))
	stopped := h.create("worker-1-tc0", rig.SandboxImage, "dd", "if=/dev/zero", "of=/tmp/junk", "bs=1M", "count=12")
	h.docker("start", "--attach", stopped)
	live := h.start("worker-2-tc0", rig.SandboxImage)

	h.run(h.later(time.Minute), h.fill(4*rig.MiB))
	h.wantContainers(false, map[string]string{"orphan": orphan, "stopped": stopped})
	h.wantContainers(true, map[string]string{"live": live, "agent": agent.ID()})
	h.wantRescued(24 * rig.MiB)
}

func TestOnlyTheFullFilesystemIsFreed(t *testing.T) {
	h := newHost(t, rig.EngineOptions{})
	h.pull(rig.SandboxImage, 0)
	h.pull(rig.SandboxImage, 0)
	h.create("worker-0-tc0", rig.SandboxImage, "true")
	h.chatter(h.agent(), 4*rig.MiB)
	p := h.later(time.Minute)

	if o := h.run(p, &prune.Pass{Path: h.opts.Workspace, All: true}); len(o.actions) > 0 {
		t.Error("a pass over the workspace's disk touched Docker's")
	}
	if usage := p.Explain(t.Context(), h.opts.Workspace); len(usage) > 0 {
		t.Errorf("the workspace's disk is said to hold %+v", usage)
	}

	// A dry run and the real one after it must agree.
	reserve := prune.ReserveIn(h.DockerRoot)
	rigtest.Check(t, reserve.Make(rig.MiB))
	rigtest.Check(t, h.disk.Fill())
	dry := h.run(p, &prune.Pass{All: true, DryRun: true, Reserves: []prune.Reserve{reserve}})
	if tails, _ := os.ReadDir(h.opts.TailDir); len(tails) > 0 || reserve.Size() == 0 {
		t.Error("the dry run saved a tail or gave back the reserve")
	}
	wet := h.run(p, &prune.Pass{All: true, Reserves: []prune.Reserve{reserve}})
	for _, kind := range []incident.Kind{incident.Reserve, incident.Sandbox, incident.Image, incident.ContainerLog} {
		if dry.count(kind) != 1 || wet.count(kind) != 1 {
			t.Errorf("%s: planned %d and removed %d, want 1", kind, dry.count(kind), wet.count(kind))
		}
	}
}

func TestLogIsTrimmedWhileTheEngineIsOut(t *testing.T) {
	h := newHost(t, rig.EngineOptions{LiveRestore: true})
	agent := h.agent()
	h.chatter(agent, 4*rig.MiB)
	p := h.pruner(nil)
	h.run(p, &prune.Pass{All: true, DryRun: true})
	p = h.pruner(p.Remembered())

	rigtest.Check(t, h.Freeze())
	usage := p.Explain(t.Context(), h.disk.Dir)
	if len(usage) != 1 || usage[0].Path != filepath.Dir(agent.LogPath()) {
		t.Errorf("with a frozen engine the disk holds %+v, want the agent's log", usage)
	}
	rigtest.Check(t, h.Thaw())
	h.Stop()
	if o, err := runPass(t, p, &prune.Pass{Path: h.opts.Workspace, All: true}); err == nil || len(o.actions) > 0 {
		t.Errorf("on another disk: error %v and actions %+v, want only an error", err, o.actions)
	}
	if o, err := runPass(t, p, &prune.Pass{Path: h.disk.Dir, All: true}); err == nil || o.count(incident.ContainerLog) != 1 {
		t.Errorf("error %v and actions %+v, want an error and the log trimmed", err, o.actions)
	}
	rigtest.Check(t, h.Start(t.Context()))
	h.pruneAll(p)
}

func TestExplain(t *testing.T) {
	h := newHost(t, rig.EngineOptions{})
	h.pull(rig.SandboxImage, 8*rig.MiB)
	agent := h.agent()
	h.chatter(agent, 6*rig.MiB)
	h.docker("exec", h.start("worker-3-tc1", rig.SandboxImage), "dd", "if=/dev/zero", "of=/tmp/junk", "bs=1M", "count=40")
	h.docker("start", "--attach", h.create("worker-4-tc0", rig.SandboxImage, "dd", "if=/dev/zero", "of=/tmp/junk", "bs=1M", "count=2"))
	h.docker("run", "--detach", "--name", "db", "--network", "none", "-v", "data:/data", rig.SandboxImage,
		"sh", "-c", "dd if=/dev/zero of=/data/junk bs=1M count=4; yes $(seq 200) | head -n 4000")
	h.docker("wait", "db")

	usage := h.pruner(nil).Explain(t.Context(), h.disk.Dir)
	want := []struct {
		what, worker string
		mib          uint64
	}{
		{"of worker-3-tc1", "worker-3-tc1", 40}, {"images", "", 10}, {"the agent's log", "", 6}, {"volumes", "", 4},
		{"the log of container db", "", 2}, {"of worker-4-tc0", "worker-4-tc0", 2},
	}
	if len(usage) != len(want) {
		t.Fatalf("got %+v", usage)
	}
	for i, w := range want {
		// The containerd store keeps each image packed as well.
		if u := usage[i]; !strings.HasSuffix(u.What, w.what) || u.Worker != w.worker || u.Bytes < w.mib*rig.MiB || u.Bytes > 3*w.mib*rig.MiB {
			t.Errorf("place %d: got %+v, want %q with about %d MiB", i, u, w.what, w.mib)
		}
	}
	if path := usage[0].Path; !rig.Exists(filepath.Join(path, "tmp/junk")) {
		t.Errorf("the writable layer is not in %q", path)
	}
}

func TestExplainNamesTheSlotOfASandboxLog(t *testing.T) {
	h := newHost(t, rig.EngineOptions{})
	h.pull(rig.SandboxImage, 0)
	h.docker("wait", h.docker("start", h.create("worker-2-tc1", rig.SandboxImage, "sh", "-c", "yes $(seq 200) | head -n 4000")))
	usage := h.pruner(nil).Explain(t.Context(), h.disk.Dir)
	if !slices.ContainsFunc(usage, func(u incident.Usage) bool {
		return strings.HasPrefix(u.What, "the log of") && u.Worker == "worker-2-tc1"
	}) {
		t.Errorf("got %+v", usage)
	}
}

func TestUsageCountsAHardLinkOnce(t *testing.T) {
	top := t.TempDir()
	in := func(name string) string { return filepath.Join(top, name) }
	rigtest.Check(t, errors.Join(
		rig.WriteFile(in("layer/a"), rig.MiB), os.Link(in("layer/a"), in("layer/b")),
		rig.WriteFile(in("outside"), rig.MiB), os.Link(in("outside"), in("layer/c")), os.Link(in("outside"), in("layer/d")),
	))
	device, err := deviceOf(top)
	rigtest.Check(t, err)
	// The name outside has the last third of its file.
	if u := (layout{device: device}).usageOf(t.Context(), "", in("layer")); 3*u.Bytes/rig.MiB != 5 {
		t.Errorf("got %+v, want 5/3 MiB", u)
	}
}
