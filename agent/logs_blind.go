package agent

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/book"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

const (
	// sourceGrace outlasts an update of the agent, in which its container is gone.
	sourceGrace = 5 * time.Minute
	// maxNamed bounds the sources and the reasons that one incident lists.
	maxNamed = 4
)

// lostLines is all the gaps of one incident.
type lostLines struct {
	incident         string
	from, to         time.Time
	sources, reasons []string
}

func (l *lostLines) add(incident, source string, gap watcher.Gap) {
	if l.incident != incident {
		*l = lostLines{incident: incident, from: gap.From}
	}
	if gap.From.Before(l.from) {
		l.from = gap.From
	}
	if gap.To.After(l.to) {
		l.to = gap.To
	}
	name := func(list []string, item string) []string {
		if len(list) == maxNamed || slices.Contains(list, item) {
			return list
		}
		return append(list, item)
	}
	l.sources, l.reasons = name(l.sources, source), name(l.reasons, gap.Reason)
}

func (l *lostLines) summary() string {
	return fmt.Sprintf("lines of %s from %s to %s UTC may be lost", strings.Join(l.sources, ", "),
		l.from.UTC().Format(time.DateTime), l.to.UTC().Format(time.DateTime))
}

func (d *daemon) blind(now time.Time) *book.Page {
	return d.book.Trouble(now, incident.Incident{
		Resource: incident.Logs, Cause: incident.Blind, Blame: watcher.BlameHost, Verdict: incident.Confirmed, Severity: incident.Info,
	})
}

func (d *daemon) linesLost(now time.Time, source string, gap watcher.Gap) {
	page, lost := d.blind(now), &d.logs.lost
	lost.add(page.ID, source, gap)
	summary, reason := lost.summary(), strings.Join(lost.reasons, "; ")
	if page.Severity == incident.Info && (summary != page.Summary || reason != page.Reason) {
		page.Summary, page.Reason = summary, reason
		page.Next = "Jobs that failed in that spell may not be recorded. The probes still protected the disks."
		page.Touch()
	}
}

// dockerLogsLost reports a gap that no source can see: an engine with no room
// drops its containers' lines, and does not tell a follower.
func (d *daemon) dockerLogsLost(now time.Time) {
	for _, name := range d.cfg.Logs {
		if _, ok := containerOf(name); !ok {
			continue
		}
		if d.book.Open(incident.Logs) == nil {
			d.logs.sources[name].gaps++
		}
		d.linesLost(now, name, watcher.Gap{From: now, To: now, Reason: "Docker's disk was full"})
	}
}

// containerOf returns the container that a log source names.
func containerOf(source string) (name string, ok bool) { return strings.CutPrefix(source, "docker:") }

func (d *daemon) checkLogs(now time.Time) {
	for name, s := range d.logs.sources {
		if s.problem == "" || now.Sub(s.since) < sourceGrace {
			continue
		}
		if page := d.blind(now); page.Severity == incident.Info {
			page.Summary, page.Reason = name+" cannot be read", s.problem
			page.Next = "Start the agent, or correct logs in the configuration. The probes still protect the disks."
			page.Raise(incident.Warning)
		}
	}
}
