package agent

import (
	"context"
	"fmt"
	"path/filepath"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/usage"
	"github.com/crater-sidecar/crater-sidecar/internal/config"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/engine"
)

func (r *runner) takeCensus(e effect.TakeCensus) {
	f := r.disk(e.Disk)
	census := usage.Census{Path: f.path, Device: f.disk.Device, InSyslog: r.syslog.MayFree}
	for _, reserve := range f.reserves() {
		census.Own = append(census.Own, filepath.Dir(reserve.Path))
	}
	if f.has(crater.AreaWorkspace) {
		census.Workspace = r.workspaceDir().path
	}
	if cfg := r.cfg; f.has(crater.AreaDocker) && r.inventory != nil {
		census.Containers = func(ctx context.Context) (usage.Containers, error) { return r.cratersContainers(ctx, cfg) }
	}
	r.tasks.start(func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, e.Limit)
		defer cancel()
		found := census.Take(ctx)
		r.tasks.post(func() { r.policy.Of(e.Disk).CensusDone(time.Now(), found) })
	})
}

// cratersContainers is safe beside the loop.
func (h *host) cratersContainers(ctx context.Context, cfg config.Config) (found usage.Containers, err error) {
	all, err := h.inventory.List(ctx)
	workspace := engine.WorkspaceAt(config.WorkspacePath(cfg))
	for _, c := range all {
		if _, isSandbox := workspace.Sandbox(c); !isSandbox && c.Name != cfg.Docker.Agent {
			continue
		}
		if !c.Inspected {
			return found, fmt.Errorf("the engine did not describe %s", engine.ShortID(c.ID))
		}
		if c.LogPath != "" {
			found.Paths = append(found.Paths, filepath.Dir(c.LogPath))
		}
		if c.LayerDir != "" {
			found.Paths = append(found.Paths, c.LayerDir)
			continue
		}
		size, err := h.client.LayerSize(ctx, c.ID)
		if err != nil && !engine.IsNotFound(err) {
			return found, err
		}
		found.Unplaced += size
	}
	return found, err
}
