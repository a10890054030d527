package agent

// This file removes what is broken or left behind, however full the disk is.

import (
	"context"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

func (r *runner) repair(e effect.Repair) {
	g := r.policy.Of(e.Disk)
	pass := r.newPass(r.disk(e.Disk), r.postAction(func(action incident.Action) []effect.Effect { return g.Repaired(time.Now(), action) }))
	r.stopRepair = r.tasks.startStoppable(func(ctx context.Context) {
		err := r.workspace.Repair(ctx, pass, e.Afresh)
		stopped := ctx.Err() != nil
		r.tasks.post(func() {
			r.run(g.RepairDone(time.Now(), stopped, errorText(err)))
			if r.workspace.DamageLeft() {
				g.DamageStays(time.Now())
			}
		})
	})
}

func (r *runner) removeLeaked(e effect.RemoveLeaked) {
	if r.docker == nil {
		r.policy.RemoveLeakedDone(time.Now(), false, false)
		return
	}
	pass := &prune.Pass{Path: r.dockerService().data.path, DryRun: r.cfg.DryRun, Record: r.postAction(r.policy.LeakedRemoved)}
	r.stopRemoveLeaked = r.tasks.startStoppable(func(ctx context.Context) {
		undecided, err := r.docker.RemoveLeaked(ctx, pass, e.AgentEnded, e.Spare)
		r.tasks.post(func() { r.policy.RemoveLeakedDone(time.Now(), undecided, err != nil) })
	})
}
