package agent

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune"
	"github.com/crater-sidecar/crater-sidecar/internal/config"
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

// ReleaseReserves gives back every reserve, and returns what it removed. A
// running daemon makes them again.
func ReleaseReserves(ctx context.Context, cfg config.Config) ([]incident.Action, error) {
	return onHost(ctx, cfg, releaseReserves)
}

func releaseReserves(_ context.Context, h *host) ([]incident.Action, error) {
	var actions []incident.Action
	var errs []error
	for _, dir := range h.dirs {
		if err := dir.hung(); err != nil || dir.path == "" {
			errs = append(errs, err)
			continue
		}
		reserve := prune.ReserveIn(dir.path)
		size := reserve.Size()
		if err := reserve.Remove(); err != nil {
			errs = append(errs, err)
		} else if size > 0 {
			actions = append(actions, incident.Action{At: time.Now(), Kind: incident.Reserve, What: reserve.Path, Why: "asked by hand", Bytes: size})
		}
	}
	return actions, errors.Join(errs...)
}
