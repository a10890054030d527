package judge

import (
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/probes"
)

// fenceHistory holds the latest fences. A lifted one still counts, since exits are kept for minutes.
type fenceHistory struct {
	spans  []fenceSpan
	fenced bool
}

// fenceSpan is from the first step that saw a fence to the last.
type fenceSpan struct{ from, to time.Time }

func (h *fenceHistory) note(now time.Time, fenced bool) {
	const kept = 8
	if fenced && !h.fenced {
		h.spans = append(h.spans[max(len(h.spans)-kept+1, 0):], fenceSpan{from: now})
	}
	if h.fenced = fenced; fenced {
		h.spans[len(h.spans)-1].to = now
	}
}

// outlivedAgent reports a sandbox that ran during a fence. Its result is lost, and another host runs its crate.
func (h *fenceHistory) outlivedAgent(e probes.Exit) bool {
	return slices.ContainsFunc(h.spans, func(s fenceSpan) bool { return !e.At.Before(s.from) && !e.Created.After(s.to) })
}
