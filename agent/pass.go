package agent

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune/docker"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune/workspace"
	"github.com/crater-sidecar/crater-sidecar/probes"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

// outcome is what one pass did to one filesystem.
type outcome struct {
	before, after           probes.Disk
	freedBytes, freedInodes uint64
	totals                  []incident.Total
	kept                    []incident.Kept
	err                     error
}

// pruners lists those that can free f, in order. On a shared disk Docker goes
// first, as what it removes is of no use to any job, unless it does not answer.
func (h *host) pruners(f filesystem) []prune.Pruner {
	var pruners []prune.Pruner
	if f.has(watcher.AreaWorkspace) {
		pruners = append(pruners, h.workspace)
	}
	if f.has(watcher.AreaDocker) && h.docker != nil {
		pruners = append(pruners, h.docker)
		if h.dockerService().Answer.Last().OK() {
			slices.Reverse(pruners)
		}
	}
	return pruners
}

func (h *host) newPass(f filesystem, record func(Action)) *prune.Pass {
	return &prune.Pass{Path: f.path, Levels: f.levels, DryRun: h.cfg.DryRun, Reserves: f.reserves(), Record: record}
}

// prune runs one pass over f. It reads nothing of h that changes.
func (h *host) prune(ctx context.Context, f filesystem, pass *prune.Pass) outcome {
	before, err := pass.Disk()
	if err != nil {
		return outcome{err: err}
	}
	if before.Full() {
		pass.ReleaseReserves()
	}
	for _, pruner := range h.pruners(f) {
		err = errors.Join(err, pruner.Prune(ctx, pass))
	}
	return finish(pass, before, err)
}

func finish(pass *prune.Pass, before probes.Disk, err error) outcome {
	o := outcome{before: before, totals: pass.Totals, kept: pass.Kept}
	o.after, o.err = pass.Disk()
	o.err = cmp.Or(err, o.err, pass.Err())
	slices.SortStableFunc(o.kept, func(a, b incident.Kept) int { return cmp.Compare(b.Bytes, a.Bytes) })
	if len(o.totals) > 0 && !pass.DryRun {
		bytes, inodes := pass.Sum()
		o.freedBytes = max(o.after.FreeBytes-min(before.FreeBytes, o.after.FreeBytes), bytes)
		o.freedInodes = max(o.after.FreeInodes-min(before.FreeInodes, o.after.FreeInodes), inodes)
	}
	return o
}

func summarise(f filesystem, o outcome, dryRun bool, trigger string, began, ended time.Time) PruneSummary {
	return PruneSummary{
		At: ended, Seconds: ended.Sub(began).Seconds(), Trigger: trigger,
		Resource: f.resource, Path: f.path, DryRun: dryRun,
		BeforePercent: incident.Percent(o.before.Used()), AfterPercent: incident.Percent(o.after.Used()),
		LowPercent: incident.Percent(f.levels.Low), HighPercent: incident.Percent(f.levels.High),
		FreedBytes: o.freedBytes, FreedInodes: o.freedInodes, Totals: o.totals, Kept: o.kept, Error: errorText(o.err),
	}
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// removables lists every kind that a pass can remove.
var removables = slices.Concat(workspace.Removables(), docker.Removables(), []prune.Removable{{Kind: incident.Reserve}})
