package agent

import (
	"slices"
	"strings"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/verdict"
	"github.com/crater-sidecar/crater-sidecar/probes"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

// checkKills opens an incident for each kill that the kernel made, with or
// without a log line. It waits a moment for the kill's sources to agree.
func (d *daemon) checkKills(now time.Time) {
	settled := now.Add(-secondLook)
	for _, k := range d.kills.Since(d.killsSeen) {
		if k.At.After(settled) {
			break
		}
		d.killsSeen = k.At.Add(1)
		if r, ok := verdict.Kill(k, d.memory.Since(now.Add(-probes.History))); ok {
			d.accuse(now, watcher.CauseOutOfMemory, "", r)
		}
	}
}

// nameVictim picks a finding's job among its candidates. A bare line of the
// stream names no worker, but the killed process's sandbox does.
func (d *daemon) nameVictim(f watcher.Finding, kills []probes.Kill) watcher.Finding {
	kill, ok := verdict.KillOf(f, kills)
	if f.Crate != "" || !ok {
		return f
	}
	var job watcher.Worker
	for _, s := range d.logs.sources {
		for _, w := range slices.Concat(s.earlier, s.workers) {
			if strings.HasPrefix(kill.Worker, w.Name+"-tc") && !w.Since.After(kill.At) && !w.Since.Before(job.Since) {
				job = w
			}
		}
	}
	if slices.Contains(f.Candidates, job.Crate) {
		f.Crate, f.Worker, f.Experiment, f.Candidates = job.Crate, kill.Worker, job.Experiment, nil
	}
	return f
}
