package judge

import (
	"fmt"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker/condition"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

// engineWindow is how far back an engine's reading can explain a job's failure.
const engineWindow = time.Minute

// ruling is the probes' answer to one finding.
type ruling struct {
	Condition *condition.Condition
	// Resource is what was at fault, or else what the log accused.
	Resource incident.Resource
	Verdict  incident.Verdict
	Blame    crater.Blame
	Severity incident.Severity
	// Reason says, in one clause, what in the readings decided it.
	Reason   string
	Readings []incident.Reading
	// Victim and LimitBytes describe a kill for memory, where known.
	Victim     string
	LimitBytes uint64
	// Kill is the one that explains the finding, if any.
	Kill probes.Kill
}

func (r ruling) report(now time.Time) effect.Report {
	return effect.Report{At: now, Condition: r.Condition, Resource: r.Resource, Facts: condition.Facts{
		Verdict: r.Verdict, Blame: r.Blame, Severity: r.Severity, Reason: r.Reason, Readings: r.Readings,
	}}
}

// rule checks a finding against the readings that bear on its cause.
func (j *Judge) rule(now time.Time, f crater.Finding, r Readings) ruling {
	switch f.Cause {
	case crater.CauseDiskFull:
		return ruleOnDisk(f, r.disksOf(f.Area))
	case crater.CauseOutOfMemory:
		return ruleOnMemory(f, r.Kills, r.Memory)
	case crater.CauseDocker:
		// An engine with no room fails in many words.
		if full := ruleOnDisk(f, r.disksOf(crater.AreaDocker)); full.Verdict == incident.Confirmed {
			return full
		}
		if disk, dead := r.deadDisk(); dead {
			return ruleOnDeadDisk(disk)
		}
		return ruleOnEngine(slices.DeleteFunc(slices.Clone(r.EngineHistory), func(reading incident.Reading) bool {
			// A containerd socket that was never there is a wrong address, not an outage.
			return now.Sub(reading.At) > engineWindow || (reading.Resource != incident.DockerEngine && !j.engine(reading.Resource).seen)
		}))
	case crater.CauseHostFault:
		if disk, dead := r.deadDisk(); dead {
			return ruleOnDeadDisk(disk)
		}
		return ruling{
			Condition: condition.HostAccused, Resource: incident.Host, Verdict: incident.Unconfirmed,
			Blame: crater.BlameHost, Severity: incident.Warning, Reason: "the disks take writes now, and no probe counts threads or descriptors",
		}
	case crater.CauseCacheDamaged:
		// Only the look at the cache's files, which comes later, can confirm it.
		return ruling{
			Condition: condition.CacheAccused, Resource: incident.CargoCache, Verdict: incident.Unconfirmed,
			Blame: crater.BlameHost, Severity: incident.Warning, Reason: "no damaged file has been found in the workspace",
		}
	}
	return ruling{
		Condition: condition.CauseUnchecked, Resource: incident.Logs, Verdict: incident.Unconfirmed,
		Blame: f.Blame, Reason: fmt.Sprintf("no probe checks the cause %q", f.Cause),
	}
}

// disksOf returns the disks of an area, or all if the area is not known.
func (r Readings) disksOf(area crater.Area) []DiskHistory {
	return slices.DeleteFunc(slices.Clone(r.DiskHistory), func(d DiskHistory) bool {
		return area != "" && area != crater.AreaUnknown && !slices.Contains(d.Areas, area)
	})
}

func ruleOnDeadDisk(disk incident.Reading) ruling {
	return ruling{
		Condition: condition.DiskDead, Resource: disk.Resource, Verdict: incident.Confirmed,
		Blame: crater.BlameHost, Reason: disk.Detail, Readings: []incident.Reading{disk},
	}
}

// ruleOnEngine judges a finding against Docker by the recent readings of Docker and
// containerd, oldest first. An engine that answers and writes can still fail a
// job, so such a finding is never refuted.
func ruleOnEngine(readings []incident.Reading) ruling {
	r := ruling{
		Condition: condition.DockerFailedJob, Resource: incident.DockerEngine,
		Verdict: incident.Unconfirmed, Blame: crater.BlameHost, Severity: incident.Warning,
	}
	if len(readings) == 0 {
		r.Reason = "no probe watches Docker"
		return r
	}
	for _, reading := range slices.Backward(readings) {
		// A socket that we may not open says nothing of the engine.
		if reading.State != probes.StateOK && reading.State != probes.StateDenied {
			r.Verdict, r.Resource, r.Severity = incident.Confirmed, reading.Resource, incident.Critical
			r.Reason = fmt.Sprintf("the probe found %s %s", reading.Resource.Name(), reading.State)
			r.Readings = []incident.Reading{reading}
			if reading.Resource == incident.Containerd {
				r.Condition = condition.ContainerdFailedJob
			}
			return r
		}
	}
	r.Reason, r.Readings = "the probes found no fault in the engine", readings[len(readings)-1:]
	return r
}
