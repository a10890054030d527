package judge

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker/condition"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

const (
	// memoryLookBack is how long before a finding a kill in its own worker's
	// sandbox still explains it: rustwide reports one only when the command ends.
	memoryLookBack = probes.History
	// killNear is that span for a kill that is tied to the job by time alone.
	killNear = 10 * time.Second
	// killSlack allows for lines stamped in whole seconds, and for a line or a
	// counter that was read late.
	killSlack = 2 * time.Second

	// A host is starved with starvedUse of its memory in use, or with tightUse
	// and starvedPressure of its time stalled.
	starvedUse      = 0.95
	tightUse        = 0.85
	starvedPressure = 0.4
)

// ruleOnMemory rules on a finding of the cause out-of-memory. kills and history are
// oldest first. They should begin memoryLookBack before the finding and end a
// second or more after it.
func ruleOnMemory(f crater.Finding, kills []probes.Kill, history []probes.Reading[probes.Memory]) ruling {
	host := hostAround(f.At, history)
	r := ruling{
		Condition: condition.JobKilled, Resource: incident.HostMemory,
		Verdict: incident.Unconfirmed, Blame: crater.BlameUnknown, Severity: incident.Warning,
	}
	kill, found := killFor(f, kills)
	others := slices.ContainsFunc(kills, func(k probes.Kill) bool { return killedWithin(k, f.At, killNear) })
	switch {
	case found:
		host = hostAround(kill.At, history)
		r = ruleOnKill(kill, host)
		r.Kill = kill
		if f.Worker == "" || kill.Worker == "" {
			r.Reason += " (matched to this job by time alone)"
		}
	case others && f.Killed:
		r.Reason = "the kernel's only kills for memory at that time were outside this job's sandbox"
	case host.starved() && (!f.Killed || host.killed):
		r = hostRanOut(fmt.Sprintf("the host had only %s of memory available", humanize.IBytes(host.worst.Value.AvailableBytes)))
	case !f.Killed:
		// A program can ask for any amount, and a test can print these words.
		r.Severity, r.Reason = incident.Info, "nothing was killed for memory in this job, and the host was not seen short of it"
	case host.quiet:
		r.Verdict, r.Reason = incident.Refuted, "the kernel killed nothing for memory, so something else sent the signal"
	case host.killed:
		r.Reason = "the kernel counted a kill for memory, but nothing ties it to this job"
	default:
		r.Reason = "no kill for memory was seen, but the readings do not cover that time"
	}
	if host.worst.OK() {
		r.Readings = append(r.Readings, memoryReading(host.worst))
	}
	return r
}

func killedWithin(k probes.Kill, at time.Time, span time.Duration) bool {
	return !k.At.Before(at.Add(-span)) && !k.At.After(at.Add(killSlack))
}

// killFor picks the kill that best explains f, the nearest in time among equals.
func killFor(f crater.Finding, kills []probes.Kill) (best probes.Kill, found bool) {
	bestFit := 0
	for _, k := range kills {
		if fit := killFit(f, k); fit > bestFit || fit > 0 && fit == bestFit && k.At.Sub(f.At).Abs() <= best.At.Sub(f.At).Abs() {
			best, bestFit = k, fit
		}
	}
	return best, bestFit > 0
}

// killFit is 0 for a kill that cannot explain f, and higher the better it does.
func killFit(f crater.Finding, k probes.Kill) int {
	near := killedWithin(k, f.At, killNear)
	switch {
	case !k.Superseded.IsZero() && f.At.After(k.Superseded.Add(killSlack)):
		return 0
	case k.Worker != "" && f.Worker != "":
		same := k.Worker == f.Worker || rustwide.Slot(k.Worker).Worker() == f.Worker
		if !same || !killedWithin(k, f.At, memoryLookBack) {
			return 0
		}
		if k.Scope == probes.ScopeUnknown {
			return 3
		}
		return 4
	case near && k.Scope == probes.ScopeHost:
		return 2
	case near && k.Worker != "" && f.Killed:
		return 1
	}
	return 0
}

