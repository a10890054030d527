package triage

import (
	"fmt"
	"hash/maphash"
	"maps"
	"strings"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/page"
)

// maxCounted bounds the memory of builds.
const maxCounted = 400_000

// builds counts, for each package on each toolchain of each experiment, the crates that it built for
// and those for which its build script failed. Keys are hashes.
type builds struct {
	seed          maphash.Seed
	built, failed map[uint64]int32
}

func (b *builds) key(p pair, s *side, nameAndVersion string) uint64 {
	return maphash.Comparable(b.seed, [3]string{p.Experiment, s.Toolchain, nameAndVersion})
}

func (b *builds) add(p pair) {
	for _, s := range []*side{p.Start, p.End} {
		if s == nil {
			continue
		}
		if s.Job.Cause == crater.CauseNone || s.Job.Cause == crater.CauseTestFailure {
			for line := range strings.Lines(s.Packages) {
				b.built[b.key(p, s, line)]++
			}
		}
		for _, f := range s.Failures {
			if f.Script && f.Dependency != "" {
				b.failed[b.key(p, s, asPackage(f.Dependency))]++
			}
		}
		s.Packages = ""
	}
	// Forget the rarest, but none that has failed. A count that is too low only leaves a failure real.
	if len(b.built) > maxCounted+len(b.failed) {
		for least := int32(2); len(b.built) > maxCounted/2+len(b.failed); least *= 2 {
			maps.DeleteFunc(b.built, func(key uint64, n int32) bool { return n < least && b.failed[key] == 0 })
		}
	}
}

func asPackage(dependency string) string { return strings.Replace(dependency, " ", " v", 1) + "\n" }

// question takes a real failure. A build script does the same for every crate, so one that mostly
// works has met something else. An error in the code may well depend on a crate's features.
func (b *builds) question(p pair, r *Result) {
	worse := p.End
	if !r.Comparison.isRegression() {
		worse = p.Start
	}
	var reason string
	for _, f := range r.failures {
		key := b.key(p, worse, asPackage(f.Dependency))
		if !f.Script || f.Dependency == "" || b.built[key] < b.failed[key] {
			return
		}
		reason = fmt.Sprintf("the build script of %s failed for %s, and worked for %d on the same toolchain", f.Dependency, page.Count(int(b.failed[key]), "crate"), b.built[key])
	}
	r.Outcome, r.Reason, r.Retry = Unclear, reason, true
}
