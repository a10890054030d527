package drill

import (
	"strings"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
)

// change is what crater's server reports of a crate's two results.
type change int

const (
	// noChange covers all that nobody chases: the same result, a spurious one, an error.
	noChange change = iota
	regressed
	fixed
)

// spurious reports a failure that crater blames on no compiler.
func spurious(r rig.Recorded) bool {
	_, reason, _ := strings.Cut(string(r), ":")
	return reason == "oom" || reason == "no-space" || reason == "timeout" || reason == "network" || reason == "docker"
}

// progress orders the results that crater compares. It is 0 for the others.
func progress(r rig.Recorded) int {
	kind, _, _ := strings.Cut(string(r), ":")
	return map[string]int{"build-fail": 1, "test-fail": 2, string(rig.RecordedSkipped): 3, string(rig.RecordedPass): 3}[kind]
}

func compare(first, second rig.Recorded) change {
	switch a, b := progress(first), progress(second); {
	case a == 0 || b == 0:
	case b < a && !spurious(second):
		return regressed
	case a < b && !spurious(first):
		return fixed
	}
	return noChange
}

// report hands a crate's two results to the server, which hears nothing from an
// agent that has ended. It hands out again every crate that lacks either result.
func (r *run) report(jobs [2]job) {
	if r.agent.Await() != nil {
		return
	}
	r.locked(func() {
		r.record.jobs = append(r.record.jobs, jobs[:]...)
		r.record.handedBack -= len(jobs)
		if jobs[0].Recorded == jobs[0].deserves && jobs[1].Recorded == jobs[1].deserves {
			return
		}
		switch compare(jobs[0].Recorded, jobs[1].Recorded) {
		case regressed:
			r.record.regressions++
		case fixed:
			r.record.falseFixes++
		case noChange:
		}
	})
}
