package drill

import (
	"slices"
	"strings"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
)

// outcome is what became of a job.
type outcome string

const (
	// good is the result that the crate deserves, even if that is a failure.
	good outcome = "good"
	// lost is a failure by a full disk.
	lost outcome = "lost"
	// broken is a failure by a clean-up: any that nothing else explains.
	broken outcome = "broken"
	// interrupted is a failure while the drill itself had dockerd down.
	interrupted outcome = "interrupted"
)

// fullBelow is the free space under which a disk counts as full between samples.
const fullBelow = rig.MiB

// The workload's crates print none of these words, so they can be trusted here.
var (
	saysFull = []string{"no space left on device", "out of diskspace", "disk is full"}
	// What a write cut short leaves behind, to fail jobs after space is back.
	saysCutShort = []string{
		"unexpected eof", "unexpected end of file", "failed to unpack", "failed to iterate over archive", "corrupt", "invalid gzip header",
		"/work/work: no such file", // overlayfs had no room for its own folder
	}
	// What a sandboxed cargo says when a dependency was taken from under it.
	saysEvicted = []string{"offline mode", "--frozen was specified", "read-only file system"}
	// What the docker client says when the engine goes away.
	saysEngineGone = []string{"cannot connect to the docker daemon", "error during connect", "error waiting for container", "docker.sock"}
	saysVanished   = append([]string{"no such file or directory", "no such container", "no such image"}, saysEvicted...)
)

func mentions(log string, phrases []string) bool {
	log = strings.ToLower(log)
	return slices.ContainsFunc(phrases, func(p string) bool { return strings.Contains(log, p) })
}

// deserved reports whether the job ended as its crate was written to.
func (j job) deserved() bool {
	switch j.flaw {
	case rig.CompileError:
		return j.Failed == rig.StageBuild && strings.Contains(j.Output, "error[E0308]")
	case rig.MemoryHog:
		return j.Failed == rig.StageBuild && (j.OOM || strings.Contains(j.Output, "SIGKILL"))
	default:
		return j.OK()
	}
}

// lastAttempt is the part of the log that decided the job.
func (j job) lastAttempt() string {
	return j.Output[max(strings.LastIndex(j.Output, "[INFO] checking "), 0):]
}

// retried reports that crater had to try something again.
func (j job) retried() bool {
	return j.Attempts > 1 || strings.Contains(j.Output, "Retrying crate fetch")
}

// wasFull reports whether either disk was seen full within s.
func (r *Run) wasFull(s span) bool {
	return slices.ContainsFunc(r.samples, func(m sample) bool {
		return m.at >= s.from && m.at <= s.to && min(m.work.Free, m.boot.Free) < fullBelow
	})
}

func (r *Run) outcomeOf(j job) outcome {
	log := j.lastAttempt()
	switch {
	case j.deserved():
		return good
	case mentions(log, saysFull):
		return lost
	case j.during.overlaps(r.outage) && mentions(log, saysEngineGone) && !mentions(log, saysEvicted):
		return interrupted
	case mentions(log, saysCutShort) && r.wasFull(span{0, j.during.to}):
		return lost
	case r.wasFull(j.during) && (!r.policy.cleansUp() || !mentions(log, saysVanished)):
		return lost
	default:
		return broken
	}
}

func (r *Run) judge() {
	for i, j := range r.jobs {
		r.jobs[i].outcome = r.outcomeOf(j)
	}
}
