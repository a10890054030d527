package tracker

import (
	"cmp"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker/condition"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/plaintext"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

// entry is an incident that is open, or was lately.
type entry struct {
	incident.Incident
	pastSummary  string
	opened       time.Time // unlike OpenedAt, safe from a change of the clock
	lastReported time.Time
	// lastChat is the latest message that was for people.
	lastNotified, lastChat notification
	// working puts off the first message while a prune or a survey may yet add to it.
	working       bool
	passEnded     bool
	dirty         bool
	commandFailed bool
	gaps          condition.Gaps
	// repeatable holds the hashes of the actions that failed or were only planned.
	repeatable map[uint64]bool
	// survey is what Largest is taken from, and removals are the recent ones, summed by the second.
	survey   *incident.Survey
	removals []removal
}

// notification is what a message about an incident said.
type notification struct {
	Severity incident.Severity `json:"severity"`
	Cause    crater.Cause      `json:"cause"`
	Verdict  incident.Verdict  `json:"verdict"`
	Jobs     int               `json:"jobs,omitempty"`
	// These stay set, so that each is worth a message only once.
	Acted         bool `json:"acted,omitempty"`
	Held          bool `json:"held,omitempty"`
	Expired       bool `json:"expired,omitempty"`
	Stuck         bool `json:"stuck,omitempty"`
	Command       bool `json:"command,omitempty"`
	CommandFailed bool `json:"command_failed,omitempty"`
	// Contained counts the jobs that were paused, and Fenced is set while the agent is stopped.
	Contained int  `json:"contained,omitempty"`
	Fenced    bool `json:"fenced,omitempty"`

	at time.Time
}

// notification is what a message would say now.
func (e *entry) notification(now time.Time) notification {
	last := e.lastNotified
	return notification{
		Severity: e.Severity, Cause: e.Cause, Verdict: e.Verdict, Jobs: e.JobCount, at: now,
		Acted: e.ActionCount > 0, Held: last.Held || e.Holding, Stuck: last.Stuck || e.Stuck, Expired: last.Expired || e.HoldExpired,
		Command:       incident.Did(e.Incident, incident.Command),
		CommandFailed: last.CommandFailed || e.commandFailed,
		Contained:     len(e.Contained), Fenced: e.Fence.Stage != "" && e.Fence.Stage != incident.Lifted,
	}
}

// worthAMessage counts jobs by the power of ten, so a thousand make four messages.
func (e *entry) worthAMessage() bool {
	now, was := e.notification(e.lastNotified.at), e.lastNotified
	if now.Jobs < max(10*was.Jobs, 1) {
		now.Jobs = was.Jobs
	}
	return now != was
}

// worthAChat reports news for people: at once if the incident has begun to matter, needs a person
// or has fenced the host, and otherwise no more than each chatGap. What the daemon did is no news by itself.
func (e *entry) worthAChat(at time.Time) bool {
	now, was := e.notification(e.lastChat.at), e.lastChat
	if now.Fenced != was.Fenced || now.Stuck != was.Stuck || !was.Severity.AtLeast(incident.Warning) && now.Severity != incident.Info {
		return true
	}
	if now.Acted, now.Held = was.Acted, was.Held; now.Jobs < max(10*was.Jobs, 1) {
		now.Jobs = was.Jobs
	}
	return now != was && now.Severity != incident.Info && at.Sub(was.at) >= chatGap
}

// set changes a field of e, and marks e to be stored if it differs.
func set[T comparable](e *entry, field *T, value T) {
	if *field != value {
		*field, e.dirty = value, true
	}
}

// apply brings the incident up to date with one occurrence of a condition.
func (e *entry) apply(c *condition.Condition, f condition.Facts) {
	if len(f.Gaps.Sources) > 0 {
		e.gaps = e.gaps.Merge(f.Gaps)
		f.Gaps = e.gaps
	}
	f.Problem = plaintext.Cause(f.Problem)
	worst := false
	for i, reading := range f.Readings {
		worst = (e.addReading(reading) && i == 0) || worst
	}
	text, verdict := c.Text(e.Resource, f), cmp.Or(f.Verdict, incident.Confirmed)
	strongerVerdict := verdict.Stronger(e.Verdict)
	becameFull := c.Cause == crater.CauseDiskFull && e.Cause == incident.DiskPressure
	replace := strongerVerdict || becameFull || !e.Severity.AtLeast(c.Severity) || c.Replace == condition.Always ||
		(c.Replace == condition.UnlessMilder && c.Severity.AtLeast(e.Severity))

	if strongerVerdict {
		set(e, &e.Verdict, verdict)
		e.Blame, e.Area = cmp.Or(f.Blame, crater.BlameHost), f.Area
	}
	if becameFull {
		set(e, &e.Cause, c.Cause)
	}
	if replace {
		set(e, &e.Reason, cmp.Or(text.Reason, plaintext.Cause(f.Reason), e.Reason))
		set(e, &e.Next, cmp.Or(text.Next, e.Next))
	}
	if c.Replace == condition.WithWorstReading {
		replace = worst
	}
	if replace || text.Summary == e.Summary {
		e.setSummary(text)
	}
	if c == condition.CraterPurged {
		e.Kept = nil
	}
	e.recordSteps(f)
	if text.Summary == "" && (worst || e.Summary == "") && len(f.Readings) > 0 && incident.AboutSpace(e.Incident) {
		e.setSummary(condition.DiskPressure.Text(e.Resource, f))
	}
	set(e, &e.Summary, cmp.Or(e.Summary, f.Fence.Reason))
	for _, severity := range []incident.Severity{c.Severity, f.Severity} {
		if !e.Severity.AtLeast(severity) {
			set(e, &e.Severity, severity)
		}
	}
}

// recordSteps keeps the pause, the trial job or the fence that f tells of.
func (e *entry) recordSteps(f condition.Facts) {
	if f.Contained != nil {
		e.addContainment(*f.Contained)
	}
	if f.Trial.Step != e.Trial.Step && f.Trial.Step != "" {
		e.Trial, e.dirty = f.Trial, true
	}
	if f.Fence.Stage != "" {
		set(e, &e.Fence, f.Fence)
	}
}

// addContainment keeps one record for each sandbox, and the newest ones.
func (e *entry) addContainment(c incident.Containment) {
	if i := slices.IndexFunc(e.Contained, func(have incident.Containment) bool { return have.Sandbox == c.Sandbox }); i >= 0 {
		set(e, &e.Contained[i], c)
		return
	}
	e.Contained, e.dirty = append(e.Contained[max(len(e.Contained)-incident.MaxContained+1, 0):], c), true
}

func (e *entry) setSummary(text condition.Text) {
	if text.Summary == "" {
		return
	}
	e.pastSummary = text.Past
	if e.State == incident.Resolved {
		text.Summary = cmp.Or(text.Past, text.Summary)
	}
	set(e, &e.Summary, text.Summary)
}

// addReading keeps a resource's worst reading and its latest, and reports
// whether this one is the worst so far. Only that is reason to store e again.
func (e *entry) addReading(r incident.Reading) (worst bool) {
	at := slices.IndexFunc(e.Readings, func(have incident.Reading) bool { return have.Resource == r.Resource })
	if at < 0 || at+1 == len(e.Readings) {
		e.Readings, e.dirty = append(e.Readings, r, r), true
		return true
	}
	if !r.At.Before(e.Readings[at+1].At) {
		e.Readings[at+1] = r
	}
	if old := e.Readings[at]; (old.State == probes.StateOK && r.State != probes.StateOK) || r.UsedPercent > old.UsedPercent {
		e.Readings[at], e.dirty = r, true
		return true
	}
	return false
}

// snapshot returns the incident as it stands, sharing no memory that will change.
func (e *entry) snapshot() incident.Incident {
	in := e.Incident
	in.Readings = append([]incident.Reading{}, in.Readings...)
	in.Jobs = append([]incident.Job{}, in.Jobs...)
	in.Actions = append([]incident.Action{}, in.Actions...)
	in.Contained = slices.Clone(in.Contained)
	in.Totals, in.Largest = slices.Clone(in.Totals), e.currentLargest()
	in.LargestPartial = in.LargestPartial && len(in.Largest) > 0
	return in
}
