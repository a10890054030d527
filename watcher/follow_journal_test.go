package watcher

import (
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

const journalWriter = "/usr/lib/systemd/systemd-journal-remote"

// privateJournal points the real journalctl at a folder of the test's own, and
// returns that and a function that logs to a file in it.
func privateJournal(t *testing.T) (dir string, log func(file, unit, text string)) {
	rigtest.Need(t, "journalctl", journalWriter)
	journalctl, err := exec.LookPath("journalctl")
	check(t, err)
	dir, bin := t.TempDir(), t.TempDir()
	check(t, os.WriteFile(filepath.Join(bin, "journalctl"), fmt.Appendf(nil, "#!/bin/sh\nexec %s --directory=%s \"$@\"\n", journalctl, dir), 0o700))
	t.Setenv("PATH", bin+":"+os.Getenv("PATH"))
	began := time.Now()
	return dir, func(file, unit, text string) {
		var export []byte
		for line := range strings.Lines(text) {
			time.Sleep(time.Microsecond) // no two entries at one time
			line = strings.TrimSuffix(line, "\n")
			export = fmt.Appendf(export, "__REALTIME_TIMESTAMP=%d\n__MONOTONIC_TIMESTAMP=%d\n_BOOT_ID=%032d\n_SYSTEMD_UNIT=%s.service\nMESSAGE\n",
				time.Now().UnixMicro(), time.Since(began).Microseconds()+1, 1, unit)
			export = append(binary.LittleEndian.AppendUint64(export, uint64(len(line))), line+"\n\n"...)
		}
		cmd := exec.Command(journalWriter, "--output="+filepath.Join(dir, file+".journal"), "-")
		cmd.Stdin = strings.NewReader(string(export))
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
	}
}

func TestFollowJournal(t *testing.T) {
	dir, log := privateJournal(t)
	log("one", "agent", failedTask(0, "before-1.0.0")+creates("example.org/env:1"))
	f := follow(t, FollowOptions{Sources: []string{"journal:agent"}})
	f.until("the look back", func(u Update) bool { return len(u.Workers) == 1 && u.SandboxImage == "example.org/env:1" })

	log("one", "other", failedTask(1, "stranger-1.0.0"))
	log("one", "agent", strings.ReplaceAll(failedTask(1, "live-1.0.0"), "INFO", "\x1b[32mINFO\x1b[0m"))
	f.expect("live-1.0.0")

	f.stop()
	log("one", "agent", failedTask(2, "missed-1.0.0"))
	f.start()
	if seen := f.expect("live-1.0.0", "missed-1.0.0"); len(seen.Gaps) > 0 || len(seen.Workers) != 3 {
		t.Fatalf("gaps %v, workers %v", seen.Gaps, seen.Workers)
	}

	f.stop()
	check(t, os.Remove(filepath.Join(dir, "one.journal")))
	log("two", "agent", strings.SplitAfter(takes(4, "forged-1.0.0"), "\n")[0]+failedTask(3, "last-1.0.0")) // the first line could be the end of a long one
	f.start()
	if seen := f.expect("live-1.0.0", "missed-1.0.0", "last-1.0.0"); len(seen.Gaps) != 1 || len(seen.Workers) != 1 {
		t.Fatalf("gaps %v, workers %v", seen.Gaps, seen.Workers)
	}
}
