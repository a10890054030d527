// Package account keeps a host's tally, hour by hour. It does no I/O and reads no clock.
package account

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/snapshot"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
	"github.com/crater-sidecar/crater-sidecar/internal/tally"
)

const (
	// periodLength is how finely a span of time can be asked for.
	periodLength = time.Hour
	// namedCrates is how many crates a period names for each measure, and namedWhileOpen how many
	// until it is over, since it is sent again and again.
	namedCrates    = 12
	namedWhileOpen = 3
	// holders is how many things a disk's peak names.
	holders = 3
	// nearPeak is how many percent under its peak a disk may be when a survey explains the peak.
	nearPeak = 2
)

// Book holds the open period, and the sum of all since the start. One goroutine uses it.
type Book struct {
	open    tally.Period
	earlier tally.Tally
	closed  []tally.Period
	// changed reports more than the passing of time, since the last TakeChanges.
	changed   bool
	steppedAt time.Time

	jobs  jobBook
	purge purgeBook
}

// New opens the first period. left is the one that an earlier daemon had open, or zero.
func New(now time.Time, dryRun bool, left tally.Period, crateIn Namer) *Book {
	b := &Book{steppedAt: now, jobs: jobBook{
		crateIn: crateIn, bySlot: map[rustwide.Slot]*job{}, largest: map[rustwide.Slot]tally.Footprint{}, removedAt: map[rustwide.Slot]time.Time{},
	}}
	b.open = tally.Period{ID: incident.NewID(now), From: now.UTC(), To: now.UTC(), DryRun: dryRun}
	if left.ID != "" {
		b.closed = append(b.closed, left)
	}
	return b
}

// Add counts something in the open period.
func (b *Book) Add(counts tally.Counts) { b.open.Counts, b.changed = b.open.Counts.Plus(counts), true }

// AddJob counts a job that has begun. Its experiment may be unknown.
func (b *Book) AddJob(now time.Time, experiment string) {
	b.SetExperiment(now, experiment)
	b.open.JobsRun, b.changed = b.open.JobsRun+1, true
}

// SetExperiment starts a period for another experiment. The time before the first counts for that.
func (b *Book) SetExperiment(now time.Time, name string) {
	if name != "" && b.open.Experiment != "" && name != b.open.Experiment {
		b.endJobs()
		b.nextPeriod(now)
	}
	b.open.Experiment = cmp.Or(name, b.open.Experiment)
}

// AddAction counts a step that was taken, or only planned.
func (b *Book) AddAction(a incident.Action) {
	if !a.TookEffect() {
		if a.Error == "" {
			b.Add(tally.Counts{Planned: a.AddTo(nil)})
		}
		return
	}
	switch {
	case a.Kind == incident.PauseJob:
		b.Add(tally.Counts{Contained: 1})
	case a.Kind == incident.StopAgent:
		b.Add(tally.Counts{Fences: 1})
	case !a.Kind.Controls():
		b.Add(tally.Counts{Removed: a.AddTo(nil)})
	}
	if a.Kind == incident.Target {
		b.jobs.forgetWriters(a.At, func(slot rustwide.Slot) bool { return strings.HasPrefix(a.What, slot.Dir()+"/") })
	}
}

// Moment is the host at one step.
type Moment struct {
	snapshot.Host
	DryRun      bool
	MemoryBytes uint64
	// Workers are those that the log shows. Held of them wait behind the hold, and Paused in
	// a paused sandbox. With Suspended, all wait.
	Workers      []crater.Worker
	Held, Paused int
	Suspended    bool
}

// Step counts the time since the last one.
func (b *Book) Step(now time.Time, m Moment) {
	p, seconds, workers := &b.open, now.Sub(b.steppedAt).Seconds(), len(m.Workers)
	b.steppedAt, p.To = now, now.UTC()
	p.Seconds += seconds
	p.WorkerSeconds += seconds * float64(workers)
	p.Waits.Pause += seconds * float64(m.Paused)
	if m.Suspended {
		p.Waits.Suspension += seconds * float64(max(workers-m.Paused, 0))
	} else {
		p.Waits.Hold += seconds * float64(m.Held)
	}
	if p.DryRun != m.DryRun || p.Seconds >= periodLength.Seconds() {
		b.nextPeriod(now)
		p.DryRun = m.DryRun
	}
	p.Workers, p.MemoryBytes = max(p.Workers, workers), max(p.MemoryBytes, m.MemoryBytes)
	b.purge.noteBusy(now, m)
	b.followJobs(now, m.Jobs)
	for _, d := range m.Disks {
		if d.Reading.OK() && d.Prunable() {
			b.noteDisk(now, m.Host, d)
		}
	}
}

