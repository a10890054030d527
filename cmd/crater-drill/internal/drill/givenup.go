package drill

import (
	"strings"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
)

const (
	// spareShare is the part of each disk that a job which fits leaves free.
	spareShare = 0.05
	// resultGoal is how soon after its pause a build that is given up should have its result.
	resultGoal = 5 * time.Second
	// removalTime is the longest from the thaw that is part of `docker rm -f` to the job's result.
	removalTime = 10 * time.Second
)

// space is an amount of bytes on each disk.
type space struct{ work, boot int64 }

// measureCapacity is what jobs can take with all idle data gone, and still leave spareShare
// free. Call it before any job runs, when nothing on the boot disk is idle.
func (h *host) measureCapacity() (space, error) {
	work, err := h.work.Usage()
	if err != nil {
		return space{}, err
	}
	boot, err := h.boot.Usage()
	beyondSpare := func(d *rig.Disk, u rig.Usage) int64 {
		return d.RootRoom(u) - int64(spareShare*float64(u.Used()+d.RootRoom(u)))
	}
	return space{work: beyondSpare(h.work, work) + work.Used() - h.fixedBytes, boot: beyondSpare(h.boot, boot)}, err
}

// givenUp reports a job that the daemon's line ended, or that was paused until it timed out,
// and when its last pause began.
func (r *record) givenUp(j job) (at time.Time, yes bool) {
	pauses, told := r.pausesOf(j), !j.OK() && lastAttempt(j.Result).saysGivenUp()
	if len(pauses) == 0 {
		return j.Ended, told
	}
	last := pauses[len(pauses)-1]
	timedOut := strings.HasSuffix(string(j.Recorded), ":timeout") && j.Ended.Sub(last.to) < removalTime
	return last.from, told || timedOut
}

// fitted reports whether a job that was given up at a time could have finished beside those that
// were then building. Larger jobs do not count, since they should have gone first, and nor do
// those given up before it. So of equal writers, only as few as it takes do not fit.
func (r *record) fitted(j job, at time.Time) bool {
	need := j.takes
	for _, other := range r.jobs {
		building := other.Worker != j.Worker && !other.building.IsZero() && other.building.Before(at) && other.Ended.After(at)
		if _, givenUp := r.givenUp(other); !building || givenUp && other.Ended.Before(j.Ended) {
			continue
		}
		// Count what it would have written by the time that j finished.
		done := min(max(j.building.Add(j.lasts).Sub(other.building).Seconds()/max(other.writes.Seconds(), 1), 0), 1)
		if other.takes.work <= j.takes.work {
			need.work += int64(done * float64(other.takes.work))
		}
		if other.takes.boot <= j.takes.boot {
			need.boot += int64(done * float64(other.takes.boot))
		}
	}
	return need.work <= max(r.capacity.work, 0) && need.boot <= max(r.capacity.boot, 0)
}
