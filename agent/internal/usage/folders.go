package usage

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/tree"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

const journalDir = "/var/log/journal"

// otherFolders measures all of the disk but the paths in skip, and names it by path.
func (r *run) otherFolders(ctx context.Context, skip []string) contents {
	top := r.meter.MeasureFolders(ctx, filesystemOf(r.Path, skip))
	found := contents{total: top.Size}
	var journal tree.Size
	for _, folder := range r.worthNaming(top, 0) {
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

// worthNaming picks the places in a folder that hold most of it, none inside another: a
// part's own parts where they explain most of it, or else the part.
func (r *run) worthNaming(folder *tree.Folder, depth int) (named []*tree.Folder) {
	for _, part := range folder.Parts {
		inner, explained := r.worthNaming(part, depth+1), 0.0
		for _, f := range inner {
			explained += r.weigh(f.Size)
		}
		switch weight := r.weigh(part.Size); {
		case (len(inner) <= 3 || depth < 2) && explained > 0.8*weight:
			named = append(named, inner...)
		case weight >= incident.LeastShare:
			named = append(named, part)
		}
	}
	return named
}

// filesystemOf is the filesystem that holds path, without skip, and without the bind mounts
// that show a folder a second time.
func filesystemOf(path string, skip []string) tree.Filesystem {
	top, binds := mountsOf(resolve(path))
	f := tree.Filesystem{Root: top.Mountpoint}
	for _, path := range skip {
		if path != "" {
			f.SkipPaths = append(f.SkipPaths, resolve(path))
		}
	}
	for _, m := range binds {
		if filepath.Join(top.Mountpoint, strings.TrimPrefix(m.Root, top.Root)) != m.Mountpoint {
			f.SkipMounts = append(f.SkipMounts, uint64(m.ID))
		}
	}
	return f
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
