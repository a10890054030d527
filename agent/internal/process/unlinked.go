package process

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// OpenFile is a file that has no name left, and takes space until it is closed.
type OpenFile struct {
	Device, Bytes uint64
	// InLayer reports a file of a container's own root, whose Device is the overlay's.
	InLayer bool

	path string
}

// Empty gives back the file's space.
func (f OpenFile) Empty() error { return os.Truncate(f.path, 0) }

// Unlinked returns such files that the given processes can write, each once. No walk
// finds them, and Rust's tempfile crate makes them by default.
func Unlinked(pids []int) (files []OpenFile) {
	seen := map[[2]uint64]bool{}
	for _, pid := range pids {
		dir := fmt.Sprintf("/proc/%d/fd/", pid)
		entries, _ := os.ReadDir(dir) // one that has exited holds none
		for _, entry := range entries {
			var stat unix.Stat_t
			var fs unix.Statfs_t
			path := dir + entry.Name()
			if link, _ := os.Readlink(path); !strings.HasSuffix(link, " (deleted)") ||
				unix.Lstat(path, &stat) != nil || stat.Mode&unix.S_IWUSR == 0 || // the link has the mode that the file was opened in
				unix.Stat(path, &stat) != nil || stat.Nlink > 0 || unix.Statfs(path, &fs) != nil || seen[[2]uint64{stat.Dev, stat.Ino}] {
				continue
			}
			seen[[2]uint64{stat.Dev, stat.Ino}] = true
			files = append(files, OpenFile{Device: stat.Dev, Bytes: uint64(stat.Blocks) * 512, InLayer: fs.Type == unix.OVERLAYFS_SUPER_MAGIC, path: path})
		}
	}
	return files
}
