// Package rigtest makes the parts of package rig for a test. Each function
// fails the test on an error, skips it when the machine lacks something, and
// closes what it made when the test ends.
package rigtest

import (
	"context"
	"errors"
	"io"
	"os"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
)

// patience is long because it only matters to a test that fails.
const patience = 90 * time.Second

// Skip skips the test, or fails it when $CI is set: CI must run everything.
func Skip(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("cannot skip in CI: %s", reason)
	}
	t.Skip(reason)
}

// Check ends the test unless err is nil: with Skip for rig.ErrUnavailable, and
// with a failure for the rest.
func Check(t testing.TB, err error) {
	t.Helper()
	if errors.Is(err, rig.ErrUnavailable) {
		Skip(t, err.Error())
	}
	if err != nil {
		t.Fatal(err)
	}
}

// Need skips the test unless every program is installed.
func Need(t testing.TB, programs ...string) {
	t.Helper()
	Check(t, rig.Need(programs...))
}

// NeedRoot skips the test unless it runs as root.
func NeedRoot(t testing.TB) {
	t.Helper()
	Check(t, rig.NeedRoot())
}

// Eventually waits until done returns true, and fails the test after 90 s. what
// completes the sentence "gave up waiting for".
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if rig.Poll(ctx, done) != nil {
		t.Fatalf("gave up waiting for %s", what)
	}
}

func closeLater(t testing.TB, c io.Closer, err error) {
	t.Helper()
	Check(t, err)
	t.Cleanup(func() {
		if err := c.Close(); err != nil {
			t.Errorf("clean up: %v", err)
		}
	})
}

// Disk mounts a small real filesystem.
func Disk(t testing.TB, o rig.DiskOptions) *rig.Disk {
	t.Helper()
	d, err := rig.NewDisk(o)
	closeLater(t, d, err)
	return d
}

// Usage measures a disk.
func Usage(t testing.TB, d *rig.Disk) rig.Usage {
	t.Helper()
	u, err := d.Usage()
	Check(t, err)
	return u
}

// FlushedUsage measures the disk after its pending writes, for a test that
// compares two readings exactly. A filesystem sets more aside for a write than it
// turns out to need, and gives the rest back whenever the kernel flushes it.
func FlushedUsage(t testing.TB, d *rig.Disk) rig.Usage {
	t.Helper()
	Check(t, d.Flush())
	return Usage(t, d)
}

// Engine starts a private dockerd and containerd. Make its disks first.
func Engine(t testing.TB, o rig.EngineOptions) *rig.Engine {
	t.Helper()
	e, err := rig.NewEngine(t.Context(), o)
	closeLater(t, e, err)
	return e
}

// Docker runs the docker client against e and returns its trimmed stdout.
func Docker(t testing.TB, e *rig.Engine, args ...string) string {
	t.Helper()
	out, err := e.Docker(t.Context(), args...)
	Check(t, err)
	return out
}

// Import makes an image with a payload of size bytes and no digest name.
func Import(t testing.TB, e *rig.Engine, name string, size int64) rig.Image {
	t.Helper()
	image, err := e.Import(t.Context(), rig.ImageOptions{Name: name, Size: size})
	Check(t, err)
	return image
}

// Pull has e pull a new image with a payload of size bytes.
func Pull(t testing.TB, e *rig.Engine, name string, size int64) rig.Image {
	t.Helper()
	image, err := e.Pull(t.Context(), rig.ImageOptions{Name: name, Size: size})
	Check(t, err)
	image.ID = Docker(t, e, "image", "inspect", "--format", "{{.Id}}", name) // the image stores differ
	return image
}

// Agent runs a container shaped like crater's agent.
func Agent(t testing.TB, e *rig.Engine, o rig.AgentOptions) *rig.Agent {
	t.Helper()
	a, err := e.StartAgent(t.Context(), o)
	Check(t, err)
	return a
}
