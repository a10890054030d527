// Package triage pairs the two logs of each crate in a crater report, and says whether
// what crater reports of it is real.
package triage

import (
	"cmp"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
)

// Outcome says what to make of crater's category for a crate.
type Outcome string

// The outcomes.
const (
	// Real is a regression or a fix in which the failure is the crate's or the compiler's.
	Real Outcome = "real"
	// Spurious is one that only the host, a limit or the network has made.
	Spurious Outcome = "spurious"
	// Masked is no change or an error, in which such a fault took a side.
	Masked    Outcome = "masked"
	Unchanged Outcome = "unchanged"
	// Unclear is for a person to look at.
	Unclear Outcome = "unclear"
)

// Fault is what failed a job, other than its crate or the compiler.
type Fault string

// The faults, the host's first.
const (
	FullDisk    Fault = "full disk"
	Host        Fault = "host"
	Network     Fault = "network"
	MemoryLimit Fault = "memory limit"
	TimeLimit   Fault = "time limit"
)

// transient reports a fault that another run is unlikely to meet.
func (f Fault) transient() bool { return f == FullDisk || f == Host || f == Network }

// Result is the judgement of one crate. Its JSON is a promise to users.
type Result struct {
	Crate      string     `json:"crate"`
	Comparison Comparison `json:"comparison"`
	Outcome    Outcome    `json:"outcome"`
	// Reason says why, in words that may change.
	Reason string `json:"reason"`
	Fault  Fault  `json:"fault,omitempty"`
	// Error and Dependency are what a real failure is grouped by.
	Error      string `json:"error,omitempty"`
	Dependency string `json:"dependency,omitempty"`
	// Retry reports that the crate is on the list to run again.
	Retry bool `json:"retry"`
	// Start is the baseline's job and End the other. One whose log is missing is nil.
	Start *crater.Job `json:"start"`
	End   *crater.Job `json:"end"`
}

// side is one log of a crate.
type side struct {
	Job crater.Job
	// Toolchain is as the path has it, with any flags.
	Toolchain string
	// CutOff reports a log that could not be read to its end.
	CutOff bool
}

// ending is how a side ended, as far as its log shows.
type ending int

const (
	notShown ending = iota
	passed
	ownFailure
	faulted
)

func (s *side) ending() (ending, Fault) {
	if s == nil {
		return notShown, ""
	}
	switch job := s.Job; {
	case job.Blame == crater.BlameHost && job.Cause == crater.CauseDiskFull:
		return faulted, FullDisk
	case job.Blame == crater.BlameHost:
		return faulted, Host
	case s.CutOff:
	case job.Cause == crater.CauseNone:
		return passed, ""
	case job.Blame == crater.BlameCrate || job.Blame == crater.BlameCompiler:
		return ownFailure, ""
	case job.Blame == crater.BlameNetwork:
		return faulted, Network
	case job.Cause == crater.CauseOutOfMemory:
		return faulted, MemoryLimit
	case job.Cause == crater.CauseTimeout:
		return faulted, TimeLimit
	}
	return notShown, ""
}

// judge takes crater's category, which is empty if the path has none.
func judge(crate string, c Comparison, start, end *side) Result {
	r := Result{Crate: crate, Comparison: c}
	if start != nil {
		r.Start, r.Crate = &start.Job, cmp.Or(start.Job.Crate, r.Crate)
	}
	if end != nil {
		r.End, r.Crate = &end.Job, cmp.Or(end.Job.Crate, r.Crate)
	}
	if c == "" {
		r.Comparison = compare(start, end)
	}
	r.Outcome, r.Reason = r.decide(start, end)
	_, startFault := start.ending()
	_, endFault := end.ending()
	// These three are crater's own list.
	r.Retry = r.Comparison == Regressed || r.Comparison == SpuriousRegressed || r.Comparison == PrepareFail ||
		r.Outcome != Unchanged && r.Outcome != Real && (startFault.transient() || endFault.transient())
	return r
}

// compare stands in for crater, for logs whose path has no category.
func compare(start, end *side) Comparison {
	a, _ := start.ending()
	b, _ := end.ending()
	testsOnly := func(s *side) bool { return s.Job.Cause == crater.CauseTestFailure }
	switch {
	case a == passed && b == passed:
		return TestPass
	case a == passed && b != notShown, a == ownFailure && b == ownFailure && testsOnly(start) && !testsOnly(end):
		return Regressed
	case b == passed && a != notShown, a == ownFailure && b == ownFailure && testsOnly(end) && !testsOnly(start):
		return Fixed
	}
	return "unknown"
}

func (r *Result) decide(start, end *side) (Outcome, string) {
	_, onlyFault := cmp.Or(start, end).ending()
	switch c := r.Comparison; {
	case (start == nil || end == nil) && onlyFault != "" && !c.isChange():
		r.Fault = onlyFault
		return Masked, "one log is missing, and the other side did not run to its own end"
	case start == nil:
		return Unclear, "the baseline's log is missing"
	case end == nil:
		return Unclear, "the second log is missing"
	case c == TestPass || c == TestSkipped:
		return Unchanged, "it passed on both"
	case c == Skipped:
		return Unchanged, "crater skipped it"
	case c == Regressed || c == SpuriousRegressed:
		return r.decideChange(end, start, c == SpuriousRegressed)
	case c == Fixed || c == SpuriousFixed:
		return r.decideChange(start, end, c == SpuriousFixed)
	}
	a, startFault := start.ending()
	b, endFault := end.ending()
	if r.Fault = cmp.Or(endFault, startFault); startFault.transient() && !endFault.transient() {
		r.Fault = startFault
	}
	switch {
	case a == faulted && b == faulted:
		return Masked, "neither side ran to its own end"
	case a == faulted:
		return Masked, "the baseline did not run to its own end"
	case b == faulted:
		return Masked, "the second side did not run to its own end"
	case a == notShown || b == notShown:
		return Unclear, whyNotShown(start, end)
	case a != b:
		return Unclear, "one side passed and the other failed, in a way that crater does not compare"
	}
	return Unchanged, "both sides ended alike"
}

// decideChange is for a crate of which crater says that one side did worse than the other.
func (r *Result) decideChange(worse, better *side, craterDoubts bool) (Outcome, string) {
	how, fault := worse.ending()
	_, otherFault := better.ending()
	switch r.Fault = fault; {
	case how == faulted:
		return Spurious, "it failed for " + string(worse.Job.Cause) + ", which is not the crate's doing"
	case how == notShown && craterDoubts && !worse.CutOff:
		return Spurious, "crater says so, though the log shows no cause"
	case how == notShown:
		return Unclear, whyNotShown(worse, worse)
	case how == passed:
		return Unclear, "the log of the side that crater says failed shows a pass"
	case craterDoubts:
		return Unclear, "crater calls it spurious, but the log shows a failure of the crate's own"
	// Crater calls any crash a regression, whatever the baseline failed of.
	case otherFault != "" && worse.Job.Cause == crater.CauseCompilerCrash:
		r.Fault = otherFault
		return Unclear, "the compiler crashed, but the other side did not run to its own end"
	}
	r.Error, r.Dependency = errorOf(worse.Job), worse.Job.FailedDependency
	return Real, "it failed for " + string(worse.Job.Cause) + ", which is the " + string(worse.Job.Blame) + "'s doing"
}

func whyNotShown(a, b *side) string {
	if a.CutOff || b.CutOff {
		return "a log is cut off"
	}
	return "a log shows no cause"
}
