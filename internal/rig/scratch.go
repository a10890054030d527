package rig

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
)

// sweepScript waits for its stdin to close, runs %s, then unmounts and removes
// the folder $1. It ignores the signals that end the process it cleans up for.
const sweepScript = `
trap '' INT TERM HUP PIPE
unmount() {
	cut -d' ' -f2 /proc/mounts | sort -r | while read -r m; do
		m=$(printf %%b "$m")
		case "$m" in "$1" | "$1"/*) umount -l "$m" ;; esac
	done
}
read -r _
%s
unmount "$1"
for _ in 1 2 3; do
	rm -rf --one-file-system "$1" && exit
	chmod -R u+rwX "$1"
	sleep 1
done
exit 1
`

// Scratch is a temporary folder that goes, with every mount below it, on Close
// or when the process dies. A shell that outlives the process does the work,
// because a test that times out or is interrupted runs no clean-up.
type Scratch struct {
	// Dir is short enough to hold sockets, and has no links in it.
	Dir string

	close func() error
}

// NewScratch makes an empty Scratch.
func NewScratch() (*Scratch, error) { return NewScratchIn(os.TempDir()) }

// NewScratchIn is NewScratch in parent, or in /tmp if that is missing or its
// path is long.
func NewScratchIn(parent string) (*Scratch, error) { return newScratch(parent, "") }

// newScratch runs script, with the folder as $1 and args after it, before the
// folder is removed.
func newScratch(parent, script string, args ...string) (*Scratch, error) {
	// A socket's path is limited to 108 bytes.
	const longestBase = 30
	base, err := filepath.EvalSymlinks(parent)
	if err != nil || len(base) > longestBase {
		base = "/tmp"
	}
	dir, err := os.MkdirTemp(base, "rig")
	if err != nil {
		return nil, err
	}
	cmd := exec.Command("sh", append([]string{"-c", fmt.Sprintf(sweepScript, script), "rig-sweep", dir}, args...)...)
	cmd.Dir = "/"
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	var stdin io.Closer
	if stdin, err = cmd.StdinPipe(); err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, errors.Join(err, os.Remove(dir))
	}
	return &Scratch{Dir: dir, close: sync.OnceValue(func() error {
		stdin.Close()
		if err := cmd.Wait(); err != nil {
			return fmt.Errorf("remove %s: %w", dir, err)
		}
		return nil
	})}, nil
}

// Path joins elem to the folder.
func (s *Scratch) Path(elem ...string) string {
	return filepath.Join(append([]string{s.Dir}, elem...)...)
}

// Close unmounts and removes the folder.
func (s *Scratch) Close() error { return s.close() }