func (b *Book) noteDisk(now time.Time, h snapshot.Host, d snapshot.Disk) {
	disk := d.Reading.Value.Writable()
	peak := tally.Peak{
		Disk: d.Resource, Holds: d.Holds, At: now.UTC().Truncate(time.Second), UsedPercent: incident.Percent(d.Reading.Value.Used()), SizeBytes: disk.TotalBytes,
	}
	// A host that runs no job may not have pulled its images yet.
	working := slices.ContainsFunc(h.Jobs, func(job snapshot.Job) bool { return job.Running })
	if working {
		peak.JobRoomBytes = disk.FreeBytes
	}
	if was := b.open.Disk(d.Resource); working && peak.UsedPercent > was.UsedPercent {
		// On a disk that has just been freed, the jobs' sizes would be out of date.
		peak.JobRoomBytes = min(disk.FreeBytes+uint64(h.JobsOn(d).Size.Bytes), disk.TotalBytes)
		for _, job := range h.Jobs {
			if used := job.On(d).Size; d.Share(used) >= incident.LeastShare {
				name := cmp.Or(b.jobs.crateIn(job.Slot, job.Created), "a job on "+string(job.Slot))
				peak.HeldBy = append(peak.HeldBy, tally.Holder{What: name, Bytes: uint64(used.Bytes)})
			}
		}
		// What a survey found a moment ago says more, unless the jobs have outgrown it.
		if peak.HeldBy = largest(peak.HeldBy); sum(was.HeldBy) > sum(peak.HeldBy) && now.Sub(was.At) < time.Minute {
			peak.HeldBy = was.HeldBy
		}
	}
	b.open.NoteDisk(peak)
}

// AddSurvey has a survey say what held a disk's peak, if it was made near that.
func (b *Book) AddSurvey(disk incident.Resource, s incident.Survey) {
	var found []tally.Holder
	for _, u := range s.Largest() {
		found = append(found, tally.Holder{What: u.What, Bytes: u.Bytes})
	}
	for i, p := range b.open.Disks {
		if p.Disk == disk && incident.Percent(s.Disk.Used()) >= p.UsedPercent-nearPeak && sum(largest(found)) >= sum(p.HeldBy) {
			b.open.Disks[i].HeldBy, b.changed = largest(found), true
		}
	}
}

func largest(all []tally.Holder) []tally.Holder {
	slices.SortStableFunc(all, func(a, b tally.Holder) int { return cmp.Compare(b.Bytes, a.Bytes) })
	return all[:min(len(all), holders)]
}

func sum(all []tally.Holder) (bytes uint64) {
	for _, h := range all {
		bytes += h.Bytes
	}
	return bytes
}

func (b *Book) nextPeriod(now time.Time) {
	b.closed, b.earlier = append(b.closed, b.open), b.earlier.Plus(b.open.Tally, 0)
	b.open = tally.Period{ID: incident.NewID(now), From: now.UTC(), To: now.UTC(), Experiment: b.open.Experiment, DryRun: b.open.DryRun}
	b.changed = true
}

// Close counts what is under way and ends the period, for a daemon that stops.
func (b *Book) Close(now time.Time) {
	b.endJobs()
	b.nextPeriod(now)
}

// Total is the sum since the start. It shares no memory that will change, and nor do the periods below.
func (b *Book) Total() tally.Tally { return b.earlier.Plus(b.open.Tally, 0) }

// Open returns the open period, in its short form unless whole is set.
func (b *Book) Open(whole bool) tally.Period {
	p, most := b.open, namedWhileOpen
	if whole {
		most = namedCrates
	}
	p.Tally = p.Plus(tally.Tally{Footprints: tally.Footprints{Largest: b.jobs.underWay()}}, most)
	return p
}

// TakeChanges returns the periods that have ended, and whether the open one is worth storing again.
func (b *Book) TakeChanges() (closed []tally.Period, changed bool) {
	closed, changed = b.closed, b.changed || len(b.closed) > 0
	b.closed, b.changed = nil, false
	return closed, changed
}
