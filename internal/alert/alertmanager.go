package alert

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/describe"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

const (
	// resendEvery renews each firing alert well inside its lease, which is
	// what ends the alerts of a host that has gone.
	resendEvery = time.Minute
	lease       = 5 * time.Minute
	// minFiring outlasts Alertmanager's default group_wait of 30 s: it tells
	// nobody of an alert that ends sooner.
	minFiring = 40 * time.Second
	// skew dates an end in the past even on a slower clock. Alertmanager
	// ignores an end in the future that would shorten a lease.
	skew = 5 * time.Second
)

// promLabels are an alert's identity, so nothing that drifts belongs here.
type promLabels struct {
	Name     string            `json:"alertname"`
	Incident string            `json:"incident,omitempty"`
	Host     string            `json:"host,omitempty"`
	Resource incident.Resource `json:"resource,omitempty"`
	Cause    string            `json:"cause,omitempty"`
	Area     string            `json:"area,omitempty"`
	Severity incident.Severity `json:"severity,omitempty"`
}

type promAnnotations struct {
	Summary     string           `json:"summary"`
	Description string           `json:"description"`
	Verdict     incident.Verdict `json:"verdict,omitempty"`
}

type promAlert struct {
	Labels      promLabels      `json:"labels"`
	Annotations promAnnotations `json:"annotations"`
	StartsAt    time.Time       `json:"startsAt"`
	EndsAt      time.Time       `json:"endsAt"`
}

func newPromAlert(in incident.Incident) promAlert {
	in = cut(incident.Event{Data: in}).Data // a board is also given stored incidents and messages
	return promAlert{
		Labels: promLabels{
			Name: "CraterSidecarIncident", Incident: in.ID, Host: describe.OneLine(in.Host), Resource: in.Resource,
			Cause: string(in.Cause), Area: string(in.Area), Severity: in.Severity,
		},
		// Alertmanager passes annotations on to chats as they are.
		Annotations: promAnnotations{
			Summary:     defuse(describe.Summary(in)),
			Description: defuse(strings.Join(describe.Brief(in), "\n")),
			Verdict:     in.Verdict,
		},
		StartsAt: in.OpenedAt.UTC(),
	}
}

func (a promAlert) firing(now time.Time) promAlert {
	a.StartsAt, a.EndsAt = earlier(a.StartsAt, now).UTC(), now.Add(lease).UTC()
	return a
}

func (a promAlert) ended(at, now time.Time) promAlert {
	a.EndsAt = earlier(at, now.Add(-skew)).UTC()
	a.StartsAt = earlier(a.StartsAt, a.EndsAt)
	return a
}

func earlier(a, b time.Time) time.Time {
	if a.Before(b) {
		return a
	}
	return b
}

func alertmanagerRequest(r Receiver, alerts []promAlert) (request, error) {
	address, err := endpoint(r.URL, "/api/v2/alerts")
	if err != nil {
		return request{}, err
	}
	req, err := jsonRequest(address, alerts)
	switch {
	case r.User != "":
		req.setBasicAuth(r.User, r.Secret)
	case r.Secret != "":
		req.header.Set("Authorization", "Bearer "+r.Secret)
	}
	return req, err
}

// renderAlertmanager renders a message that stands alone. A queue goes through
// its board instead.
func renderAlertmanager(r Receiver, m Message, now time.Time) (request, error) {
	alerts, _ := new(board).tell(r, m.Event, now)
	return alertmanagerRequest(r, alerts)
}

// board is what one Alertmanager should show as firing. Its methods that
// return alerts change nothing until the caller, having delivered them, calls
// the commit that comes with them.
type board struct {
	entries map[string]entry // by incident
	// renewAt is when the leases are next renewed.
	renewAt time.Time
}

type entry struct {
	alert promAlert
	// posted is false for an alert that only an earlier run may have sent.
	posted bool
	// showUntil is the earliest time to end the alert.
	showUntil time.Time
	// resolvedAt is set while the alert only waits for showUntil.
	resolvedAt time.Time
}

func (e entry) over(now time.Time) bool { return !e.resolvedAt.IsZero() && !now.Before(e.showUntil) }

func (e entry) at(now time.Time) promAlert {
	if e.over(now) {
		return e.alert.ended(e.resolvedAt, now)
	}
	return e.alert.firing(now)
}

func (b *board) put(id string, e entry) {
	if b.entries == nil {
		b.entries = map[string]entry{}
	}
	b.entries[id] = e
}

func resolves(e incident.Event) bool {
	return e.Type == incident.EventResolved || e.Data.State == incident.Resolved
}

// tell returns the alerts that carry an event.
func (b *board) tell(r Receiver, e incident.Event, now time.Time) (alerts []promAlert, commit func()) {
	id := e.Data.ID
	old := b.entries[id]
	fresh := entry{alert: newPromAlert(e.Data), posted: true, showUntil: old.showUntil}
	if !old.posted {
		// After a restart, the event's earlier severity is all that is known
		// of what is firing.
		old.alert = fresh.alert
		if e.Type != incident.EventOpened && r.heard(e.Before) {
			old.alert.Labels.Severity = e.Before
		}
	}
	changed := old.alert.Labels != fresh.alert.Labels
	if changed {
		alerts = append(alerts, old.alert.ended(now, now))
	}
	if changed || e.Type == incident.EventOpened {
		fresh.showUntil = now.Add(minFiring)
	}
	if resolves(e) {
		fresh.resolvedAt = cmp.Or(e.Data.ResolvedAt, now)
	}
	return append(alerts, fresh.at(now)), func() {
		if len(b.entries) == 0 {
			b.renewAt = now.Add(resendEvery)
		}
		b.put(id, fresh)
		if fresh.over(now) {
			delete(b.entries, id)
		}
	}
}

// renew returns every alert, with a new lease or its end.
func (b *board) renew(now time.Time) (alerts []promAlert, commit func()) {
	sent := maps.Clone(b.entries)
	for _, id := range slices.Sorted(maps.Keys(sent)) {
		alerts = append(alerts, sent[id].at(now))
	}
	return alerts, func() {
		b.renewAt = now.Add(resendEvery)
		for id, e := range b.entries {
			was, ok := sent[id]
			switch {
			case !ok:
				b.renewAt = now
			case was.over(now):
				delete(b.entries, id)
			default:
				e.posted = true
				b.entries[id] = e
			}
		}
	}
}

// due says when to call renew, on a board that has entries.
func (b *board) due() time.Time {
	at := b.renewAt
	for _, e := range b.entries {
		if !e.resolvedAt.IsZero() {
			at = earlier(at, e.showUntil)
		}
	}
	return at
}

// resume adds an open incident that is not on the board yet.
func (b *board) resume(in incident.Incident) {
	if _, known := b.entries[in.ID]; !known {
		b.put(in.ID, entry{alert: newPromAlert(in)})
		b.renewAt = time.Time{}
	}
}

// end retires an alert whose resolving message will never be sent, and which
// would otherwise be renewed for ever.
func (b *board) end(id string, now time.Time) {
	if e, ok := b.entries[id]; ok && e.resolvedAt.IsZero() {
		e.resolvedAt = now
		b.entries[id] = e
	}
}
