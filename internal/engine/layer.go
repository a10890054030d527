package engine

import (
	"fmt"
	"os"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// writableLayer returns the folder of the container's writable layer. With the
// containerd store that shows only while it runs, and is otherwise empty.
func (d Details) writableLayer() string {
	if d.LayerDir != "" {
		return d.LayerDir
	}
	f, err := os.Open(fmt.Sprintf("/proc/%d/mountinfo", d.PID))
	if err != nil {
		return ""
	}
	defer f.Close()
	mounts, _ := mountinfo.GetMountsFromReader(f, mountinfo.SingleEntryFilter("/"))
	for _, m := range mounts {
		for option := range strings.SplitSeq(m.VFSOptions, ",") {
			if dir, ok := strings.CutPrefix(option, "upperdir="); ok {
				return dir
			}
		}
	}
	return ""
}
