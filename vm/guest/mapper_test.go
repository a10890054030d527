//go:build vm

package guest

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

const (
	// mapperName is the name under which this program maps files, which busybox cannot.
	mapperName     = "mapper"
	mappedFileSize = 6 * rig.MiB
)

func TestMain(m *testing.M) {
	for filepath.Base(os.Args[0]) == mapperName {
		mapNamelessFile()
		time.Sleep(200 * time.Millisecond)
	}
	m.Run()
}

// mapNamelessFile takes space in /tmp that only a memory map holds, if there is any.
func mapNamelessFile() {
	f, err := os.CreateTemp("/tmp", "")
	if err != nil {
		return
	}
	defer f.Close()
	if os.Remove(f.Name()) == nil && unix.Fallocate(int(f.Fd()), 0, 0, mappedFileSize) == nil {
		_, _ = unix.Mmap(int(f.Fd()), 0, os.Getpagesize(), unix.PROT_READ, unix.MAP_SHARED) // the test sees a disk that never fills
	}
}

// mappingFiles returns a script that fills /tmp with such files.
func (j *job) mappingFiles(t *testing.T) string {
	t.Helper()
	self, err := os.Executable()
	rigtest.Check(t, err)
	run(t, "cp", self, filepath.Join(j.source, mapperName))
	return "/opt/rustwide/workdir/" + mapperName
}
