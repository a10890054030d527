package workspace

import (
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/tree"
	"github.com/crater-sidecar/crater-sidecar/internal/plaintext"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// Taken names the crates that rustwide downloaded between two times, as the log would.
// One that was in its cache already does not show.
func (w *Workspace) Taken(from, to time.Time) (crates []string) {
	// changed lists what in a folder has changed since the first time, up to a limit.
	changed := func(dir string, limit time.Time) (names []string) {
		entries, _ := os.ReadDir(dir) // what cannot be listed shows nothing
		for _, entry := range entries {
			if info, err := tree.Stat(filepath.Join(dir, entry.Name())); err == nil && info.Changed.After(from) && !info.Changed.After(limit) {
				names = append(names, entry.Name())
			}
		}
		return names
	}
	for _, name := range changed(filepath.Join(w.path, rustwide.GitRepos), to) {
		crates = append(crates, plaintext.Line(rustwide.RepoOfClone(name)))
	}
	registries, _ := os.ReadDir(filepath.Join(w.path, rustwide.Cache))
	for _, registry := range registries {
		if !strings.HasSuffix(registry.Name(), rustwide.CrateSourcesSuffix) {
			continue
		}
		dir := filepath.Join(w.path, rustwide.Cache, registry.Name())
		for _, name := range changed(dir, time.Now()) {
			for _, file := range changed(filepath.Join(dir, name), to) {
				crates = append(crates, plaintext.Line(rustwide.CrateOfFile(file)))
			}
		}
	}
	return crates
}
