package workspace

import (
	"errors"
	"io/fs"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/tree"
)

// okFile is written last into a checkout or an unpacked source.
const okFile = ".cargo-ok"

const notNeeded removalReason = "no live job needs it"

// halfWritten reports a checkout or source that cargo never finished. The
// look may pass through a link swapped in just now, which only misjudges it.
func halfWritten(dir *tree.Dir, name string) bool {
	_, err := dir.Stat(name + "/" + okFile)
	return errors.Is(err, fs.ErrNotExist)
}

// acceptUnpacked accepts checkouts and sources, and marks the unfinished ones.
func acceptUnpacked(dir *tree.Dir, e *entry, info tree.Info) bool {
	e.damaged = info.Dir && halfWritten(dir, e.name)
	return info.Dir
}

func unpackedReason(e *entry) removalReason {
	if e.damaged {
		return "half-written"
	}
	return notNeeded
}
