package drill

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
)

// failedAfterTouch lists the jobs that the daemon paused or gave up, and that then did not get
// the result that they deserve.
func (r *record) failedAfterTouch() []job {
	return slices.DeleteFunc(slices.Clone(r.jobs), func(j job) bool {
		_, givenUp := r.givenUp(j)
		return j.Recorded == j.deserves || !givenUp && len(r.pausesOf(j)) == 0
	})
}

// checkIncidents counts the jobs of failedAfterTouch that no incident names.
func (r *run) checkIncidents(ctx context.Context) error {
	failed := r.record.failedAfterTouch()
	if len(failed) == 0 {
		return nil
	}
	incidents, err := r.sidecar.Incidents(ctx)
	var recorded []rig.IncidentJob
	for _, in := range incidents {
		recorded = append(recorded, in.Jobs...)
	}
	for _, j := range failed {
		if !slices.ContainsFunc(recorded, func(named rig.IncidentJob) bool {
			return named.Crate == j.Crate.String() && named.Toolchain == j.Toolchain
		}) {
			r.record.unrecorded++
			fmt.Fprintf(&r.notes, "not on the daemon's record: %s on %s\n", j.Crate, j.Worker)
		}
	}
	return err
}

// awaitCheckoutFreed gives the policy one look of crater's watcher, and a little more, to free a
// huge checkout. That took all the room, and the other jobs of its scenario take far less than half.
func (r *run) awaitCheckoutFreed(ctx context.Context) {
	if r.setup.load.checkout == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, rig.PurgeCheckEvery+5*time.Second)
	defer cancel()
	err := rig.Poll(ctx, func() bool {
		u, err := r.work.Usage()
		return err == nil && r.work.RootRoom(u) > r.setup.start.workspaceRoom/2
	})
	r.locked(func() { r.record.checkoutLeft = err != nil })
}
