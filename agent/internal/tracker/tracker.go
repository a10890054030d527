// Package tracker owns incidents. It groups conditions into them, resolves them,
// and decides which of their changes are worth a message. It does no I/O and
// reads no clock.
package tracker

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker/condition"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

const (
	// An incident's first message waits, so that it can say what was hit and what
	// was done: leastFirstDelay always, and up to mostFirstDelay for work under way.
	leastFirstDelay = 1500 * time.Millisecond
	mostFirstDelay  = 4 * time.Second
	// updateGap is the least time between two messages about one incident.
	updateGap = 2 * time.Second
	// chatGap is that time for people, except for news that cannot wait.
	chatGap = time.Minute
	// An incident resolves after a quiet period. The period doubles each time a fault
	// returns to the resource within relapse, so that a flapping disk stays one
	// incident.
	leastQuiet = 10 * time.Second
	mostQuiet  = 15 * time.Minute
	relapse    = 30 * time.Minute
)

// Tracker holds a host's incidents, one at a time for each resource and cause.
// One goroutine uses it.
type Tracker struct {
	host, experiment string
	dryRun           bool
	entries          map[key]*entry
	flaps            map[string]flap // by flapKey
	// recent holds the latest jobs, which later lines may yet name.
	recent   []incident.Job
	changes  Changes
	stopping bool
	// fencing is set from the suspension of the agent until it runs again.
	fencing bool
	// archive is as given to Stop.
	archive string
}

type key struct {
	resource incident.Resource
	cause    crater.Cause
}

// keyOf gives a disk one incident from pressure to full.
func keyOf(resource incident.Resource, cause crater.Cause) key {
	if cause == incident.DiskPressure {
		cause = crater.CauseDiskFull
	}
	return key{resource, cause}
}

// flap counts how often a fault has come back.
type flap struct {
	Count    int       `json:"count"`
	Resolved time.Time `json:"resolved"`
}

// flapKey keeps routine incidents from delaying the end of serious ones, and an
// engine's blind periods from delaying the end of its outages. Keys are stored.
func flapKey(e *entry) string {
	key := string(e.Resource)
	if e.Cause == incident.Blind && (e.Resource == incident.DockerEngine || e.Resource == incident.Containerd) {
		key += "/blind"
	}
	if e.Severity == incident.Info {
		key += "/routine"
	}
	return key
}

// Changes is what must be stored and sent, together.
type Changes struct {
	Incidents []incident.Incident
	Jobs      []incident.Job
	// Named are jobs of earlier changes, whose crate is now known.
	Named   []incident.Job
	Actions []incident.Action
	Events  []incident.Event
	// Announced holds an incident's cause when it is first told, and when it changes.
	Announced []crater.Cause
	// ResolvedDisks lists the disks whose incident has ended.
	ResolvedDisks []incident.Resource
}

// SetHost names the host of later incidents.
func (t *Tracker) SetHost(host string) { t.host = host }

// SetDryRun ends the incidents that began in the other mode, so that planned and
// real bytes are never summed.
func (t *Tracker) SetDryRun(now time.Time, dryRun bool) {
	t.dryRun = dryRun
	for k, e := range t.entries {
		if e.State == incident.Open && e.DryRun != dryRun && (e.ActionCount > 0 || e.Resource.IsDisk()) {
			t.resolve(now, e, condition.AfterModeChange(e.Incident))
			delete(t.entries, k)
			delete(t.flaps, flapKey(e))
		}
	}
}

// SetExperiment names the experiment of later incidents and jobs, and of open incidents that have none.
func (t *Tracker) SetExperiment(name string) {
	t.experiment = name
	for _, e := range t.entries {
		if e.State == incident.Open {
			set(e, &e.Experiment, cmp.Or(e.Experiment, name))
		}
	}
}

// SetFencing says whether the agent is suspended or stopped. Meanwhile people hear only of the fence itself,
// and that something which they had heard of is over.
func (t *Tracker) SetFencing(fencing bool) { t.fencing = fencing }

// isMuted reports an incident of which people hear nothing now.
func (t *Tracker) isMuted(now time.Time, e *entry) bool {
	over := e.State == incident.Resolved && e.lastChat.Severity.AtLeast(incident.Warning)
	return t.fencing && !over && e.notification(now).Fenced == e.lastChat.Fenced
}

// Open returns the open incidents, oldest first.
func (t *Tracker) Open() []incident.Incident {
	open := []incident.Incident{}
	for _, e := range t.sorted() {
		if e.State == incident.Open {
			open = append(open, e.asTold())
		}
	}
	return open
}

// Incident returns the one with the given ID, or the zero one if another has taken its place.
func (t *Tracker) Incident(id string) incident.Incident {
	for _, e := range t.entries {
		if e.ID == id {
			return e.Incident
		}
	}
	return incident.Incident{}
}

