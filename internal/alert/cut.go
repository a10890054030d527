package alert

import (
	"math"
	"slices"
	"strings"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/plaintext"
)

// maxEvent is the size that Standard Webhooks asks a body to stay under.
const maxEvent = 20_000

// allowance is how much of an incident to keep.
type allowance struct {
	history int // jobs, and actions
	details int // entries in any other list
	text    int // bytes in a string
}

// allowances give up the long lists first. The last fits whatever the text.
var allowances = []allowance{
	{100, 16, 1000}, {70, 16, 1000}, {50, 16, 1000}, {35, 16, 1000}, {25, 16, 1000}, {18, 16, 1000},
	{12, 16, 1000}, {8, 16, 1000}, {5, 16, 1000}, {3, 8, 500}, {1, 4, 250}, {0, 2, 100},
}

// cut returns a deep copy of e whose JSON is under maxEvent bytes. Lists keep
// their first entries and are never nil; counts and totals stay true. It hides the
// secrets of URLs, which an incident or a message that an earlier release stored may hold.
func cut(e incident.Event) incident.Event {
	whole := e.Data
	for _, a := range allowances {
		e.Data = a.incident(whole)
		if body, err := encode(e); err != nil || len(body) < maxEvent {
			break
		}
	}
	return e
}

func (a allowance) incident(in incident.Incident) incident.Incident {
	in.JobCount, in.ActionCount = max(in.JobCount, len(in.Jobs)), max(in.ActionCount, len(in.Actions))
	in.HeldSeconds = finite(in.HeldSeconds)
	in.Totals = slices.Clone(in.Totals)
	a.clip(&in.Host, &in.Experiment, &in.Summary, &in.Reason, &in.Next, &in.Fence.Reason)

	in.Jobs = append([]incident.Job{}, in.Jobs[:min(len(in.Jobs), a.history)]...)
	for i := range in.Jobs {
		a.job(&in.Jobs[i])
	}
	in.Actions = append([]incident.Action{}, in.Actions[:min(len(in.Actions), a.history)]...)
	for i := range in.Actions {
		a.clip(&in.Actions[i].What, &in.Actions[i].Why, &in.Actions[i].Error)
	}
	in.Readings = append([]incident.Reading{}, in.Readings[:min(len(in.Readings), a.details)]...)
	for i := range in.Readings {
		r := &in.Readings[i]
		r.UsedPercent = finite(r.UsedPercent)
		a.clip(&r.Path, &r.Detail)
	}
	in.FilledBy = nil
	in.Largest = slices.Clone(in.Largest[:min(len(in.Largest), a.details)])
	for i := range in.Largest {
		a.clip(&in.Largest[i].What, &in.Largest[i].Path, &in.Largest[i].Worker)
	}
	in.Contained = slices.Clone(in.Contained[max(len(in.Contained)-a.details, 0):]) // the latest matter most
	for i := range in.Contained {
		c := &in.Contained[i]
		a.clip(&c.Crate, &c.Toolchain, &c.Experiment, &c.Worker)
	}
	in.Kept = slices.Clone(in.Kept[:min(len(in.Kept), a.details)])
	for i := range in.Kept {
		a.clip(&in.Kept[i].What, &in.Kept[i].Why)
	}
	return in
}

func (a allowance) job(j *incident.Job) {
	a.clip(&j.Source, &j.Crate, &j.Toolchain, &j.Experiment, &j.Worker, &j.Victim, &j.Path, &j.GitDependency, &j.FailedDependency)
	j.Evidence = slices.Clone(j.Evidence[:min(len(j.Evidence), a.details)])
	for i := range j.Evidence {
		a.clip(&j.Evidence[i].Text)
	}
	j.Candidates = slices.Clone(j.Candidates[:min(len(j.Candidates), a.details)])
	for i := range j.Candidates {
		a.clip(&j.Candidates[i])
	}
}

func (a allowance) clip(texts ...*string) {
	for _, text := range texts {
		// A file name need not be UTF-8. Mending it here keeps the body the
		// same after the message has been through the outbox.
		*text = plaintext.Clip(plaintext.HideSecrets(strings.ToValidUTF8(*text, "\uFFFD")), a.text)
	}
}

// finite replaces the numbers that JSON cannot carry.
func finite(x float64) float64 {
	if math.IsNaN(x) || math.IsInf(x, 0) {
		return 0
	}
	return x
}
