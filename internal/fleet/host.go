// Package fleet sums a fleet's archive: what its daemons saved and cost, and what its jobs take.
package fleet

import (
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/archive"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/tally"
)

// Host is one host's part. Its JSON is a promise to users, like that of the types below. A
// figure that is not known is null.
type Host struct {
	archive.Summary
	// Jobs counts all that it ran, failed or not.
	Jobs *int `json:"jobs"`
	Modes
}

// Modes splits work by whether the daemon was in dry-run. Each is nil if there was none.
type Modes struct {
	InDryRun *Work `json:"in_dry_run,omitempty"`
	Live     *Work `json:"live,omitempty"`
}

// Work is what some hosts did in one mode.
type Work struct {
	// Untallied counts the Hosts with a release that keeps no tally. Tally is of the others.
	Hosts     int          `json:"hosts"`
	Untallied int          `json:"untallied"`
	Tally     *tally.Tally `json:"tally"`
	// Lost counts the jobs that the hosts failed, and PossiblyHit those whose end the log could not
	// show. Losses splits both. Unnamed counts failures that name no job, and so may be among them.
	Unnamed     int    `json:"unnamed"`
	Lost        int    `json:"lost"`
	PossiblyHit int    `json:"possibly_hit"`
	Losses      []Loss `json:"losses"`
	// WouldSave is a dry run's estimate, as in Loss.
	WouldSave *int        `json:"would_save"`
	Contained []Contained `json:"contained"`
	Fences    []Fence     `json:"fences"`
	// Cut reports an incident with more contained jobs than it keeps.
	Cut bool `json:"contained_cut,omitempty"`
}

// Loss is the jobs that one cause failed on one part of a host.
type Loss struct {
	Resource    incident.Resource `json:"resource"`
	Cause       crater.Cause      `json:"cause"`
	Jobs        int               `json:"jobs"`
	PossiblyHit int               `json:"possibly_hit"`
	// WouldSave estimates how many of both a live daemon would have saved, by each remedy.
	WouldSave map[incident.Remedy]int `json:"would_save,omitempty"`
}

// Contained is a job that was paused, or would have been.
type Contained struct {
	Host string            `json:"host"`
	Disk incident.Resource `json:"disk"`
	incident.Containment
	// CutShort reports a dry run's job that filled the real disk first. A live daemon would have pruned,
	// and then given it up only if it had filled the disk again.
	CutShort bool `json:"cut_short,omitempty"`
	// Crowded reports that the host is to blame, since it might have fitted.
	Crowded bool `json:"crowded,omitempty"`
}

// Fence is a host that was taken out of service, or would have been.
type Fence struct {
	Host     string            `json:"host"`
	Resource incident.Resource `json:"resource"`
	Cause    crater.Cause      `json:"cause"`
	// Step is that of the trial job, if one failed.
	Step incident.TrialStep `json:"step,omitempty"`
	incident.Fence
}

// Sum sums what the filter's experiment and time pick, and reports false if that is nothing. A period
// that the filter's time cuts counts whole, with all of its losses.
func Sum(now time.Time, h archive.Host, f incident.Filter) (Host, bool) {
	summary, ok := h.Summarise(now, f)
	sum := Host{Summary: summary}
	if !ok {
		return sum, false
	}
	periods := periodsOf(h, f)
	if len(periods) == 0 && len(h.Periods) > 0 && !summary.Untallied {
		periods = []tally.Period{{DryRun: summary.DryRun, From: f.Since, To: f.Since}}
	}
	for _, p := range periods {
		if p.From.Before(f.Since) {
			f.Since = p.From
		}
		if f.IsOver(p.To) {
			f.Until = p.To.Add(time.Nanosecond)
		}
		p.Footprints, p.Disks = tally.Footprints{}, withHolders(p.Disks, summary.Filled)
		sum.of(p.DryRun).add(Work{Tally: &p.Tally})
		sum.Jobs = new(valueOf(sum.Jobs) + p.JobsRun)
	}
	for _, in := range withoutRepeats(h.Incidents) {
		if work := workIn(in, f); work.Lost+work.PossiblyHit+work.Unnamed+len(work.Contained)+len(work.Fences) > 0 {
			sum.of(in.DryRun).add(work)
		}
	}
	if sum.Modes == (Modes{}) {
		sum.of(summary.DryRun).add(Work{})
	}
	for _, work := range sum.each() {
		if work.Hosts = 1; work.Tally == nil || summary.Untallied {
			work.Untallied = 1
		}
	}
	if work := sum.InDryRun; work != nil && work.Tally != nil {
		work.WouldSave = new(0)
		for _, loss := range work.Losses {
			*work.WouldSave += loss.saved()
		}
	}
	return sum, true
}

// withHolders lets the host's incidents say what held a full disk, where its tally does not.
func withHolders(peaks []tally.Peak, fillers []archive.Filler) []tally.Peak {
	peaks = slices.Clone(peaks)
	for i, p := range peaks {
		at := slices.IndexFunc(fillers, func(f archive.Filler) bool { return f.Disk == p.Disk })
		if len(p.HeldBy) == 0 && at >= 0 && p.UsedPercent >= 100*pausedAt {
			peaks[i].HeldBy = []tally.Holder{{What: fillers[at].What, Bytes: fillers[at].Bytes}}
		}
	}
	return peaks
}

