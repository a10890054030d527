package judge

import (
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
	"github.com/crater-sidecar/crater-sidecar/probes"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

// checkKills reports each kill that the kernel made, with or without a log line.
// It waits a moment for the kill's sources to agree.
func (j *Judge) checkKills(now time.Time, r Readings) {
	for _, k := range r.Kills {
		if k.At.Before(j.killsSeen) || now.Sub(k.At) < probeDelay {
			continue
		}
		j.killsSeen = k.At.Add(1)
		if k.Worker == "" && k.Scope != probes.ScopeHost {
			continue // at the limit of some other service
		}
		host := hostAround(k.At, r.Memory)
		ruling := ruleOnKill(k, host)
		if host.worst.OK() {
			ruling.Readings = append(ruling.Readings, memoryReading(host.worst))
		}
		j.out.Add(ruling.report(now))
	}
}

// nameVictim picks a finding's job among its candidates. A bare line of the
// stream names no worker, but the killed process's sandbox does.
func (j *Judge) nameVictim(f watcher.Finding, kills []probes.Kill) watcher.Finding {
	kill, ok := onlyKillFor(f, kills)
	if f.Crate != "" || !ok {
		return f
	}
	var job watcher.Worker
	for _, s := range j.sources {
		for _, w := range slices.Concat(s.earlier, s.workers) {
			if rustwide.Slot(kill.Worker).Worker() == w.Name && !w.Since.After(kill.At) && !w.Since.Before(job.Since) {
				job = w
			}
		}
	}
	if slices.Contains(f.Candidates, job.Crate) {
		f.Crate, f.Worker, f.Experiment, f.Candidates = job.Crate, kill.Worker, job.Experiment, nil
	}
	return f
}

// onlyKillFor returns the kill that explains f, unless another worker's could too.
func onlyKillFor(f watcher.Finding, kills []probes.Kill) (probes.Kill, bool) {
	kill, found := killFor(f, kills)
	worker := rustwide.Slot(kill.Worker).Worker()
	rival := slices.ContainsFunc(kills, func(k probes.Kill) bool { return rustwide.Slot(k.Worker).Worker() != worker && killFit(f, k) > 0 })
	return kill, found && worker != "" && !rival
}
