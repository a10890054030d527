package drill

import (
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
)

// images are the sizes of the host's two images, and of those that an update brings. The
// containerd image store takes twice as much.
type images struct{ agent, sandbox int64 }

// publishImages gives both names a new image, which is not pulled yet.
func (h *host) publishImages(sizes images) error {
	built := time.Now().Add(-6 * time.Hour)
	_, agentErr := h.engine.Publish(rig.ImageOptions{Name: rig.AgentImage, Size: sizes.agent, Created: built})
	sandbox, err := h.engine.Publish(rig.ImageOptions{Name: rig.SandboxImage, Size: sizes.sandbox, Created: built})
	h.latestSandboxImage = sandbox.Pinned
	return errors.Join(agentErr, err)
}

// pinSandboxImage is the first thing that an agent does.
func (h *host) pinSandboxImage(ctx context.Context) error {
	if _, err := h.engine.Docker(ctx, "pull", rig.SandboxImage); err != nil {
		return err
	}
	h.sandboxImage = h.latestSandboxImage
	_, err := io.WriteString(h.agent, rig.StreamLine(time.Now(), "INFO", "rustwide::cmd::sandbox", "pulled image "+h.sandboxImage))
	return err
}

// startUpdate is the host's timer. It pulls beside the jobs, and then ends the agent in the
// middle of them, which leaves their sandboxes behind.
func (r *run) startUpdate(ctx context.Context) {
	if r.setup.load.updateAfter == 0 {
		return
	}
	r.after(ctx, r.setup.load.updateAfter, func() {
		_, err := r.engine.Docker(ctx, "pull", rig.AgentImage)
		if err == nil {
			r.replacing.Store(true)
			_, err = r.engine.Docker(ctx, "kill", r.agent.Name)
		}
		r.note("update", err)
	})
}

// replaceAgent starts the new agent. One that cannot get its image does no work.
func (r *run) replaceAgent(ctx context.Context) (started bool) {
	if !r.replacing.Load() {
		return false
	}
	r.upsetting.Lock()
	defer r.upsetting.Unlock()
	err := r.agent.Replace(ctx, rig.AgentImage)
	if err == nil {
		err = r.pinSandboxImage(ctx)
	}
	r.note("update", err)
	r.locked(func() { r.record.updated = err == nil })
	return err == nil
}

// unreported returns the tasks that the server would hand out again.
func (r *run) unreported(tasks []task) (left []task) {
	r.locked(func() {
		left = slices.DeleteFunc(slices.Clone(tasks), func(t task) bool {
			return slices.ContainsFunc(r.record.jobs, func(j job) bool { return j.Crate.Name == t.crate.Name })
		})
	})
	return left
}
