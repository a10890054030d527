package drill

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
)

const (
	workspaceDiskSize = 375 * rig.GiB
	bootDiskSize      = 30 * rig.GiB
)

// host is a crater host of real size, with the servers that it downloads from.
type host struct {
	containerdStore bool

	work, boot *rig.Disk
	workspace  *rig.Workspace
	upstream   *rig.Upstream
	engine     *rig.Engine
	agent      *rig.Agent
	// sandboxImage is the agent's pin, and latestSandboxImage what the registry has.
	sandboxImage, latestSandboxImage string
	// fixedBytes is what no policy may remove from the workspace's disk, and
	// oldTargetBytes what each planted target took.
	fixedBytes, oldTargetBytes int64

	closers []io.Closer
}

// build makes the host for t and publishes tasks. Call close even after an error.
func (h *host) build(ctx context.Context, t trial, tasks []task) (err error) {
	if h.upstream, err = rig.NewUpstream(); err != nil {
		return err
	}
	h.closers = append(h.closers, h.upstream)
	earlier, err := publish(ctx, h.upstream, tasks)
	if err != nil {
		return err
	}
	if h.work, err = h.addDisk(workspaceDiskSize); err != nil {
		return err
	}
	if h.workspace, err = rig.NewWorkspace(h.work.Path("workspace")); err != nil {
		return err
	}
	if err := h.workspace.InstallToolchains(); err != nil {
		return err
	}
	if t.setup.load.compilerCrashes {
		if err := h.workspace.BreakCompiler(2); err != nil {
			return err
		}
	}
	if err := h.fillWorkspace(ctx, t.setup.start, earlier); err != nil {
		return err
	}
	if h.boot, err = h.addDisk(bootDiskSize); err != nil {
		return err
	}
	if err := h.startAgent(ctx, t.policy, t.setup.start.images); err != nil {
		return err
	}
	if t.setup.load.updateAfter > 0 {
		if err := h.publishImages(t.setup.start.images); err != nil {
			return err
		}
	}
	return fill(h.boot, t.setup.start.bootShare, t.setup.start.bootRoom)
}

func (h *host) addDisk(size int64) (*rig.Disk, error) {
	d, err := rig.NewDisk(rig.DiskOptions{Size: size, HostDefaults: true})
	if err == nil {
		h.closers = append(h.closers, d)
	}
	return d, err
}

// startAgent starts the engine and the agent, which pins the sandbox image.
func (h *host) startAgent(ctx context.Context, policy Policy, sizes images) (err error) {
	if h.engine, err = rig.NewEngine(ctx, rig.EngineOptions{Dir: h.boot.Dir, ContainerdStore: h.containerdStore, SmallRun: true}); err != nil {
		return err
	}
	h.closers = append(h.closers, h.engine)
	if err := h.publishImages(sizes); err != nil {
		return err
	}
	options := rig.AgentOptions{Image: rig.AgentImage, Workspace: h.workspace.Dir, Tools: true, Flags: policy.agentFlags()}
	if h.agent, err = h.engine.StartAgent(ctx, options); err != nil {
		return err
	}
	return h.pinSandboxImage(ctx)
}

func (h *host) close() (err error) {
	for _, c := range slices.Backward(h.closers) {
		err = errors.Join(err, c.Close())
	}
	return err
}
