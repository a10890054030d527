package triage

import (
	"slices"
	"strconv"
	"strings"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// order tells the baseline from the toolchain under test. An archive has the baseline
// first, but a folder's listing does not.
type order struct {
	// ends holds, for each toolchain that a worker's slot has shown, whether it is the second.
	ends map[string]bool
}

// isEnd says whether a log is of the toolchain under test, and whether that is known.
func (o *order) isEnd(s *side) (end, known bool) {
	if slot := rustwide.Slot(s.Job.Worker); slot.Other() != "" {
		end = slot == rustwide.SlotsOf(slot.Worker())[1]
		if len(o.ends) < maxGroups {
			o.ends[s.Toolchain] = end
		}
		return end, true
	}
	end, known = o.ends[s.Toolchain]
	return end, known
}

// sort returns a crate's logs as start and end. Either may be nil.
func (o *order) sort(c Comparison, a, b *side) (start, end *side) {
	aEnd, aKnown := o.isEnd(a)
	if b == nil {
		if aKnown && aEnd || !aKnown && guessEnd(c, a) {
			return nil, a
		}
		return a, nil
	}
	bEnd, bKnown := o.isEnd(b)
	var swap bool
	switch byName := slices.Compare(rankOf(a.Toolchain), rankOf(b.Toolchain)); {
	case aKnown && (!bKnown || aEnd != bEnd):
		swap = aEnd
	case bKnown && !aKnown:
		swap = !bEnd
	case byName != 0:
		swap = byName > 0
	default:
		swap = guessEnd(c, a) && !guessEnd(c, b)
	}
	if swap {
		return b, a
	}
	return a, b
}

// guessEnd goes by the toolchain's name, or else by which side crater says has failed.
func guessEnd(c Comparison, s *side) bool {
	switch name, failed := s.Toolchain, s.Job.Cause != crater.CauseNone; {
	case strings.HasPrefix(name, "try#"):
		return true
	case c.isRegression():
		return failed
	case c.isChange():
		return !failed
	default:
		return strings.HasPrefix(name, "beta") || strings.HasPrefix(name, "nightly")
	}
}

// rankOf orders toolchains from old to new. The one with flags is the one under test.
func rankOf(toolchain string) []int {
	name, _, flagged := strings.Cut(toolchain, "+")
	rank := []int{1 + slices.IndexFunc([]string{"stable", "beta", "nightly", "master#", "try#"}, func(kind string) bool { return strings.HasPrefix(name, kind) })}
	if !strings.Contains(name, "#") {
		for word := range strings.FieldsFuncSeq(name, func(c rune) bool { return c < '0' || c > '9' }) {
			number, _ := strconv.Atoi(word) // one that overflows is no version
			rank = append(rank, number)
		}
	}
	if flagged {
		rank = append(rank, 1)
	}
	return rank
}
