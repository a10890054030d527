package e2e

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/crater-sidecar/crater-sidecar/internal/describe"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

func wantLargestToFit(t *testing.T, in incident.Incident, disk *rig.Disk) {
	t.Helper()
	var sum int64
	for _, u := range in.Largest {
		sum += int64(u.Bytes)
	}
	if used := rigtest.Usage(t, disk).Used(); sum == 0 || sum > used {
		t.Errorf("the largest add up to %d bytes, and the disk has %d in use: %+v", sum, used, in.Largest)
	}
}

func TestLargestNamesOwnersAndFollowsALaterPass(t *testing.T) {
	h := newHost(t)
	var pins []rig.Planted
	for _, version := range []string{"1.0.0", "2.0.0"} {
		pins = append(pins, rigtest.Plant(t, h.ws.PlantGit, rig.Plant{Name: "huge", Version: version, Size: 8 * rig.MiB, Age: day}))
	}
	rigtest.Plant(t, h.ws.PlantTarget, rig.Plant{Name: "worker-1-tc1", Size: 22 * rig.MiB, Age: day})
	source, err := h.ws.PlantSource("worker-1-tc1")
	rigtest.Check(t, err)
	_, err = h.ws.PlantSource("worker-0-tc1", pins...)
	rigtest.Check(t, err)
	rigtest.Check(t, h.disk.FillTo(0.97))
	rigtest.Daemon(t, h.options(""))

	in := awaitAlert(t, h.hook, "the stuck disk", func(in incident.Incident) bool { return in.Stuck })
	wantText(t, describe.Text(in), "Largest\n  the target of worker-1-tc1, 22 MiB", "the git repository huge, 16 MiB")
	wantLargestToFit(t, in, h.disk)

	rigtest.Check(t, os.RemoveAll(source))
	in = awaitAlert(t, h.hook, "the resolution", resolved)
	if slices.ContainsFunc(in.Largest, func(u incident.Usage) bool { return strings.Contains(u.Path, "worker-1-tc1") }) {
		t.Errorf("the target has gone, and is in %+v", in.Largest)
	}
	wantLargestToFit(t, in, h.disk)
}
