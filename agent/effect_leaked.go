package agent

import (
	"context"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune"
)

func (r *runner) removeLeaked(e effect.RemoveLeaked) {
	if r.docker == nil {
		r.policy.RemoveLeakedDone(time.Now(), false, false)
		return
	}
	pass := &prune.Pass{Path: r.dockerService().data.path, DryRun: r.cfg.DryRun, Record: r.postAction(r.policy.LeakedRemoved)}
	ctx, cancel := context.WithCancel(r.tasks.ctx)
	r.stopRemoveLeaked = cancel
	r.tasks.start(func(context.Context) {
		defer cancel()
		undecided, err := r.docker.RemoveLeaked(ctx, pass, e.AgentEnded, e.Spare)
		r.tasks.post(func() { r.policy.RemoveLeakedDone(time.Now(), undecided, err != nil) })
	})
}