func periodsOf(h archive.Host, f incident.Filter) []tally.Period {
	return slices.DeleteFunc(slices.Clone(h.Periods), func(p tally.Period) bool {
		return p.To.Before(f.Since) || f.IsOver(p.From) || f.Experiment != "" && p.Experiment != f.Experiment
	})
}

func workIn(counted countedIncident, f incident.Filter) (w Work) {
	in := counted.Incident
	if !f.Matches(in) {
		return w
	}
	failed, unnamed := failuresIn(counted)
	for _, job := range unnamed {
		if f.MatchesJob(in, job) {
			w.Unnamed++
		}
	}
	for _, job := range failed {
		if !f.MatchesJob(in, job) {
			continue
		}
		loss := Loss{Resource: in.Resource, Cause: job.Cause, Jobs: job.Results()}
		if job.PossiblyHit {
			loss.Jobs, loss.PossiblyHit = 0, loss.Jobs
		}
		if job.WouldSave != "" {
			loss.WouldSave = map[incident.Remedy]int{job.WouldSave: job.Results()}
		}
		w.addLoss(loss)
	}
	picked := func(at time.Time, experiment string) bool {
		return f.MatchesJob(in, incident.Job{At: at, Job: crater.Job{Experiment: experiment}})
	}
	for _, c := range in.Contained {
		if picked(c.At, c.Experiment) {
			crowded := slices.ContainsFunc(failed, func(j incident.Job) bool { return j.Contained && j.Crate == c.Crate })
			w.Contained = append(w.Contained, Contained{Host: in.Host, Disk: in.Resource, Containment: c, Crowded: crowded})
		}
	}
	for _, job := range failed {
		if job.FilledBytes > 0 && f.MatchesJob(in, job) && !slices.ContainsFunc(w.Contained, func(c Contained) bool { return c.Crate == job.Crate }) {
			w.Contained = append(w.Contained, Contained{Host: in.Host, Disk: in.Resource, CutShort: true, Containment: incident.Containment{
				State: incident.WouldPause, At: job.At, Worker: job.Worker, Crate: job.Crate, Toolchain: job.Toolchain, Experiment: job.Experiment, Bytes: job.FilledBytes,
			}})
		}
	}
	w.Cut = len(w.Contained) > 0 && len(in.Contained) >= incident.MaxContained
	if in.Fence.Stage != "" && picked(in.Fence.At, "") {
		w.Fences = []Fence{{in.Host, in.Resource, in.Cause, in.Trial.Step, in.Fence}}
	}
	return w
}

// lost is over both modes.
func (m Modes) lost() (lost, possiblyHit int) {
	for _, work := range m.each() {
		lost, possiblyHit = lost+work.Lost, possiblyHit+work.PossiblyHit
	}
	return lost, possiblyHit
}

func (m *Modes) of(dryRun bool) *Work {
	work := &m.Live
	if dryRun {
		work = &m.InDryRun
	}
	if *work == nil {
		*work = &Work{Losses: []Loss{}, Contained: []Contained{}, Fences: []Fence{}}
	}
	return *work
}

func (m Modes) each() []*Work {
	return slices.DeleteFunc([]*Work{m.InDryRun, m.Live}, func(w *Work) bool { return w == nil })
}

func (w *Work) add(more Work) {
	w.Hosts, w.Untallied, w.Unnamed = w.Hosts+more.Hosts, w.Untallied+more.Untallied, w.Unnamed+more.Unnamed
	if more.Tally != nil {
		w.Tally = new(valueOf(w.Tally).Plus(*more.Tally, 0))
	}
	if more.WouldSave != nil {
		w.WouldSave = new(valueOf(w.WouldSave) + *more.WouldSave)
	}
	for _, loss := range more.Losses {
		w.addLoss(loss)
	}
	w.Cut = w.Cut || more.Cut
	w.Contained, w.Fences = append(w.Contained, more.Contained...), append(w.Fences, more.Fences...)
}

func (w *Work) addLoss(more Loss) {
	i := slices.IndexFunc(w.Losses, func(l Loss) bool { return l.Resource == more.Resource && l.Cause == more.Cause })
	if i < 0 {
		i, w.Losses = len(w.Losses), append(w.Losses, Loss{Resource: more.Resource, Cause: more.Cause, WouldSave: map[incident.Remedy]int{}})
	}
	w.Lost, w.Losses[i].Jobs = w.Lost+more.Jobs, w.Losses[i].Jobs+more.Jobs
	w.PossiblyHit, w.Losses[i].PossiblyHit = w.PossiblyHit+more.PossiblyHit, w.Losses[i].PossiblyHit+more.PossiblyHit
	for remedy, jobs := range more.WouldSave {
		w.Losses[i].WouldSave[remedy] += jobs
	}
}

func (l Loss) saved() (jobs int) {
	for _, n := range l.WouldSave {
		jobs += n
	}
	return jobs
}

func valueOf[T any](known *T) (value T) {
	if known != nil {
		return *known
	}
	return value
}
