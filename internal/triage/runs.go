package triage

import (
	"fmt"
	"slices"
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
	// ToRun is a crate that needs another run.
	ToRun Standing = "to-run"
)

// Run is how a crate fared in one experiment.
type Run struct {
	Experiment string     `json:"experiment"`
	Comparison Comparison `json:"comparison"`
	Outcome    Outcome    `json:"outcome"`
}

type attempt struct {
	Result
	experiment string
}

// combine takes a crate's results in the order of the runs, and returns the one that says most.
func combine(attempts []attempt) Result {
	var runs []Run
	var proven, doubted, limited, clean []Result
	for _, a := range attempts {
		runs = append(runs, Run{a.experiment, a.Comparison, a.Outcome})
		switch regressed := a.Comparison.isRegression(); {
		case a.Outcome == Real && regressed:
			proven = append(proven, a.Result)
		case a.Outcome == Real || a.Outcome == Unchanged:
			clean = append(clean, a.Result)
		case a.NewLimit:
			limited = append(limited, a.Result)
		case a.Outcome == Unclear && regressed && a.Error != "":
			doubted = append(doubted, a.Result)
		}
	}
	failed := slices.Concat(doubted, proven)
	// A host's fault does not come back in the same words, in another run and on only one toolchain.
	repeats := len(proven) > 1 || len(failed) > 1 && !slices.ContainsFunc(failed, func(r Result) bool { return r.Error != failed[0].Error })

	r := attempts[0].Result
	switch {
	case len(attempts) == 1 && !r.Retry:
		return r
	case len(clean) > 0 && len(proven) > 0:
		r = proven[len(proven)-1]
		r.Outcome, r.Standing, r.Reason = Flaky, Sometimes, fmt.Sprintf("it regressed in %d of %d runs that it finished", len(proven), len(proven)+len(clean))
	case len(clean) > 0 && r.Outcome == Unclear && r.Comparison.isChange():
		r.Outcome, r.Standing, r.Reason = Spurious, Cleared, "it did not come back in another run"
	case len(clean) > 0 && r.Outcome == Masked:
		r = clean[len(clean)-1]
		r.Standing = Cleared
	case len(clean) > 0:
		r.Standing = Cleared
	case repeats:
		r = failed[len(failed)-1]
		r.Comparison, r.Outcome, r.Standing, r.Reason = Regressed, Real, EveryTime, fmt.Sprintf("it regressed in each of %d runs that it finished", len(failed))
	case len(limited) > 1 && len(failed) == 0:
		r = limited[len(limited)-1]
		r.Outcome, r.Standing, r.Reason = Unclear, EveryTime, fmt.Sprintf("only the second toolchain hit the %s, in each of %d runs: suspect the compiler", r.Fault, len(limited))
	case len(proven) > 0:
		r = proven[0]
		r.Standing = ToRun
	default:
		r.Standing = ToRun
	}
	r.Runs, r.Retry = runs, r.Standing == ToRun
	return r
}
