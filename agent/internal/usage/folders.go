package usage

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/tree"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

const journalDir = "/var/log/journal"

// otherFolders measures all of the disk but the paths in skip, and names it by path.
func (r *run) otherFolders(ctx context.Context, skip []string) findings {
	walk := tree.Survey{Meter: r.meter, Weigh: r.weigh, Least: incident.LeastShare}
	for _, path := range skip {
		if path != "" {
			walk.Skip = append(walk.Skip, resolve(path))
		}
	}
	top, mounts := mountsOf(resolve(r.Path))
	walk.Skip = append(walk.Skip, secondViews(top, mounts, walk.Skip)...)
	folders, total := tree.Largest(ctx, top.Mountpoint, walk)

	found := findings{total: total}
	var journal tree.Size
	for _, folder := range folders {
		if within(folder.Path, journalDir) {
			journal.Add(folder.Size)
		} else {
			found.items = append(found.items, r.item(folder.Path, folder.Path, folder.Size))
		}
	}
	if journal.Bytes > 0 {
		found.items = append(found.items, r.item("the journal", journalDir, journal))
	}
	return found
}

func within(path, dir string) bool {
	return strings.HasPrefix(path+"/", strings.TrimSuffix(dir, "/")+"/")
}

// resolve follows the links in path, as far as it exists.
func resolve(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	if parent := filepath.Dir(path); parent != path {
		return filepath.Join(resolve(parent), filepath.Base(path))
	}
	return path
}

// mountsOf returns the top of the filesystem that holds path, looking past bind
// mounts of its parts, and those of its mounts that lie below the top.
func mountsOf(path string) (top *mountinfo.Info, below []*mountinfo.Info) {
	mounts, _ := mountinfo.GetMounts(nil) // without any, the folder itself will do
	slices.SortStableFunc(mounts, func(a, b *mountinfo.Info) int { return cmp.Compare(len(a.Mountpoint), len(b.Mountpoint)) })
	own := &mountinfo.Info{Mountpoint: path}
	for _, m := range mounts {
		if within(path, m.Mountpoint) {
			own = m
		}
	}
	for _, m := range mounts {
		switch {
		case m.Major != own.Major || m.Minor != own.Minor:
		case top == nil && within(path, m.Mountpoint):
			top = m
		case top != nil && within(m.Mountpoint, top.Mountpoint):
			below = append(below, m)
		}
	}
	return cmp.Or(top, own), below
}

// secondViews returns one of the two paths of each folder that a bind mount shows
// twice. It leaves the path that leads to something in skip.
func secondViews(top *mountinfo.Info, binds []*mountinfo.Info, skip []string) (views []string) {
	for _, m := range binds {
		origin := filepath.Join(top.Mountpoint, strings.TrimPrefix(m.Root, top.Root))
		switch {
		case origin == m.Mountpoint || !sameFile(origin, m.Mountpoint):
		case slices.ContainsFunc(skip, func(path string) bool { return within(path, m.Mountpoint) }):
			views = append(views, origin)
		default:
			views = append(views, m.Mountpoint)
		}
	}
	return views
}

func sameFile(a, b string) bool {
	infoA, errA := os.Lstat(a)
	infoB, errB := os.Lstat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}
