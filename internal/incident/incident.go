// Package incident defines what the daemon records and alerts about. Its JSON
// is a promise to users: fields are only ever added.
package incident

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// The causes of incidents that no job log can show.
const (
	// DiskPressure is a disk over its mark on which no job has failed.
	DiskPressure crater.Cause = "disk-pressure"
	// Blind is a period in which a log or the workspace could not be read.
	Blind crater.Cause = "blind"
	// ByHand is the record of a prune that an operator ran.
	ByHand crater.Cause = "by-hand"
	// Test is the alert that doctor sends on request.
	Test crater.Cause = "test"
)

// Verdict is what the probes say of a finding.
type Verdict string

// The verdicts.
const (
	Confirmed   Verdict = "confirmed"
	Unconfirmed Verdict = "unconfirmed"
	Refuted     Verdict = "refuted"
)

// Verdicts lists them all, weakest first.
func Verdicts() []Verdict { return []Verdict{Refuted, Unconfirmed, Confirmed} }

// Stronger reports whether v goes further than other toward a real fault.
func (v Verdict) Stronger(other Verdict) bool {
	return slices.Index(Verdicts(), v) > slices.Index(Verdicts(), other)
}

// Severity says who needs to hear of an incident. It never falls.
type Severity string

// The severities, least first.
const (
	Info     Severity = "info"
	Warning  Severity = "warning"
	Critical Severity = "critical"
)

// Severities lists them all, least first.
func Severities() []Severity { return []Severity{Info, Warning, Critical} }

// AtLeast compares severities. The empty one is below all others.
func (s Severity) AtLeast(other Severity) bool {
	return slices.Index(Severities(), s) >= slices.Index(Severities(), other)
}

// Validate says how to fix a name that is not a severity.
func (s Severity) Validate() error {
	if !slices.Contains(Severities(), s) {
		return fmt.Errorf(`%q is not a severity: write "info", "warning" or "critical"`, string(s))
	}
	return nil
}

// State says whether an incident is over.
type State string

// The states of an incident.
const (
	Open     State = "open"
	Resolved State = "resolved"
)

// Resource is the part of a host that an incident or a reading is about.
type Resource string

// The resources.
const (
	WorkspaceDisk  Resource = "workspace-disk"
	DockerDisk     Resource = "docker-disk"
	ContainerdDisk Resource = "containerd-disk"
	AnyDisk        Resource = "disk" // a log accused a disk, and none was seen full
	HostMemory     Resource = "memory"
	SandboxMemory  Resource = "sandbox-memory"
	DockerEngine   Resource = "docker"
	Containerd     Resource = "containerd"
	CargoCache     Resource = "cargo-cache"
	Workspace      Resource = "workspace" // the folder, as opposed to its disk
	Logs           Resource = "logs"
	Host           Resource = "host" // as a whole: a trial job failed, or a log accused it of a fault that no probe has seen
)

// IsDisk reports one of the disks that are watched.
func (r Resource) IsDisk() bool { return r == WorkspaceDisk || r == DockerDisk || r == ContainerdDisk }

// Name is the resource as a sentence calls it.
func (r Resource) Name() string { return strings.ReplaceAll(string(r), "-", " ") }

