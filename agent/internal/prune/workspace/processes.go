package workspace

// This file finds the processes and containers that use a folder of the workspace.

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/prometheus/procfs"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// inUse returns the slots whose source some process has mounted, has open or
// works in. Processes that cannot be read are not seen, so an empty answer
// alone proves nothing.
func (w *Workspace) inUse(slots []rustwide.Slot) map[rustwide.Slot]bool {
	return w.users(slots, rustwide.Source, true)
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
