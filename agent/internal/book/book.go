// Package book groups trouble into incidents, and decides which of their turns
// are worth a message. It does no I/O and reads no clock.
package book

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

const (
	// gather and await bound the wait for an incident's first message, which
	// can then say what was hit and what was done.
	gather = 1500 * time.Millisecond
	await  = 4 * time.Second
	// updateGap is the least time between two messages about one incident.
	updateGap = 2 * time.Second
	// An incident resolves after a quiet spell. The spell doubles each time the
	// same fault returns within relapse, so that a flapping disk stays one
	// incident.
	leastQuiet = 10 * time.Second
	mostQuiet  = 15 * time.Minute
	relapse    = 30 * time.Minute
)

// Book holds a host's incidents, one at a time for each resource. One
// goroutine uses it.
type Book struct {
	host  string
	pages map[incident.Resource]*Page
	flaps map[string]flap // by flapKey
	// recent holds the latest jobs, which later lines may yet name.
	recent  []incident.Job
	changes Changes
}

// flap counts how often a fault has come back.
type flap struct {
	Count    int       `json:"count"`
	Resolved time.Time `json:"resolved"`
}

// flapKey keeps routine incidents from delaying the end of serious ones.
func flapKey(p *Page) string {
	if p.Severity == incident.Info {
		return string(p.Resource) + "/routine"
	}
	return string(p.Resource)
}

// Changes is what must be stored and sent, together.
type Changes struct {
	Incidents []incident.Incident
	Jobs      []incident.Job
	// Named are jobs of earlier changes, whose crate is now known.
	Named   []incident.Job
	Actions []incident.Action
	Events  []incident.Event
	// Memory is for New after a restart. It is nil when it has not changed.
	Memory []byte
}

type memory struct {
	Told  map[string]told `json:"told"` // by incident
	Flaps map[string]flap `json:"flaps"`
}

// New carries on with stored incidents, oldest first, and the last Memory.
func New(now time.Time, host string, stored []incident.Incident, remembered []byte) *Book {
	var m memory
	_ = json.Unmarshal(remembered, &m) // without it, open incidents are announced again
	b := &Book{host: host, pages: map[incident.Resource]*Page{}, flaps: map[string]flap{}}
	maps.Copy(b.flaps, m.Flaps)
	for _, in := range stored {
		if in.Cause == incident.ByHand {
			continue
		}
		p := &Page{Incident: in, book: b, opened: now, troubled: now, told: m.Told[in.ID]}
		if in.State == incident.Resolved {
			p.told = p.telling(now)
		}
		if earlier := b.pages[in.Resource]; earlier != nil && earlier.State == incident.Open {
			b.resolve(now, earlier, "Its end was not recorded.")
		}
		for _, job := range in.Jobs {
			b.keepRecent(job)
		}
		p.Holding = false
		b.pages[in.Resource] = p
	}
	return b
}

// Supersede ends a resource's open incident at once, for the given reason.
func (b *Book) Supersede(now time.Time, resource incident.Resource, why string) {
	if p := b.Open(resource); p != nil {
		b.resolve(now, p, why)
		delete(b.pages, resource)
		delete(b.flaps, flapKey(p))
	}
}

// SetHost names the host of later incidents.
func (b *Book) SetHost(host string) { b.host = host }

// Trouble returns the open incident of a resource, and keeps it open for
// another quiet spell. Where there is none, fresh becomes it.
func (b *Book) Trouble(now time.Time, fresh incident.Incident) *Page {
	p := b.Open(fresh.Resource)
	if p == nil {
		fresh.ID = incident.NewID(now)
		fresh.Host, fresh.State, fresh.OpenedAt = b.host, incident.Open, now
		p = &Page{Incident: fresh, book: b, opened: now, dirty: true}
		if earlier := b.pages[fresh.Resource]; earlier != nil {
			b.store(now, earlier)
		}
		b.pages[fresh.Resource] = p
	}
	p.troubled = now
	return p
}

// Open returns the open incident of a resource, or nil.
func (b *Book) Open(resource incident.Resource) *Page {
	if p := b.pages[resource]; p != nil && p.State == incident.Open {
		return p
	}
	return nil
}

// Latest returns a resource's open incident, or else one that was resolved
// since the given time, or nil.
func (b *Book) Latest(resource incident.Resource, since time.Time) *Page {
	if p := b.pages[resource]; p != nil && (p.State == incident.Open || p.ResolvedAt.After(since)) {
		return p
	}
	return nil
}

// AllOpen returns the open incidents, oldest first.
func (b *Book) AllOpen() []incident.Incident {
	open := []incident.Incident{}
	for _, p := range b.sorted() {
		if p.State == incident.Open {
			open = append(open, p.Copy())
		}
	}
	return open
}

