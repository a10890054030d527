package process

import (
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// OpenFile is a file that has no name left, and takes space until it is closed.
type OpenFile struct {
	Device, Bytes uint64
	// Born is when it was made, which a program cannot set.
	Born time.Time
	// InLayer reports a file of a container's own root, whose Device is the overlay's.
	InLayer bool

	path string
}

// Empty gives back the file's space.
func (f OpenFile) Empty() error { return os.Truncate(f.path, 0) }

// Unlinked returns such files that the given processes have open or mapped, each once. No
// walk finds them, and Rust's tempfile crate makes them by default.
func Unlinked(pids []int) (files []OpenFile) {
	seen := map[[2]uint64]bool{}
	for _, pid := range pids {
		for _, path := range deletedLinks(pid) {
			var stat unix.Statx_t
			var fs unix.Statfs_t
			if unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_DONT_SYNC, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &stat) != nil {
				continue
			}
			device, born := unix.Mkdev(stat.Dev_major, stat.Dev_minor), stat.Btime
			if stat.Nlink > 0 || stat.Mode&unix.S_IFMT != unix.S_IFREG || seen[[2]uint64{device, stat.Ino}] || unix.Statfs(path, &fs) != nil {
				continue
			}
			if stat.Mask&unix.STATX_BTIME == 0 {
				born = stat.Ctime
			}
			seen[[2]uint64{device, stat.Ino}] = true
			files = append(files, OpenFile{
				Device: device, Bytes: stat.Blocks * 512, Born: time.Unix(born.Sec, int64(born.Nsec)), InLayer: fs.Type == unix.OVERLAYFS_SUPER_MAGIC, path: path,
			})
		}
	}
	return files
}

// deletedLinks returns the links in /proc to a process's deleted files. One that has exited has none.
func deletedLinks(pid int) (paths []string) {
	const deleted = " (deleted)"
	dir := fmt.Sprintf("/proc/%d/", pid)
	entries, _ := os.ReadDir(dir + "fd")
	for _, entry := range entries {
		if link, _ := os.Readlink(dir + "fd/" + entry.Name()); strings.HasSuffix(link, deleted) {
			paths = append(paths, dir+"fd/"+entry.Name())
		}
	}
	mappings, _ := os.ReadFile(dir + "maps")
	for line := range strings.Lines(string(mappings)) {
		var from, to uint64
		if !strings.HasSuffix(line, deleted+"\n") {
			continue
		}
		if _, err := fmt.Sscanf(line, "%x-%x", &from, &to); err == nil {
			paths = append(paths, fmt.Sprintf("%smap_files/%x-%x", dir, from, to))
		}
	}
	return paths
}
