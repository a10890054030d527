package drill

import (
	"slices"
	"strings"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
)

// record is what happened in a run.
type record struct {
	jobs    []job
	samples []sample
	purges  []purge
	// purgeWait is the workers' time spent waiting for crater's purge, and agentWait for a suspended agent.
	purgeWait, agentWait time.Duration
	began                time.Time
	took                 time.Duration
	pauses               []pause
	// capacity is what jobs that fit can take together.
	capacity space
	// sick reports that something other than a job befell the host.
	sick bool
	// hasFault reports that this was a fault which no probe reads. firstFailure is when it first
	// failed an attempt, and lastWork when the agent last ran.
	hasFault               bool
	firstFailure, lastWork time.Time
	// unrecorded counts the jobs that failed after the daemon touched them, and that it does not name.
	unrecorded int
	// unheard counts the incidents that no alert told of.
	unheard int
	// checkoutLeft reports that a huge checkout still had its space after the run.
	checkoutLeft bool
	// diedAt is when the workspace's filesystem was killed, if it was.
	diedAt time.Time
	// handedBack counts the jobs of the crates that the server will hand out again.
	handedBack, regressions, falseFixes int
	account                             Account
	// begun counts the jobs that the workers began, reported or not.
	begun           int
	naming          Naming
	fenced, updated bool
}

// job is one crate on one toolchain, as it really went.
type job struct {
	rig.Result
	deserves rig.Recorded
	// runaway is set for a job that fits on no host, and so deserves any spurious failure.
	runaway bool
	// hugeCheckout is set for one whose source does not fit, and so deserves to fail before its build.
	hugeCheckout bool
	// Its build was written to take takes during writes, and to end after lasts. building is when it began, if it did.
	takes         space
	writes, lasts time.Duration
	building      time.Time
	// from and to cover the crate's two jobs, and began is this one's start.
	from, to, began time.Time
}

type sample struct {
	at         time.Time
	work, boot rig.Usage
	// room is what root can write on the fuller disk. The agent and its sandboxes are root.
	room int64
}

// outcome is what became of a job.
type outcome string

const (
	// good is the result that the crate deserves, even if that is a failure.
	good outcome = "good"
	// cutOff is a job that was running when its disk died.
	cutOff outcome = "cut-off"
	// lost is a failure by a fault of the host.
	lost outcome = "lost"
	// broken is a failure by a clean-up: a job that fitted and was given up, or any that nothing else explains.
	broken outcome = "broken"
)

// fullBelow is the room under which a disk counts as full between samples.
const fullBelow = 16 * rig.MiB

// wasFull reports whether either disk was seen full between two times. The samples just
// before and after count too, since a full disk can fail a job between two of them.
func (r *record) wasFull(from, to time.Time) bool {
	from, to = from.Add(-sampleEvery), to.Add(sampleEvery)
	return slices.ContainsFunc(r.samples, func(s sample) bool {
		return !s.at.Before(from) && !s.at.After(to) && s.room < fullBelow
	})
}

func (r *record) outcomeOf(j job) outcome {
	log := lastAttempt(j.Result)
	if at, givenUp := r.givenUp(j); givenUp {
		return r.outcomeOfGivenUp(j, at)
	}
	switch {
	case j.Recorded == j.deserves, j.runaway && spurious(j.Recorded), j.hugeCheckout && strings.HasPrefix(string(j.Recorded), "prepare-fail:"):
		return good
	case r.hasFault:
		return lost
	case !r.diedAt.IsZero() && j.to.After(r.diedAt):
		if j.began.Before(r.diedAt) {
			return cutOff
		}
		return lost
	case log.saysFull(), log.saysCutShort() && r.wasFull(time.Time{}, j.to), r.wasFull(j.from, j.to) && !log.saysVanished():
		return lost
	default:
		return broken
	}
}

func (r *record) outcomeOfGivenUp(j job, at time.Time) outcome {
	switch {
	case !spurious(j.Recorded):
		return broken
	case r.sick: // somebody else had taken its room
		return lost
	case r.fitted(j, at):
		return broken
	}
	return good
}
