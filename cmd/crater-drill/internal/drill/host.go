package drill

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
)

// What the boot disk holds. Each image has about 2 MiB of busybox besides.
const (
	systemSize       = 38 * rig.MiB // the OS and its journal, which no policy may remove
	sandboxImageSize = 9 * rig.MiB
	agentImageSize   = 1 * rig.MiB
	strandedSize     = 2 * rig.MiB // in the writable layer of a stranded sandbox
	strandedByUpdate = 2
)

// host is a crater host in miniature.
type host struct {
	work, boot *rig.Disk
	workspace  *rig.Workspace
	engine     *rig.Engine
	stream     *stream
	closers    []io.Closer

	// These change only while no job runs.
	sandboxImage string
	firstPulls   int64 // the part of the engine's pulls that updates asked for
}

func newHost(ctx context.Context, s scenario) (*host, error) {
	h := &host{}
	if err := h.build(ctx, s); err != nil {
		return nil, errors.Join(err, h.close())
	}
	return h, nil
}

func (h *host) build(ctx context.Context, s scenario) (err error) {
	if h.work, err = h.addDisk(s.workspace); err != nil {
		return err
	}
	if h.boot, err = h.addDisk(s.boot); err != nil {
		return err
	}
	if h.workspace, err = rig.NewWorkspace(h.work.Path("workspace")); err != nil {
		return err
	}
	if err := rig.WriteFile(h.boot.Path("usr", "system"), systemSize); err != nil {
		return err
	}
	// Live restore lets the agent outlast the fault that restarts dockerd.
	if h.engine, err = rig.NewEngine(ctx, rig.EngineOptions{Dir: h.boot.Dir, LiveRestore: s.faults}); err != nil {
		return err
	}
	h.closers = append(h.closers, h.engine)
	if _, err := h.pull(ctx, rig.AgentImage, agentImageSize); err != nil {
		return err
	}
	agent, err := h.engine.StartAgent(ctx, rig.AgentOptions{Image: rig.AgentImage, Workspace: h.workspace.Dir})
	if err != nil {
		return err
	}
	h.stream = &stream{engine: h.engine, agent: agent}
	return h.pinSandboxImage(ctx)
}

func (h *host) addDisk(size int64) (*rig.Disk, error) {
	d, err := rig.NewDisk(rig.DiskOptions{Size: size, Inodes: size / (16 * rig.KiB)})
	if err == nil {
		h.closers = append(h.closers, d)
	}
	return d, err
}

func (h *host) close() (err error) {
	for _, c := range slices.Backward(h.closers) {
		err = errors.Join(err, c.Close())
	}
	return err
}

// pull fetches a new release of an image, built some hours before.
func (h *host) pull(ctx context.Context, name string, size int64) (rig.Image, error) {
	before := h.engine.Pulled()
	image, err := h.engine.Pull(ctx, rig.ImageOptions{Name: name, Size: size, Created: time.Now().Add(-6 * time.Hour)})
	h.firstPulls += h.engine.Pulled() - before
	return image, err
}

// pinSandboxImage does what an agent does when it starts.
func (h *host) pinSandboxImage(ctx context.Context) error {
	const module = "rustwide::cmd::sandbox"
	h.stream.say("INFO", module, "pulling image "+rig.SandboxImage+" from Docker Hub")
	image, err := h.pull(ctx, rig.SandboxImage, sandboxImageSize)
	if err != nil {
		return err
	}
	h.sandboxImage = image.Pinned
	h.stream.say("INFO", module, "pulled image "+image.Pinned)
	return nil
}

// update replaces the agent, as the host's timer does. On a full disk any step
// may fail; the host then carries on with what it has, and the jobs show the cost.
func (h *host) update(ctx context.Context, style rig.Sandbox) error {
	var errs []error
	for i := range strandedByUpdate {
		errs = append(errs, h.strand(ctx, style, i))
	}
	_, pullErr := h.pull(ctx, rig.AgentImage, agentImageSize)
	return errors.Join(append(errs, pullErr, h.stream.replaceAgent(ctx), h.pinSandboxImage(ctx))...)
}

// strand leaves the sandbox of a job whose agent was killed: exited in the
// older style, and asleep for ever in the newer.
func (h *host) strand(ctx context.Context, style rig.Sandbox, worker int) error {
	build := h.workspace.Path("builds", fmt.Sprintf("worker-%d-tc1", worker))
	args := []string{
		"run", "--network", "none",
		"-v", build + "/source:/opt/rustwide/workdir:ro", "-v", build + "/target:/opt/rustwide/target:rw",
		"-v", h.workspace.CargoHome() + ":/opt/rustwide/cargo-home:ro",
	}
	litter := []string{"dd", "if=/dev/zero", "of=/tmp/litter", "count=1", fmt.Sprint("bs=", strandedSize)}
	if style == rig.SandboxDocker {
		_, err := h.engine.Docker(ctx, slices.Concat(args, []string{h.sandboxImage}, litter)...)
		return err
	}
	id, err := h.engine.Docker(ctx, append(args, "--detach", h.sandboxImage, "sleep", "infinity")...)
	if err == nil {
		_, err = h.engine.Docker(ctx, append([]string{"exec", id}, litter...)...)
	}
	return err
}
