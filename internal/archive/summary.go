package archive

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

// Overdue is the silence after which a host counts as gone.
const Overdue = 2*heartbeatEvery + time.Minute

// Ending says what a host's last record shows.
type Ending string

// The endings. After the first two, every failure that the host's log showed is on record.
const (
	Stopped Ending = "stopped"
	Fenced  Ending = "fenced"
	// Incomplete is a host that was stopped or fenced with some of its log unread or lost, or with
	// records unsent or lost.
	Incomplete Ending = "incomplete"
	// Vanished is a host with no last record, which has been silent for Overdue.
	Vanished Ending = "vanished"
	// Unended is one that has not: it is running, or has only just gone.
	Unended Ending = "unended"
	// MovedOn is one that has gone on to another experiment.
	MovedOn Ending = "moved-on"
)

// Summary is what one host did in an experiment. Its JSON is a promise to users.
type Summary struct {
	Host string `json:"host"`
	// Failed counts the jobs that the host failed, and Causes splits that. PossiblyHit is apart.
	Failed      int                  `json:"failed"`
	Causes      map[crater.Cause]int `json:"causes"`
	PossiblyHit int                  `json:"possibly_hit"`
	// Uncounted reports that the log was lost for a time, and Dropped how many records were.
	Uncounted bool `json:"uncounted"`
	Dropped   int  `json:"dropped"`
	// Unread and Unsent report a VM that was stopped or fenced before it had read all of
	// its log, or sent all of its records.
	Unread bool `json:"unread,omitempty"`
	Unsent bool `json:"unsent,omitempty"`
	// Unlisted counts the jobs that an incident counts and no record names.
	Unlisted  int `json:"unlisted"`
	Incidents int `json:"incidents"`
	// Filled is what filled its disks, largest first, each at its largest.
	Filled []Filler `json:"filled"`
	// Ending and LastRecordAt are of the latest VM with this name. EarlierVanished counts
	// the VMs before it that left no last record.
	Ending          Ending    `json:"ending,omitempty"`
	LastRecordAt    time.Time `json:"last_record_at,omitzero"`
	EarlierVanished int       `json:"earlier_vanished,omitempty"`
	DryRun          bool      `json:"dry_run,omitempty"`
}

// Filler is one thing that took up a disk.
type Filler struct {
	Disk  incident.Resource `json:"disk"`
	What  string            `json:"what"`
	Bytes uint64            `json:"bytes"`
}

const maxFillers = 8

// Summarise sums up what the filter's experiment and time pick. It reports false if that is nothing.
func (h Host) Summarise(now time.Time, f incident.Filter) (Summary, bool) {
	s, fillers := Summary{Host: h.Name, Causes: map[crater.Cause]int{}}, map[Filler]uint64{}
	for _, in := range h.Incidents {
		if !f.Matches(in) {
			continue
		}
		s.Incidents, s.Uncounted = s.Incidents+1, s.Uncounted || in.Uncounted
		if !in.OpenedAt.Before(f.Since) { // or else its first jobs were not read
			s.Unlisted += in.JobCount - len(in.Jobs)
		}
		for _, job := range in.Jobs {
			switch {
			case job.Blame != crater.BlameHost || !f.MatchesJob(in, job):
			case job.PossiblyHit:
				s.PossiblyHit++
			default:
				s.Failed++
				s.Causes[job.Cause]++
			}
		}
		for _, one := range fillersOf(in) {
			key := Filler{Disk: one.Disk, What: one.What}
			fillers[key] = max(fillers[key], one.Bytes)
		}
	}
	s.Filled = []Filler{}
	for _, one := range slices.SortedFunc(maps.Keys(fillers), func(a, b Filler) int { return cmp.Or(cmp.Compare(fillers[b], fillers[a]), cmp.Compare(a.What, b.What)) }) {
		if one.Bytes = fillers[one]; len(s.Filled) < maxFillers {
			s.Filled = append(s.Filled, one)
		}
	}
	for i, vm := range h.instances {
		leftOpen := s.Incidents > 0 && i+1 == len(h.instances)
		if vm.last.At.Before(f.Since) && !leftOpen || f.Experiment != "" && !slices.Contains(vm.experiments, f.Experiment) {
			continue
		}
		if s.Ending == Vanished {
			s.EarlierVanished++
		}
		s.Ending = vm.ending(f.Experiment, i+1 < len(h.instances) || now.Sub(vm.last.At) >= Overdue)
		s.LastRecordAt, s.DryRun, s.Dropped = vm.last.At, vm.last.Daemon.DryRun, s.Dropped+vm.last.Daemon.Dropped
		s.Uncounted = s.Uncounted || slices.ContainsFunc(h.instances, vm.sharesMachine)
		if s.Ending == Stopped || s.Ending == Fenced {
			s.Unread, s.Unsent = s.Unread || vm.last.Daemon.Unread, s.Unsent || vm.last.Daemon.Unsent
		}
	}
	if lacking := s.Uncounted || s.Unread || s.Unsent || s.Dropped+s.Unlisted > 0; lacking && (s.Ending == Stopped || s.Ending == Fenced) {
		s.Ending = Incomplete
	}
	return s, s.Incidents > 0 || s.Ending != ""
}

// fillersOf adds what was removed or paused to what a survey found, since the first prune
// comes before it. Routine pressure has no cause to name.
func fillersOf(in incident.Incident) (all []Filler) {
	if !incident.AboutSpace(in) || in.Severity == incident.Info {
		return nil
	}
	for _, u := range slices.Concat(in.FilledBy, in.Largest) {
		all = append(all, Filler{in.Resource, cmp.Or(u.What, u.Path), u.Bytes})
	}
	for _, c := range in.Contained {
		all = append(all, Filler{in.Resource, "the job " + c.Name(), c.Bytes})
	}
	for _, t := range in.Totals {
		if !in.DryRun && !t.Kind.Controls() && t.Kind != incident.Reserve && t.Bytes > 0 {
			all = append(all, Filler{in.Resource, string(t.Kind) + " (removed)", t.Bytes})
		}
	}
	return all
}

// sharesMachine reports two ledgers on one VM. The later did not know where the earlier had
// stopped in the log, and began at its end.
func (vm instance) sharesMachine(other instance) bool {
	machine := vm.last.Daemon.Machine
	return machine != "" && machine == other.last.Daemon.Machine && vm.last.Instance != other.last.Instance
}

func (vm instance) ending(experiment string, gone bool) Ending {
	switch f := vm.fence.Fence; {
	case experiment != "" && vm.last.Experiment != experiment && vm.last.Experiment != "":
		return MovedOn
	case f != nil && (f.Stage == incident.Stopping || f.Stage == incident.Fenced):
		return Fenced
	case vm.last.Daemon.Stopped || vm.last.Daemon.Stopping:
		return Stopped
	case gone:
		return Vanished
	}
	return Unended
}
