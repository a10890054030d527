package agent

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune"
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
		if pruners = append(pruners, h.docker); h.dockerService().Answer.Last().OK() {
			slices.Reverse(pruners)
		}
	}
	return pruners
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
