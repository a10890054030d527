// Package snapshot is one picture of a host: its filesystems, engines, agent and jobs.
// The policy, the judge, status, doctor and unfence all read it, so none of them has its
// own idea of "full", "dead" or "a job". It does no I/O and reads no clock.
package snapshot

import (
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

// Host is the latest reading of everything that is watched.
type Host struct {
	// Disks has one entry for each filesystem, and one for each folder that could not be measured.
	Disks   []Disk
	Engines []Engine
	Agent   Agent
	// Jobs are as of JobsAt, when Docker last listed its containers. That is zero where it never has.
	Jobs   []Job
	JobsAt time.Time
	// SandboxAt is when Docker made the newest sandbox that has been seen to run.
	SandboxAt time.Time
	// Exits says how the commands of the last few minutes ended, oldest first.
	Exits []probes.Exit
	Hold  Hold
	Trial Trial
	// WorkspaceProblem says why the workspace cannot be pruned.
	WorkspaceProblem string
}

// Disk is one filesystem. If it could not be measured, only its names, Reading and Write count.
type Disk struct {
	// Resource, Path and Area are those of the first folder on it, and Holds names them all.
	Resource incident.Resource
	Path     string
	Area     crater.Area
	Holds    []incident.Resource

	Reading probes.Reading[probes.Disk]
	// Write says whether it takes writes.
	Write        probes.Reading[struct{}]
	Levels       plan.Levels
	Growth       plan.Growth
	ReserveBytes uint64
	// Workspace and Engine say whose data can be pruned there.
	Workspace, Engine bool
}

// Prunable is false for a disk that holds only a folder which is no usable workspace.
func (d Disk) Prunable() bool { return d.Workspace || d.Engine }

// Full reports that jobs can write no more.
func (d Disk) Full() bool { return d.Reading.OK() && d.Reading.Value.Writable().Full() }

// FillRate is the share that is filled each second.
func (d Disk) FillRate() float64 { return plan.FillRate(d.Reading.Value, d.Growth.Rate) }

// Room is the share that jobs can still write, in whichever of bytes and inodes is shorter.
func (d Disk) Room() float64 { return 1 - d.Reading.Value.Writable().Used() }

// Share is an amount in the terms of Room.
func (d Disk) Share(s plan.Space) float64 {
	return incident.Share(d.Reading.Value.Writable(), uint64(s.Bytes), uint64(s.Inodes))
}

// Used is all that is in use.
func (d Disk) Used() plan.Space {
	v := d.Reading.Value
	return plan.Space{Bytes: float64(v.TotalBytes - v.FreeBytes), Inodes: float64(v.TotalInodes - v.FreeInodes)}
}

// Without returns the disk as it would be with some space freed.
func (d Disk) Without(s plan.Space) Disk {
	v := &d.Reading.Value
	v.FreeBytes, v.FreeInodes = min(v.FreeBytes+uint64(s.Bytes), v.TotalBytes), min(v.FreeInodes+uint64(s.Inodes), v.TotalInodes)
	return d
}

// DiskOf returns the disk that holds a folder, or the zero one.
func (h Host) DiskOf(folder incident.Resource) Disk {
	for _, d := range h.Disks {
		if slices.Contains(d.Holds, folder) {
			return d
		}
	}
	return Disk{}
}

// Engine is Docker or containerd. A reading that has not been taken yet has a zero time.
type Engine struct {
	// Write is the latest trial write.
	Answer, Write incident.Reading
	// Data names the folder of its data.
	Data incident.Resource
	// Needed reports that jobs cannot run without it.
	Needed bool
}

// Hold is how the hold on new jobs stands.
type Hold struct {
	// On reports that cargo's lock is in hand, and Draining that a job which an
	// earlier hold delayed is still fetching.
	On, Draining bool
	// AllWaiting reports that every worker is known to be queued behind the hold.
	AllWaiting bool
	// Problem says why the lock could not be taken.
	Problem string
}

// Trial is what the trial jobs have shown.
type Trial struct {
	// Trial is the latest with an outcome that counts, or zero.
	incident.Trial
	Standing Standing
}

// Standing says how far failed trials count against the host.
type Standing int

// The standings, mildest first.
const (
	// Fit is a host whose trial passes, or whose jobs do.
	Fit Standing = iota
	// Starved is one whose jobs fail for lack of something that a running job may hold.
	Starved
	// Suspected is one on which both jobs and a trial have failed.
	Suspected
	// Unfit is one on which that has lasted.
	Unfit
)

// Agent is crater's agent. Its Run is zero while none is known to run.
type Agent struct {
	Run
	// Sought is set once it has been looked for, and FoundSuspended if the first that was found was so.
	Sought, FoundSuspended bool
}

// Run names one run of the agent. Its JSON is a stored format.
type Run struct {
	ID      string    `json:"id"`
	Started time.Time `json:"started"`
}

// Is reports whether both name the same run.
func (r Run) Is(other Run) bool { return r.ID == other.ID && r.Started.Equal(other.Started) }
