package docker

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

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
func (p *Pruner) Explain(ctx context.Context, path string) []incident.SurveyItem {
	opts := p.options()
	l, err := p.locate(ctx, path, 0)
	if err != nil {
		l.device, _ = deviceOf(path) // no log is on device 0
		return ranked(agentLogUsage(l, engine.Details{LogPath: p.memo.snapshot().Agent.LogPath}))
	}
	if !l.rootHere && !l.layersHere {
		return nil
	}
	// The quick answers come first: a prune beside this is removing what they measure.
	var all []incident.SurveyItem
	workspace := engine.WorkspaceAt(opts.Workspace)
	// of names a part of a container, and says which slot it belongs to.
	of := func(c engine.Details, part string, u incident.Usage) incident.SurveyItem {
		owner, covers := "container "+c.Name, []string(nil)
		if opts.isAgent(c.Listed) {
			owner = "the agent"
		} else if box, ok := workspace.Sandbox(c); ok {
			owner, u.Worker, covers = label(box), string(box.Slot), []string{actionName(box)}
		}
		u.What = part + " of " + owner
		return incident.SurveyItem{Usage: u, Covers: append(covers, u.What)}
	}
	described, _ := p.inventory.List(ctx) // the rest can be told without them
	described = slices.DeleteFunc(described, func(c engine.Details) bool { return !c.Inspected })
	for _, c := range described {
		log := agentLogUsage(l, c)
		if !opts.isAgent(c.Listed) {
			log = of(c, "the log", log.Usage)
		}
		all = append(all, log)
	}
	if l.layersHere {
		all = append(all, incident.SurveyItem{Usage: p.imageUsage(ctx, l), Covers: []string{string(incident.Image)}})
	}
	// The folders are measured side by side, so that a huge one leaves time for the rest.
	var measuring errgroup.Group
	measuring.SetLimit(tree.MeterTrees)
	var volumes incident.Usage
	measuring.Go(func() error {
		volumes = l.usageOf(ctx, filepath.Join(l.Root, "volumes"))
		volumes.What = "volumes"
		return nil
	})
	var orphans []incident.SurveyItem
	measuring.Go(func() error {
		orphans = l.orphanUsage(ctx)
		return nil
	})
	layers := make([]incident.SurveyItem, len(described))
	for i, c := range described {
		measuring.Go(func() error {
			layers[i] = of(c, "the writable layer", p.writableLayer(ctx, l, c))
			return nil
		})
	}
	if l.layersHere {
		cache := incident.Usage{What: "build cache"}
		records, _ := p.client.BuildCache(ctx, false) // left out where asking is slow
		for _, record := range records {
			cache.Bytes += record.Size
		}
		all = append(all, incident.SurveyItem{Usage: cache, Covers: []string{cache.What}})
	}
	_ = measuring.Wait() // none fails
	return ranked(slices.Concat(all, layers, orphans, []incident.SurveyItem{{Usage: volumes}})...)
}

func agentLogUsage(l layout, c engine.Details) incident.SurveyItem {
	u := incident.Usage{What: "the agent's log", Path: filepath.Dir(c.LogPath), Bytes: l.logSize(c)}
	return incident.SurveyItem{Usage: u, Covers: []string{u.What}}
}

func ranked(all ...incident.SurveyItem) []incident.SurveyItem {
	const manyInodes = 1000
	all = slices.DeleteFunc(all, func(u incident.SurveyItem) bool { return u.Bytes < worthNaming && u.Inodes < manyInodes })
	slices.SortStableFunc(all, func(a, b incident.SurveyItem) int { return cmp.Compare(b.Bytes, a.Bytes) })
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
		return l.usageOf(ctx, c.LayerDir)
	}
	size, _ := p.client.LayerSize(ctx, c.ID) // 0 stands for unknown
	return incident.Usage{Bytes: size}
}

// usageOf gives the space under dir, if that is on the layout's filesystem.
func (l layout) usageOf(ctx context.Context, dir string) incident.Usage {
	parent, err := tree.Open(filepath.Dir(dir))
	if err != nil {
		return incident.Usage{}
	}
	defer parent.Close()
	var size tree.Size
	if l.holds(dir) {
		size, _ = parent.Measure(ctx, filepath.Base(dir)) // what could be read will do
	}
	return incident.Usage{Path: dir, Bytes: size.Bytes + size.Shared, Inodes: size.Inodes, AtLeast: ctx.Err() != nil}
}
