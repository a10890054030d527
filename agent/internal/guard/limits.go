package guard

import (
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/snapshot"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker/condition"
)

// The policy's thresholds. A share is of what jobs can write on the disk. The marks are the
// operator's, and the room that a new job needs is snapshot.Disk.LeastRoom.
const (
	// floor is the room under which a job is paused. At the SSD's 350 MiB/s it lasts 1.7 s on
	// the boot disk and 21 s on the workspace, and a pause takes a fifth of a second.
	floor = 0.02
	// mostlyOthers is the share that others must hold before their taking what we free counts as proof.
	mostlyOthers = 0.95
	// noise is a change in a disk's use that says nothing.
	noise = 0.005
	// holdSlack keeps a hold from ending the instant the disk dips under its mark.
	holdSlack = 0.02
	// muchFuller is a change in a disk's use that makes an earlier plan or hold out of date.
	muchFuller = 0.05
	// waitShare is the use from which a disk is pruned even while crater waits to purge it.
	waitShare = 0.85

	// moment is enough for several readings, or for crater to clear up after a command.
	moment = time.Second
	// settleTime is enough for a pass, or for a job that has ended to give up its space.
	settleTime = 10 * time.Second
	// patience is how long a pass, a walk or a full disk that shows no progress is waited for.
	patience = time.Minute
	// rarely spaces work that is costly and seldom finds anything.
	rarely = 10 * time.Minute
	// planEvery spaces the passes of a dry run, which change nothing and so would never end.
	planEvery = 30 * time.Minute
	// restFactor is how many times its own length slow work rests, to leave the host to its jobs.
	restFactor = 10
	// longestSuspension is well under the minute after which a VM whose agent does not answer is replaced.
	longestSuspension = 25 * time.Second
	// longestHold is under the time after which cargolock kills its own process.
	longestHold = 108 * time.Second

	// craterLooksEvery is the time between two of crater's own looks at the workspace.
	craterLooksEvery = 30 * time.Second
	// commandLimit is what crater gives one command.
	commandLimit = 15 * time.Minute
)

// stopAfter is how long each fault must last for a fence.
var stopAfter = map[snapshot.FaultKind]time.Duration{
	// A dead disk fails a job in milliseconds, and several more readings confirm it.
	snapshot.DiskDead: moment / 2,
	// Jobs wait on a hung disk, and fail only after minutes.
	snapshot.DiskHung: condition.DiskHung.Grace,
	// Others' data may come and go, as during a pull.
	snapshot.DiskFull: settleTime,
	// This outlasts an upgrade of Docker, and ends before the default hold does.
	snapshot.EngineFailing: 80 * time.Second,
	// A hung engine fails a job only every five minutes, and may merely be slow.
	snapshot.EngineHung: rarely,
}
