//go:build vm

package guest

import (
	"fmt"
	"testing"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
)

// growing is a script that adds step MiB to a file five times a second, until that fails.
func growing(file string, step int) string {
	return fmt.Sprintf("i=0; while :; do fallocate -o $((i*1048576)) -l %d %s; i=$((i+%d)); sleep 0.2; done", step*rig.MiB, file, step)
}

func contained(state incident.ContainState) func(incident.Incident) bool {
	return func(in incident.Incident) bool { return len(in.Contained) == 1 && in.Contained[0].State == state }
}

func TestAJobThatFillsTmpIsContained(t *testing.T) {
	h := newHost(t)
	rootDisk.fillTo(t, 0.7)
	h.wantContained(t, rootDisk, incident.InLayer, execInOneContainer, growing("/tmp/big", 6))
}

func TestAJobThatFillsItsTargetIsContained(t *testing.T) {
	h := newHost(t)
	workspaceDisk.fillTo(t, 0.7)
	h.wantContained(t, workspaceDisk, incident.InTarget, containerPerCommand, growing(sandboxTarget+"/big", 100))
}

// wantContained runs a script that would fill d, beside a job that must not suffer.
func (h host) wantContained(t *testing.T, d disk, place incident.Place, s style, script string) {
	t.Helper()
	before := d.usage(t).Share()
	innocent := h.newJob(t, 0, "innocent", s, productionLimit).start(t, awaitSignal+"fallocate -l 8388608 /tmp/file; fallocate -l 8388608 "+sandboxTarget+"/file")
	hog := h.newJob(t, 1, "hog", s, productionLimit).start(t, script)

	got := h.awaitAlert(t, "the pause", contained(incident.Paused)).Contained[0]
	if got.Crate != hog.crate || got.Place != place || state(t, hog.sandbox) != "paused" {
		t.Errorf("got %+v, and the sandbox is %s", got, state(t, hog.sandbox))
	}
	status := run(t, "crater-sidecar", "status")
	t.Log(status)
	wantText(t, status, "PAUSED "+hog.crate)
	innocent.signal(t)
	if err := innocent.wait(t); err != nil {
		t.Errorf("the other job failed: %v: %s", err, &innocent.stderr)
	}
	innocent.remove(t)

	hog.remove(t)
	in := awaitRecord(t, "the time-out", contained(incident.TimedOut))
	if len(in.Jobs) != 1 || !in.Jobs[0].Contained || in.Jobs[0].Crate != hog.crate {
		t.Errorf("got jobs %+v", in.Jobs)
	}
	await(t, "the room to come back", func() bool { return d.usage(t).Share() < before+0.03 })
	h.wantInService(t)
}
