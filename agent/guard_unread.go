package agent

import (
	"fmt"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

// unreadGrace is how long a disk's readings may fail before that is an incident.
const unreadGrace = 30 * time.Second

// checkUnread keeps a disk that can no longer be read from passing for cured,
// or from going unguarded in silence.
func (d *daemon) checkUnread(now time.Time) {
	for _, p := range d.places {
		g, reading := d.guardOf(p.resource), p.last()
		if reading.OK() || reading.At.IsZero() {
			g.unreadSince = time.Time{}
			continue
		}
		if g.unreadSince.IsZero() {
			g.unreadSince = now
		}
		if page := d.book.Open(p.resource); page != nil {
			d.book.Trouble(now, page.Incident)
		}
	}
	for _, s := range d.services { // checkSite speaks for the workspace
		if since := d.guardOf(s.place.resource).unreadSince; !since.IsZero() && now.Sub(since) >= unreadGrace && s.Answer.Last().OK() {
			d.book.Trouble(now, incident.Incident{
				Resource: s.resource, Cause: incident.Blind, Blame: watcher.BlameHost, Verdict: incident.Confirmed, Severity: incident.Warning,
				Summary: fmt.Sprintf("the %s (%s) is not watched", s.place.resource.Name(), s.place.path), Reason: s.place.last().Error,
				Next: "Run `crater-sidecar doctor`.",
			})
		}
	}
}
