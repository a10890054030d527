package incident

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
)

// Filter picks incidents. A zero field matches all.
type Filter struct {
	// ID is a prefix.
	ID string
	// Since leaves out the incidents that were over before it.
	Since time.Time
	// Until leaves out what began at or after it. Only an archive is read with it.
	Until       time.Time
	Causes      []crater.Cause
	Area        crater.Area
	Verdict     Verdict
	MinSeverity Severity
	OpenOnly    bool
	// Limit keeps the newest so many of those that match.
	Limit int
	Host  string
	// Experiment picks the incidents that began in it, or hit one of its jobs.
	Experiment string
}

// IsOver reports a time that Until leaves out.
func (f Filter) IsOver(at time.Time) bool { return !f.Until.IsZero() && !at.Before(f.Until) }

// Matches applies all of the filter but its Limit.
func (f Filter) Matches(in Incident) bool {
	recent := !in.OpenedAt.Before(f.Since) || !in.UpdatedAt.Before(f.Since) || !in.ResolvedAt.Before(f.Since)
	inExperiment := f.Experiment == "" || in.Experiment == f.Experiment ||
		slices.ContainsFunc(in.Jobs, func(job Job) bool { return job.Experiment == f.Experiment })
	return strings.HasPrefix(in.ID, f.ID) && !f.IsOver(in.OpenedAt) && (in.State != Resolved || recent && !f.OpenOnly) &&
		(len(f.Causes) == 0 || slices.Contains(f.Causes, in.Cause)) && (f.Area == "" || in.Area == f.Area) &&
		(f.Verdict == "" || in.Verdict == f.Verdict) && in.Severity.AtLeast(f.MinSeverity) && (f.Host == "" || in.Host == f.Host) && inExperiment
}

// MatchesJob applies the filter's time, host and experiment to one of an incident's jobs.
func (f Filter) MatchesJob(in Incident, job Job) bool {
	return !job.At.Before(f.Since) && !f.IsOver(job.At) && (f.Host == "" || in.Host == f.Host) && (f.Experiment == "" || cmp.Or(job.Experiment, in.Experiment) == f.Experiment)
}
