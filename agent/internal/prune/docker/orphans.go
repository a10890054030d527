package docker

// This file finds the layers that an engine which was killed has left behind. The engine does
// not know of them, and never removes them. Nor does a prune: a pull that is under way looks the same.

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

// layerName leaves out the build cache's folders, which have shorter names and their own records.
var layerName = regexp.MustCompile(`^[0-9a-f]{64}(-init|-removing)?$`)

// orphans lists the folders of such layers, and of their downloads.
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

func (l layout) orphanUsage(ctx context.Context) (items []incident.SurveyItem) {
	if !l.layersHere {
		return nil
	}
	for _, dir := range l.orphans() {
		u := l.usageOf(ctx, dir)
		u.What = "a layer that no image or container has (" + dir + ")"
		items = append(items, incident.SurveyItem{Usage: u})
	}
	return items
}
