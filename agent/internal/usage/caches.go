package usage

import (
	"context"
	"path"
	"slices"
	"strings"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/tree"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// cache is a list of repositories or crates, each with an entry in one or more folders.
type cache struct {
	folders []string
	// plural names the entries that are too small to be named singly.
	plural string
	// key turns an entry's name into one that all of its folders share, and parts
	// gives the entries of a key, the longest-lived first.
	key   func(name string) string
	parts func(key string) []string
	what  func(key string) string
}

// sameNames is a cache whose folders all call an entry alike.
func sameNames(plural string, what func(string) string, folders ...string) cache {
	return cache{
		folders: folders, plural: plural, what: what,
		key: func(name string) string { return name },
		parts: func(key string) (parts []string) {
			for _, folder := range folders {
				parts = append(parts, path.Join(folder, key))
			}
			return parts
		},
	}
}

func (w *workspace) listCaches() []cache {
	caches := []cache{
		sameNames("git repositories", func(name string) string { return "the git repository " + rustwide.RepoOfDB(name) },
			rustwide.GitDBs, rustwide.GitCheckouts),
		sameNames("clones of tested repositories", func(name string) string { return "the clone of " + rustwide.RepoOfClone(name) },
			rustwide.GitRepos),
	}
	for _, name := range w.names(rustwide.Cache) {
		if strings.HasSuffix(name, rustwide.CrateSourcesSuffix) {
			caches = append(caches, sameNames("downloads of tested crates", func(name string) string { return "the downloads of " + name },
				path.Join(rustwide.Cache, name)))
		}
	}
	for _, registry := range distinct(slices.Concat(w.names(rustwide.RegistryFiles), w.names(rustwide.RegistrySources))) {
		files, sources := path.Join(rustwide.RegistryFiles, registry), path.Join(rustwide.RegistrySources, registry)
		caches = append(caches, cache{
			folders: []string{files, sources}, plural: "crates", key: rustwide.CrateOfFile,
			parts: func(crate string) []string {
				return []string{path.Join(files, rustwide.CrateFileOf(crate)), path.Join(sources, crate)}
			},
			what: func(crate string) string { return "the crate " + crate },
		})
	}
	return caches
}

func distinct(names []string) []string {
	slices.Sort(names)
	return slices.Compact(names)
}

// measureCache names each large entry, and the rest as one.
func (w *workspace) measureCache(ctx context.Context, c cache) (found findings) {
	var keys []string
	for _, folder := range c.folders {
		for _, name := range w.names(folder) {
			keys = append(keys, c.key(name))
		}
	}
	var rest tree.Size
	for _, key := range distinct(keys) {
		if ctx.Err() != nil {
			rest.Partial = true
			break
		}
		var taken tree.Size
		parts, at := c.parts(key), ""
		for _, part := range parts {
			t := w.measurePath(ctx, part)
			if at == "" && t.Inodes+t.Bytes > 0 {
				at = part
			}
			taken.Add(t)
		}
		if w.weigh(taken) >= incident.LeastShare {
			found.add(w.item(c.what(key), w.absolute(at), taken, parts...))
		} else {
			rest.Add(taken)
		}
	}
	what := c.plural
	if len(found.items) > 0 {
		what = "other " + what
	}
	if w.weigh(rest) >= incident.LeastShare {
		found.items = append(found.items, w.item(what, w.absolute(c.folders[0]), rest, c.folders...))
	}
	found.total.Add(rest)
	return found
}
