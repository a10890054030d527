package tracker

import (
	"maps"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker/condition"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

// Saved is what the ledger keeps for the tracker, beside the incidents. Its JSON
// is a stored format. Without it, open incidents are announced again.
type Saved struct {
	Notified map[string]notification `json:"told"` // by incident
	Flaps    map[string]flap         `json:"flaps"`
	Past     map[string]string       `json:"past"` // by incident
}

// Save returns what New needs. Store it with every change of an incident.
func (t *Tracker) Save() Saved {
	s := Saved{Notified: map[string]notification{}, Flaps: t.flaps, Past: map[string]string{}}
	for _, e := range t.entries {
		s.Notified[e.ID], s.Past[e.ID] = e.lastNotified, e.pastSummary
	}
	return s
}

// New carries on with stored incidents, oldest first, and the last Save.
func New(now time.Time, host string, dryRun bool, stored []incident.Incident, s Saved) *Tracker {
	t := &Tracker{host: host, entries: map[key]*entry{}, flaps: map[string]flap{}}
	maps.Copy(t.flaps, s.Flaps)
	for _, in := range stored {
		if in.Cause == incident.ByHand {
			continue
		}
		if earlier := t.openEntry(in.Resource, in.Cause); earlier != nil {
			t.resolve(now, earlier, condition.AfterLostEnd)
		}
		e := &entry{Incident: in, opened: now, lastReported: now, lastNotified: s.Notified[in.ID], pastSummary: s.Past[in.ID]}
		e.Holding = false
		if in.State == incident.Resolved {
			e.lastNotified = e.notification(now)
		}
		e.lastChat = e.lastNotified
		for _, job := range in.Jobs {
			t.keepRecent(job)
		}
		t.entries[keyOf(in.Resource, in.Cause)] = e
	}
	t.SetDryRun(now, dryRun)
	return t
}
