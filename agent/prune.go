package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
	"github.com/crater-sidecar/crater-sidecar/internal/config"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
)

// PruneOptions says how far a pass by hand goes.
type PruneOptions struct {
	// All removes everything removable, whatever the marks.
	All bool
	// OnAction, if set, hears of each step as it is taken.
	OnAction func(incident.Action)
	// Log defaults to slog's default.
	Log *slog.Logger
}

// Prune brings each disk that is over its low mark down to it, safely beside a
// running daemon. It does what it can: the summaries stand even with an error.
func Prune(ctx context.Context, cfg config.Config, opts PruneOptions) ([]status.PruneSummary, error) {
	return onHost(ctx, cfg, func(ctx context.Context, h *host) ([]status.PruneSummary, error) { return h.pruneAll(ctx, opts) })
}

func (h *host) pruneAll(ctx context.Context, opts PruneOptions) ([]status.PruneSummary, error) {
	if !h.hasWorkspace() && h.docker == nil {
		return nil, errors.New(`there is nothing to prune: the workspace and Docker are both "none"`)
	}
	var errs []error
	if h.workspaceErr != nil {
		errs = append(errs, fmt.Errorf("the workspace was not pruned: %w", h.workspaceErr))
	}
	for _, s := range h.services {
		if err := s.data.hung(); err != nil {
			errs = append(errs, fmt.Errorf("the %s was not pruned: %w", s.data.resource.Name(), err))
		}
	}
	if h.docker != nil {
		if answer := h.dockerService().Answer.Last(); answer.OK() {
			h.workspace.Log.SetAgentStart(h.agentStart(ctx, h.cfg))
		} else {
			errs = append(errs, fmt.Errorf("docker is %s, so its disk was not pruned (--docker-host none leaves it out): %s", answer.State, answer.Error))
			h.docker = nil
		}
	}

	daemon := &daemonLink{cfg: h.cfg}
	h.workspace.DaemonUse = daemon.exchange
	defer daemon.close(ctx)
	var summaries []status.PruneSummary
	record := handRecord{cfg: h.cfg}
	onAction := func(action incident.Action) {
		if !action.DryRun {
			record.add(action)
		}
		daemon.add(action)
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
	if err := record.close(ctx, summaries); err != nil {
		cmp.Or(opts.Log, slog.Default()).Warn("the removals are not all on record", "error", err)
	}
	return summaries, errors.Join(errs...)
}

func (h *host) pruneByHand(ctx context.Context, f filesystem, all bool, record func(incident.Action)) status.PruneSummary {
	began := time.Now()
	pass := h.newPass(f, record)
	pass.All, pass.Limit = all, plan.Limit(f.disk, f.levels, f.has(crater.AreaWorkspace))
	trigger := plan.NoTrigger
	if !pass.Done() {
		trigger = plan.ByHand
	}
	o := pass.Run(ctx, h.pruners(f)...)
	// After a dry run's prune the damage is still there, and would be listed twice.
	if f.has(crater.AreaWorkspace) && o.Err == nil && (!pass.DryRun || len(pass.Totals) == 0) {
		o = pass.Outcome(o.Before, h.workspace.Repair(ctx, pass, false))
	}
	return summarise(f, pass, o, trigger, began)
}
