package triage

import (
	"fmt"
	"slices"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
)

// Standing says what a run and its re-runs show of a crate.
type Standing string

// The standings.
const (
	// EveryTime is a regression in two or more runs, and in all that were not spoiled.
	EveryTime Standing = "every-time"
	// Sometimes is a regression in one run, and none in another.
	Sometimes Standing = "flaky"
	// Cleared is a crate that ran to its end in some run, and regressed in none.
	Cleared Standing = "cleared"
	// PassesElsewhere is a regression that passed only in another version, or on another toolchain.
	PassesElsewhere Standing = "passes-elsewhere"
	// ToRun is a crate that needs another run.
	ToRun Standing = "to-run"
)

// Run is how a crate fared in one experiment.
type Run struct {
	Experiment string     `json:"experiment"`
	Comparison Comparison `json:"comparison"`
	Outcome    Outcome    `json:"outcome"`
}

// runResult is a crate's result in one experiment.
type runResult struct {
	Result
	experiment string
}

// clears reports a later run in which the second toolchain got past whatever failed in an earlier one.
func (r runResult) clears(earlier Result) bool {
	if r.Outcome != Unchanged && (r.Outcome != Real || r.Comparison.isRegression()) {
		return false
	}
	if !earlier.Comparison.isRegression() {
		return true
	}
	inTests := earlier.End != nil && earlier.End.Cause == crater.CauseTestFailure || slices.ContainsFunc(earlier.failures, func(f failure) bool { return f.Test })
	switch {
	case r.Comparison == TestSkipped:
		return !inTests
	case r.Comparison == TestPass || r.End.Cause == crater.CauseNone:
		return earlier.End == nil || r.End.Mode == earlier.End.Mode
	}
	return r.End.Cause == crater.CauseTestFailure && !inTests && earlier.Error != ""
}

// sameJob reports the same code on the same second toolchain.
func sameJob(a, b Result) bool {
	return a.Crate == b.Crate && (a.End == nil || b.End == nil || a.End.Toolchain == b.End.Toolchain)
}

// story sorts a crate's results by what they show.
type story struct {
	// proven are real regressions, doubted unclear ones, and faulted those that a fault has excused.
	proven, doubted, faulted []Result
	// clean are the runs that clear it, and elsewhere those that would, were they of the same job.
	clean, elsewhere []Result
}

func storyOf(results []runResult) (s story) {
	worst := results[0].Result
	for _, r := range results {
		switch regressed := r.Comparison.isRegression(); {
		case r.Outcome == Real && regressed:
			s.proven, worst = append(s.proven, r.Result), r.Result
		case r.NewLimit, r.Outcome == Spurious && regressed && r.Fault != "" && !r.witnessed:
			s.faulted = append(s.faulted, r.Result)
		case r.Outcome == Unclear && regressed && r.Error != "":
			s.doubted = append(s.doubted, r.Result)
		}
	}
	for _, r := range results {
		switch {
		case !r.clears(worst):
		case sameJob(r.Result, worst) || len(s.proven)+len(s.doubted) == 0:
			s.clean = append(s.clean, r.Result)
		default:
			s.elsewhere = append(s.elsewhere, r.Result)
		}
	}
	return s
}

// faultRepeats reports one fault, on only the second toolchain, too often for chance. A disk or the
// network fails many crates in a run, and so may hit one twice.
func (s story) faultRepeats() bool {
	if len(s.faulted) < 2 || slices.ContainsFunc(s.faulted, func(r Result) bool { return r.Fault != s.faulted[0].Fault }) {
		return false
	}
	return len(s.faulted) > 2 || s.faulted[0].Fault != FullDisk && s.faulted[0].Fault != Network
}

// combine takes a crate's results in the order of the runs, and returns the one that says most.
func combine(results []runResult) Result {
	s, r := storyOf(results), results[0].Result
	failed := slices.Concat(s.doubted, s.proven)
	// A host's fault does not come back in the same words, in another run and on only one toolchain.
	repeats := len(s.proven) > 1 || len(failed) > 1 && !slices.ContainsFunc(failed, func(r Result) bool { return r.Error != failed[0].Error })
	switch {
	case len(results) == 1 && !r.Retry:
		return r
	case len(s.clean) > 0 && len(s.proven) > 0:
		r = s.proven[len(s.proven)-1]
		r.Outcome, r.Standing, r.Reason = Flaky, Sometimes, fmt.Sprintf("it regressed in %d of %d runs that it finished", len(s.proven), len(s.proven)+len(s.clean))
	case len(s.clean) > 0 && r.Outcome == Unclear && r.Comparison.isChange():
		r.Outcome, r.Standing, r.Reason = Spurious, Cleared, "it did not come back in another run"
	case len(s.clean) > 0 && r.Outcome == Masked:
		r = s.clean[len(s.clean)-1]
		r.Standing = Cleared
	case len(s.clean) > 0:
		r.Standing = Cleared
	case len(s.elsewhere) > 0:
		r = failed[len(failed)-1]
		r.Standing = PassesElsewhere
	case repeats:
		r = failed[len(failed)-1]
		r.Comparison, r.Outcome, r.Standing, r.Reason = Regressed, Real, EveryTime, fmt.Sprintf("it regressed in each of %d runs that it finished", len(failed))
	case s.faultRepeats() && len(failed) == 0:
		r = s.faulted[len(s.faulted)-1]
		r.Outcome, r.Standing = Unclear, EveryTime
		r.Reason = fmt.Sprintf("only the second toolchain met %s, in each of %d runs: suspect the toolchain", faultWords[r.Fault], len(s.faulted))
	case len(s.proven) > 0:
		r = s.proven[0]
		r.Standing = ToRun
	default:
		r.Standing = ToRun
	}
	for _, one := range results {
		r.Runs = append(r.Runs, Run{one.experiment, one.Comparison, one.Outcome})
	}
	r.Retry = r.Standing == ToRun
	return r
}
