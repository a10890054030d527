package judge

import (
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker/condition"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

// DiskHistory is what the probes know of one filesystem.
type DiskHistory struct {
	Resource incident.Resource
	// Areas lists whose data is there. The first names the disk.
	Areas []crater.Area
	Path  string
	// History is oldest first.
	History []probes.Reading[probes.Disk]
	// High is the share in use below which the disk counts as healthy.
	High float64
	// WriteFailed is the error of an engine that lately could not write here
	// for lack of space.
	WriteFailed string
}

const (
	// nearlyFull is so close that the write which failed would have filled it.
	nearlyFull = 0.95
	// swing is a rise and fall that may hide a full disk between two readings.
	swing = 0.10
)

// ruleOnDisk judges a disk-full finding against the disks of its area. One reading
// is not enough: after a failed fetch, cargo at once removes what it wrote.
func ruleOnDisk(f crater.Finding, disks []DiskHistory) ruling {
	best := ruling{Verdict: incident.Unconfirmed, Reason: "no probe watches that disk"}
	for i, disk := range disks {
		if r := disk.rule(f); i == 0 || r.Verdict.Stronger(best.Verdict) {
			best = r
		}
	}
	best.Condition = condition.DiskAccused
	switch best.Verdict {
	case incident.Confirmed:
		best.Condition, best.Blame, best.Severity = condition.DiskFailedJob, crater.BlameHost, incident.Critical
	case incident.Unconfirmed:
		best.Resource, best.Blame, best.Severity = incident.AnyDisk, crater.BlameHost, incident.Warning
	default:
		best.Resource, best.Blame, best.Severity = incident.AnyDisk, crater.BlameUnknown, incident.Info
	}
	return best
}

// fullAround reports whether a disk was seen full within a moment of a time. A
// failure for which the log gives no reason needs that much.
func fullAround(at time.Time, disks []DiskHistory) bool {
	const moment = 2 * time.Second
	return slices.ContainsFunc(disks, func(d DiskHistory) bool {
		return slices.ContainsFunc(d.History, func(r probes.Reading[probes.Disk]) bool {
			return r.OK() && r.At.Sub(at).Abs() <= moment && r.Value.Writable().Full()
		})
	})
}

func (d DiskHistory) rule(f crater.Finding) ruling {
	r := ruling{Verdict: incident.Unconfirmed, Resource: d.Resource}
	var peak, last probes.Reading[probes.Disk]
	var fall float64
	blind, overshot := false, false
	for i, reading := range d.History {
		if !reading.OK() {
			blind = true
			continue
		}
		if !peak.OK() || fuller(reading.Value.Writable(), peak.Value.Writable()) {
			peak = reading
		}
		if last.OK() {
			drop := last.Value.Writable().Used() - reading.Value.Writable().Used()
			fall = max(fall, drop)
			// It was rising fast enough to be full by the next reading, which
			// found the space given back.
			overshot = overshot || (drop >= swing && i >= 2 && d.History[i-2].OK() &&
				2*last.Value.Writable().Used()-d.History[i-2].Value.Writable().Used() >= 1)
		}
		last = reading
	}
	if !peak.OK() {
		r.Reason = fmt.Sprintf("the %s could not be measured", d.Resource.Name())
		return r
	}
	r.Readings = []incident.Reading{incident.DiskReading(d.Resource, d.Path, peak), incident.DiskReading(d.Resource, d.Path, last)}
	seen := fmt.Sprintf("the %s was at most %s", d.Resource.Name(), incident.Fullness(peak.Value))
	writable := peak.Value.Writable()
	if peak.Value.Full() && !writable.Full() {
		seen += fmt.Sprintf(", with %s left for root", humanize.IBytes(writable.FreeBytes))
	}
	switch {
	case writable.Full() || writable.Used() >= nearlyFull:
		r.Verdict, r.Reason = incident.Confirmed, fmt.Sprintf("the probe saw the %s %s", d.Resource.Name(), incident.Fullness(peak.Value))
	case d.WriteFailed != "":
		r.Verdict, r.Reason = incident.Confirmed, "a trial write failed: "+d.WriteFailed
	case overshot:
		r.Verdict, r.Reason = incident.Confirmed, fmt.Sprintf(
			"the %s was filling fast enough to run out between two readings, and then gave the space back", d.Resource.Name())
	case d.History[0].At.Sub(f.At) > 2*time.Second:
		r.Reason = "the job failed before the oldest reading; since then " + seen
	case blind:
		r.Reason = seen + ", but some readings failed"
	case peak.Value.Used() >= d.High || fall >= swing:
		r.Reason = seen + ", and may have filled between two readings"
	default:
		r.Verdict, r.Reason = incident.Refuted, seen
	}
	return r
}

// fuller reports whether a is a worse state of a disk than b.
func fuller(a, b probes.Disk) bool {
	if a.Full() != b.Full() {
		return a.Full()
	}
	return a.Used() > b.Used()
}
