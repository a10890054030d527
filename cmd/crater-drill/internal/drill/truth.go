package drill

import (
	"slices"
	"strings"

	"github.com/crater-sidecar/crater-sidecar/cmd/crater-drill/internal/evidence"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
)

// outcome is what became of a job.
type outcome string

const (
	// good is the result that the crate deserves, even if that is a failure.
	good outcome = "good"
	// lost is a failure by a full disk.
	lost outcome = "lost"
	// broken is a failure by a clean-up: any that nothing else explains.
	broken outcome = "broken"
	// interrupted is a failure while the drill itself had dockerd down.
	interrupted outcome = "interrupted"
)

// fullBelow is the free space under which a disk counts as full between samples.
const fullBelow = rig.MiB

// deserved reports whether the job ended as its crate was written to.
func (j job) deserved() bool {
	switch j.flaw {
	case rig.CompileError:
		return j.Failed == rig.StageBuild && strings.Contains(j.Output, "error[E0308]")
	case rig.MemoryHog:
		return j.Failed == rig.StageBuild && (j.OOM || strings.Contains(j.Output, "SIGKILL"))
	default:
		return j.OK()
	}
}

// retried reports that crater had to try something again.
func (j job) retried() bool {
	return j.Attempts > 1 || strings.Contains(j.Output, "Retrying crate fetch")
}

// wasFull reports whether either disk was seen full within s.
func (r *Run) wasFull(s span) bool {
	return slices.ContainsFunc(r.samples, func(m sample) bool {
		return m.at >= s.from && m.at <= s.to && min(m.work.Free, m.boot.Free) < fullBelow
	})
}

func (r *Run) outcomeOf(j job) outcome {
	log := evidence.LastAttempt(j.Result)
	switch {
	case j.deserved():
		return good
	case log.SaysFull():
		return lost
	case j.during.overlaps(r.outage) && log.SaysEngineGone() && !log.SaysEvicted():
		return interrupted
	case log.SaysCutShort() && r.wasFull(span{0, j.during.to}):
		return lost
	case r.wasFull(j.during) && (!r.policy.cleansUp() || !log.SaysVanished()):
		return lost
	default:
		return broken
	}
}

func (r *Run) judge() {
	for i, j := range r.jobs {
		r.jobs[i].outcome = r.outcomeOf(j)
	}
}
