package running

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/process"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/snapshot"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tree"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

// Empty frees what a job that will never run again holds in its sandbox, and returns the bytes.
// What fails here shows as a disk that stays full.
//
// Files are truncated, since one that is open or that the overlay has seen keeps its blocks
// when it is removed. For a disk that is short of inodes they are removed too.
func Empty(ctx context.Context, job snapshot.Job, inodes bool) (freed uint64) {
	box := process.Container{ID: job.Sandbox, PID: job.PID}
	unlinked := process.Unlinked(process.Scan().Activity(box).PIDs)
	for _, use := range job.Uses {
		for _, f := range writtenIn(use.Place, use.Device, job.Created, unlinked) {
			if f.Empty() == nil {
				freed += f.Bytes
			}
		}
		// A source shares files with rustwide's cache, and a target is a pass's to take.
		if use.Place != incident.InLayer && use.Place != incident.InLog {
			continue
		}
		if parent, err := tree.Open(filepath.Dir(use.Path)); err == nil {
			bytes, _ := parent.Truncate(ctx, filepath.Base(use.Path))
			freed += bytes
			parent.Close()
		}
		if inodes && use.Place == incident.InLayer {
			removeLayerFiles(ctx, box, use.Path)
		}
	}
	return freed
}

// removeLayerFiles goes through the overlay while there is one, as that holds on to the inodes
// of what is removed beneath it. No mount is crossed, so nothing but the layer changes.
func removeLayerFiles(ctx context.Context, box process.Container, layer string) {
	written, _ := os.ReadDir(layer) // one that has gone holds nothing
	root, err := tree.Open(fmt.Sprintf("/proc/%d/root", box.PID))
	if err == nil && !box.Alive() { // after the open, since its PID may be another's by now
		root.Close()
		err = fs.ErrNotExist
	}
	if err != nil {
		if root, err = tree.Open(layer); err != nil {
			return
		}
	}
	defer root.Close()
	for _, entry := range written {
		_, _ = root.Remove(ctx, entry.Name())
	}
}
