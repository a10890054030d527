package agent

import (
	"context"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/pause"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

// watchedDir is a folder whose filesystem is watched.
type watchedDir struct {
	resource incident.Resource
	area     crater.Area
	// path and probe are unset until an engine has said where its data is.
	path  string
	probe *probes.Probe[probes.Disk]
	// usable is false for a workspace that is missing or is something else.
	// Nothing is then written or removed there.
	usable   bool
	sampleAt time.Time
	growth   plan.Growth
	// writes is set while the folder is probed for taking writes.
	writes *writeWatch
}

func (w *watchedDir) moveTo(path string) {
	if path != "" && path != w.path {
		w.path, w.probe, w.sampleAt = path, probes.NewDisk(path), time.Time{}
	}
}

func (w *watchedDir) last() probes.Reading[probes.Disk] {
	if w.probe == nil {
		return probes.Reading[probes.Disk]{}
	}
	return w.probe.Last()
}

// sampleDisks reads each disk that is due, and returns the time until the next is.
func (h *host) sampleDisks(ctx context.Context) time.Duration {
	wait := plan.SlowestSample
	for _, dir := range h.dirs {
		if dir.probe == nil {
			continue
		}
		// Disks that are nearly due share one wake-up.
		if time.Until(dir.sampleAt) < plan.FastestSample {
			dir.probe.Sample(ctx)
			recent := dir.probe.Since(time.Now().Add(-plan.GrowthWindow))
			marks, _ := marksOf(h.cfg, dir.area)
			every := max(pause.OnBeat(plan.SampleEvery(recent, marks)), plan.FastestSample)
			dir.growth, dir.sampleAt = plan.GrowthOf(plan.DiskSamples(recent)), time.Now().Add(every)
		}
		wait = min(wait, time.Until(dir.sampleAt))
	}
	return wait
}

// filesystem is one disk with the watched folders on it, as they stood at one moment.
// The first of them names it.
type filesystem struct {
	watchedDir
	members []watchedDir
	disk    probes.Disk
	// levels are the strictest of its members' marks.
	levels  plan.Levels
	reserve uint64
}

// filesystems groups the folders that were last measured, which may be on one,
// two or three disks.
func (h *host) filesystems() []filesystem {
	var all []filesystem
	// A folder that is not a workspace has no say over a disk that it shares.
	dirs := slices.Clone(h.dirs)
	if !dirs[0].usable {
		dirs = append(dirs[1:], dirs[0])
	}
	for _, dir := range dirs {
		reading := dir.last()
		if !reading.OK() {
			continue
		}
		marks, configured := marksOf(h.cfg, dir.area)
		levels, reserve := marks.On(reading.Value), plan.ReserveSize(reading.Value, configured)
		i := slices.IndexFunc(all, func(f filesystem) bool { return f.disk.Device == reading.Value.Device })
		if i < 0 {
			all = append(all, filesystem{watchedDir: *dir, members: []watchedDir{*dir}, disk: reading.Value, levels: levels, reserve: reserve})
		} else if f := &all[i]; dir.usable {
			f.members, f.reserve = append(f.members, *dir), max(f.reserve, reserve)
			f.levels = f.levels.Stricter(levels)
		}
	}
	return all
}

// has reports whether a usable folder of the given area is on f.
func (f filesystem) has(area crater.Area) bool {
	return slices.ContainsFunc(f.members, func(dir watchedDir) bool { return dir.area == area && dir.usable })
}

// reserves starts with the one that is kept filled. The others can remain from
// a time when the folders were on different disks.
func (f filesystem) reserves() []prune.Reserve {
	var reserves []prune.Reserve
	for _, dir := range f.members {
		if dir.usable {
			reserves = append(reserves, prune.ReserveIn(dir.path))
		}
	}
	return reserves
}

// holds reports whether the folder of a resource is on f.
func (f filesystem) holds(resource incident.Resource) bool {
	return slices.ContainsFunc(f.members, func(dir watchedDir) bool { return dir.resource == resource })
}
