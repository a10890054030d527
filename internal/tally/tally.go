// Package tally defines what a host counts of its work, its steps and their cost. Its JSON
// is a promise to users: fields are only ever added.
package tally

import (
	"maps"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

// Counts are sums over some time.
type Counts struct {
	// JobsRun counts the jobs that the logs show, failed or not. A retry is not another job.
	JobsRun int `json:"jobs_run"`
	// WorkerSeconds is the time that all workers had together, and Waits the part of it that they lost.
	WorkerSeconds float64 `json:"worker_seconds"`
	Waits         Waits   `json:"waits"`
	// Removed is what was freed, and Planned every step that was only reported.
	Removed     []incident.Total `json:"removed,omitempty"`
	Planned     []incident.Total `json:"planned,omitempty"`
	HeldSeconds float64          `json:"held_seconds"`
	// CraterPurges counts the times that crater deleted all caches and builds for lack of space.
	CraterPurges int `json:"crater_purges"`
	// Contained counts the times that a job was paused, GivenUp the jobs that never went on,
	// and Fences the times that the agent was stopped.
	Contained    int                           `json:"contained"`
	GivenUp      int                           `json:"given_up"`
	Fences       int                           `json:"fences"`
	Trials       map[incident.TrialOutcome]int `json:"trials,omitempty"`
	TrialSeconds float64                       `json:"trial_seconds"`
}

// Waits is the time that workers waited, summed over them, by what they waited for.
type Waits struct {
	Hold       float64 `json:"hold_seconds"`
	Pause      float64 `json:"pause_seconds"`
	Suspension float64 `json:"suspension_seconds"`
	// Purge is crater's own doing. The others are the daemon's.
	Purge float64 `json:"purge_seconds"`
}

// ByDaemon is the time that the daemon's steps cost.
func (w Waits) ByDaemon() float64 { return w.Hold + w.Pause + w.Suspension }

// Plus returns the sum, which shares no memory with either.
func (c Counts) Plus(more Counts) Counts {
	c.JobsRun += more.JobsRun
	c.WorkerSeconds += more.WorkerSeconds
	c.Waits.Hold += more.Waits.Hold
	c.Waits.Pause += more.Waits.Pause
	c.Waits.Suspension += more.Waits.Suspension
	c.Waits.Purge += more.Waits.Purge
	c.Removed = incident.AddTotals(slices.Clone(c.Removed), more.Removed...)
	c.Planned = incident.AddTotals(slices.Clone(c.Planned), more.Planned...)
	c.HeldSeconds += more.HeldSeconds
	c.CraterPurges += more.CraterPurges
	c.Contained += more.Contained
	c.GivenUp += more.GivenUp
	c.Fences += more.Fences
	c.TrialSeconds += more.TrialSeconds
	trials := map[incident.TrialOutcome]int{}
	maps.Copy(trials, c.Trials)
	for outcome, n := range more.Trials {
		trials[outcome] += n
	}
	c.Trials = trials
	return c
}

// Tally is what one or more hosts counted and measured.
type Tally struct {
	// Seconds is the time for which their daemons ran.
	Seconds float64 `json:"seconds"`
	Counts
	// Workers and MemoryBytes are the most that one host had.
	Workers     int    `json:"workers"`
	MemoryBytes uint64 `json:"memory_bytes"`
	// Disks has each disk as it was at its fullest.
	Disks      []Peak     `json:"disks,omitempty"`
	Footprints Footprints `json:"footprints,omitzero"`
}

// Plus returns the sum, with at most named crates for each measure. It shares no memory that either will change.
func (t Tally) Plus(more Tally, named int) Tally {
	t.Seconds += more.Seconds
	t.Counts = t.Counts.Plus(more.Counts)
	t.Workers, t.MemoryBytes = max(t.Workers, more.Workers), max(t.MemoryBytes, more.MemoryBytes)
	t.Footprints = t.Footprints.Plus(more.Footprints, named)
	t.Disks = slices.Clone(t.Disks)
	for _, peak := range more.Disks {
		t.NoteDisk(peak)
	}
	return t
}

// NoteDisk keeps a reading if it is its disk's fullest.
func (t *Tally) NoteDisk(p Peak) {
	i := slices.IndexFunc(t.Disks, func(have Peak) bool { return have.Disk == p.Disk })
	if i < 0 {
		t.Disks = append(t.Disks, p)
		return
	}
	room := max(p.JobRoomBytes, t.Disks[i].JobRoomBytes)
	if p.UsedPercent > t.Disks[i].UsedPercent {
		t.Disks[i] = p
	}
	t.Disks[i].JobRoomBytes = room
}

// Disk returns the peak of the disk that holds a folder, or the zero one.
func (t Tally) Disk(folder incident.Resource) Peak {
	for _, p := range t.Disks {
		if slices.Contains(p.Holds, folder) {
			return p
		}
	}
	return Peak{}
}

// Peak is a disk at its fullest.
type Peak struct {
	// Disk names the first watched folder on it, and Holds them all.
	Disk  incident.Resource   `json:"disk"`
	Holds []incident.Resource `json:"holds"`
	At    time.Time           `json:"at"`
	// UsedPercent is as in a reading. SizeBytes has the blocks kept for root, which jobs can use.
	UsedPercent float64 `json:"used_percent"`
	SizeBytes   uint64  `json:"size_bytes"`
	// HeldBy is the largest things on it then, as far as they were known.
	HeldBy []Holder `json:"held_by,omitempty"`
	// JobRoomBytes is the most that was free or taken by running jobs, at any time when some ran.
	JobRoomBytes uint64 `json:"job_room_bytes"`
}

// Holder is one thing that took up a disk.
type Holder struct {
	What  string `json:"what"`
	Bytes uint64 `json:"bytes"`
}

// Period is one host's tally for an hour at most, in one experiment and one mode. It is sent
// again as it grows, with the same ID.
type Period struct {
	ID         string    `json:"id"`
	From       time.Time `json:"from"`
	To         time.Time `json:"to"`
	Experiment string    `json:"experiment,omitempty"`
	DryRun     bool      `json:"dry_run"`
	Tally
}
