package workspace

// This file keeps a pass out of the way of crater's own purge, which takes no lock and
// stops at the first path that vanishes. It holds each folder open while it deletes it.

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/internal/pause"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// On a full disk a purge is believed only if it frees purgeShare of the disk, or purgeFiles
// files, within purgeLull. Jobs free a little all the time.
const (
	purgeLull  = 2 * time.Second
	purgeShare = 0.005
	purgeFiles = 1000
)

// purged matches the folders that crater deletes whole.
var purged = []string{
	rustwide.Cache, path.Dir(rustwide.GitDBs), rustwide.RegistrySources, rustwide.RegistryFiles,
	rustwide.CargoHome + "/registry/index/*/.cache", rustwide.Builds,
}

// purgeError reports a process that has one of those folders open.
type purgeError struct {
	pid    int
	folder string
}

func (e *purgeError) Error() string {
	return fmt.Sprintf("crater seems to be purging the workspace: process %d has this folder open", e.pid)
}

// findPurge returns a *purgeError if a purge is under way.
func (r *run) findPurge() error {
	if r.pass.DryRun || r.noPurge {
		return nil
	}
	var folders []string
	for _, pattern := range purged {
		matches, _ := fs.Glob(os.DirFS(r.path), pattern) // the patterns are valid
		folders = append(folders, matches...)
	}
	if pid, folder := r.holder(folders...); pid != 0 {
		return &purgeError{pid, folder}
	}
	return nil
}

// holder finds a process that has one of the workspace's folders open and could delete
// in it. A sandbox cannot, in cargo-home, and no copy of this program purges.
func (w *Workspace) holder(folders ...string) (pid int, folder string) {
	procs, _ := procfs.AllProcs() // what cannot be read is not seen
	own, _ := os.ReadFile("/proc/self/comm")
	for _, proc := range procs {
		dir := fmt.Sprintf("/proc/%d/", proc.PID)
		open, _ := os.ReadDir(dir + "fd")
		for _, fd := range open {
			link := dir + "fd/" + fd.Name()
			target, _ := os.Readlink(link)
			for _, folder := range folders {
				if !strings.HasSuffix(target, folder) || !isWritable(link, filepath.Join(w.path, folder)) {
					continue
				}
				if name, _ := os.ReadFile(dir + "comm"); !bytes.Equal(name, own) {
					return proc.PID, folder
				}
			}
		}
	}
	return 0, ""
}

// isWritable reports that a link in /proc leads to the folder, on a mount that can be written.
func isWritable(link, folder string) bool {
	var mount unix.Statfs_t
	ours, _ := os.Stat(folder) // one that is missing is the same as none
	theirs, _ := os.Stat(link)
	return os.SameFile(ours, theirs) && unix.Statfs(link, &mount) == nil && mount.Flags&unix.ST_RDONLY == 0
}

// yieldsToPurge is false for a disk that is about to fail jobs and that nobody is
// freeing. Whatever has the folder open is then ignored for the rest of the pass.
func (r *run) yieldsToPurge(ctx context.Context) bool {
	before, err := r.pass.Disk()
	if err != nil || !r.isUrgent(before) {
		return true
	}
	for range 20 {
		if !pause.For(ctx, purgeLull/20) {
			return true
		}
		now, err := r.pass.Disk()
		if err != nil || now.FreeInodes >= before.FreeInodes+purgeFiles || before.Used()-now.Used() >= purgeShare {
			return true
		}
	}
	r.noPurge = true
	return false
}
