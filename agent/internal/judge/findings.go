package judge

import (
	"cmp"
	"hash/maphash"
	"slices"
	"strings"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

const (
	// probeDelay lets the probes catch up with a finding: a fresh reading, a trial
	// write, the engine's word of a kill.
	probeDelay = time.Second
	// sameClock is how far back a log's time is believed. One further off is from
	// a wrong clock or a replay, and is judged by the present.
	sameClock = 24 * time.Hour
	// maxPending bounds the findings that wait for the probes.
	maxPending = 2048
)

type pendingUpdate struct {
	source   string
	position watcher.Position
	findings []crater.Finding
	due      time.Time
}

// plausibleTime returns a log's time, or now if that cannot be believed.
func plausibleTime(now, logged time.Time) time.Time {
	if age := now.Sub(logged); age < -probeDelay || age > sameClock {
		return now
	}
	return logged
}

// queue keeps an update's new findings until they are due, and asks the probes to look.
func (j *Judge) queue(now time.Time, u watcher.Update) {
	p := pendingUpdate{source: u.Source, position: u.Position, due: now}
	for _, f := range u.Findings {
		f.At = plausibleTime(now, f.At)
		if !j.seen.add(f.ID) {
			continue
		}
		p.findings, p.due = append(p.findings, f), now.Add(probeDelay)
		if f.Cause == crater.CauseDocker || (f.Cause == crater.CauseDiskFull && f.Area != crater.AreaWorkspace) {
			for _, e := range j.engines {
				j.tryWrite(now, e)
			}
		}
	}
	if n := len(j.pending); n > 0 && len(p.findings) == 0 && j.pending[n-1].source == p.source {
		j.pending[n-1].position = cmp.Or(p.position, j.pending[n-1].position)
	} else {
		j.pending = append(j.pending, p)
	}
}

// Overflowing reports so many waiting findings that the caller should Hurry and Step.
func (j *Judge) Overflowing() bool {
	waiting := 0
	for _, p := range j.pending {
		waiting += 1 + len(p.findings)
	}
	return waiting > maxPending
}

// Hurry makes every waiting finding due.
func (j *Judge) Hurry() {
	for i := range j.pending {
		j.pending[i].due = time.Time{}
	}
	for i := range j.removed.misses {
		j.removed.misses[i].due = time.Time{}
	}
}

// FindingsDue reports whether a Step at this time rules on any finding.
func (j *Judge) FindingsDue(now time.Time) bool {
	return slices.ContainsFunc(j.pending, func(p pendingUpdate) bool { return len(p.findings) > 0 && !now.Before(p.due) })
}

func (j *Judge) checkFindings(now time.Time, r Readings) {
	for len(j.pending) > 0 && !now.Before(j.pending[0].due) {
		p := j.pending[0]
		j.pending[0], j.pending = pendingUpdate{}, j.pending[1:]
		for _, f := range p.findings {
			j.out.Add(j.record(now, f, r)...)
		}
		if p.position != "" {
			j.out.Add(effect.StorePosition{Source: p.source, Position: p.position})
		}
	}
}

// record returns the effects that add a finding's job to its incident.
func (j *Judge) record(now time.Time, f crater.Finding, readings Readings) []effect.Effect {
	// While trials fail, they list every job that does.
	stands := !j.isGivenUp(f) && !j.trials.listsJobs()
	_, dead := readings.deadDisk()
	switch {
	case !stands:
	case f.Sandbox != "":
		f, stands = j.nameByExit(now, f, readings.Exits)
	case f.Guessed && dead:
		f.Cause, f.Area = crater.CauseHostFault, ""
	case f.Guessed:
		stands = fullAround(f.At, readings.disksOf(f.Area))
	}
	if !stands {
		return nil
	}
	if f.Cause == crater.CauseOutOfMemory {
		f = j.nameVictim(f, readings.Kills)
	}
	r := j.rule(now, f, readings)
	// recordedAs lists the IDs under which the job may be on record already.
	recordedAs := []string{f.Replaces}
	if id := hostKillID(r.Kill, r); id != "" { // the kill itself is the job, and the log only adds its words
		if victim := j.JobIn(r.Kill.Worker, r.Kill.At); victim.Crate != "" {
			f = named(f, victim)
		}
		f.ID, recordedAs = id, append(recordedAs, id)
		j.seen.add(id)
	}
	job := incident.Job{Job: f.Job, ID: f.ID, At: f.At, Verdict: r.Verdict, Victim: r.Victim, LimitBytes: r.LimitBytes}
	if job.Blame = r.Blame; job.Blame == crater.BlameHost {
		recordedAs = append(recordedAs, j.unseen.count(now, f.Job, ""))
	}

	var effects []effect.Effect
	if i := slices.IndexFunc(readings.DiskHistory, func(d DiskHistory) bool { return d.Resource == r.Resource }); i >= 0 {
		job.Cause = crater.CauseDiskFull
		if areas := readings.DiskHistory[i].Areas; !slices.Contains(areas, job.Area) {
			job.Area = areas[0]
		}
		effects = append(effects, effect.PruneAfterFailure{At: now, Disk: r.Resource})
	}
	if f.Cause == crater.CauseCacheDamaged {
		effects = append(effects, effect.RepairAfresh{})
	}
	report := r.report(now)
	report.Facts.Area = job.Area
	withJob := report
	withJob.Job = &job
	var record effect.Effect = withJob
	for _, id := range recordedAs {
		if id != "" {
			record = effect.NameJob{ID: id, Job: f.Job, Verdict: job.Verdict, Otherwise: []effect.Effect{record}}
		}
	}
	if _, mayBeKnown := record.(effect.NameJob); mayBeKnown && job.Verdict == incident.Confirmed {
		effects = append(effects, report) // a job that was only possibly hit has left its incident mild
	}
	return append(effects, record)
}

// ExpectFailure notes a job that the daemon is giving up and will record itself. The line that
// it is told would otherwise be taken for a second job, failed by a full disk.
func (j *Judge) ExpectFailure(now time.Time, e effect.ExpectFailure) {
	const kept = 32 // several for each worker
	j.givenUp = append(j.givenUp[max(len(j.givenUp)-kept+1, 0):], e.Sandbox)
	j.unseen.count(now, crater.Job{Crate: e.Crate}, "")
}

// isGivenUp goes by the sandbox that the line names, since a crate can print the rest.
func (j *Judge) isGivenUp(f crater.Finding) bool {
	return slices.ContainsFunc(f.Evidence, func(e crater.Evidence) bool {
		return slices.ContainsFunc(j.givenUp, func(sandbox string) bool { return strings.Contains(e.Text, crater.GivenUpLine(sandbox)) })
	})
}

// maxRecent is more findings than any source reads again after a restart.
const maxRecent = 20_000

// recentIDs remembers the hashes of the latest findings, in two generations.
type recentIDs struct{ young, old map[uint64]struct{} }

var idSeed = maphash.MakeSeed()

// add reports whether id is new.
func (r *recentIDs) add(id string) bool {
	hash := maphash.String(idSeed, id)
	_, young := r.young[hash]
	_, old := r.old[hash]
	if young || old {
		return false
	}
	if r.young == nil || len(r.young) >= maxRecent {
		r.young, r.old = map[uint64]struct{}{}, r.young
	}
	r.young[hash] = struct{}{}
	return true
}