func ruleOnKill(k probes.Kill, host hostMemory) ruling {
	victim := cmp.Or(k.Victim, "a process")
	var r ruling
	switch unknown := k.Scope == probes.ScopeUnknown; {
	case k.Scope == probes.ScopeHost:
		r = hostRanOut("the host ran out of memory and the kernel killed " + victim)
	case k.Scope == probes.ScopeCgroup:
		r = hostRanOut("a cgroup above the sandbox reached its limit and the kernel killed " + victim)
	case unknown && (host.starved() || k.LimitBytes == 0):
		r = hostRanOut("the kernel killed " + victim + " for memory, probably because the host ran out")
	default:
		limit := "its memory limit"
		if k.LimitBytes > 0 {
			limit = "its limit of " + humanize.IBytes(k.LimitBytes)
		}
		r = ruling{
			Condition: condition.SandboxOutOfMemory, Resource: incident.SandboxMemory,
			Verdict: incident.Confirmed, Blame: crater.BlameSandboxLimit, Severity: incident.Info,
			Reason:     fmt.Sprintf("the kernel killed %s when the sandbox of %s passed %s", victim, k.Worker, limit),
			LimitBytes: k.LimitBytes,
		}
		if unknown {
			r.Reason = fmt.Sprintf("the kernel killed %s in the sandbox of %s, probably at %s", victim, k.Worker, limit)
		}
		r.Readings = []incident.Reading{{
			Resource: incident.SandboxMemory, At: k.At, State: probes.StateOK, TotalBytes: k.LimitBytes, Detail: r.Reason,
		}}
	}
	r.Victim = k.Victim
	return r
}

func hostRanOut(reason string) ruling {
	return ruling{
		Condition: condition.HostOutOfMemory, Resource: incident.HostMemory,
		Verdict: incident.Confirmed, Blame: crater.BlameHost, Severity: incident.Critical, Reason: reason,
	}
}

// hostMemory is what the readings say of the seconds around a moment.
type hostMemory struct {
	// worst has the least memory available, and pressure is the highest.
	worst    probes.Reading[probes.Memory]
	pressure float64
	// killed reports that the kernel's counter rose, and quiet that it provably
	// did not. Neither holds when the readings fall short.
	killed, quiet bool
}

// starved needs memory in use as well as stalls: a sandbox that thrashes at its
// own limit raises the whole host's pressure.
func (h hostMemory) starved() bool {
	used := h.worst.Value.Used()
	return used >= starvedUse || (used >= tightUse && h.pressure >= starvedPressure)
}

func hostAround(at time.Time, history []probes.Reading[probes.Memory]) hostMemory {
	from, to := at.Add(-killNear), at
	if at.Nanosecond() == 0 { // a log's own stamp, rounded down
		to = at.Add(time.Second)
	}
	var h hostMemory
	var before, last probes.Reading[probes.Memory]
	for _, r := range history {
		if !r.OK() {
			continue
		}
		if !r.At.Before(from) && r.At.Before(to.Add(killNear)) {
			h.pressure = max(h.pressure, r.Value.Pressure)
			if !h.worst.OK() || r.Value.AvailableBytes < h.worst.Value.AvailableBytes {
				h.worst = r
			}
		}
		if r.Value.Uncounted {
			continue
		}
		if !before.OK() || !r.At.After(from) {
			before = r
		}
		last = r
		if !r.At.Before(to) {
			break
		}
	}
	h.killed = last.Value.OOMKills > before.Value.OOMKills
	h.quiet = last.OK() && !last.At.Before(to) && !h.killed && (last.Value.OOMKills == 0 || !before.At.After(from))
	return h
}

func memoryReading(r probes.Reading[probes.Memory]) incident.Reading {
	m := r.Value
	return incident.Reading{
		Resource: incident.HostMemory, At: r.At, State: r.State,
		UsedPercent: 100 * m.Used(), TotalBytes: m.TotalBytes, FreeBytes: m.AvailableBytes,
		Detail: fmt.Sprintf("pressure %.0f%%, %d kills for memory since boot", 100*m.Pressure, m.OOMKills),
	}
}
