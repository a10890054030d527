package agent

import (
	"context"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

func (r *runner) repair(e effect.Repair) {
	g := r.policy.Of(e.Disk)
	pass := r.newPass(r.disk(e.Disk), r.postAction(func(action incident.Action) []effect.Effect { return g.Repaired(time.Now(), action) }))
	ctx, cancel := context.WithCancel(r.tasks.ctx)
	r.stopRepair = cancel
	r.tasks.start(func(context.Context) {
		defer cancel()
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
