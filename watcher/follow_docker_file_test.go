package watcher

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/crater-sidecar/crater-sidecar/internal/jsonlog"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

// followFile follows an agent whose log is on a small disk.
func followFile(t *testing.T) (*rig.Disk, *rig.Engine, *agentLog, *follower) {
	t.Helper()
	t.Parallel()
	disk := rigtest.Disk(t, rig.DiskOptions{})
	e := rigtest.Engine(t, rig.EngineOptions{Dir: disk.Dir})
	a := &agentLog{t: t, Agent: rigtest.Agent(t, e, rig.AgentOptions{})}
	return disk, e, a, follow(t, FollowOptions{Sources: []string{"docker:" + a.Name}, DockerHost: e.Host})
}

func TestFollowerOfAFileOutlivesATrimAndAFullDisk(t *testing.T) {
	disk, e, a, f := followFile(t)
	a.write(takes(0, "busy-1.0.0") + strings.Repeat(prints("stdout", "filler"), 5000) + failedTask(1, "before-1.0.0"))
	f.expect("before-1.0.0")
	log, err := os.OpenFile(a.LogPath(), os.O_RDWR, 0)
	check(t, err)
	read, _ := jsonlog.ReadFrom(log)
	check(t, jsonlog.Shorten(log, read))
	check(t, log.Close())
	a.write(failedTask(2, "trimmed-1.0.0"))
	if seen := f.expect("before-1.0.0", "trimmed-1.0.0"); len(seen.Gaps) > 0 || len(seen.Workers) != 3 {
		t.Fatalf("gaps %v, workers %v", seen.Gaps, seen.Workers)
	}

	check(t, disk.Fill())
	check(t, a.Chatter(256*rig.KiB))
	rigtest.Eventually(t, "the engine to drop lines", func() bool { return strings.Contains(e.Log(), "no space left") })
	check(t, disk.Unfill())
	a.write(strings.Repeat(prints("stdout", "lost with the torn entry"), 2) + failedTask(3, "after-1.0.0"))
	if seen := f.expect("before-1.0.0", "trimmed-1.0.0", "after-1.0.0"); len(seen.Gaps) != 1 || len(seen.Workers) != 1 {
		t.Errorf("gaps %v, workers %v", seen.Gaps, seen.Workers)
	}
}

func TestFileResumesAfterTheClockSteppedBack(t *testing.T) {
	_, _, a, f := followFile(t)
	a.write(failedTask(0, "before-1.0.0"))
	f.expect("before-1.0.0")
	f.stop()
	read, err := os.Stat(a.LogPath())
	check(t, err)
	a.write(failedTask(1, "stepped-1.0.0"))
	text, err := os.ReadFile(a.LogPath())
	check(t, err)
	earlier := regexp.MustCompile(`"time":"\d{4}`).ReplaceAllString(string(text[read.Size():]), `"time":"2020`)
	check(t, os.WriteFile(a.LogPath(), append(text[:read.Size()], earlier...), 0o600))
	f.start()
	if seen := f.expect("before-1.0.0", "stepped-1.0.0"); len(seen.Gaps) > 0 {
		t.Errorf("gaps: %v", seen.Gaps)
	}
}

func TestFileResumesFromAPositionThatHasOnlyTimes(t *testing.T) {
	_, _, a, f := followFile(t)
	forgetFile := func() {
		f.stop()
		stored := string(f.seen.Position)
		if f.seen.Position = Position(regexp.MustCompile(`,"file":{.*?}`).ReplaceAllString(stored, "")); string(f.seen.Position) == stored {
			t.Fatalf("the position has no entry of the file: %s", stored)
		}
	}
	a.write(failedTask(0, "before-1.0.0"))
	f.expect("before-1.0.0")
	forgetFile()
	a.write(failedTask(1, "after-1.0.0"))
	f.start()
	if seen := f.expect("before-1.0.0", "after-1.0.0"); len(seen.Gaps) > 0 || len(seen.Workers) != 2 {
		t.Fatalf("gaps %v, workers %v", seen.Gaps, seen.Workers)
	}

	forgetFile()
	check(t, os.Truncate(a.LogPath(), 0))
	a.write(failedTask(2, "last-1.0.0"))
	f.start()
	if seen := f.expect("before-1.0.0", "after-1.0.0", "last-1.0.0"); len(seen.Gaps) != 1 {
		t.Errorf("gaps: %v", seen.Gaps)
	}
}

func TestRemovedContainersFileIsReadToItsEndAndClosed(t *testing.T) {
	_, e, a, f := followFile(t)
	a.write(failedTask(0, "last-1.0.0"))
	rigtest.Docker(t, e, "rm", "--force", a.Name)
	f.expect("last-1.0.0")
	f.until("the problem", func(u Update) bool { return strings.Contains(u.Problem, "no container is named") })
	open, _ := filepath.Glob("/proc/self/fd/*")
	for _, fd := range open {
		if path, _ := os.Readlink(fd); strings.HasPrefix(path, a.LogPath()) {
			t.Errorf("%s is still open", path)
		}
	}
}

func TestLogThatLostItsEndIsNotCountedAgain(t *testing.T) {
	_, _, a, f := followFile(t)
	a.write(failedTask(0, "first-1.0.0") + failedTask(0, "second-1.0.0"))
	f.expect("first-1.0.0", "second-1.0.0")
	f.stop()
	info, err := os.Stat(a.LogPath())
	check(t, err)
	check(t, os.Truncate(a.LogPath(), info.Size()-30))
	f.start()
	a.write(strings.Repeat(prints("stdout", "lost with the torn entry"), 2) + failedTask(1, "third-1.0.0"))
	if seen := f.expect("first-1.0.0", "second-1.0.0", "third-1.0.0"); len(seen.Gaps) == 0 {
		t.Error("no gap")
	}
}

func TestTornLastEntryOfAStoppedContainerIsOneGap(t *testing.T) {
	_, e, a, f := followFile(t)
	a.write(takes(0, "busy-1.0.0"))
	appendTo(t, a.LogPath(), `{"log":"torn`)
	rigtest.Docker(t, e, "stop", a.Name)
	f.until("the stop", func(u Update) bool { return strings.Contains(u.Problem, "is not running") })
	f.stop()
	f.start()
	f.stop()
	if len(f.seen.Gaps) != 1 {
		t.Errorf("gaps: %v", f.seen.Gaps)
	}
}

func TestPositionThatWasFoundByTimeIsKept(t *testing.T) {
	t.Parallel()
	e := rigtest.Engine(t, rig.EngineOptions{})
	a := &agentLog{t: t, Agent: rigtest.Agent(t, e, rig.AgentOptions{})}
	a.write(failedTask(0, "before-1.0.0"))
	e.Stop()
	f := follow(t, FollowOptions{Sources: []string{"docker:" + a.Name}, DockerHost: e.Host})
	check(t, e.Start(t.Context()))
	seen := f.until("an entry of the file", func(u Update) bool { return strings.Contains(string(u.Position), `"file":{"offset"`) })
	if len(seen.Findings)+len(seen.Gaps) > 0 {
		t.Errorf("findings %v, gaps %v", seen.Findings, seen.Gaps)
	}
}
