package book

import (
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/probes"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

// maxListed is how many jobs and actions a page keeps at hand. The ledger gets
// them all.
const maxListed = 100

// Page is an incident that is open, or was lately. Its owner changes the
// incident's fields, and then calls Touch.
type Page struct {
	incident.Incident
	// Await puts off the first message while its owner is still finding out
	// what to say, though only for a few seconds.
	Await bool

	book          *Book
	opened        time.Time // unlike OpenedAt, safe from a change of the clock
	troubled      time.Time
	told          told
	dirty         bool
	commandFailed bool
}

// told is what the last message about an incident said.
type told struct {
	Severity incident.Severity `json:"severity"`
	Cause    watcher.Cause     `json:"cause"`
	Verdict  incident.Verdict  `json:"verdict"`
	Jobs     int               `json:"jobs,omitempty"`
	// These stay set, so that each is news only once.
	Acted         bool `json:"acted,omitempty"`
	Held          bool `json:"held,omitempty"`
	Expired       bool `json:"expired,omitempty"`
	Stuck         bool `json:"stuck,omitempty"`
	Command       bool `json:"command,omitempty"`
	CommandFailed bool `json:"command_failed,omitempty"`

	at time.Time
}

func (p *Page) telling(now time.Time) told {
	return told{
		Severity: p.Severity, Cause: p.Cause, Verdict: p.Verdict, Jobs: p.JobCount,
		Acted: p.ActionCount > 0, Held: p.told.Held || p.Holding, Stuck: p.told.Stuck || p.Stuck,
		Expired: p.told.Expired || p.HoldExpired,
		Command: p.Did(incident.Command), CommandFailed: p.told.CommandFailed || p.commandFailed, at: now,
	}
}

// news reports a change that deserves a message. Jobs count by the power of
// ten, so a thousand make four messages.
func (p *Page) news() bool {
	now, was := p.telling(p.told.at), p.told
	if now.Jobs < max(10*was.Jobs, 1) {
		now.Jobs = was.Jobs
	}
	return now != was
}

// Touch marks the page as changed.
func (p *Page) Touch() { p.dirty = true }

// Raise makes the incident at least this severe.
func (p *Page) Raise(severity incident.Severity) {
	if !p.Severity.AtLeast(severity) {
		p.Severity, p.dirty = severity, true
	}
}

// Did reports whether the incident has had an action of the given kind.
func (p *Page) Did(kind incident.Kind) bool {
	return slices.ContainsFunc(p.Totals, func(t incident.Total) bool { return t.Kind == kind })
}

// AddJob records a job that the incident hit.
func (p *Page) AddJob(job incident.Job) {
	job.Incident = p.ID
	if p.JobCount++; len(p.Jobs) < maxListed {
		p.Jobs = append(p.Jobs, job)
	}
	// A message quotes the first job, which should bear out its verdict.
	if last := len(p.Jobs) - 1; job.Verdict.Stronger(p.Jobs[0].Verdict) {
		p.Jobs[last], p.Jobs[0] = p.Jobs[0], job
	}
	p.book.keepRecent(job)
	p.book.changes.Jobs = append(p.book.changes.Jobs, job)
	p.dirty = true
}

// AddAction records a step taken for the incident.
func (p *Page) AddAction(action incident.Action) {
	action.Incident = p.ID
	if p.ActionCount++; len(p.Actions) < maxListed {
		p.Actions = append(p.Actions, action)
	}
	p.Totals = action.AddTo(p.Totals)
	p.commandFailed = p.commandFailed || (action.Kind == incident.Command && action.Error != "")
	p.book.changes.Actions = append(p.book.changes.Actions, action)
	p.dirty = true
}

// Observe keeps a resource's worst reading and its latest. It reports whether
// this one is the worst so far.
func (p *Page) Observe(r incident.Reading) bool {
	at := slices.IndexFunc(p.Readings, func(have incident.Reading) bool { return have.Resource == r.Resource })
	if at < 0 || at+1 == len(p.Readings) {
		p.Readings = append(p.Readings, r, r)
		return true
	}
	worst, latest := &p.Readings[at], &p.Readings[at+1]
	if !r.At.Before(latest.At) {
		*latest = r
	}
	if (worst.State == probes.StateOK && r.State != probes.StateOK) || r.UsedPercent > worst.UsedPercent {
		*worst = r
		return true
	}
	return false
}

// Copy returns the incident as it stands, sharing no memory that will change.
func (p *Page) Copy() incident.Incident {
	in := p.Incident
	in.Readings = append([]incident.Reading{}, in.Readings...)
	in.Jobs = append([]incident.Job{}, in.Jobs...)
	in.Actions = append([]incident.Action{}, in.Actions...)
	in.Totals = slices.Clone(in.Totals)
	return in
}
