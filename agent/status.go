package agent

import (
	"maps"
	"math"
	"os"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/alert"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/book"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/ledger"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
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

	Disks     []DiskStatus                  `json:"disks"`
	Memory    probes.Reading[probes.Memory] `json:"memory"`
	Engines   []EngineStatus                `json:"engines"`
	Workers   []watcher.Worker              `json:"workers"`
	Sources   []SourceStatus                `json:"sources"`
	Hold      HoldStatus                    `json:"hold"`
	Incidents []Incident                    `json:"incidents"`
	LastPrune *PruneSummary                 `json:"last_prune,omitempty"`
	Receivers []alert.Health                `json:"receivers"`
	Ledger    ledger.Health                 `json:"ledger"`
	Counts    Counts                        `json:"counts"`
}

// DiskStatus is one watched folder's filesystem.
type DiskStatus struct {
	Resource incident.Resource `json:"resource"`
	Path     string            `json:"path,omitempty"`
	// State is empty until an engine has said where its data is.
	State probes.State `json:"state,omitempty"`
	Error string       `json:"error,omitempty"`
	// SameAs names the resource under which a shared filesystem is guarded.
	SameAs incident.Resource `json:"same_as,omitempty"`
	probes.Disk
	UsedPercent float64 `json:"used_percent"`
	LowPercent  float64 `json:"low_percent"`
	HighPercent float64 `json:"high_percent"`
	HoldPercent float64 `json:"hold_percent"`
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

// SourceStatus is the health of one followed log.
type SourceStatus struct {
	Source  string `json:"source"`
	Problem string `json:"problem,omitempty"`
	// Gaps counts the spells in which lines may have been lost.
	Gaps int `json:"gaps"`
}

// HoldStatus says whether new jobs wait.
type HoldStatus struct {
	Enabled bool `json:"enabled"`
	On      bool `json:"on"`
	// Waiting counts the cargos that are queued behind the hold.
	Waiting int `json:"waiting"`
}

// Counts are sums since the daemon started. Their keys come from fixed sets.
type Counts struct {
	// Incidents are counted when first announced, and again if their cause changes.
	Incidents    map[watcher.Cause]int                   `json:"incidents,omitempty"`
	Jobs         map[watcher.Cause]map[watcher.Blame]int `json:"jobs,omitempty"`
	Removed      []incident.Total                        `json:"removed,omitempty"`
	Prunes       map[incident.Resource]int               `json:"prunes,omitempty"`
	FailedPrunes map[incident.Resource]int               `json:"failed_prunes,omitempty"`
	FreedBytes   map[incident.Resource]uint64            `json:"freed_bytes,omitempty"`
	HeldSeconds  float64                                 `json:"held_seconds"`

	causes map[incident.Resource]string // the last incident and cause counted
}

func bump[K comparable, V int | uint64](m *map[K]V, key K, by V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] += by
}

func (c *Counts) add(changes book.Changes) {
	if c.Jobs == nil {
		c.Jobs, c.causes = map[watcher.Cause]map[watcher.Blame]int{}, map[incident.Resource]string{}
	}
	for _, event := range changes.Events {
		if in := event.Data; c.causes[in.Resource] != in.ID+string(in.Cause) {
			c.causes[in.Resource] = in.ID + string(in.Cause)
			bump(&c.Incidents, in.Cause, 1)
		}
	}
	for _, job := range changes.Jobs {
		byBlame := c.Jobs[job.Cause]
		bump(&byBlame, job.Blame, 1)
		c.Jobs[job.Cause] = byBlame
	}
	for _, action := range changes.Actions {
		if !action.DryRun {
			c.Removed = action.AddTo(c.Removed)
		}
	}
}

func (c *Counts) addPrune(p PruneSummary) {
	bump(&c.Prunes, p.Resource, 1)
	bump(&c.FreedBytes, p.Resource, p.FreedBytes)
	if p.Error != "" {
		bump(&c.FailedPrunes, p.Resource, 1)
	}
}

func (c Counts) clone() Counts {
	c.Incidents, c.Removed = maps.Clone(c.Incidents), slices.Clone(c.Removed)
	c.Prunes, c.FailedPrunes, c.FreedBytes = maps.Clone(c.Prunes), maps.Clone(c.FailedPrunes), maps.Clone(c.FreedBytes)
	c.Jobs, c.causes = maps.Clone(c.Jobs), nil
	for cause, byBlame := range c.Jobs {
		c.Jobs[cause] = maps.Clone(byBlame)
	}
	return c
}

func percent(share float64) float64 { return math.Round(1000*share) / 10 }

// status shares no memory with the loop.
func (d *daemon) status(now time.Time) Status {
	s := Status{
		Host: d.cfg.Host, Version: d.opts.Version, PID: os.Getpid(), At: now, StartedAt: d.started, DryRun: d.cfg.DryRun,
		WorkspaceProblem: d.site.problem, Memory: d.memory.Last(), Workers: d.workers(),
		Engines: []EngineStatus{}, Sources: []SourceStatus{},
		Hold:      HoldStatus{Enabled: d.cfg.Hold.Enabled, On: d.hold.On()},
		Incidents: d.book.AllOpen(), LastPrune: d.lastPrune,
		Receivers: d.alerts.Health(), Ledger: d.ledger.Health(), Counts: d.counts.clone(),
	}
	for _, p := range d.places {
		s.Disks = append(s.Disks, d.diskStatus(now, p))
	}
	for _, e := range d.services {
		answer := e.Answer.Last()
		if write := e.Write.Last(); answer.OK() && write.State == probes.StateFull {
			answer.State, answer.Error = write.State, write.Error
		}
		s.Engines = append(s.Engines, EngineStatus{Resource: e.resource, Address: e.address, State: answer.State, Error: answer.Error, Engine: answer.Value})
	}
	for _, name := range d.cfg.Logs {
		s.Sources = append(s.Sources, SourceStatus{Source: name, Problem: d.logs.sources[name].problem, Gaps: d.logs.sources[name].gaps})
	}
	if s.Hold.On {
		queued, _ := d.workspace.Lock().Queued() // none, if that cannot be told
		s.Hold.Waiting = len(queued)
	}
	return s
}

const trendStep = 6 * time.Second

func (d *daemon) diskStatus(now time.Time, p *place) DiskStatus {
	last := p.last()
	s := DiskStatus{Resource: p.resource, Path: p.path, State: last.State, Error: last.Error, Disk: last.Value, UsedPercent: percent(last.Value.Used())}
	f, ok := d.filesystemOf(p)
	if !ok {
		return s
	}
	if f.resource != p.resource {
		s.SameAs = f.resource
	}
	s.LowPercent, s.HighPercent, s.HoldPercent = percent(f.levels.Low), percent(f.levels.High), percent(f.levels.Hold)
	if f.usable {
		s.ReserveBytes = f.reserves()[0].Size()
	}
	if page := d.book.Open(f.resource); page != nil {
		s.Stuck = page.Stuck
	}
	history := p.probe.Since(now.Add(-probes.History))
	if toFull := min(d.guardOf(p.resource).toFull, plan.Outlook(history)); toFull != plan.Never {
		s.SecondsToFull = math.Ceil(toFull.Seconds())
	}
	for _, r := range history {
		for step := int(r.At.Sub(history[0].At) / trendStep); len(s.Trend) <= step; {
			s.Trend = append(s.Trend, 0)
		}
		s.Trend[len(s.Trend)-1] = max(s.Trend[len(s.Trend)-1], percent(r.Value.Used()))
	}
	return s
}
