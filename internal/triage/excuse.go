package triage

import (
	"regexp"
	"slices"
	"strings"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
)

// This file weighs the evidence for a fault. To call a real regression spurious is the worst
// mistake, so what a crate's own code prints never excuses it alone.

// excuse says whether the fault that a side shows is proved, and why or why not.
func excuse(worse, better *side, craterDoubts bool) (reason string, excused bool) {
	job, w := worse.Job, worse.witness
	fault := faultOf(job.Cause, job.Blame)
	what := faultWords[fault]
	craterDenies := worse.Recorded != "" && recordedFault(worse.Recorded) != fault
	// Crater finds a lack of space by the same words, so that counts only beside the file that was refused.
	craterAgrees := craterDoubts && !craterDenies && (fault != FullDisk || job.Path != "")
	// A macro's words look like the compiler's, but name no file, and do not fail the other side.
	mayBeCrates := job.Doubt == crater.PrintedByCrate || job.Path == "" && better.Job.Cause == crater.CauseNone
	switch {
	case w.explains(worse):
		return w.reading, true
	case w != nil && w.refuted && w.cause == job.Cause:
		return w.reading, false
	case strings.HasSuffix(worse.Recorded, ":ice"):
		return "the log tells of " + what + ", but crater saw the compiler crash", false
	case worse.saysGivenUp():
		return "the log has the line with which the daemon ends a job, which a crate can print too: --from settles it", false
	case worse.showsOwnError():
		return "the log tells of " + what + ", beside an error that no fault makes", false
	case job.Doubt == crater.MayBeCompiler:
		return "what the compiler wrote is damaged, by the host or by the compiler itself", false
	case mayBeCrates && slices.Contains(better.Job.Mentions, job.Cause):
		return "the crate's own code tells of " + what + " on the other toolchain too", false
	case job.Doubt == crater.PrintedByCrate && !craterAgrees:
		return "only the crate's own code tells of " + what, false
	case fault.isLimit() && craterDenies && worse.ranTests():
		return "a test seems to have hit " + what + ", but crater saw none", false
	}
	return "it failed because of " + what, true
}

func (s *side) saysGivenUp() bool {
	return slices.ContainsFunc(s.Job.Evidence, func(e crater.Evidence) bool { return strings.Contains(e.Text, crater.GivenUpWords) })
}

// ownError matches the causes that no fault makes: a lint, a test's death of a bug, and an error with a code.
// The codes in ofMissingCrate are for a library that is gone or damaged.
var (
	ownError       = regexp.MustCompile(`^(?:error\[E\d+\]|the lint |a test (?:overflowed|died of SIG(?:SEGV|ILL)))`)
	ofMissingCrate = regexp.MustCompile(`^error\[E(?:046\d|0514|0519|0583|0786)\]`)
)

func (s *side) showsOwnError() bool {
	// What follows from a missing library, such as an import that fails, comes after its error.
	first := slices.IndexFunc(s.Failures, func(f failure) bool { return ownError.MatchString(f.Cause) })
	return first >= 0 && !ofMissingCrate.MatchString(s.Failures[first].Cause)
}

func (s *side) ranTests() bool {
	return slices.ContainsFunc(s.Failures, func(f failure) bool { return f.Test })
}

// suspicion says why a failure that looks like the crate's own may be the host's, or nothing.
func suspicion(worse, better *side) string {
	if w := worse.witness; w != nil && !w.refuted {
		return "the log shows the crate's own failure, but " + w.reading
	}
	for _, cause := range worse.Job.Mentions {
		// Had the kernel killed anything, crater would have heard of it from Docker.
		if cause != crater.CauseOutOfMemory && cause != crater.CauseDocker && !slices.Contains(better.Job.Mentions, cause) {
			return "a test or a build script printed an error of the host (" + string(cause) + "), on this toolchain only"
		}
	}
	for _, f := range worse.Failures {
		if slices.ContainsFunc(f.Excerpt, func(line string) bool { return strings.Contains(line, "offline mode") }) {
			return "an offline cargo did not find a package, which the host's cache may have lost"
		}
	}
	return ""
}

// recordedFault reads one of crater's results.
func recordedFault(result string) Fault {
	_, reason, _ := strings.Cut(result, ":")
	return map[string]Fault{"oom": MemoryLimit, "timeout": TimeLimit, "no-space": FullDisk, "docker": Host, "network-access": Network}[reason]
}
