// Package evidence reads from a job's log what failed it. The drills' crates
// print none of these words themselves, so they can be trusted here.
package evidence

import (
	"slices"
	"strings"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
)

// Log is a job's log, or a part of it.
type Log string

// LastAttempt is the part of the log that decided a job.
func LastAttempt(r rig.Result) Log {
	began := 0
	for _, verb := range []string{"checking", "building", "testing", "documenting"} {
		began = max(began, strings.LastIndex(r.Output, "[INFO] "+verb+" "))
	}
	return Log(r.Output[began:])
}

func (l Log) mentions(phrases ...string) bool {
	text := strings.ToLower(string(l))
	return slices.ContainsFunc(phrases, func(p string) bool { return strings.Contains(text, p) })
}

// SaysFull reports that a disk had no room.
func (l Log) SaysFull() bool {
	return l.mentions("no space left on device", "out of diskspace", "disk is full")
}

// SaysGivenUp reports the line that the daemon writes to a job that it gives up.
func (l Log) SaysGivenUp() bool { return l.mentions("crater-sidecar: no space left on device") }

// SaysCutShort reports what a failed write leaves behind, to fail jobs after space is back.
func (l Log) SaysCutShort() bool {
	return l.mentions(
		"unexpected eof", "unexpected end of file", "failed to unpack", "failed to iterate over archive", "corrupt", "invalid gzip header",
		"/work/work: no such file", // overlayfs had no room for its own folder
	)
}

// SaysEvicted reports that a dependency was taken from under a sandboxed cargo.
func (l Log) SaysEvicted() bool {
	return l.mentions("offline mode", "--frozen was specified", "read-only file system")
}

// SaysEngineGone reports that the docker client lost its engine.
func (l Log) SaysEngineGone() bool {
	return l.mentions("cannot connect to the docker daemon", "error during connect", "error waiting for container", "docker.sock")
}

// SaysVanished reports that a dependency, a file, a container or an image had gone.
func (l Log) SaysVanished() bool {
	return l.SaysEvicted() || l.mentions("no such file or directory", "no such container", "no such image")
}
