package docker

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/moby/sys/mountinfo"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/engine"
)

// worthNaming is the least that Explain reports.
const worthNaming = 1 << 20

// Explain says what the engine keeps on the filesystem that holds path, largest
// first. It leaves out what it cannot measure before ctx ends. No byte is
// counted twice, though writable layers lie inside the Path of the images.
//
// It measures files itself where it can: the engine's own measuring holds on to
// layers, and would delay a prune.
func (p *Pruner) Explain(ctx context.Context, path string) []incident.Usage {
	opts := p.options()
	l, err := p.locate(ctx, path)
	if err != nil {
		l.device, _ = deviceOf(path) // no log is on device 0
		return ranked(agentLogUsage(l, engine.Details{LogPath: p.memory.snapshot().Agent.LogPath}))
	}
	if !l.rootHere && !l.layersHere {
		return nil
	}
	// The quick answers come first: a prune beside this is removing the evidence.
	var all []incident.Usage
	var described []engine.Details
	workspace := engine.WorkspaceAt(opts.Workspace)
	owner := func(c engine.Details) string {
		if opts.isAgent(c.Listed) {
			return "the agent"
		}
		if job, ok := workspace.Sandbox(c.Listed); ok {
			return sandbox{c, job}.label()
		}
		return "container " + c.Name
	}
	listed, _ := p.client.ListContainers(ctx) // the rest can be told without them
	for _, entry := range listed {
		c, err := p.client.InspectContainer(ctx, entry.ID)
		if err != nil {
			continue
		}
		described = append(described, c)
		log := agentLogUsage(l, c)
		if !opts.isAgent(c.Listed) {
			log.What = "the log of " + owner(c)
		}
		all = append(all, log)
	}
	if l.layersHere {
		all = append(all, p.imageUsage(ctx, l))
		for _, c := range described {
			layer := p.writableLayer(ctx, l, c)
			layer.What = "the writable layer of " + owner(c)
			all = append(all, layer)
		}
		cache := incident.Usage{What: "build cache"}
		records, _ := p.client.BuildCache(ctx, false) // left out where asking is slow
		for _, r := range records {
			cache.Bytes += r.Size
		}
		all = append(all, cache)
	}
	volumes := l.measure(ctx, filepath.Join(l.Root, "volumes"))
	volumes.What = "volumes"
	return ranked(append(all, volumes)...)
}

func agentLogUsage(l layout, c engine.Details) incident.Usage {
	return incident.Usage{What: "the agent's log", Path: filepath.Dir(c.LogPath), Bytes: l.logSize(c)}
}

func ranked(all ...incident.Usage) []incident.Usage {
	const manyInodes = 1000
	all = slices.DeleteFunc(all, func(u incident.Usage) bool { return u.Bytes < worthNaming && u.Inodes < manyInodes })
	slices.SortStableFunc(all, func(a, b incident.Usage) int { return cmp.Compare(b.Bytes, a.Bytes) })
	return all
}

// imageUsage counts each layer once.
func (p *Pruner) imageUsage(ctx context.Context, l layout) incident.Usage {
	u := incident.Usage{What: "images", Path: l.layers}
	if !l.ContainerdStore {
		sizes, _ := filepath.Glob(filepath.Join(l.Root, "image", l.Driver, "layerdb/sha256/*/size"))
		for _, file := range sizes {
			text, _ := os.ReadFile(file) // the layer may just have gone
			size, _ := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64)
			u.Bytes += size
		}
		return u
	}
	// The list does not say which images share what, so this is a lower bound.
	var shared uint64
	images, _ := p.client.ListImages(ctx)
	for _, img := range images {
		u.Bytes += img.Size - img.Shared
		shared = max(shared, img.Shared)
	}
	u.Bytes += shared
	return u
}

// writableLayer measures what a container wrote outside its mounts, if that is
// on the layout's filesystem.
func (p *Pruner) writableLayer(ctx context.Context, l layout, c engine.Details) incident.Usage {
	if !l.layersHere {
		return incident.Usage{}
	}
	if dir := cmp.Or(c.LayerDir, upperDir(c.PID)); dir != "" && l.holds(dir) {
		return l.measure(ctx, dir)
	}
	size, _ := p.client.LayerSize(ctx, c.ID) // 0 stands for unknown
	return incident.Usage{Bytes: size}
}

// upperDir returns the writable folder of the overlay that is a process's root.
func upperDir(pid int) string {
	f, err := os.Open(fmt.Sprintf("/proc/%d/mountinfo", pid))
	if err != nil {
		return ""
	}
	defer f.Close()
	mounts, _ := mountinfo.GetMountsFromReader(f, mountinfo.SingleEntryFilter("/"))
	for _, m := range mounts {
		for option := range strings.SplitSeq(m.VFSOptions, ",") {
			if dir, ok := strings.CutPrefix(option, "upperdir="); ok {
				return dir
			}
		}
	}
	return ""
}

// measure sums what lies under dir on this filesystem, following no link.
func (l layout) measure(ctx context.Context, dir string) incident.Usage {
	u := incident.Usage{Path: dir}
	linked := map[uint64]bool{}
	// Files come and go under a running container, so the walk skips errors.
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, walkErr error) error {
		var stat *syscall.Stat_t
		if walkErr == nil {
			if info, err := entry.Info(); err == nil {
				stat, _ = info.Sys().(*syscall.Stat_t)
			}
		}
		switch {
		case stat == nil:
		case stat.Dev != l.device && entry.IsDir():
			return fs.SkipDir
		case stat.Dev == l.device && !linked[stat.Ino]:
			if stat.Nlink > 1 && !entry.IsDir() {
				linked[stat.Ino] = true
			}
			u.Bytes += uint64(stat.Blocks) * 512
			u.Inodes++
		}
		return ctx.Err()
	})
	return u
}