// Incident is one fault on one resource, from onset to recovery, however many
// jobs it hits. Any of its text may quote a log or a file name, and so is
// untrusted.
type Incident struct {
	ID       string       `json:"id"`
	Host     string       `json:"host"`
	Resource Resource     `json:"resource"`
	Cause    crater.Cause `json:"cause"`
	Area     crater.Area  `json:"area,omitempty"`
	Blame    crater.Blame `json:"blame"`
	Verdict  Verdict      `json:"verdict"`
	Severity Severity     `json:"severity"`
	State    State        `json:"state"`
	// Experiment is the one that the host was working on, as far as its log showed.
	Experiment string `json:"experiment,omitempty"`
	// DaemonStopped is set only in the last message of a daemon that stops with the incident open.
	DaemonStopped bool `json:"daemon_stopped,omitempty"`

	OpenedAt   time.Time `json:"opened_at"`
	UpdatedAt  time.Time `json:"updated_at"`
	ResolvedAt time.Time `json:"resolved_at,omitzero"`

	// Summary gives the fact, as in "docker disk (/, 30 GiB) is 100% full".
	Summary string `json:"summary"`
	// Reason says what in the readings led to the verdict.
	Reason string `json:"reason,omitempty"`
	// Next says how things stand, and what is left for a person.
	Next string `json:"next,omitempty"`

	// Readings holds the worst reading of each resource involved, then its latest.
	Readings []Reading `json:"readings"`
	// Jobs and Actions may be cut short; the counts never are.
	Jobs        []Job    `json:"jobs"`
	JobCount    int      `json:"job_count"`
	Actions     []Action `json:"actions"`
	ActionCount int      `json:"action_count"`
	// PossiblyHit is how many of JobCount only may have failed. Uncounted reports that the
	// log could not be read for some of the time, so that JobCount may be too low.
	PossiblyHit int  `json:"possibly_hit,omitempty"`
	Uncounted   bool `json:"uncounted,omitempty"`
	// Totals sums all actions by kind.
	Totals []Total `json:"totals,omitempty"`
	// FreedBytes and FreedInodes are the measured size of what the daemon removed.
	FreedBytes  uint64 `json:"freed_bytes"`
	FreedInodes uint64 `json:"freed_inodes,omitempty"`

	// Holding reports that new jobs wait now, and HeldSeconds for how long in all.
	Holding     bool    `json:"holding,omitempty"`
	HeldSeconds float64 `json:"held_seconds,omitempty"`
	// HoldExpired reports that the hold reached its limit, and let jobs go on
	// to a disk that is still too full.
	HoldExpired bool `json:"hold_expired,omitempty"`
	// Stuck reports that pruning cannot bring the disk under its high mark.
	Stuck bool `json:"stuck,omitempty"`
	// Contained lists the jobs that were paused for filling the disk, and Fence is
	// set if the fault took the host out of service.
	Contained []Containment `json:"contained,omitempty"`
	Fence     Fence         `json:"fence,omitzero"`
	// Trial is the trial job that showed the fault, if one did.
	Trial Trial `json:"trial,omitzero"`
	// DryRun reports that the actions were only planned.
	DryRun bool `json:"dry_run,omitempty"`
	// Largest says what fills the disk, and Kept what a prune had to leave.
	Largest []Usage `json:"largest,omitempty"`
	Kept    []Kept  `json:"kept,omitempty"`
	// LargestPartial reports that Largest has sizes that are old or were cut
	// short, and may lack something larger.
	LargestPartial bool `json:"largest_partial,omitempty"`
	// FilledBy is Largest as it stood when the disk was fullest, and so outlasts a cure.
	// Alerts leave it out.
	FilledBy []Usage `json:"filled_by,omitempty"`
}

// Did reports whether the incident has had an action of the given kind.
func Did(in Incident, kind Kind) bool {
	return slices.ContainsFunc(in.Totals, func(t Total) bool { return t.Kind == kind })
}

// NewID returns an ID that sorts by time and is unique across a fleet.
func NewID(now time.Time) string {
	return now.UTC().Format("20060102-150405-") + strings.ToLower(rand.Text()[:6])
}

// Job is a job that an incident hit. Its Blame and Area are the log's, as
// corrected by the probes.
type Job struct {
	crater.Job
	// ID is the finding's, and the same when a log is read twice.
	ID       string    `json:"id"`
	Incident string    `json:"incident"`
	At       time.Time `json:"at"`
	Verdict  Verdict   `json:"verdict"`
	// Victim and LimitBytes describe a kill for memory, where known.
	Victim     string `json:"victim,omitempty"`
	LimitBytes uint64 `json:"limit_bytes,omitempty"`
	// PossiblyHit reports a job that ran during a fault which kept the log from showing its end.
	PossiblyHit bool `json:"possibly_hit,omitempty"`
	// Contained reports that the job failed after the daemon had paused it.
	Contained bool `json:"contained,omitempty"`
	// GivenUp reports a contained job that never went on. It is only counted: the incident's
	// Containment is what is stored.
	GivenUp bool `json:"-"`
	// Pruned names the entry of cargo-home that the job failed on, and that a prune had
	// removed while its crate ran.
	Pruned string `json:"pruned,omitempty"`
	// WouldSave is a dry run's estimate of how a live daemon would have kept the job from failing.
	WouldSave Remedy `json:"would_save,omitempty"`
	// FilledBytes is what it had taken, if that did much to fill a dry run's disk. It may have wanted more.
	FilledBytes uint64 `json:"filled_bytes,omitempty"`
}

