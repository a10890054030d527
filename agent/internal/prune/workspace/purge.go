package workspace

// This file keeps a pass out of the way of crater's own purge, which takes no lock and
// stops at the first path that vanishes. It holds each folder open while it deletes it.

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path"
	"time"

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
