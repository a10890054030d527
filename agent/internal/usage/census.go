package usage

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/process"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/snapshot"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tree"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// Census says whose the files on one filesystem are.
type Census struct {
	// Path is any folder on it, and Device its device.
	Path   string
	Device uint64
	// Workspace is set if one is there.
	Workspace string
	// Own lists the daemon's own folders there.
	Own []string
	// InSyslog, if set, says how many bytes of the syslog on a device may be the agent's.
	InSyslog func(device uint64) uint64
	// Containers, if an engine's data is there, says what the agent and its sandboxes have written.
	Containers func(context.Context) (Containers, error)
}

// Containers is where the agent and its sandboxes write, apart from the workspace.
type Containers struct {
	Paths []string
	// Unplaced is the size of the layers whose folder the engine does not tell.
	Unplaced uint64
}

// Take errs towards crater: what cannot be told apart is never counted as others'.
func (c Census) Take(ctx context.Context) snapshot.Census {
	census, meter := snapshot.Census{Began: time.Now()}, tree.NewMeter()
	before, err := c.containers(ctx)
	if err != nil {
		return census
	}
	var builds, sources, downloads []string
	if c.Workspace != "" {
		builds = []string{filepath.Join(c.Workspace, rustwide.Builds)}
		downloads = []string{filepath.Join(c.Workspace, rustwide.CargoHome), filepath.Join(c.Workspace, rustwide.Cache)}
		slots, _ := os.ReadDir(builds[0]) // crater's purge removes it
		for _, slot := range slots {
			sources = append(sources, filepath.Join(c.Workspace, rustwide.Slot(slot.Name()).SourceDir()))
		}
	}
	whole := true
	measure := func(paths ...string) (sum plan.Space) {
		for _, path := range paths {
			size := meter.MeasurePath(ctx, path, c.Device)
			sum, whole = sum.Plus(space(size)), whole && !size.Partial
		}
		return sum
	}

	own := slices.Concat(builds, before.Paths, c.Own)
	others := meter.MeasureFilesystem(ctx, filesystemOf(c.Path, slices.Concat(own, downloads)))
	after, err := c.containers(ctx)
	if err != nil {
		return census
	}
	// The walk has taken these for others'.
	late := measure(slices.DeleteFunc(after.Paths, func(path string) bool { return slices.Contains(before.Paths, path) })...)
	late.Bytes += float64(max(before.Unplaced, after.Unplaced))
	if c.InSyslog != nil {
		late.Bytes += float64(c.InSyslog(c.Device))
	}

	craterPIDs, otherPIDs := process.Split()
	downloaded := measure(downloads...)
	census.Others = space(others).Over(late).Plus(c.unlinked(otherPIDs, false))
	census.Loose = downloaded.Plus(measure(sources...))
	census.Crater = downloaded.Plus(measure(own...)).Plus(late).Plus(c.unlinked(craterPIDs, c.Containers != nil))
	census.Whole = whole && !others.Partial
	return census
}

func (c Census) containers(ctx context.Context) (Containers, error) {
	if c.Containers == nil {
		return Containers{}, nil
	}
	return c.Containers(ctx)
}

// unlinked sums the files with no name that some processes hold on the filesystem, which
// may have the containers' layers.
func (c Census) unlinked(pids []int, layersHere bool) (sum plan.Space) {
	for _, f := range process.Unlinked(pids) {
		if f.Device == c.Device || f.InLayer && layersHere {
			sum = sum.Plus(plan.Space{Bytes: float64(f.Bytes), Inodes: 1})
		}
	}
	return sum
}

func space(t tree.Size) plan.Space {
	return plan.Space{Bytes: float64(t.Bytes), Inodes: float64(t.Inodes)}
}
