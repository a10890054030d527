package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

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
	n := 0
	for _, t := range p.Totals {
		n += t.Count
	}
	return n
}

func summarise(f filesystem, o outcome, dryRun bool, trigger string, began, ended time.Time) PruneSummary {
	p := PruneSummary{
		At: ended, Seconds: ended.Sub(began).Seconds(), Trigger: trigger,
		Resource: f.resource, Path: f.path, DryRun: dryRun,
		BeforePercent: percent(o.before.Used()), AfterPercent: percent(o.after.Used()),
		LowPercent: percent(f.levels.Low), HighPercent: percent(f.levels.High),
		FreedBytes: o.freedBytes, FreedInodes: o.freedInodes, Totals: o.totals, Kept: o.kept,
	}
	if o.err != nil {
		p.Error = o.err.Error()
	}
	return p
}

// PruneOptions says how far a pass by hand goes.
type PruneOptions struct {
	// All removes everything removable, whatever the marks.
	All bool
	// OnAction, if set, hears of each step as it is taken.
	OnAction func(Action)
	// Log defaults to slog's default.
	Log *slog.Logger
}

// Prune brings each disk that is over its low mark down to it, safely beside a
// running daemon. It does what it can: the summaries stand even with an error.
func Prune(ctx context.Context, cfg Config, opts PruneOptions) ([]PruneSummary, error) {
	h, err := lookAtHost(ctx, cfg)
	if err != nil {
		return nil, err
	}
	defer h.close()
	var errs []error
	if !h.workspacePlace().usable {
		errs = append(errs, fmt.Errorf("the workspace was not pruned: %w", rustwide.Check(cfg.Workspace.Path)))
	}
	if h.docker != nil {
		if answer := h.dockerService().Answer.Last(); answer.OK() {
			h.workspace.Log.SetAgentStart(agentStart(ctx, cfg))
		} else {
			errs = append(errs, fmt.Errorf("docker is %s, so its disk was not pruned (--docker-host none leaves it out): %s", answer.State, answer.Error))
			h.docker.Close()
			h.docker = nil
		}
	}

	var summaries []PruneSummary
	record := handRecord{cfg: cfg}
	onAction := func(action Action) {
		if !action.DryRun {
			record.add(action)
		}
		if opts.OnAction != nil {
			opts.OnAction(action)
		}
	}
	for _, f := range h.filesystems() {
		if !f.usable {
			continue
		}
		summary := h.pruneByHand(ctx, f, opts.All, onAction)
		if summary.Error != "" {
			errs = append(errs, fmt.Errorf("%s: %s", f.resource.Name(), summary.Error))
		}
		summaries = append(summaries, summary)
	}
	if err := record.close(summaries); err != nil {
		cmp.Or(opts.Log, slog.Default()).Warn("the removals are not recorded in the ledger", "error", err)
	}
	return summaries, errors.Join(errs...)
}

func (h *host) pruneByHand(ctx context.Context, f filesystem, all bool, record func(Action)) PruneSummary {
	began := time.Now()
	pass := &prune.Pass{Path: f.path, Levels: f.levels, All: all, DryRun: h.cfg.DryRun, Reserves: f.reserves(), Record: record}
	trigger := ""
	if !pass.Done() {
		trigger = "asked by hand"
	}
	o := h.prune(ctx, f, pass)
	// After a dry run's prune the damage is still there, and would be listed twice.
	if f.has(watcher.AreaWorkspace) && o.err == nil && (!pass.DryRun || len(o.totals) == 0) {
		o = finish(pass, o.before, h.workspace.Repair(ctx, pass, false))
	}
	return summarise(f, o, pass.DryRun, trigger, began, time.Now())
}