// DiskIncident returns the ID of a disk's open incident, or the empty string.
func (t *Tracker) DiskIncident(disk incident.Resource) string {
	if e := t.openEntry(disk, incident.DiskPressure); e != nil {
		return e.ID
	}
	return ""
}

func (t *Tracker) openEntry(resource incident.Resource, cause crater.Cause) *entry {
	if e := t.entries[keyOf(resource, cause)]; e != nil && e.State == incident.Open {
		return e
	}
	return nil
}

func (t *Tracker) sorted() []*entry {
	return slices.SortedFunc(maps.Values(t.entries), func(a, b *entry) int { return strings.Compare(a.ID, b.ID) })
}

// Step resolves what has been quiet, and returns all changes since the last
// step. With atOnce set, no message is put off.
func (t *Tracker) Step(now time.Time, atOnce bool) Changes {
	for _, e := range t.sorted() {
		first := e.lastNotified.Severity == ""
		switch age := now.Sub(e.opened); {
		case e.State == incident.Resolved:
			if !e.lastNotified.Severity.AtLeast(e.Severity) { // a late finding made it serious
				t.notify(now, e, incident.EventResolved)
			}
		case first && (atOnce || age >= mostFirstDelay || (age >= leastFirstDelay && !e.working)):
			t.notify(now, e, incident.EventOpened)
		case first:
		case (e.worthAMessage() || e.worthAChat(now) && !t.isMuted(now, e)) && (atOnce || now.Sub(e.lastNotified.at) >= updateGap):
			t.notify(now, e, incident.EventUpdated)
		case now.Sub(e.lastReported) >= min(leastQuiet<<min(t.relapses(e), 10), mostQuiet):
			t.resolve(now, e, condition.AfterRecovery(e.Incident))
			if incident.AboutSpace(e.Incident) {
				t.changes.ResolvedDisks = append(t.changes.ResolvedDisks, e.Resource)
			}
		}
		t.store(now, e)
	}
	changes := t.changes
	t.changes = Changes{}
	return changes
}

// Stop is the last Step of a daemon, with a last word on each open incident. They stay open,
// since the daemon may start again. archive is the URL of one that takes records, if any does.
func (t *Tracker) Stop(now time.Time, archive string) Changes {
	t.stopping, t.archive = true, archive
	for _, e := range t.sorted() {
		if e.State == incident.Open && e.lastNotified.Severity != "" {
			t.notify(now, e, incident.EventUpdated)
		}
	}
	return t.Step(now, true)
}

// relapses is how many times in a row this fault came back soon.
func (t *Tracker) relapses(e *entry) int {
	if f, ok := t.flaps[flapKey(e)]; ok && e.OpenedAt.Sub(f.Resolved) < relapse {
		return f.Count + 1
	}
	return 0
}

func (t *Tracker) resolve(now time.Time, e *entry, next string) {
	t.flaps[flapKey(e)] = flap{Count: t.relapses(e), Resolved: now}
	e.State, e.ResolvedAt, e.Holding, e.HoldExpired, e.Stuck = incident.Resolved, now, false, false, false
	e.Summary, e.Next = cmp.Or(e.pastSummary, e.Summary), next
	t.notify(now, e, incident.EventResolved)
	t.store(now, e)
}

func (t *Tracker) notify(now time.Time, e *entry, kind incident.EventType) {
	e.UpdatedAt, e.dirty = now, true
	event := incident.Event{Type: kind, Timestamp: now, Data: e.asTold(), Before: e.lastNotified.Severity}
	event.Data.Next = cmp.Or(e.Next, condition.WhileOpen(e.Incident))
	switch updated := kind == incident.EventUpdated; {
	case t.stopping && e.State == incident.Open:
		event.Data.DaemonStopped, event.Data.Holding, event.Data.Next = true, false, condition.AfterStop(event.Data, t.archive)
	case updated && !e.worthAChat(now):
		event.For = incident.Programs
	case updated && !e.worthAMessage():
		event.For = incident.People
	}
	if t.isMuted(now, e) {
		event.For = incident.ProgramsOnly
	} else if event.For != incident.Programs {
		e.lastChat = e.notification(now)
	}
	if t.changes.Events = append(t.changes.Events, event); event.For == incident.People {
		return
	}
	if e.Cause != e.lastNotified.Cause {
		t.changes.Announced = append(t.changes.Announced, e.Cause)
	}
	e.lastNotified = e.notification(now)
}

// asTold is the snapshot for people. Its summary is in the past tense once the disk has eased.
func (e *entry) asTold() incident.Incident {
	in := e.snapshot()
	if incident.HasEased(in) {
		in.Summary = cmp.Or(e.pastSummary, e.Summary)
	}
	return in
}

func (t *Tracker) store(now time.Time, e *entry) {
	if e.dirty {
		e.UpdatedAt, e.dirty = now, false
		t.changes.Incidents = append(t.changes.Incidents, e.snapshot())
	}
}
