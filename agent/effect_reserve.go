package agent

import (
	"cmp"
	"context"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

// releaseReserves runs in the loop: unlinking does not wait.
func (r *runner) releaseReserves(e effect.ReleaseReserves) {
	r.newPass(r.disk(e.Disk), func(action incident.Action) {
		r.tracker.RecordAction(effect.RecordAction{Resource: e.Disk, Cause: incident.DiskPressure, Action: action, Freed: true})
	}).ReleaseReserves()
}

func (r *runner) makeReserve(e effect.MakeReserve) {
	f := r.disk(e.Disk)
	r.tasks.start(func(context.Context) {
		reserves := f.reserves()
		err := reserves[0].Make(f.reserve)
		for _, other := range reserves[1:] {
			err = cmp.Or(err, other.Make(0))
		}
		r.tasks.post(func() { r.run(r.policy.Of(e.Disk).ReserveDone(errorText(err))) })
	})
}
