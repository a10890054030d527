package archive

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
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
	// Untallied reports a VM whose release keeps no tally.
	Untallied bool `json:"untallied,omitempty"`
}

// Filler is one thing that took up a disk.
type Filler struct {
	Disk  incident.Resource `json:"disk"`
	What  string            `json:"what"`
	Bytes uint64            `json:"bytes"`
	// keys are the same for two fillers that are one thing: its path, or its job.
	keys []string
}

const maxFillers = 8

// Summarise sums up what the filter's experiment and time pick. It reports false if that is nothing.
func (h Host) Summarise(now time.Time, f incident.Filter) (Summary, bool) {
	s := Summary{Host: h.Name, Causes: map[crater.Cause]int{}}
	s.addIncidents(h.Incidents, f)
	s.addInstances(now, h.instances, f)
	lacking := s.Uncounted || s.Unread || s.Unsent || s.Dropped+s.Unlisted > 0
	if lacking && (s.Ending == Stopped || s.Ending == Fenced) {
		s.Ending = Incomplete
	}
	return s, s.Incidents > 0 || s.Ending != ""
}

func (s *Summary) addIncidents(incidents []incident.Incident, f incident.Filter) {
	var fillers []Filler
	for _, in := range incidents {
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
		fillers = append(fillers, fillersOf(in)...)
	}
	s.Filled = largestOnce(fillers)
}

// addInstances notes how the host's VMs ended, oldest first. It must follow addIncidents.
func (s *Summary) addInstances(now time.Time, all []instance, f incident.Filter) {
	for i, vm := range all {
		latest := i+1 == len(all)
		// The latest VM counts however old its last record is, if it left an incident open.
		tooOld := vm.last.At.Before(f.Since) && (!latest || s.Incidents == 0)
		otherExperiment := f.Experiment != "" && !slices.Contains(vm.experiments, f.Experiment)
		if tooOld || otherExperiment || f.IsOver(vm.startedAt) {
			continue
		}
		if s.Ending == Vanished {
			s.EarlierVanished++
		}
		s.Ending = vm.ending(f.Experiment, !latest || now.Sub(vm.last.At) >= Overdue)
		s.LastRecordAt, s.DryRun, s.Dropped = vm.last.At, vm.last.Daemon.DryRun, s.Dropped+vm.last.Daemon.Dropped
		s.Untallied = s.Untallied || !vm.counted()
		s.Uncounted = s.Uncounted || slices.ContainsFunc(all, vm.sharesMachine)
		if s.Ending == Stopped || s.Ending == Fenced {
			s.Unread, s.Unsent = s.Unread || vm.last.Daemon.Unread, s.Unsent || vm.last.Daemon.Unsent
		}
	}
}

// surveyedAs has, for some kinds of removal, words by which a survey names the same thing.
var surveyedAs = map[incident.Kind]string{
	incident.Target: "the target of", incident.DeadSource: "the source of", incident.ContainerLog: "log", incident.Image: "images",
	incident.Sandbox: "layer of", incident.BuildCache: "build cache", incident.Syslog: "syslog",
}

// fillersOf adds what was removed or paused to what a survey found, since the first prune
// comes before it. Routine pressure has no cause to name.
func fillersOf(in incident.Incident) (all []Filler) {
	if !incident.AboutSpace(in) || in.Severity == incident.Info {
		return nil
	}
	for _, u := range slices.Concat(in.FilledBy, in.Largest) {
		one := Filler{in.Resource, cmp.Or(u.What, u.Path), u.Bytes, []string{cmp.Or(u.Path, u.What)}}
		for _, c := range in.Contained {
			if rustwide.Slot(u.Worker).Worker() == c.Worker && strings.Contains(u.What, "("+c.Crate) {
				one.keys = append(one.keys, cmp.Or(c.Crate, c.Name()))
			}
		}
		all = append(all, one)
	}
	surveyed := all
	for _, c := range in.Contained {
		all = append(all, Filler{in.Resource, "the job " + c.Name(), c.Bytes, []string{cmp.Or(c.Crate, c.Name())}})
	}
	for _, t := range in.Totals {
		words, known := surveyedAs[t.Kind]
		named := known && slices.ContainsFunc(surveyed, func(f Filler) bool { return strings.Contains(f.What, words) })
		ofAJob := t.Kind == incident.SandboxFiles || t.Kind == incident.Target && slices.ContainsFunc(in.Contained, func(c incident.Containment) bool { return c.Emptied })
		if !in.DryRun && !named && !ofAJob && !t.Kind.Controls() && t.Kind != incident.Reserve && t.Bytes > 0 {
			all = append(all, Filler{in.Resource, string(t.Kind) + " (removed)", t.Bytes, []string{string(t.Kind)}})
		}
	}
	return all
}

// largestOnce keeps each thing at its largest, and is never nil.
func largestOnce(all []Filler) []Filler {
	slices.SortFunc(all, func(a, b Filler) int { return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.What, b.What)) })
	kept, seen := []Filler{}, map[string]bool{}
	for _, one := range all {
		again := false
		for _, key := range one.keys {
			again = again || seen[string(one.Disk)+key]
			seen[string(one.Disk)+key] = true
		}
		if one.keys = nil; !again && len(kept) < maxFillers {
			kept = append(kept, one)
		}
	}
	return kept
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
