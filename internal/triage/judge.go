// Package triage pairs the two logs of each crate in a crater report, and says whether
// what crater reports of it is real. The daemon's own code never imports it.
package triage

import (
	"cmp"
	"strings"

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
	// Unclear is for another run, or a person, to settle.
	Unclear Outcome = "unclear"
	// Flaky is a real regression in one run, and none in another.
	Flaky Outcome = "flaky"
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

var faultWords = map[Fault]string{
	FullDisk: "a full disk", Host: "a fault of the host", Network: "the network", MemoryLimit: "the memory limit", TimeLimit: "the time limit",
}

// transient reports a fault that another run is unlikely to meet.
func (f Fault) transient() bool { return f == FullDisk || f == Host || f == Network }

func (f Fault) isLimit() bool { return f == MemoryLimit || f == TimeLimit }

// Result is the judgement of one crate. Its JSON is a promise to users.
type Result struct {
	Crate      string     `json:"crate"`
	Comparison Comparison `json:"comparison"`
	Outcome    Outcome    `json:"outcome"`
	// Reason says why, in words that may change.
	Reason string `json:"reason"`
	Fault  Fault  `json:"fault,omitempty"`
	// Error is what a failure is grouped by. Dependency is the first of the Dependencies that
	// failed, which have their versions too.
	Error        string   `json:"error,omitempty"`
	Dependency   string   `json:"dependency,omitempty"`
	Dependencies []string `json:"dependencies,omitempty"`
	// NewLimit reports that only the second toolchain hit the limit that Fault names.
	NewLimit bool `json:"new_limit,omitempty"`
	// Retry reports that the crate is on the list to run again.
	Retry bool `json:"retry"`
	// Standing and Runs are for a crate that has been run again, or should have been.
	Standing Standing `json:"standing,omitempty"`
	Runs     []Run    `json:"runs,omitempty"`
	// Logs has the addresses of both, where the report's is known.
	Logs []string `json:"logs,omitempty"`
	// Start is the baseline's job and End the other. One whose log is missing is nil.
	Start *crater.Job `json:"start"`
	End   *crater.Job `json:"end"`

	failures []failure
	// witnessed reports a Reason from the fleet's archive.
	witnessed bool
}

// side is one log of a crate.
type side struct {
	Job crater.Job
	outline
	// Toolchain is as the path has it, with any flags.
	Toolchain string
	// CutOff reports a log that could not be read to its end.
	CutOff bool
	// Recorded is crater's own result, like "build-fail:oom", if results.json was read.
	Recorded string
	// witness is what the fleet's archive has of the job, if anything.
	witness *witness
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
	if s.witness.explains(s) {
		return faulted, s.witness.fault
	}
	switch job, fault := s.Job, faultOf(s.Job.Cause, s.Job.Blame); {
	case job.Blame == crater.BlameHost:
		return faulted, fault
	case s.CutOff:
	case job.Cause == crater.CauseNone:
		return passed, ""
	case job.Blame == crater.BlameCrate || job.Blame == crater.BlameCompiler:
		return ownFailure, ""
	case fault != "":
		return faulted, fault
	}
	return notShown, ""
}

func faultOf(cause crater.Cause, blame crater.Blame) Fault {
	switch {
	case cause == crater.CauseDiskFull:
		return FullDisk
	case blame == crater.BlameHost:
		return Host
	case blame == crater.BlameNetwork:
		return Network
	case cause == crater.CauseOutOfMemory:
		return MemoryLimit
	case cause == crater.CauseTimeout:
		return TimeLimit
	}
	return ""
}

// pair is a crate's two sides, of which either may be nil. It is set aside as JSON.
type pair struct {
	Crate string
	// Comparison is empty if the path has none. Page is the crate's part of the address of a log.
	Comparison Comparison
	Page       string
	// Input is the index of the path that it came from.
	Input      int
	Experiment string
	Start, End *side
}

func judge(p pair) Result {
	r := Result{Crate: p.Crate, Comparison: p.Comparison}
	if p.Start != nil {
		r.Start, r.Crate = &p.Start.Job, cmp.Or(p.Start.Job.Crate, r.Crate)
	}
	if p.End != nil {
		r.End, r.Crate = &p.End.Job, cmp.Or(p.End.Job.Crate, r.Crate)
	}
	if r.Comparison == "" {
		r.Comparison = compare(p.Start, p.End)
	}
	r.Outcome, r.Reason = r.decide(p.Start, p.End)
	_, startFault := p.Start.ending()
	_, endFault := p.End.ending()
	r.NewLimit = r.Fault.isLimit() && p.Start != nil && startFault == "" && (endFault == r.Fault || r.Comparison.isRegression())
	switch {
	case r.Comparison.isRegression() || r.Comparison == PrepareFail: // crater's own list
		r.Retry = true
	case r.Outcome == Unchanged || r.Outcome == Real:
	case r.Comparison.isChange(): // a false fix may hide a regression
		r.Retry = true
	default:
		r.Retry = startFault.transient() || endFault.transient() || (startFault == TimeLimit) != (endFault == TimeLimit)
	}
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
	case start == nil && end == nil:
		return Unclear, "both logs are missing"
	case start == nil:
		return Unclear, "the baseline's log is missing"
	case end == nil:
		return Unclear, "the second log is missing"
	case c == TestPass || c == TestSkipped:
		return Unchanged, "it passed on both"
	case c == Skipped:
		return Unchanged, "crater skipped it"
	case c.isRegression():
		return r.decideChange(end, start, c == SpuriousRegressed)
	case c.isChange():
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
	if how == ownFailure || how == faulted {
		r.setFailures(worse.failures())
	}
	switch {
	case how == faulted:
		reason, excused := excuse(worse, better, craterDoubts)
		if !excused {
			return Unclear, reason
		}
		r.setFailures(nil)
		r.Fault, r.witnessed = fault, worse.witness.explains(worse)
		return Spurious, reason
	case how == notShown && craterDoubts && !worse.CutOff && worse.Job.Cause != crater.CauseLogOverflow:
		r.Fault = recordedFault(worse.Recorded)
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
	if reason := suspicion(worse, better); reason != "" {
		return Unclear, reason
	}
	return Real, "the failure is the " + string(worse.Job.Blame) + "'s: " + string(worse.Job.Cause)
}

func (r *Result) setFailures(all []failure) {
	r.failures, r.Error, r.Dependency, r.Dependencies = all, "", "", nil
	for _, f := range all {
		if r.Error = cmp.Or(r.Error, f.Cause); f.Dependency != "" {
			name, _, _ := strings.Cut(f.Dependency, " ")
			r.Dependency, r.Dependencies = cmp.Or(r.Dependency, name), append(r.Dependencies, f.Dependency)
		}
	}
}

func whyNotShown(a, b *side) string {
	if a.CutOff || b.CutOff {
		return "a log is cut off"
	}
	return "a log shows no cause"
}
