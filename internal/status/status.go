// Package status is the running daemon's snapshot of its host, and serves it on a
// socket and as metrics.
package status

import (
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/alert"
	"github.com/crater-sidecar/crater-sidecar/internal/archive"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/tally"
	"github.com/crater-sidecar/crater-sidecar/probes"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

// Status is the running daemon's view of its host.
type Status struct {
	Host      string    `json:"host"`
	Version   string    `json:"version"`
	PID       int       `json:"pid"`
	At        time.Time `json:"at"`
	StartedAt time.Time `json:"started_at"`
	DryRun    bool      `json:"dry_run"`
	// WorkspaceProblem says why the workspace is not pruned.
	WorkspaceProblem string `json:"workspace_problem,omitempty"`
	// CraterPurge is the stage of crater's own purge, while the daemon makes way for one.
	CraterPurge crater.PurgeStage `json:"crater_purge,omitempty"`

	Disks     []DiskStatus                  `json:"disks"`
	Memory    probes.Reading[probes.Memory] `json:"memory"`
	Engines   []EngineStatus                `json:"engines"`
	Workers   []crater.Worker               `json:"workers"`
	Sources   []watcher.SourceStatus        `json:"sources"`
	Hold      HoldStatus                    `json:"hold"`
	Jobs      []JobStatus                   `json:"jobs"`
	Contain   ContainStatus                 `json:"contain"`
	Fence     FenceStatus                   `json:"fence"`
	LastTrial incident.Trial                `json:"last_trial,omitzero"`
	Incidents []incident.Incident           `json:"incidents"`
	LastPrune *PruneSummary                 `json:"last_prune,omitempty"`
	Receivers []alert.Health                `json:"receivers"`
	Ledger    LedgerStatus                  `json:"ledger"`
	Archive   archive.Health                `json:"archive,omitzero"`
	Counts    Counts                        `json:"counts"`
}

// Counts are sums since the daemon started. Their keys come from fixed sets.
type Counts struct {
	// Incidents are counted when first announced, and again if their cause changes.
	Incidents    map[crater.Cause]int                  `json:"incidents,omitempty"`
	Jobs         map[crater.Cause]map[crater.Blame]int `json:"jobs,omitempty"`
	Prunes       map[incident.Resource]int             `json:"prunes,omitempty"`
	FailedPrunes map[incident.Resource]int             `json:"failed_prunes,omitempty"`
	FreedBytes   map[incident.Resource]uint64          `json:"freed_bytes,omitempty"`
	// WouldSave counts a dry run's failed jobs that a live daemon would have saved. It is an estimate.
	WouldSave map[incident.Remedy]int `json:"would_save,omitempty"`
	Peaks     []tally.Peak            `json:"peaks,omitempty"`
	tally.Counts
}

// LedgerStatus is how writing the ledger stands. It counts records: incidents, jobs, actions,
// positions, values, messages and their removals.
type LedgerStatus struct {
	// Error is empty when the latest write succeeded.
	Error string `json:"error,omitempty"`
	// Backlog counts the records not yet stored.
	Backlog int `json:"backlog"`
	// Dropped counts the records lost since the daemon started.
	Dropped int `json:"dropped"`
}

// DiskStatus is one watched folder's filesystem.
type DiskStatus struct {
	Resource incident.Resource `json:"resource"`
	Path     string            `json:"path,omitempty"`
	// State is empty until an engine has said where its data is.
	State probes.State `json:"state,omitempty"`
	Error string       `json:"error,omitempty"`
	// Write is how the latest trial write went, if the disk is tried.
	Write      probes.State `json:"write,omitempty"`
	WriteError string       `json:"write_error,omitempty"`
	// SameAs names the resource under which a shared filesystem is guarded.
	SameAs incident.Resource `json:"same_as,omitempty"`
	probes.Disk
	UsedPercent float64 `json:"used_percent"`
	LowPercent  float64 `json:"low_percent"`
	HighPercent float64 `json:"high_percent"`
	HoldPercent float64 `json:"hold_percent"`
	// PurgePercent is the use at which crater purges, on the workspace's disk only.
	PurgePercent float64 `json:"purge_percent,omitempty"`
	// SecondsToFull is 0 for a disk that is not filling.
	SecondsToFull float64 `json:"seconds_to_full,omitempty"`
	// Trend holds the highest use of each six seconds, in percent, oldest first.
	Trend        []float64 `json:"trend,omitempty"`
	ReserveBytes uint64    `json:"reserve_bytes"`
	Stuck        bool      `json:"stuck,omitempty"`
}

// EngineStatus is the health of Docker or containerd.
type EngineStatus struct {
	Resource incident.Resource `json:"resource"`
	Address  string            `json:"address"`
	State    probes.State      `json:"state,omitempty"`
	Error    string            `json:"error,omitempty"`
	probes.Engine
}

// HoldStatus says whether new jobs wait.
type HoldStatus struct {
	Enabled bool `json:"enabled"`
	On      bool `json:"on"`
	// Waiting counts the cargos that are queued behind the hold.
	Waiting int `json:"waiting"`
}

// JobStatus is a job's sandbox, and the space that the job has taken.
type JobStatus struct {
	Sandbox string `json:"sandbox"`
	Worker  string `json:"worker"`
	// Crate and Toolchain come from the log.
	Crate     string `json:"crate,omitempty"`
	Toolchain string `json:"toolchain,omitempty"`
	Paused    bool   `json:"paused,omitempty"`
	// Target counts only what this attempt wrote.
	Target JobUse `json:"target"`
	Layer  JobUse `json:"layer"`
	Log    JobUse `json:"log"`
	Source JobUse `json:"source,omitzero"`
}

// JobUse is the space that a job takes in one place.
type JobUse struct {
	Bytes          uint64 `json:"bytes"`
	Inodes         uint64 `json:"inodes"`
	BytesPerSecond uint64 `json:"bytes_per_second"`
}

// ContainStatus says which jobs are paused for filling a disk.
type ContainStatus struct {
	Enabled bool                   `json:"enabled"`
	Jobs    []incident.Containment `json:"jobs,omitempty"`
}

// FenceStatus says whether the host is out of service. Stage is empty while it is not.
type FenceStatus struct {
	Enabled bool `json:"enabled"`
	// AgentFound reports that an agent runs which a fence would stop.
	AgentFound bool                `json:"agent_found"`
	Stage      incident.FenceStage `json:"stage,omitempty"`
	Since      time.Time           `json:"since,omitzero"`
	Reason     string              `json:"reason,omitempty"`
	// Early names the faulty part, for a fence that came soon after the agent started.
	Early        incident.Resource `json:"early,omitempty"`
	AgentStarted time.Time         `json:"agent_started,omitzero"`
}

// PruneSummary is the outcome of one pass over one filesystem.
type PruneSummary struct {
	At       time.Time         `json:"at"`
	Resource incident.Resource `json:"resource"`
	Path     string            `json:"path"`
	// Trigger is empty when the disk needed no prune.
	Trigger string `json:"trigger,omitempty"`
	DryRun  bool   `json:"dry_run,omitempty"`
	// In a dry run, AfterPercent is what the disk would be.
	BeforePercent float64          `json:"before_percent"`
	AfterPercent  float64          `json:"after_percent"`
	LowPercent    float64          `json:"low_percent"`
	HighPercent   float64          `json:"high_percent"`
	FreedBytes    uint64           `json:"freed_bytes"`
	FreedInodes   uint64           `json:"freed_inodes"`
	Seconds       float64          `json:"seconds"`
	Totals        []incident.Total `json:"totals,omitempty"`
	Kept          []incident.Kept  `json:"kept,omitempty"`
	Error         string           `json:"error,omitempty"`
}

// Removed counts the things that went, or in a dry run would go.
func (p PruneSummary) Removed() int {
	n, _ := incident.SumTotals(p.Totals)
	return n
}

const trendStep = 6 * time.Second

// Trend returns DiskStatus.Trend for a disk's readings, oldest first.
func Trend(history []probes.Reading[probes.Disk]) (trend []float64) {
	for _, r := range history {
		for step := int(r.At.Sub(history[0].At) / trendStep); len(trend) <= step; {
			trend = append(trend, 0)
		}
		trend[len(trend)-1] = max(trend[len(trend)-1], incident.Percent(r.Value.Used()))
	}
	return trend
}
