package plan

import (
	"time"

	"github.com/crater-sidecar/crater-sidecar/probes"
)

// Trigger is the reason that a prune starts.
type Trigger string

// The reasons for a prune.
const (
	NoTrigger Trigger = ""
	OverMark  Trigger = "over the high mark"
	Filling   Trigger = "filling faster than a prune could free it"
	JobFailed Trigger = "a job failed on a disk that the probes saw full"
	ByHand    Trigger = "asked by hand"
)

// PurgeLevel is the share of the workspace's bytes in use, as df counts them, at
// which crater stops all its workers and deletes every cache.
func PurgeLevel(d probes.Disk) float64 { return craterLevel(d, 0.80) }

// Limit is the share in use that a disk must not reach. For a workspace that is
// crater's purge, unless the operator has set the high mark past it.
func Limit(d probes.Disk, levels Levels, workspace bool) float64 {
	if purge := PurgeLevel(d); workspace && purge > levels.High {
		return purge
	}
	return 1
}

// CachePurgeLevel is the share at which crater deletes every cache as it enters
// an experiment.
func CachePurgeLevel(d probes.Disk) float64 { return craterLevel(d, 0.50) }

// craterLevel converts a share by crater's formula, 1 − f_bavail/f_blocks, which
// counts root's blocks as used.
func craterLevel(d probes.Disk, share float64) float64 {
	if d.TotalBytes == 0 || d.CapacityBytes <= d.TotalBytes {
		return share
	}
	return max(1-(1-share)*float64(d.CapacityBytes)/float64(d.TotalBytes), 0)
}

// Start says whether a disk needs a prune, given its FillRate and how long a prune
// takes. limit is its Limit.
func Start(d probes.Disk, levels Levels, limit, rate float64, pruneTakes time.Duration) Trigger {
	switch used := d.Used(); {
	case used >= levels.High:
		return OverMark
	case used > levels.Low && used+rate*pruneTakes.Seconds() > limit:
		return Filling
	}
	return NoTrigger
}

// Worthwhile reports whether removing every warm cache, for the given gain,
// would matter: it reaches the low mark, gets the disk clear of the high mark,
// frees a twentieth of it, or doubles the room on one that is nearly full.
func Worthwhile(d probes.Disk, levels Levels, bytes, inodes uint64) bool {
	after := d
	after.FreeBytes = min(d.FreeBytes+bytes, d.TotalBytes)
	after.FreeInodes = min(d.FreeInodes+inodes, d.TotalInodes)
	gain := d.Used() - after.Used()
	return after.Used() <= levels.Low || gain >= 0.05 ||
		(gain >= 0.02 && after.Used() < levels.High) || (gain >= 1-d.Used() && !after.Full())
}

// Retry is the wait before another prune, after the given number in a row
// could not reach the mark.
func Retry(misses int) time.Duration {
	return min(250*time.Millisecond<<min(misses, 8), 30*time.Second)
}

// ReserveSize caps a configured reserve at 5% of the disk.
func ReserveSize(d probes.Disk, configured uint64) uint64 { return min(configured, d.TotalBytes/20) }
