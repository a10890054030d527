package judge

// This file counts the jobs that a fault may have hit with no line to show it: Docker
// drops the log on a full disk, on a dead one a build script's error is its own, and on a
// full workspace many fail at once, in lines that name none of them.

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker/condition"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

// logDelay is how long the log gets to name a job first.
const logDelay = 3 * time.Second

// unseenState is the latest period in which failures may not show in the log.
type unseenState struct {
	from, to time.Time
	// report is the fault's, for its jobs to join.
	report   effect.Report
	dropsLog bool
	// exitsSeen is the time before which every exit has been looked at.
	exitsSeen time.Time
	// listing is set while a ListTaken runs, and listedTo is when the last began.
	listing  bool
	listedTo time.Time
	// counted holds, by crate, the jobs that the host has lately failed, or may have.
	counted map[string][]countedJob
	sweptAt time.Time
}

type countedJob struct {
	// toolchain is empty if unknown, and the entry then stands for both jobs.
	toolchain string
	at        time.Time
	// guessID is set while the job is only possibly hit.
	guessID string
}

// find returns the index of a job among its crate's, or -1.
func (u *unseenState) find(now time.Time, job crater.Job) int {
	return slices.IndexFunc(u.counted[job.Crate], func(c countedJob) bool {
		return u.recent(now, c) && (c.toolchain == job.Toolchain || c.toolchain == "" || job.Toolchain == "")
	})
}

// count notes a job, and returns the ID under which it was only possibly hit, if it was.
func (u *unseenState) count(now time.Time, job crater.Job, guessID string) (earlier string) {
	if u.counted == nil {
		u.counted = map[string][]countedJob{}
	}
	recent := func(c countedJob) bool { return u.recent(now, c) }
	if now.Sub(u.sweptAt) >= probes.History {
		u.sweptAt = now
		maps.DeleteFunc(u.counted, func(_ string, jobs []countedJob) bool { return !slices.ContainsFunc(jobs, recent) })
	}
	entry, jobs := countedJob{job.Toolchain, now, guessID}, u.counted[job.Crate]
	if i := u.find(now, job); i >= 0 {
		earlier, jobs[i] = jobs[i].guessID, entry
	} else if job.Crate != "" && len(u.counted) < maxRecent {
		u.counted[job.Crate] = append(jobs[max(len(jobs)-1, 0):], entry) // a crate has two jobs
	}
	return earlier
}

// recent covers the whole of the present fault, whose downloads are listed again and again.
func (u *unseenState) recent(now time.Time, c countedJob) bool {
	return now.Sub(c.at) < probes.History || now.Sub(u.to) < sameFault && c.at.After(u.from)
}

func (j *Judge) checkUnseen(now time.Time, r Readings) {
	u := &j.unseen
	followsDocker := slices.ContainsFunc(j.sources, func(s *sourceState) bool { return s.InDocker })
	if disk, full := r.fullDisk(true); full && followsDocker {
		u.extend(now, true, fullDiskReport(disk, crater.AreaDocker))
	} else if disk, dead := r.deadDisk(); dead {
		u.extend(now, false, ruleOnDeadDisk(disk).report(now))
	} else if disk, full := r.fullDisk(false); full {
		u.extend(now, false, fullDiskReport(disk, crater.AreaWorkspace))
	}
	if u.to.IsZero() {
		return
	}
	for _, e := range r.Exits {
		if !e.At.After(u.exitsSeen) || now.Sub(e.At) < logDelay {
			continue
		}
		u.exitsSeen = e.At
		// The readings may show the fault a moment after it has failed a job, and a job
		// that it has failed takes a moment to end.
		failed, dropped := e.Failed && e.At.Sub(u.to) <= logDelay && e.Created.Before(u.to), e.Over && u.dropsLog && !e.At.After(u.to)
		if e.At.After(u.from.Add(-probeDelay)) && (failed || dropped) {
			j.possiblyHit(now, j.JobIn(e.Worker, e.Created), e.At)
		}
	}
	// A job whose sandbox cannot be made has no exit, but its crate was downloaded.
	if u.dropsLog && !u.listing && u.to.After(u.listedTo) && now.Sub(u.from) >= logDelay && now.Sub(u.listedTo) >= logDelay {
		j.out.Add(effect.ListTaken{From: u.from, To: u.to})
		u.listing, u.listedTo = true, now
	}
}

func fullDiskReport(disk incident.Reading, area crater.Area) effect.Report {
	return effect.Report{Condition: condition.DiskFailedJob, Resource: disk.Resource, Facts: condition.Facts{Area: area, Readings: []incident.Reading{disk}}}
}

func (u *unseenState) extend(now time.Time, dropsLog bool, report effect.Report) {
	if now.Sub(u.to) >= sameFault {
		u.from = now
	}
	u.to, u.dropsLog, u.report = now, dropsLog, report
}

// Downloaded takes the end of a ListTaken.
func (j *Judge) Downloaded(now time.Time, crates []string) []effect.Effect {
	j.unseen.listing = false
	for _, crate := range crates {
		j.possiblyHit(now, crater.Job{Crate: crate}, j.unseen.to)
	}
	return j.out.Take()
}

// possiblyHit records a job, unless it is on record already.
func (j *Judge) possiblyHit(now time.Time, of crater.Job, at time.Time) {
	u := &j.unseen
	if u.find(now, of) >= 0 {
		return
	}
	report := u.report
	of.Cause, of.Area, of.Blame = report.Condition.Cause, report.Facts.Area, crater.BlameHost
	id := fmt.Sprintf("unseen-%s-%s-%d", of.Crate, of.Worker, at.Unix())
	u.count(now, of, id)
	report.At, report.Job = now, &incident.Job{Job: of, ID: id, At: at, Verdict: incident.Unconfirmed, PossiblyHit: true}
	j.out.Add(report)
}
