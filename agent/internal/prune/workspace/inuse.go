package workspace

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// inUse returns the slots whose source some process has mounted, has open or
// works in. Processes that cannot be read are not seen, so an empty answer
// alone proves nothing.
func (w *Workspace) inUse(slots []rustwide.Slot) map[rustwide.Slot]bool {
	return w.users(slots, rustwide.Source, true)
}

// sandboxed returns the slots whose source a container has mounted.
func (w *Workspace) sandboxed(slots []rustwide.Slot) map[rustwide.Slot]bool {
	return w.users(slots, rustwide.Source, false)
}

// users returns the slots whose folder of this name is mounted: alone, in part, or with its
// slot. With files set, one that a process has open or works in counts too.
func (w *Workspace) users(slots []rustwide.Slot, name string, files bool) map[rustwide.Slot]bool {
	if len(slots) == 0 {
		return nil
	}
	used := map[rustwide.Slot]bool{}
	procs, err := procfs.AllProcs()
	if err != nil {
		for _, slot := range slots {
			used[slot] = true
		}
		return used
	}
	// A path only suggests a slot, as each container has its own view. What the
	// process finds at the folder decides.
	check := func(pid int, path, mountPoint string) {
		for _, slot := range slots {
			_, below, found := strings.Cut(path+"/", "/"+slot.Dir()+"/")
			inside := strings.HasPrefix(below, name+"/")
			if !found || used[slot] || !inside && (below != "" || mountPoint == "") {
				continue
			}
			folder := mountPoint
			if folder == "" { // the file itself may have been deleted
				folder, below = strings.TrimSuffix(path+"/", below)+name, name
			}
			ours, _ := os.Stat(filepath.Join(w.path, slot.Dir(), below))
			theirs, err := os.Stat(fmt.Sprintf("/proc/%d/root%s", pid, folder))
			if err == nil && os.SameFile(ours, theirs) {
				used[slot] = true
			}
		}
	}
	views := map[string]bool{}
	for _, proc := range procs {
		if proc.PID == os.Getpid() {
			continue
		}
		if view, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/mnt", proc.PID)); err == nil && !views[view] {
			mounts, err := proc.MountInfo()
			views[view] = err == nil
			for _, mount := range mounts {
				check(proc.PID, mount.Root, mount.MountPoint)
			}
		}
		if files {
			cwd, _ := proc.Cwd()
			open, _ := proc.FileDescriptorTargets()
			for _, path := range append(open, cwd) {
				check(proc.PID, path, "")
			}
		}
	}
	return used
}
