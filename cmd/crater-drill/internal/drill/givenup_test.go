package drill

import (
	"fmt"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
)

const daemonsLine = " crater-sidecar: no space left on device"

// writers are jobs that take so many GiB of a boot disk with room for 7. All are paused
// from second 28 to 29, and pass.
func writers(sizes ...int64) *record {
	r, events := &record{capacity: space{boot: 7 * rig.GiB}}, ""
	for i, size := range sizes {
		sandbox := fmt.Sprint("sandbox", i)
		events += fmt.Sprintf("pause %s 28000000000\nunpause %[1]s 29000000000\n", sandbox)
		r.jobs = append(r.jobs, job{
			Result:   rig.Result{Worker: fmt.Sprint("worker-", i), Recorded: rig.RecordedPass, Output: sandbox, Ended: time.Unix(40, 0)},
			deserves: rig.RecordedPass, takes: space{boot: size * rig.GiB}, writes: 30 * time.Second, lasts: 30 * time.Second, building: time.Unix(0, 0),
		})
	}
	r.pauses = parsePauses(events)
	return r
}

// fail ends the i-th job at second 30+i.
func (r *record) fail(i int, as rig.Recorded, lastLine string) *record {
	j := &r.jobs[i]
	j.Failed, j.Recorded, j.Output, j.Ended = rig.StageBuild, as, j.Output+lastLine, time.Unix(int64(30+i), 0)
	return r
}

func TestOnlyAJobThatDoesNotFitMayBeGivenUp(t *testing.T) {
	const noSpace = "build-fail:no-space"
	eight := func() *record { return writers(1, 1, 1, 1, 1, 1, 1, 1) }
	for name, c := range map[string]struct {
		*record
		contained, broken int
	}{
		"too large":             {writers(8).fail(0, noSpace, daemonsLine), 1, 0},
		"too large, but blamed": {writers(8).fail(0, "build-fail:unknown", daemonsLine), 1, 1},
		"just fits":             {writers(7).fail(0, noSpace, daemonsLine), 1, 1},
		"fits, and timed out":   {writers(7).fail(0, "build-fail:timeout", ""), 1, 1},
		"beside a larger one":   {writers(1, 7).fail(0, noSpace, daemonsLine), 1, 1},
		"one equal writer":      {eight().fail(0, noSpace, daemonsLine), 1, 0},
		"one too many":          {eight().fail(0, noSpace, daemonsLine).fail(1, noSpace, daemonsLine), 2, 1},
		"only paused":           {eight(), 0, 0},
	} {
		if row := c.row(trial{}); row.Contained != c.contained || row.Broken != c.broken || row.Lost != 0 {
			t.Errorf("%s: %+v", name, row)
		}
	}
	r := eight().fail(0, noSpace, daemonsLine)
	if row := r.row(trial{}); row.SlowestResultSeconds != 2 || row.Stalls.Pause != 7 || len(r.failedAfterTouch()) != 1 {
		t.Errorf("%+v", row)
	}
}

func TestAFenceOfAHealthyHostLosesWhatItHandsBack(t *testing.T) {
	for sick, want := range map[bool]int{false: 6, true: 0} {
		r := record{fenced: true, handedBack: 6, sick: sick}
		if row := r.row(trial{}); row.Lost != want || row.Jobs != want {
			t.Errorf("%+v", row)
		}
	}
}
