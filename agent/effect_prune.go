package agent

import (
	"context"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/guard"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
)

func (r *runner) prune(e effect.Prune) {
	f, g, began := r.disk(e.Disk), r.policy.Of(e.Disk), time.Now()
	pass := r.newPass(f, r.postAction(func(action incident.Action) []effect.Effect {
		if action.TookEffect() {
			r.counter.AddFreed(e.Disk, action.Bytes)
		}
		return g.Removed(time.Now(), action)
	}))
	pass.ReserveShare, pass.Limit, pass.FillRate = e.ReserveShare, e.Limit, e.FillRate
	r.stopPrune[e.Disk] = r.tasks.startStoppable(func(ctx context.Context) {
		o := pass.Run(ctx, r.pruners(f)...)
		result := guard.PruneResult{After: o.After, Removed: len(pass.Totals) > 0, Waited: pass.Waited}
		if pass.DryRun {
			bytes, inodes := pass.Sum()
			result.OnlyPlanned, result.Planned = true, plan.Space{Bytes: float64(bytes), Inodes: float64(inodes)}
		}
		if ctx.Err() == nil {
			result.Problem = errorText(o.Err)
		} else {
			o.Err = nil // being stopped is no failure
		}
		r.tasks.post(func() {
			r.recordPass(summarise(f, pass, o, e.Trigger, began))
			r.run(g.PruneDone(time.Now(), result))
		})
	})
}

// postAction returns a Pass.Record that has the loop hand each action to the policy.
func (r *runner) postAction(handle func(incident.Action) []effect.Effect) func(incident.Action) {
	return func(action incident.Action) {
		r.tasks.post(func() {
			r.log.Debug("removal", "kind", action.Kind, "what", action.What, "why", action.Why, "bytes", action.Bytes, "error", action.Error)
			if action.TookEffect() {
				r.judge.Removed(action.At, action.What)
			}
			r.run(handle(action))
		})
	}
}

func (r *runner) recordPass(p status.PruneSummary) {
	r.tracker.RecordPass(p.Resource, p.Kept)
	r.counter.AddPrune(p)
	for _, dir := range r.dirs {
		dir.sampleAt = time.Time{}
	}
	switch {
	case len(p.Totals) == 0:
	case p.DryRun:
		r.log.Info("planned a prune", "disk", p.Resource, "would_remove", p.Removed(), "would_leave_percent", p.AfterPercent)
	default:
		r.log.Info("pruned", "disk", p.Resource, "removed", p.Removed(), "freed_bytes", p.FreedBytes, "used_percent", p.AfterPercent)
	}
}
