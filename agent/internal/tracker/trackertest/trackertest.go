// Package trackertest lets tests of the policy see its incidents, on a fake clock.
package trackertest

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

// Recorder is a tracker, with what a ledger and a receiver would keep of it.
type Recorder struct {
	*tracker.Tracker
	Now    time.Time
	DryRun bool

	// Events are those that a program gets, and Chat those that people do.
	Events, Chat []incident.Event
	Jobs         []incident.Job
	Actions      []incident.Action
	// Stored holds each incident as it was last stored, oldest first.
	Stored []incident.Incident
	saved  []byte
}

// New returns an empty recorder.
func New(dryRun bool) *Recorder {
	r := &Recorder{Now: time.Unix(1e9, 0), DryRun: dryRun}
	r.Restart()
	return r
}

// Restart replaces the tracker with one made from what was stored.
func (r *Recorder) Restart() {
	var saved tracker.Saved
	_ = json.Unmarshal(r.saved, &saved) // at first there is none
	r.Tracker = tracker.New(r.Now, "host", r.DryRun, r.Stored, saved)
}

// Record runs the effects that change incidents, and returns the others.
func (r *Recorder) Record(effects ...effect.Effect) (others []effect.Effect) {
	for _, e := range effects {
		switch e.(type) {
		case effect.Report, effect.Observe, effect.RecordProgress, effect.RecordAction, effect.RecordBlind, effect.NameJob:
			others = append(others, r.Record(r.Tracker.Record(e)...)...)
		default:
			others = append(others, e)
		}
	}
	return others
}

// Commit steps the tracker, and keeps its changes.
func (r *Recorder) Commit() tracker.Changes {
	changes := r.Step(r.Now, false)
	for _, event := range changes.Events {
		if event.For != incident.People {
			r.Events = append(r.Events, event)
		}
		if event.For != incident.Programs {
			r.Chat = append(r.Chat, event)
		}
	}
	r.Jobs, r.Actions = append(r.Jobs, changes.Jobs...), append(r.Actions, changes.Actions...)
	for _, in := range changes.Incidents {
		if i := slices.IndexFunc(r.Stored, func(old incident.Incident) bool { return old.ID == in.ID }); i >= 0 {
			r.Stored[i] = in
		} else {
			r.Stored = append(r.Stored, in)
		}
	}
	if len(changes.Incidents) > 0 {
		r.saved, _ = json.Marshal(r.Save()) // plain data
	}
	return changes
}

// Last returns the newest stored incident, or the zero one.
func (r *Recorder) Last() incident.Incident {
	if len(r.Stored) == 0 {
		return incident.Incident{}
	}
	return r.Stored[len(r.Stored)-1]
}

// Until calls step until done holds, and returns the time that took on the fake
// clock. It panics, and so fails the test, after two hours.
func (r *Recorder) Until(step func(), done func() bool) time.Duration {
	start := r.Now
	for !done() {
		if r.Now.Sub(start) >= 2*time.Hour {
			panic("trackertest: what was awaited has not happened in two hours")
		}
		step()
	}
	return r.Now.Sub(start)
}
