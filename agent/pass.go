package agent

import (
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune/docker"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune/workspace"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
)

// pruners lists those that can free f, in order. On a shared disk Docker goes
// first, as what it removes is of no use to any job, unless it does not answer. The syslog
// is of no use either, but must be read to be freed.
func (h *host) pruners(f filesystem) []prune.Pruner {
	var pruners []prune.Pruner
	if f.has(crater.AreaWorkspace) {
		pruners = append(pruners, h.workspace)
	}
	pruners = append(pruners, h.syslog)
	if f.has(crater.AreaDocker) && h.docker != nil {
		pruners = append(pruners, h.docker)
		if h.dockerService().Answer.Last().OK() {
			slices.Reverse(pruners)
		}
	}
	return pruners
}

func (h *host) newPass(f filesystem, record func(incident.Action)) *prune.Pass {
	return &prune.Pass{Path: f.path, Levels: f.levels, DryRun: h.cfg.DryRun, Reserves: f.reserves(), Record: record}
}

func summarise(f filesystem, pass *prune.Pass, o prune.Outcome, trigger plan.Trigger, began time.Time) status.PruneSummary {
	summary := status.PruneSummary{
		At: time.Now(), Seconds: time.Since(began).Seconds(), Trigger: string(trigger),
		Resource: f.resource, Path: f.path, DryRun: pass.DryRun,
		BeforePercent: incident.Percent(o.Before.Used()), AfterPercent: incident.Percent(o.After.Used()),
		LowPercent: incident.Percent(f.levels.Low), HighPercent: incident.Percent(f.levels.High),
		Totals: pass.Totals, Kept: pass.Kept, Error: errorText(o.Err),
	}
	if !pass.DryRun { // the disk's own figure would also count what others freed meanwhile
		summary.FreedBytes, summary.FreedInodes = pass.Sum()
	}
	return summary
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// removables lists every kind that a pass can remove.
var removables = slices.Concat(workspace.Removables(), docker.Removables(), []incident.Kind{incident.Syslog, incident.Reserve})
