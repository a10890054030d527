package probes

import (
	"cmp"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/engine"
)

// Scope says whose memory ran out.
type Scope string

// The scopes of a kill.
const (
	ScopeSandbox Scope = "sandbox" // a sandbox passed its own limit
	ScopeHost    Scope = "host"
	ScopeCgroup  Scope = "cgroup"  // some other cgroup passed its limit
	ScopeUnknown Scope = "unknown" // a sandbox lost a process, under a limit that nothing named
)

// Kill is one process that the kernel killed for memory. Fields that no source
// gave are empty.
type Kill struct {
	At    time.Time `json:"at"`
	Scope Scope     `json:"scope"`
	// Container is the short ID of the victim's container. Worker, like
	// "worker-2-tc1", is set when that is one of the workspace's sandboxes.
	Container string `json:"container,omitempty"`
	Worker    string `json:"worker,omitempty"`
	// Victim is the name that the process gave itself, and so is untrusted.
	Victim string `json:"victim,omitempty"`
	// LimitBytes is the limit that was passed, or for ScopeUnknown the sandbox's.
	LimitBytes uint64 `json:"limit_bytes,omitempty"`
	// Superseded is when the worker created its next sandbox. What it logs after
	// that is about another command.
	Superseded time.Time `json:"superseded,omitzero"`
}

// source is where a kill was reported, the most detailed first.
type source int

const (
	fromKernel source = iota
	fromCgroup
	fromDocker
)

// killReport is one source's report of a kill. ScopeSandbox here means only that
// the container passed its own limit: whether it is a sandbox may be known later.
type killReport struct {
	at        time.Time
	source    source
	scope     Scope
	container string
	victim    string
	limit     uint64
	// dockerTold is set once Docker's report has been merged into this one.
	dockerTold bool
}

const (
	// sameKill is how far apart two sources may date one kill.
	sameKill = 2 * cgroupPoll
	// lateReport is how long after the kernel an engine that is short of memory may tell of it.
	lateReport = 30 * time.Second
)

// mergeReports returns one Kill for each kill, oldest first.
func mergeReports(reports []killReport, sandboxes map[string]*sandbox) []Kill {
	ranked := slices.Clone(reports)
	slices.SortStableFunc(ranked, func(a, b killReport) int { return cmp.Compare(a.source, b.source) })
	var merged []killReport
	for _, s := range ranked {
		i := slices.IndexFunc(merged, func(m killReport) bool {
			late := m.source == fromKernel && s.source == fromDocker && !m.dockerTold && s.at.After(m.at) && s.at.Sub(m.at) <= lateReport
			return m.source != s.source && m.container == s.container && (late || m.at.Sub(s.at).Abs() <= sameKill)
		})
		if i >= 0 && s.source == fromDocker {
			merged[i].dockerTold = true
		}
		switch {
		case i < 0:
			merged = append(merged, s)
		case merged[i].scope == ScopeUnknown:
			merged[i].scope = s.scope
		}
	}
	slices.SortStableFunc(merged, func(a, b killReport) int { return a.at.Compare(b.at) })
	kills := make([]Kill, len(merged))
	for i, s := range merged {
		kills[i] = s.kill(sandboxes[s.container])
	}
	return kills
}

// kill completes s with its sandbox, which is nil for any other victim.
func (s killReport) kill(box *sandbox) Kill {
	k := Kill{At: s.at, Scope: s.scope, Container: engine.ShortID(s.container), Victim: s.victim, LimitBytes: s.limit}
	if box == nil {
		if k.Scope != ScopeHost {
			k.Scope = ScopeCgroup
		}
		return k
	}
	k.Worker, k.Superseded = string(box.slot), box.superseded
	if k.Scope == ScopeSandbox || k.Scope == ScopeUnknown {
		k.LimitBytes = cmp.Or(k.LimitBytes, box.limit)
	}
	return k
}
