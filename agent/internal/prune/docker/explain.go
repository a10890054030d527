package docker

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/tree"
	"github.com/crater-sidecar/crater-sidecar/internal/engine"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

// worthNaming is the least that Explain reports.
const worthNaming = 1 << 20

// Explain says what the engine keeps on the filesystem that holds path, largest
// first. What it cannot finish before ctx ends is a lower bound. No byte is
// counted twice, though writable layers lie inside the Path of the images.
//
// It measures files itself where it can: the engine's own measuring holds on to
// layers, and would delay a prune.
func (p *Pruner) Explain(ctx context.Context, path string) []incident.Usage {
	opts := p.options()
	l, err := p.locate(ctx, path, 0)
	if err != nil {
		l.device, _ = deviceOf(path) // no log is on device 0
		return ranked(agentLogUsage(l, p.memo.snapshot().Agent.LogPath))
	}
	if !l.rootHere && !l.layersHere {
		return nil
	}
	described, _ := p.inventory.List(ctx) // the rest can be told without them
	described = slices.DeleteFunc(described, func(c engine.Details) bool { return !c.Inspected })

	// The quick answers come first: a prune beside this is removing what they measure.
	var all []incident.Usage
	for _, c := range described {
		log := agentLogUsage(l, c.LogPath)
		if !opts.isAgent(c.Listed) {
			log = opts.partOf(c, "the log", log)
		}
		all = append(all, log)
	}
	slow := []func() incident.Usage{func() incident.Usage { return l.usageOf(ctx, "volumes", filepath.Join(l.Root, "volumes")) }}
	if l.layersHere {
		all = append(all, p.imageUsage(ctx, l))
		slow = append(slow, func() incident.Usage { return p.buildCacheUsage(ctx) })
		for _, c := range described {
			slow = append(slow, func() incident.Usage { return opts.partOf(c, "the writable layer", p.writableLayer(ctx, l, c)) })
		}
		for _, dir := range l.orphans() {
			slow = append(slow, func() incident.Usage { return l.usageOf(ctx, "a layer that no image or container has ("+dir+")", dir) })
		}
	}
	return ranked(append(all, tree.SideBySide(slow)...)...)
}

// partOf names a part of a container, and says which slot it belongs to.
func (o Options) partOf(c engine.Details, part string, u incident.Usage) incident.Usage {
	owner := "container " + c.Name
	if o.isAgent(c.Listed) {
		owner = "the agent"
	} else if box, ok := engine.WorkspaceAt(o.Workspace).Sandbox(c); ok {
		owner, u.Worker = label(box), string(box.Slot)
	}
	u.What = part + " of " + owner
	return u
}

func (p *Pruner) buildCacheUsage(ctx context.Context) incident.Usage {
	u := incident.Usage{What: "build cache"}
	records, _ := p.client.BuildCache(ctx, false) // left out where asking is slow
	for _, record := range records {
		u.Bytes += record.Size
	}
	return u
}

func agentLogUsage(l layout, path string) incident.Usage {
	return incident.Usage{What: "the agent's log", Path: filepath.Dir(path), Bytes: l.logSize(path)}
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
	u.AtLeast = true
	return u
}

// writableLayer measures what a container wrote outside its mounts, if that is
// on the layout's filesystem.
func (p *Pruner) writableLayer(ctx context.Context, l layout, c engine.Details) incident.Usage {
	if !l.layersHere {
		return incident.Usage{}
	}
	if c.LayerDir != "" && l.holds(c.LayerDir) {
		return l.usageOf(ctx, "", c.LayerDir)
	}
	size, _ := p.client.LayerSize(ctx, c.ID) // 0 stands for unknown
	return incident.Usage{Bytes: size}
}

// usageOf gives the space under dir, if that is on the layout's filesystem.
func (l layout) usageOf(ctx context.Context, what, dir string) incident.Usage {
	size := tree.NewMeter().MeasurePath(ctx, dir, l.device)
	return incident.Usage{What: what, Path: dir, Bytes: size.Bytes, Inodes: size.Inodes, AtLeast: size.Partial}
}

// layerName leaves out the build cache's folders, which have shorter names and their own records.
var layerName = regexp.MustCompile(`^[0-9a-f]{64}(-init|-removing)?$`)

// orphans lists the layers and downloads that an engine which was killed has left behind. The engine does
// not know of them, and never removes them. Nor does a prune: a pull that is under way looks the same.
func (l layout) orphans() (dirs []string) {
	glob := func(elem ...string) []string {
		paths, _ := filepath.Glob(filepath.Join(elem...)) // a root with a bad pattern in its name shows none
		return paths
	}
	if l.ContainerdStore {
		return slices.Concat(glob(l.layers, "*.content/ingest/*"), glob(l.layers, "*/snapshots/new-*"), glob(l.layers, "*/snapshots/rm-*"))
	}
	// The layers are listed first, so that one which is made meanwhile is not among them.
	layers, known := glob(l.layers, "*"), map[string]bool{}
	records := filepath.Join(l.Root, "image", l.Driver, "layerdb")
	for _, file := range slices.Concat(glob(records, "sha256/*/cache-id"), glob(records, "mounts/*/*-id")) {
		id, _ := os.ReadFile(file) // its layer has just gone
		known[strings.TrimSpace(string(id))] = true
	}
	for _, dir := range layers {
		if name := filepath.Base(dir); layerName.MatchString(name) && !known[name] {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}
