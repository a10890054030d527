package verdict

import (
	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/probes"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

// Memory rules on a finding of the cause out-of-memory.
func Memory(f watcher.Finding, kills []probes.Kill, history []probes.Reading[probes.Memory]) Ruling {
	return Ruling{Verdict: incident.Unconfirmed, Resource: incident.HostMemory, Blame: watcher.BlameUnknown, Severity: incident.Warning}
}
