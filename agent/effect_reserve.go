package agent

import (
	"cmp"
	"context"
	"sync/atomic"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

// ReleaseReserves runs in the loop: unlinking does not wait.
func (r *runner) ReleaseReserves(e effect.ReleaseReserves) {
	r.newPass(r.disk(e.Disk), func(action incident.Action) {
		r.tracker.RecordAction(effect.RecordAction{Resource: e.Disk, Cause: incident.DiskPressure, Action: action, Freed: true})
	}).ReleaseReserves()
}

func (r *runner) MakeReserve(e effect.MakeReserve) {
	f := r.disk(e.Disk)
	r.tasks.start(func(context.Context) {
		reserves := f.reserves()
		err := reserves[0].Make(f.reserve)
		for _, other := range reserves[1:] {
			err = cmp.Or(err, other.Make(0))
		}
		r.tasks.post(func() { r.run(r.guards.Of(e.Disk).ReserveDone(errorText(err))) })
	})
}

func (r *runner) WithholdReserves(e effect.WithholdReserves) { r.reservesWithheld(e.Disk).Store(e.On) }

// reservesWithheld is shared with the disk's passes.
func (r *runner) reservesWithheld(disk incident.Resource) *atomic.Bool {
	if r.withheld[disk] == nil {
		r.withheld[disk] = new(atomic.Bool)
	}
	return r.withheld[disk]
}
