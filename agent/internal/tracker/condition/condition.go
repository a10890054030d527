// Package condition is the table of all that can be wrong with a host, and of what to do about it.
// Guard and judge say which conditions hold, and the tracker makes incidents of them.
package condition

import (
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

// Condition is one thing that can be wrong. Conditions of one cause on one
// resource share an incident; disk-pressure and disk-full count as one cause.
type Condition struct {
	Cause crater.Cause
	// Severity is the least that the incident then has.
	Severity incident.Severity
	// Grace is how long the condition must last to count. Until then it only
	// keeps open an incident that is open already.
	Grace time.Duration
	// Late is how long after an incident has resolved the condition still joins
	// it, instead of opening another.
	Late    time.Duration
	Replace Replace
	Text    func(incident.Resource, Facts) Text
}

// Replace says when a condition's text replaces that of an open incident. Any
// text does so when it brings a stronger verdict, cause or severity.
type Replace int

// The rules for replacing text.
const (
	// WhenStronger is only then.
	WhenStronger Replace = iota
	// WithWorstReading replaces the summary just when the reading is the worst yet.
	WithWorstReading
	// UnlessMilder replaces it each time, until the incident is more severe.
	UnlessMilder
	Always
)

// Text is what an incident says. An empty field leaves the incident's as it is.
type Text struct {
	Summary string
	// Past is Summary once the incident is over, where that differs.
	Past   string
	Reason string
	Next   string
}

// Facts are what is known of one occurrence of a condition.
type Facts struct {
	// Lasted is how long it has held.
	Lasted time.Duration
	// Verdict defaults to confirmed, and Blame to the host.
	Verdict incident.Verdict
	Blame   crater.Blame
	Area    crater.Area
	// Severity raises the condition's own.
	Severity incident.Severity
	Reason   string
	// Readings starts with the one that shows the condition.
	Readings []incident.Reading
	// Problem is the error that the text quotes, and Subject what it names.
	Problem, Subject string
	Gaps             Gaps
	// Contained is a job that was paused. StillPaused reports that any is now.
	Contained   *incident.Containment
	StillPaused bool
	Fence       incident.Fence
	Trial       incident.Trial
	// Advice says how to fix the fault behind Fence, where that is known.
	Advice string
	// DryRun reports that what is done about it is only planned.
	DryRun bool
}

// maxNamed bounds the sources and the reasons that Gaps lists.
const maxNamed = 4

// Gaps is one or more periods in which lines of the logs may have been lost.
type Gaps struct {
	From, To         time.Time
	Sources, Reasons []string
}

// Merge returns the gaps that cover both g and more.
func (g Gaps) Merge(more Gaps) Gaps {
	if len(g.Sources) == 0 || more.From.Before(g.From) {
		g.From = more.From
	}
	if more.To.After(g.To) {
		g.To = more.To
	}
	union := func(list, items []string) []string {
		for _, item := range items {
			if len(list) < maxNamed && !slices.Contains(list, item) {
				list = append(slices.Clip(list), item)
			}
		}
		return list
	}
	g.Sources, g.Reasons = union(g.Sources, more.Sources), union(g.Reasons, more.Reasons)
	return g
}
