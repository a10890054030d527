// Package usage finds what fills a disk, and whose it is.
package usage

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tree"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
	"github.com/crater-sidecar/crater-sidecar/probes"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

const (
	timeLimit  = 20 * time.Second
	maxLargest = 8
	// leastShare is the least part of a disk that is worth naming.
	leastShare = 0.005
	journalDir = "/var/log/journal"
)

// Survey is one search of one filesystem.
type Survey struct {
	// Path is any folder on it.
	Path     string
	Disk     probes.Disk
	Reserves []prune.Reserve
	// Engine, if set, says what Docker keeps there.
	Engine func(ctx context.Context, path string) []incident.Usage
	// Workers names the crate of whatever is a job's.
	Workers []watcher.Worker
}

// Run calls show twice with the largest things: with the engine's quick answer,
// and then, with done set, with the folders too.
func (s Survey) Run(ctx context.Context, show func(largest []incident.Usage, done bool)) {
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	var known []incident.Usage
	if s.Engine != nil {
		known = s.Engine(ctx, s.Path)
	}
	for i, u := range known {
		if at := slices.IndexFunc(s.Workers, func(w watcher.Worker) bool { return w.Name == rustwide.Slot(u.Worker).Worker() }); at >= 0 {
			known[i].What += " (" + s.Workers[at].Crate + ")"
		}
	}
	show(rank(slices.Clone(known), s.Disk), false)
	show(rank(append(known, s.otherFolders(ctx, known)...), s.Disk), true)
}

// weigher gives the share of a disk that something takes, in what it lacks.
func weigher(disk probes.Disk) func(tree.Size) float64 {
	return func(size tree.Size) float64 {
		if disk.InodesUsed() > disk.BytesUsed() {
			return float64(size.Inodes) / float64(disk.TotalInodes)
		}
		return float64(size.Bytes) / float64(disk.TotalBytes)
	}
}

func rank(all []incident.Usage, disk probes.Disk) []incident.Usage {
	weigh := func(u incident.Usage) float64 { return weigher(disk)(tree.Size{Bytes: u.Bytes, Inodes: u.Inodes}) }
	slices.SortStableFunc(all, func(a, b incident.Usage) int {
		return cmp.Or(cmp.Compare(weigh(b), weigh(a)), cmp.Compare(b.Bytes, a.Bytes))
	})
	return all[:min(len(all), maxLargest)]
}

// otherFolders names the largest places that known does not cover.
func (s Survey) otherFolders(ctx context.Context, known []incident.Usage) []incident.Usage {
	walk := tree.Survey{Weigh: weigher(s.Disk), Least: leastShare}
	var explained uint64
	for _, u := range known {
		walk.Skip, explained = append(walk.Skip, u.Path), explained+u.Bytes
	}
	for _, reserve := range s.Reserves {
		walk.Skip, explained = append(walk.Skip, reserve.Path), explained+reserve.Size()
	}
	before, _ := probes.ReadDisk(s.Path) // without both readings, nothing counts as unexplained
	folders, seen := tree.Largest(ctx, mountOf(s.Path), walk)
	after, _ := probes.ReadDisk(s.Path)
	var found []incident.Usage
	used := min(before.TotalBytes-before.FreeBytes, after.TotalBytes-after.FreeBytes)
	explained += seen.Bytes
	if ctx.Err() == nil && used > explained+s.Disk.TotalBytes/5 {
		found = append(found, incident.Usage{What: "space that no file accounts for, such as deleted files that are still open", Bytes: used - explained})
	}
	for _, folder := range folders {
		u := incident.Usage{What: folder.Path, Path: folder.Path, Bytes: folder.Bytes, Inodes: folder.Inodes}
		if strings.HasPrefix(folder.Path+"/", journalDir+"/") {
			u.What, u.Path = "the journal", journalDir
		}
		found = incident.AddUsage(found, u)
	}
	return found
}

// mountOf returns the top of the filesystem that holds path, looking past
// bind mounts of its parts.
func mountOf(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	mounts, _ := mountinfo.GetMounts(mountinfo.ParentsFilter(path)) // without any, the folder itself will do
	mounts = slices.DeleteFunc(mounts, func(m *mountinfo.Info) bool {
		return !strings.HasPrefix(path+"/", strings.TrimSuffix(m.Mountpoint, "/")+"/")
	})
	slices.SortStableFunc(mounts, func(a, b *mountinfo.Info) int { return cmp.Compare(len(a.Mountpoint), len(b.Mountpoint)) })
	for _, m := range mounts {
		if own := mounts[len(mounts)-1]; m.Major == own.Major && m.Minor == own.Minor {
			return m.Mountpoint
		}
	}
	return path
}
