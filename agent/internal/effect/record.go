package effect

import (
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker/condition"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

// The effects that change incidents.
type (
	// Report says that a condition holds on a resource, and which job it hit, if
	// any. An incident resolves once its conditions are no longer reported.
	Report struct {
		At        time.Time
		Condition *condition.Condition
		Resource  incident.Resource
		Facts     condition.Facts
		Job       *incident.Job
	}
	// Observe adds a reading to the incident of a resource and a cause, if one
	// was open when the reading was taken.
	Observe struct {
		Resource incident.Resource
		Cause    crater.Cause
		Reading  incident.Reading
	}
	// RecordProgress says how work on a disk stands, for its open incident.
	RecordProgress struct {
		At   time.Time
		Disk incident.Resource
		// Each of these keeps the incident open.
		Unread, Pruning, Surveying bool
		Stuck                      bool
		// Holding is set while jobs wait for this disk, and HoldExpired when they
		// should and the hold has reached its limit. Held is as in Hold.
		Holding, HoldExpired bool
		Held                 time.Duration
	}
	// RecordAction adds a step to the latest incident of a resource and a cause.
	// Without a resource, the step belongs to no incident.
	RecordAction struct {
		Resource incident.Resource
		Cause    crater.Cause
		Action   incident.Action
		// Freed credits the action's size at once. A pass may run on for minutes.
		Freed bool
	}
	// RecordBlind says that failed jobs may go unseen now, which every open incident then admits.
	RecordBlind struct{}
	// NameJob says whose failure the job recorded under ID was. If that job is no
	// longer at hand, Otherwise runs.
	NameJob struct {
		ID  string
		Job crater.Job
		// Verdict is for a job that was only possibly hit until now.
		Verdict   incident.Verdict
		Otherwise []Effect
	}
)

//revive:disable:exported Each of these implements Effect.

func (Report) Needs() Permission         { return Always }
func (Observe) Needs() Permission        { return Always }
func (RecordProgress) Needs() Permission { return Always }
func (RecordAction) Needs() Permission   { return Always }
func (RecordBlind) Needs() Permission    { return Always }
func (NameJob) Needs() Permission        { return Always }

//revive:enable:exported
