package verdict

import (
	"strings"

	"github.com/crater-sidecar/crater-sidecar/probes"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

// Kill rules on a kill for memory that no log has told of. One at the limit of
// some other service is none of our business.
func Kill(k probes.Kill, history []probes.Reading[probes.Memory]) (Ruling, bool) {
	if k.Worker == "" && k.Scope != probes.ScopeHost {
		return Ruling{}, false
	}
	host := hostAround(k.At, history)
	r := ruleOnKill(watcher.Finding{Job: watcher.Job{Worker: k.Worker}}, k, host)
	r.Reason, _, _ = strings.Cut(r.Reason, " (matched")
	if host.worst.OK() {
		r.Readings = append(r.Readings, memoryReading(host.worst))
	}
	return r, true
}

// KillOf returns the kill that explains f, unless another worker's could too.
func KillOf(f watcher.Finding, kills []probes.Kill) (probes.Kill, bool) {
	kill, found := killFor(f, kills)
	worker, _, _ := strings.Cut(kill.Worker, "-tc")
	for _, k := range kills {
		if other, _, _ := strings.Cut(k.Worker, "-tc"); other != worker && killFit(f, k) > 0 {
			return probes.Kill{}, false
		}
	}
	return kill, found && worker != ""
}
