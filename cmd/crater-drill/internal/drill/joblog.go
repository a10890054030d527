package drill

import (
	"slices"
	"strings"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
)

// jobLog is a job's log, or a part of it. The drill's crates print none of the words below
// themselves, so they can be trusted here.
type jobLog string

// lastAttempt is the part of the log that decided a job.
func lastAttempt(r rig.Result) jobLog {
	began := 0
	for _, verb := range []string{"checking", "building", "testing", "documenting"} {
		began = max(began, strings.LastIndex(r.Output, "[INFO] "+verb+" "))
	}
	return jobLog(r.Output[began:])
}

func (l jobLog) mentions(phrases ...string) bool {
	text := strings.ToLower(string(l))
	return slices.ContainsFunc(phrases, func(p string) bool { return strings.Contains(text, p) })
}

// saysFull reports that a disk had no room.
func (l jobLog) saysFull() bool {
	return l.mentions("no space left on device", "out of diskspace", "disk is full")
}

// saysGivenUp reports the line that the daemon writes to a job that it gives up.
func (l jobLog) saysGivenUp() bool { return l.mentions("crater-sidecar: no space left on device") }

// saysCutShort reports what a failed write leaves behind, to fail jobs after space is back.
func (l jobLog) saysCutShort() bool {
	return l.mentions(
		"unexpected eof", "unexpected end of file", "failed to unpack", "failed to iterate over archive", "corrupt", "invalid gzip header",
		"/work/work: no such file", // overlayfs had no room for its own folder
	)
}

// saysVanished reports that a dependency, a file, a container or an image had gone.
func (l jobLog) saysVanished() bool {
	return l.mentions("offline mode", "--frozen was specified", "read-only file system",
		"no such file or directory", "no such container", "no such image")
}