// Results is how many of crater's results the failure cost: two for a crate of which no job was seen to begin.
func (j Job) Results() int {
	if j.Crate != "" && j.Toolchain == "" && j.Attempts == 0 && rustwide.Slot(j.Worker).Other() == "" {
		return 2
	}
	return 1
}

// TotalBytes is what its actions freed, or were planned to.
func (in Incident) TotalBytes() (bytes uint64) {
	_, bytes = SumTotals(in.Totals)
	return bytes
}

// IsSameJob reports two records of one job: one from the log, and one from the engine or a trial job.
func (j Job) IsSameJob(other Job) bool {
	sameSlot := j.Crate != "" && j.Crate == other.Crate && j.Toolchain == other.Toolchain && j.Worker == other.Worker && rustwide.Slot(j.Worker).Other() != ""
	return sameSlot && min(j.Attempts, other.Attempts) == 0 && j.At.Sub(other.At).Abs() < time.Minute
}

// Repeats reports two records of one job that say the same of its failure.
func (j Job) Repeats(other Job) bool {
	return j.IsSameJob(other) && !j.endedByDaemon() && !other.endedByDaemon() && j.Pruned == other.Pruned &&
		j.Blame == other.Blame && j.PossiblyHit == other.PossiblyHit
}

// endedByDaemon is false for a job that went on after its pause, and then failed for a cause that its exit does not show.
func (j Job) endedByDaemon() bool { return j.Contained && j.Cause != crater.CauseUnknown }

// Remedy is a way in which the daemon keeps jobs from failing.
type Remedy string

// The remedies.
const (
	ByPruning    Remedy = "prune"
	ByWaiting    Remedy = "wait" // behind the hold, in a pause or with the agent suspended
	ByContaining Remedy = "contain"
	ByFence      Remedy = "fence"
)

// Remedies lists them all, mildest first.
func Remedies() []Remedy { return []Remedy{ByPruning, ByWaiting, ByContaining, ByFence} }

// EventType names a turn in an incident's life.
type EventType string

// The types of the json webhook.
const (
	EventOpened   EventType = "incident.opened"
	EventUpdated  EventType = "incident.updated"
	EventResolved EventType = "incident.resolved"
)

// Event is news of an incident that is worth a message.
type Event struct {
	Type      EventType `json:"type"`
	Timestamp time.Time `json:"timestamp"`
	Data      Incident  `json:"data"`
	// Before is the severity of the incident's previous event, or empty. A
	// receiver whose least severity is above it has not heard of the incident.
	Before Severity `json:"-"`
	For    Audience `json:"-"`
}

// Audience says which receivers an event is for. People hear of fewer updates, and later.
type Audience int

// The audiences.
const (
	Everyone Audience = iota
	// Programs still reaches a chat that has not heard of the incident, and ProgramsOnly does not.
	Programs
	ProgramsOnly
	People
)

// AboutSpace reports the incident of a disk that is full, or over its mark.
func AboutSpace(in Incident) bool { return in.Resource.IsDisk() && in.Cause != crater.CauseHostFault }

// WorstAndLatest returns those readings of the incident's own resource. It reports false unless the latest gives a size.
func (in Incident) WorstAndLatest() (worst, latest Reading, ok bool) {
	own := slices.DeleteFunc(slices.Clone(in.Readings), func(r Reading) bool { return r.Resource != in.Resource })
	if len(own) < 2 {
		return worst, latest, false
	}
	return own[0], own[len(own)-1], own[len(own)-1].TotalBytes > 0
}

// HasEased reports a disk that is at least a percentage point under its worst reading, which the summary gives.
func HasEased(in Incident) bool {
	worst, latest, ok := in.WorstAndLatest()
	return AboutSpace(in) && ok && worst.UsedPercent-latest.UsedPercent >= 1
}