func (b *Book) sorted() []*Page {
	return slices.SortedFunc(maps.Values(b.pages), func(a, b *Page) int { return strings.Compare(a.ID, b.ID) })
}

// AddAction records a step that belongs to no incident.
func (b *Book) AddAction(action incident.Action) {
	b.changes.Actions = append(b.changes.Actions, action)
}

const maxRecent = 512

func (b *Book) keepRecent(job incident.Job) {
	b.recent = append(b.recent[max(len(b.recent)-maxRecent+1, 0):], job)
}

// Name says whose failure a recorded job was, and reports whether that job is
// still at hand.
func (b *Book) Name(id string, as watcher.Job) bool {
	byID := func(job incident.Job) bool { return job.ID == id }
	i := slices.IndexFunc(b.recent, byID)
	if i < 0 {
		return false
	}
	job := &b.recent[i]
	job.Crate, job.Toolchain, job.Experiment, job.Attempts, job.Candidates = as.Crate, as.Toolchain, as.Experiment, as.Attempts, nil
	job.Worker = cmp.Or(as.Worker, job.Worker)
	b.changes.Named = append(b.changes.Named, *job)
	for _, p := range b.pages {
		if i := slices.IndexFunc(p.Jobs, byID); i >= 0 {
			p.Jobs[i] = *job
		}
	}
	return true
}

// Step resolves what has been quiet, and returns all changes since the last
// step. With last set, the daemon is stopping, and no news is put off.
func (b *Book) Step(now time.Time, last bool) Changes {
	for _, p := range b.sorted() {
		first := p.told.Severity == ""
		switch age := now.Sub(p.opened); {
		case p.State == incident.Resolved:
			if !p.told.Severity.AtLeast(p.Severity) { // a late finding made it serious
				b.tell(now, p, incident.EventResolved)
			}
		case first && (last || age >= await || (age >= gather && !p.Await)):
			b.tell(now, p, incident.EventOpened)
		case first:
		case p.news() && (last || now.Sub(p.told.at) >= updateGap):
			b.tell(now, p, incident.EventUpdated)
		case now.Sub(p.troubled) >= b.quiet(p):
			b.resolve(now, p, whatIsLeft(p))
		}
		b.store(now, p)
	}
	changes := b.changes
	b.changes = Changes{}
	if len(changes.Events) > 0 {
		m := memory{Told: map[string]told{}, Flaps: b.flaps}
		for _, p := range b.pages {
			m.Told[p.ID] = p.told
		}
		changes.Memory, _ = json.Marshal(m) // plain data
	}
	return changes
}

// returns is how many times in a row this fault came back soon.
func (b *Book) returns(p *Page) int {
	if f, ok := b.flaps[flapKey(p)]; ok && p.OpenedAt.Sub(f.Resolved) < relapse {
		return f.Count + 1
	}
	return 0
}

func (b *Book) quiet(p *Page) time.Duration { return min(leastQuiet<<min(b.returns(p), 10), mostQuiet) }

func whatIsLeft(p *Page) string {
	const fromReport = "`crater-sidecar retry-list` on the run's report finds them all."
	switch {
	case p.Resource == incident.Logs:
		return "It is over. Jobs that failed meanwhile may not be recorded; " + fromReport
	case p.Cause == watcher.CauseDiskFull && p.Area == watcher.AreaDocker && p.Resource.IsDisk():
		return "It is over. Docker drops its logs on a full disk, so this host's `retry-list` may lack failed crates; " + fromReport
	case p.JobCount > 0 && p.Blame == watcher.BlameHost:
		return "It is over. `crater-sidecar retry-list` names the crates that the host failed."
	}
	return "Nothing is left to do."
}

func (b *Book) resolve(now time.Time, p *Page, next string) {
	b.flaps[flapKey(p)] = flap{Count: b.returns(p), Resolved: now}
	p.State, p.ResolvedAt, p.Holding, p.HoldExpired, p.Stuck = incident.Resolved, now, false, false, false
	if at := strings.LastIndex(p.Summary, " is "); at > strings.LastIndexByte(p.Summary, '/') { // not in a path
		p.Summary = p.Summary[:at] + " was " + p.Summary[at+len(" is "):]
	}
	p.Next = next
	b.tell(now, p, incident.EventResolved)
	b.store(now, p)
}

func (b *Book) tell(now time.Time, p *Page, kind incident.EventType) {
	p.UpdatedAt, p.dirty = now, true
	b.changes.Events = append(b.changes.Events, incident.Event{Type: kind, Timestamp: now, Data: p.Copy(), Before: p.told.Severity})
	p.told = p.telling(now)
}

func (b *Book) store(now time.Time, p *Page) {
	if p.dirty {
		p.UpdatedAt, p.dirty = now, false
		b.changes.Incidents = append(b.changes.Incidents, p.Copy())
	}
}
