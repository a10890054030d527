package agent

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/book"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tree"
	"github.com/crater-sidecar/crater-sidecar/probes"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

const (
	surveyLimit = 20 * time.Second
	maxLargest  = 8
	// leastShare is the least part of a disk that is worth naming.
	leastShare = 0.005
	journalDir = "/var/log/journal"
)

// survey is the search for what fills a disk. It starts once the first pass is
// over, so that it never delays a rescue, and adds back what the pass removed.
type survey struct {
	incident string
	running  bool
	began    time.Time // zero until one has run for this incident
	gone     []incident.Usage
}

func (s *survey) about(page *book.Page) {
	if s.incident != page.ID {
		*s = survey{incident: page.ID, running: s.running}
	}
}

func (s *survey) doneSince(page *book.Page, t time.Time) bool {
	return s.incident == page.ID && !s.running && !s.began.Before(t)
}

// removed notes something that filled the disk and is gone now.
func (s *survey) removed(page *book.Page, action incident.Action) {
	s.about(page)
	what := removedAs(action)
	if what == "" || action.Error != "" || action.DryRun {
		return
	}
	s.gone = addUsage(s.gone, incident.Usage{What: what, Bytes: action.Bytes})
	// A log can grow well past what the survey saw before it is trimmed.
	if i := slices.IndexFunc(page.Largest, func(u incident.Usage) bool { return u.What == what }); i >= 0 && action.Bytes > page.Largest[i].Bytes {
		page.Largest = slices.Clone(page.Largest) // earlier messages share it
		page.Largest[i].Bytes = action.Bytes
		slices.SortStableFunc(page.Largest, func(a, b incident.Usage) int { return cmp.Compare(b.Bytes, a.Bytes) })
	}
}

func removedAs(action incident.Action) string {
	switch action.Kind {
	case incident.ContainerLog:
		return action.What
	case incident.Image:
		return "images"
	case incident.Sandbox:
		return "leaked sandboxes"
	case incident.BuildCache:
		return "build cache"
	case incident.GitCheckout, incident.GitDB:
		return "git dependencies that no job needed"
	case incident.RegistrySource, incident.CrateFile, incident.CrateCache:
		return "crates that no job needed"
	case incident.Target, incident.DeadSource:
		return "idle build folders"
	}
	return ""
}

func addUsage(all []incident.Usage, u incident.Usage) []incident.Usage {
	if i := slices.IndexFunc(all, func(have incident.Usage) bool { return have.What == u.What }); i >= 0 {
		all[i].Bytes += u.Bytes
		return all
	}
	return append(all, u)
}

// explain starts a survey when the incident lacks one. A routine prune of the
// workspace does without, as that disk holds millions of files.
func (d *daemon) explain(ctx context.Context, now time.Time, f filesystem, page *book.Page) {
	g := d.guardOf(f.resource)
	s := &g.survey
	s.about(page)
	stuck := !g.stuckSince.IsZero()
	switch {
	case s.running:
		return
	case stuck && s.began.Before(g.stuckSince):
	case !s.began.IsZero() || g.busy || (f.usable && g.progress.Before(page.OpenedAt) && f.disk.Used() > f.levels.Low):
		return
	case page.Severity == incident.Info && !f.has(watcher.AreaDocker):
		return
	}
	s.running, s.began = true, now
	gone, workers := s.gone, d.workers()
	if s.gone = nil; stuck {
		gone = nil
	}
	show := func(found []incident.Usage, done bool) {
		for _, u := range gone {
			found = addUsage(found, u)
		}
		found = rankUsage(found, f.disk)
		d.post(func(context.Context) {
			page.Largest, s.running = found, !done
			page.Touch()
		})
	}
	d.tasks.Go(func() {
		ctx, cancel := context.WithTimeout(ctx, surveyLimit)
		defer cancel()
		var known []incident.Usage
		if f.has(watcher.AreaDocker) && d.docker != nil {
			known = d.docker.Explain(ctx, f.path)
			nameJobs(known, workers)
		}
		show(slices.Clone(known), false)
		show(append(known, otherFolders(ctx, f, known)...), true)
	})
}

// nameJobs adds its crate to whatever is a worker's.
func nameJobs(all []incident.Usage, workers []watcher.Worker) {
	for i := range all {
		for _, w := range workers {
			if strings.Contains(all[i].What, " of "+w.Name+"-tc") {
				all[i].What += " (" + w.Crate + ")"
			}
		}
	}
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

func rankUsage(all []incident.Usage, disk probes.Disk) []incident.Usage {
	weigh := func(u incident.Usage) float64 { return weigher(disk)(tree.Size{Bytes: u.Bytes, Inodes: u.Inodes}) }
	slices.SortStableFunc(all, func(a, b incident.Usage) int {
		return cmp.Or(cmp.Compare(weigh(b), weigh(a)), cmp.Compare(b.Bytes, a.Bytes))
	})
	return all[:min(len(all), maxLargest)]
}

// otherFolders names the largest places on f that known does not cover.
func otherFolders(ctx context.Context, f filesystem, known []incident.Usage) []incident.Usage {
	s := tree.Survey{Weigh: weigher(f.disk), Least: leastShare}
	var explained uint64
	for _, u := range known {
		s.Skip, explained = append(s.Skip, u.Path), explained+u.Bytes
	}
	for _, reserve := range f.reserves() {
		s.Skip, explained = append(s.Skip, reserve.Path), explained+reserve.Size()
	}
	before, _ := probes.ReadDisk(f.path) // without both readings, nothing counts as unexplained
	folders, seen := tree.Largest(ctx, mountOf(f.path), s)
	after, _ := probes.ReadDisk(f.path)
	var found []incident.Usage
	used := min(before.TotalBytes-before.FreeBytes, after.TotalBytes-after.FreeBytes)
	if explained += seen.Bytes; ctx.Err() == nil && used > explained+f.disk.TotalBytes/5 {
		found = append(found, incident.Usage{What: "space that no file accounts for, such as deleted files that are still open", Bytes: used - explained})
	}
	for _, folder := range folders {
		u := incident.Usage{What: folder.Path, Path: folder.Path, Bytes: folder.Bytes, Inodes: folder.Inodes}
		if strings.HasPrefix(folder.Path+"/", journalDir+"/") {
			u.What, u.Path = "the journal", journalDir
		}
		found = addUsage(found, u)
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
