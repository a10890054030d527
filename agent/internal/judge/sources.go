package judge

import (
	"cmp"
	"log/slog"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker/condition"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

const (
	maxEarlier = 256
	// sameFault joins the moments in which Docker's disk was full into one gap.
	sameFault = 10 * time.Second
)

type sourceState struct {
	Source
	problem string
	failing onset
	workers []crater.Worker
	// earlier holds the latest jobs that are over, for findings judged late.
	earlier []crater.Worker
	gaps    int
}

// Update takes the news from one source. Its findings are ruled on by a later Step.
func (j *Judge) Update(now time.Time, u watcher.Update) []effect.Effect {
	for _, s := range j.sources {
		if s.Name == u.Source {
			j.updateSource(now, s, u)
		}
	}
	for _, f := range u.Findings { // a job's own log shows no worker
		j.experiment = cmp.Or(f.Experiment, j.experiment)
	}
	for _, f := range u.Failures {
		j.outcomes.fail(now, f.Job)
	}
	if u.Workers != nil {
		j.trials.noteWorkers(u.Workers)
	}
	j.queue(now, u)
	j.queueMisses(now, u.Misses)
	return j.out.Take()
}

func (j *Judge) updateSource(now time.Time, s *sourceState, u watcher.Update) {
	if s.failing.update(now, u.Problem != "") {
		j.out.Log(slog.LevelWarn, "a log cannot be read, so its failures are not seen", slog.String("source", s.Name), slog.String("problem", u.Problem))
	} else if u.Problem == "" && s.problem != "" {
		j.out.Log(slog.LevelInfo, "the log can be read again", slog.String("source", s.Name))
	}
	s.problem = u.Problem
	if u.Workers != nil {
		for _, w := range s.workers {
			if !slices.Contains(u.Workers, w) {
				s.earlier = append(s.earlier[max(len(s.earlier)-maxEarlier, 0):], w)
			}
		}
		for _, w := range u.Workers {
			if w.Experiment != "" && !slices.Contains(s.workers, w) {
				j.experiment = w.Experiment
			}
		}
		s.workers = u.Workers
	}
	for _, gap := range u.Gaps {
		s.gaps++
		j.reportGap(now, s, gap)
	}
}

func (j *Judge) reportGap(now time.Time, s *sourceState, gap watcher.Gap) {
	gaps := condition.Gaps{From: gap.From, To: gap.To, Sources: []string{s.Name}, Reasons: []string{gap.Reason}}
	j.report(now, condition.LinesLost, incident.Logs, condition.Facts{Gaps: gaps})
	j.out.Add(effect.RecordBlind{})
}

func (j *Judge) checkSources(now time.Time, r Readings) {
	// An engine with no room drops its containers' lines, and does not tell a follower.
	_, dockerFull := r.fullDisk(true)
	for _, s := range j.sources {
		if dockerFull && s.InDocker {
			if now.Sub(j.dockerFullAt) >= sameFault {
				s.gaps++
			}
			j.reportGap(now, s, watcher.Gap{From: now, To: now, Reason: "Docker's disk was full"})
		}
		if s.problem != "" && !r.Fenced {
			j.report(now, condition.LogUnread, incident.Logs, condition.Facts{Lasted: now.Sub(s.failing.at), Subject: s.Name, Reason: s.problem})
		}
	}
	if dockerFull {
		j.dockerFullAt = now
	}
	if len(j.sources) == 0 || slices.ContainsFunc(j.sources, func(s *sourceState) bool { return s.problem != "" && !r.Fenced }) {
		j.out.Add(effect.RecordBlind{})
	}
}

// Sources returns the health of each log.
func (j *Judge) Sources() []watcher.SourceStatus {
	all := []watcher.SourceStatus{}
	for _, s := range j.sources {
		all = append(all, watcher.SourceStatus{Source: s.Name, Problem: s.problem, Gaps: s.gaps})
	}
	return all
}

// Workers lists the current crates that readable logs show.
func (j *Judge) Workers() []crater.Worker {
	workers := []crater.Worker{}
	for _, s := range j.sources {
		if s.problem == "" {
			workers = append(workers, s.workers...)
		}
	}
	return workers
}

// Experiment names that of the latest job that the logs have shown, or nothing.
func (j *Judge) Experiment() string { return j.experiment }
