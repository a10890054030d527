package judge

import (
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/probes"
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
		report := ruling.report(now)
		if id := hostKillID(k, ruling); id != "" && j.seen.add(id) {
			job := incident.Job{Job: j.JobIn(k.Worker, k.At), ID: id, At: k.At, Verdict: ruling.Verdict, Victim: k.Victim}
			job.Cause, job.Blame, report.Job = crater.CauseOutOfMemory, ruling.Blame, &job
		}
		j.out.Add(report)
	}
}

// hostKillID is that of the job which the host's lack of memory has failed, whether or not it
// printed a line. It is empty for any other kill. A sandbox's kills are one job's.
func hostKillID(k probes.Kill, r ruling) string {
	if k.Worker == "" || r.Blame != crater.BlameHost {
		return ""
	}
	return "killed-" + k.Container
}
