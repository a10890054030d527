package snapshot

import (
	"fmt"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

// A disk has no room for a new job under the lesser of these. Most jobs fit in less than a GiB.
const (
	leastRoom      = 0.01
	leastRoomBytes = 1 << 30
)

// LeastRoom is the Room under which the disk has none for a new job.
func (d Disk) LeastRoom() float64 {
	if v := d.Reading.Value.Writable(); v.BytesUsed() >= v.InodesUsed() {
		return min(leastRoom, leastRoomBytes/float64(max(v.TotalBytes, 1)))
	}
	return leastRoom
}

// NoRoom reports a disk on which new jobs would fail.
func (d Disk) NoRoom() bool { return d.Prunable() && d.Room() < d.LeastRoom() }

// Dead reports a disk that refuses writes, whatever room it shows.
func (d Disk) Dead() bool {
	return d.Write.State == probes.StateReadOnly || d.Write.State == probes.StateBroken
}

// WriteReading is Write as evidence.
func (d Disk) WriteReading() incident.Reading {
	return incident.EngineReading(d.Resource, d.Path, d.Write)
}

// FaultKind is a way in which a host fails every new job.
type FaultKind int

// The kinds of fault.
const (
	DiskDead FaultKind = iota + 1
	DiskHung
	DiskFull
	// EngineFailing is an engine that is down, or cannot make a container.
	EngineFailing
	EngineHung
	// TrialFailing is any other reason for which a job cannot run.
	TrialFailing
)

// Fault is a reading by which new jobs would fail.
type Fault struct {
	Kind FaultKind
	// Part is the disk or the engine that was read. Resource and Cause name the incident
	// that it belongs to: an engine on a faulty disk is that disk's fault.
	Part, Resource incident.Resource
	Cause          crater.Cause
	// Reason is a clause such as "docker is down", and Detail the probe's error.
	Reason, Detail string
	// Advice says how to mend it, where Reason does not.
	Advice string
	// WorkedAt is when an engine last did what the probe says it cannot. It is then at worst slow.
	WorkedAt time.Time
}

// Faults lists those that the probes read. Where there is none, it has that of a failed trial.
func (h Host) Faults() []Fault {
	faults := h.ProbedFaults()
	if t := h.Trial; len(faults) == 0 && t.Standing >= Suspected {
		return []Fault{{
			Kind: TrialFailing, Part: incident.Host, Resource: incident.Host, Cause: crater.CauseHostFault,
			Reason: t.Failure(), Detail: t.Error, Advice: t.Step.Advice(),
		}}
	}
	return faults
}

// ProbedFaults lists the faults of the disks, then those of the engines.
func (h Host) ProbedFaults() (faults []Fault) {
	for _, d := range h.Disks {
		if f := d.Fault(); f.Kind != 0 {
			faults = append(faults, f)
		}
	}
	for _, e := range h.Engines {
		if f := h.engineFault(e); f.Kind != 0 && e.Needed {
			faults = append(faults, f)
		}
	}
	return faults
}

// Fault is zero for a disk on which jobs can run.
func (d Disk) Fault() Fault {
	f := Fault{Part: d.Resource, Resource: d.Resource, Cause: crater.CauseHostFault, Detail: d.Write.Error}
	state := string(d.Write.State)
	switch {
	case d.Dead():
		f.Kind = DiskDead
	case d.Write.State == probes.StateHung:
		f.Kind = DiskHung
	case d.NoRoom():
		f.Kind, f.Cause, f.Detail, state = DiskFull, crater.CauseDiskFull, "", "full"
	default:
		return Fault{}
	}
	f.Reason = fmt.Sprintf("the %s is %s", d.Resource.Name(), state)
	return f
}

func (h Host) engineFault(e Engine) Fault {
	name, disk := e.Answer.Resource, h.DiskOf(e.Data)
	f := Fault{
		Kind: EngineFailing, Part: name, Resource: name, Cause: crater.CauseDocker, WorkedAt: h.SandboxAt,
		Reason: fmt.Sprintf("%s is %s", name, e.Answer.State), Detail: e.Answer.Detail,
	}
	switch e.Answer.State {
	case probes.StateDown, probes.StateMissing:
	case probes.StateHung:
		if f.Kind = EngineHung; name == incident.DockerEngine {
			f.WorkedAt = h.JobsAt
		}
	case probes.StateOK:
		f.Reason, f.Detail = fmt.Sprintf("%s cannot make a container", name), e.Write.Detail
		switch {
		case disk.Fault().Kind != 0: // a job may have filled it, so only the disk's own rule may fence for that
			return Fault{}
		case e.Write.State == probes.StateHung:
			f.Kind = EngineHung
		case e.Write.State == probes.StateFull && disk.Reading.OK():
			f.Resource, f.Cause = disk.Resource, crater.CauseDiskFull
		case e.Write.State != probes.StateFull && e.Write.State != probes.StateBroken:
			return Fault{}
		}
	default:
		return Fault{}
	}
	if under := disk.Fault(); under.Kind != 0 {
		f.Resource, f.Cause = under.Resource, under.Cause
	}
	return f
}
