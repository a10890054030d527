package watcher

import (
	"maps"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/watcher/internal/logline"
)

// A stray waits this long, by the log's clock or in lines, for the agent to
// say whose failure it was.
const (
	strayTime  = 10 * time.Second
	strayLines = 2000
	maxStrays  = 32
)

// stray is a failure in an agent's stream whose lines name no job.
type stray struct {
	Trial      trial     `json:"trial"`
	Candidates []string  `json:"candidates,omitempty"`
	Last       time.Time `json:"last,omitzero"`
	// Closed reports that the command that failed has probably ended, so that
	// another failure is another job's.
	Closed bool `json:"closed,omitempty"`
	// Explained reports that a job which the agent named failed in the same
	// way at the same time, so this is not reported by itself.
	Explained bool `json:"explained,omitempty"`
	// Quiet reports that only standard output has spoken, as a test's does.
	Quiet bool `json:"quiet,omitempty"`
	// ID is set once the stray has been reported.
	ID string `json:"id,omitempty"`
}

// stray takes in a line that belongs to no known job. Lines that show success
// are of no use here: they are as likely another job's.
func (m *stream) stray(p *parser, s *sighting) {
	var y *stray
	if n := len(m.Strays); n > 0 {
		y = m.Strays[n-1]
	}
	fault := s.rule != nil && s.rule.rank >= rankGuess
	if !fault && (y == nil || !s.isError && s.marks&markFailed == 0) {
		return
	}
	if fault && (y == nil || y.Explained || y.ID != "" || y.failed() && (y.Closed || y.differs(s))) {
		if len(m.Strays) == maxStrays {
			m.Strays[0].report(p)
			m.Strays = slices.Delete(m.Strays, 0, 1)
		}
		y = &stray{Trial: trial{Line: s.Line}, Candidates: m.candidates(), Quiet: true}
		m.Strays = append(m.Strays, y)
	}
	line := *s
	line.marks &= markFailed | markSandbox | markRustwide
	if !fault {
		// Another job's compile error must not make a warning look fatal.
		if !y.failed() && (y.Closed || s.rule != nil && s.rule.rank >= rankCrate && s.rule.rank != rankTest) {
			return
		}
		if y.failed() && y.Trial.verdict().Cause == CauseDiskFull {
			line.marks &^= markSandbox // it may begin the next failure
		}
		line.rule = nil
	} else {
		y.Last, y.Closed = p.now(), false
	}
	y.Trial.Now.add(&line, p.now)
	y.Trial.Now.Seen |= markRustwide
	y.Quiet = y.Quiet && s.Voice == logline.Stdout && !s.isError && s.marks&markFailed == 0
	if fault || y.Trial.Due == 0 && y.ID == "" {
		y.Trial.Due = quietTicks
	}
}

func (y *stray) failed() bool { return !y.Quiet && y.Trial.Now.failed() }

// sandboxed reports that the file which the disk refused was a sandbox's.
func (y *stray) sandboxed() bool { return inSandbox(y.Trial.verdict().Path) }

// differs reports whether a fault is neither the stray's nor a likely symptom of it.
func (y *stray) differs(s *sighting) bool {
	c := y.Trial.verdict()
	if inSandbox(c.Path) && outsideSandbox(s.path) || outsideSandbox(c.Path) && inSandbox(s.path) {
		return true
	}
	own, cause := c.Cause, s.rule.cause
	return own != cause && (own == CauseOutOfMemory || cause == CauseOutOfMemory) && own != CauseCompilerCrash && cause != CauseCompilerCrash
}

func (y *stray) report(p *parser) {
	if y.failed() && !y.Explained && y.ID == "" {
		y.ID = p.report(&y.Trial, y.Candidates, "")
	}
}

func (m *stream) candidates() []string {
	crates := slices.Collect(maps.Values(m.Unsure))
	for _, w := range m.Slots {
		if w.Trial.Crate != "" {
			crates = append(crates, w.Trial.Crate)
		}
	}
	slices.Sort(crates)
	return slices.Compact(crates)
}

// expire reports the strays that nobody has claimed in time.
func (m *stream) expire(p *parser, line int) {
	for len(m.Strays) > 0 {
		y := m.Strays[0]
		if line-y.Trial.Line < strayLines && p.now().Sub(y.Last) <= strayTime {
			return
		}
		// A chain that is still open may be about this stray.
		for _, w := range m.Slots {
			if w.Heard {
				m.endChain(w)
			}
		}
		if len(m.Strays) > 0 && m.Strays[0] == y {
			y.report(p)
			m.Strays = slices.Delete(m.Strays, 0, 1)
		}
	}
}

// beforeSandbox reports that the job was seen to begin, and has made no sandbox since.
func (w *slot) beforeSandbox() bool {
	t := &w.Trial
	return w.Name != "" && t.Crate != "" && (t.Attempts > 0 || t.Toolchain == "") && t.Now.Seen&markSandbox == 0
}

// claim ties the recent strays to a job whose attempt has just failed. If the
// job shows no cause of its own, it takes that of the oldest. Memory comes
// last, as crater counts that as a result and seldom as a failed task.
func (m *stream) claim(w *slot) {
	t := &w.Trial
	mine := func(y *stray) bool {
		return y.Trial.Line >= t.Line && (!w.beforeSandbox() || !y.sandboxed()) && (y.failed() || t.Now.Seen&markFailed != 0 && !y.Quiet)
	}
	own := t.Now.verdict()
	if own.Rank == 0 {
		i := slices.IndexFunc(m.Strays, func(y *stray) bool { return mine(y) && y.failed() && y.Trial.verdict().Cause != CauseOutOfMemory })
		if i < 0 {
			i = slices.IndexFunc(m.Strays, func(y *stray) bool { return mine(y) && y.failed() })
		}
		if i < 0 {
			return
		}
		t.Now.Clues = append(t.Now.Clues, m.Strays[i].Trial.Now.Clues...)
		t.Now.Seen |= m.Strays[i].Trial.Now.Seen
		own = t.Now.verdict()
	}
	taken := false
	m.Strays = slices.DeleteFunc(m.Strays, func(y *stray) bool {
		c := y.Trial.verdict()
		// "sandbox container could not be created" leaves the reason to Docker.
		reason := own.Cause == CauseDocker && c.Cause == CauseDiskFull && c.Area == AreaDocker
		if !mine(y) || c.Cause != own.Cause && !reason {
			return false
		}
		if taken || w.Claimed {
			y.Explained = true
			return false
		}
		if reason {
			t.Now.Clues = append(t.Now.Clues, y.Trial.Now.Clues...)
		}
		if taken = true; y.ID != "" && w.Replaces == "" {
			w.Replaces = y.ID
		}
		return true
	})
	w.Claimed = w.Claimed || taken
}
