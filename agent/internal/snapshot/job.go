package snapshot

import (
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// Job is the newest sandbox of one of crater's slots. One that has exited still holds what it wrote.
type Job struct {
	// Sandbox is the container's ID, and PID its first process, or 0 while the engine has not told it.
	Sandbox string
	PID     int
	Slot    rustwide.Slot
	// Worker is as the log shows it. It only ever names the job.
	Worker  crater.Worker
	Created time.Time
	// Running is also true of a paused sandbox.
	Running, Paused bool
	Command         rustwide.Command
	Uses            []Use
}

// Use is what a job has written in one place, in files with a name and without.
type Use struct {
	Place  incident.Place
	Path   string
	Device uint64
	plan.Growth
	// At is when its latest measuring began.
	At time.Time
}

// On sums the job's uses of a disk. Place is where it wrote most, and At is the oldest.
func (j Job) On(d Disk) (sum Use) {
	most := -1.0
	for _, use := range j.Uses {
		if use.Device != d.Reading.Value.Device {
			continue
		}
		if most < 0 || use.At.Before(sum.At) {
			sum.At = use.At
		}
		if share := d.Share(use.Size); share > most {
			sum.Place, most = use.Place, share
		}
		sum.Growth = sum.Plus(use.Growth)
	}
	return sum
}

// Job returns the job in a sandbox, or the zero one.
func (h Host) Job(sandbox string) Job {
	if i := slices.IndexFunc(h.Jobs, func(j Job) bool { return j.Sandbox == sandbox }); i >= 0 {
		return h.Jobs[i]
	}
	return Job{}
}

// JobsOn sums what all jobs have written on a disk.
func (h Host) JobsOn(d Disk) (sum plan.Growth) {
	for _, job := range h.Jobs {
		sum = sum.Plus(job.On(d).Growth)
	}
	return sum
}

// Census says whose the files on a disk are. What is in use beyond Crater and Others
// is held by something that no walk finds.
type Census struct {
	Began time.Time
	// Crater is all that crater's jobs can have written or made the host keep. Loose
	// is the part of it outside every job's Uses: sources, downloads and caches.
	Crater, Loose plan.Space
	// Others is the rest. That includes the journal, which bounds itself.
	Others plan.Space
	// Whole is false if some files were not seen, so that each sum is only a lower bound.
	Whole bool
}
