//go:build vm

package guest

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

const givenUpLine = "crater-sidecar: no space left on device"

// growing is a script that adds step MiB to a file five times a second, for ever.
func growing(file string, step int) string {
	return fmt.Sprintf("i=0; while :; do fallocate -o $((i*1048576)) -l %d %s || true; i=$((i+%d)); sleep 0.2; done", step*rig.MiB, file, step)
}

// awaitContained waits for a record of the job that match accepts.
func (j *job) awaitContained(t *testing.T, what string, match func(incident.Containment) bool) (c incident.Containment) {
	t.Helper()
	awaitRecord(t, what, func(in incident.Incident) bool {
		return slices.ContainsFunc(in.Contained, func(got incident.Containment) bool {
			c = got
			return c.Sandbox == j.sandbox && match(c)
		})
	})
	return c
}

// wantEnded checks what crater sees of a build that is given up, and clears up as crater does.
func (j *job) wantEnded(t *testing.T) incident.Containment {
	t.Helper()
	if err := j.wait(t); j.command.ProcessState.ExitCode() != 137 {
		t.Errorf("%s ended with %v", j.crate, err)
	}
	wantText(t, j.stderr.String(), givenUpLine)
	j.remove(t)
	return j.awaitContained(t, "the build's end", func(c incident.Containment) bool { return c.State == incident.Ended })
}

func TestAContainedBuildThatMapsNamelessFilesIsEnded(t *testing.T) {
	h := newHost(t)
	rootDisk.fillTo(t, 0.7)
	innocent := h.newJob(t, 0, "innocent", execInOneContainer, productionLimit).start(t, awaitSignal+"fallocate -l 8388608 /tmp/file")
	hog := h.newJob(t, 1, "hog", execInOneContainer, productionLimit)
	awaitTrial(t) // under emulation it keeps Docker busy for a minute
	hog.start(t, hog.mappingFiles(t))
	if got := hog.wantEnded(t); got.Crate != hog.crate || got.Place != incident.InLayer || got.Bytes < 20*mappedFileSize {
		t.Errorf("got %+v", got)
	}
	innocent.signal(t)
	if err := innocent.wait(t); err != nil {
		t.Errorf("the other job failed: %v: %s", err, &innocent.stderr)
	}
	wantNoFence(t)
}

func TestAContainedBuildIsEndedOnAFullDiskAcrossAKill(t *testing.T) {
	h := newHost(t)
	daemon, err := strconv.Atoi(run(t, "systemctl", "show", "--value", "--property", "MainPID", "crater-sidecar"))
	if err != nil || daemon == 0 {
		t.Fatalf("the daemon's PID is %d: %v", daemon, err)
	}
	// It must take the reserve too, which on this small disk is more than the floor.
	hog := h.newJob(t, 1, "hog", containerPerCommand, productionLimit).start(t, "until fallocate -l 10000000000 /tmp/big; do sleep 1; done")
	// Docker is too slow to show the pause before the build is ended.
	for end := time.Now().Add(patience); ; time.Sleep(20 * time.Millisecond) {
		if frozen, _ := os.ReadFile("/sys/fs/cgroup/system.slice/docker-" + hog.sandbox + ".scope/cgroup.freeze"); string(frozen) == "1\n" {
			break
		} else if time.Now().After(end) {
			t.Fatal("gave up waiting for the pause")
		}
	}
	rigtest.Check(t, unix.Kill(daemon, unix.SIGKILL))

	hog.wantEnded(t)
	await(t, "the room to come back", func() bool { return rootDisk.usage(t).Share() < 0.7 })
	wantNoFence(t)
}

func TestAContainedTestIsToldEmptiedAndLeftPaused(t *testing.T) {
	h := newHost(t)
	workspaceDisk.fillTo(t, 0.7)
	hog := h.newJob(t, 1, "hog", containerPerCommand, productionLimit)
	hog.args = testArgs
	hog.start(t, growing(sandboxTarget+"/big", 200))
	await(t, "the line", func() bool { return strings.Contains(hog.stderr.String(), givenUpLine) })
	await(t, "the room to come back", func() bool { return workspaceDisk.usage(t).Share() < 0.73 })
	if got := state(t, hog.sandbox); got != "paused" {
		t.Errorf("the sandbox is %s", got)
	}
	wantText(t, run(t, "crater-sidecar", "status"), "PAUSED "+hog.crate)

	hog.remove(t)
	if got := hog.awaitContained(t, "the time-out", func(c incident.Containment) bool { return c.State == incident.TimedOut }); got.Place != incident.InTarget {
		t.Errorf("got %+v", got)
	}
	wantNoFence(t)
}
