//go:build vm

package guest

import (
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

// oldPayload makes an image take 3% of the root filesystem.
const oldPayload = 28 * rig.MiB

// loadOldImages leaves a superseded image of the agent and one of the sandbox.
func loadOldImages(t *testing.T) (old []string) {
	t.Helper()
	anHourAgo(t, func() {
		for _, name := range []string{rig.AgentImage, rig.SandboxImage} {
			old = append(old, loadImage(t, name, oldPayload))
			loadImage(t, name, 0)
		}
	})
	return old
}

func TestImagesGoOnceNoAgentHasThemPinned(t *testing.T) {
	h := newIdleHost(t)
	old := loadOldImages(t)
	run(t, "systemctl", "start", "crater-sidecar")
	startAgent(t)
	h.pin = imageID(t, rig.SandboxImage)
	h.wantInService(t)
	rootDisk.fillTo(t, 0.785)

	// This one takes the disk past its mark, and leaves the pin with no name.
	latest := loadImage(t, rig.SandboxImage, oldPayload)
	awaitRecord(t, "the images' removal", freed(incident.Image, 3*oldPayload))
	left := imageIDs(t)
	if slices.Contains(left, old[0]) || slices.Contains(left, old[1]) || !slices.Contains(left, h.pin) || !slices.Contains(left, latest) {
		t.Fatalf("got images %v, want %s and %s but not %v", left, h.pin, latest, old)
	}
	awaitRecord(t, "why the pin stays", keptImage(h.pin, "the agent's pinned sandbox image"))
	h.wantInService(t)

	t.Log("after an update the old pin goes, though it was used a moment ago")
	oldPin := h.pin
	sh(t, "docker kill "+agentName+"; while systemctl is-active --quiet "+agentName+"; do sleep 1; done; systemctl reset-failed")
	startAgent(t)
	h.pin = latest
	h.wantInService(t)
	rootDisk.fillTo(t, 0.83)
	await(t, "the old pin to go", func() bool { return !slices.Contains(imageIDs(t), oldPin) })
}

func keptImage(id, why string) func(incident.Incident) bool {
	return func(in incident.Incident) bool {
		return slices.ContainsFunc(in.Kept, func(k incident.Kept) bool { return k.Why == why && strings.Contains(id, k.What) })
	}
}

// logSize is more than the 5% of the disk from which a log is trimmed.
const logSize = 110 * rig.MiB

func TestTheAgentsLogIsTrimmedOnAFullDisk(t *testing.T) {
	h := newHost(t)
	log := inspect(t, agentName, ".LogPath")
	run(t, "systemctl", "stop", "crater-sidecar")
	logBuildOutput(t, logSize)
	rootDisk.fill(t)
	logBuildOutput(t, rig.MiB) // Docker fails to write these

	run(t, "systemctl", "start", "crater-sidecar")
	// A trim spares the unread lines once the daemon has read half, so up to half may stay.
	const least = logSize * 45 / 100
	awaitRecord(t, "the trim", freed(incident.ContainerLog, least))
	var stat unix.Stat_t
	rigtest.Check(t, unix.Stat(log, &stat))
	if taken := stat.Blocks * 512; taken > logSize-least {
		t.Errorf("the log still takes %d bytes", taken)
	}
	h.wantInService(t)
}

func TestAFullDiskIsFreedAtBootBeforeReboot(t *testing.T) {
	newIdleHost(t)
	loadOldImages(t)
	startAgent(t)
	startDaemon(t)
	// Whatever stops during the shutdown would give back a little room.
	sh(t, "systemctl stop crater-sidecar; docker kill "+agentName+"; systemctl stop docker.socket docker containerd; journalctl --relinquish-var")
	rootDisk.fill(t)
}

func TestAFullDiskIsFreedAtBootAfterReboot(t *testing.T) {
	h := currentHost(t)
	h.awaitAlert(t, "the full disk", func(in incident.Incident) bool { return in.Cause == crater.CauseDiskFull })
	awaitRecord(t, "the images' removal", freed(incident.Image, 3*oldPayload))
	await(t, "only the latest two images to be left", func() bool { return len(imageIDs(t)) == 2 })
	startAgent(t)
	h.wantInService(t)
}
