package engine

import (
	"path/filepath"
	"regexp"
	"slices"

	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// Workspace is a rustwide workspace under each path by which a mount can name it.
type Workspace []string

// WorkspaceAt resolves the links in path. The empty path has no sandboxes.
func WorkspaceAt(path string) Workspace {
	abs, err := filepath.Abs(path)
	if path == "" || err != nil {
		return nil
	}
	if resolved, err := filepath.EvalSymlinks(abs); err == nil && resolved != abs {
		return Workspace{abs, resolved}
	}
	return Workspace{abs}
}

// generatedName matches the names that Docker gives to containers that have none.
var generatedName = regexp.MustCompile(`^[a-z]+_[a-z]+\d?$`)

// Sandbox is a container, with what its mounts say of the job that it serves.
type Sandbox struct {
	Details
	Slot rustwide.Slot
	// Source is the attempt's source folder.
	Source string
}

// Sandbox reports whether c is one of the workspace's sandboxes. Rustwide gives them
// no name, no terminal and no --rm, and mounts a slot's source at its own path.
// Any other container is somebody else's, whatever it mounts. Of one that is not
// Inspected, only the name and the mounts count.
func (w Workspace) Sandbox(c Details) (Sandbox, bool) {
	if c.Interactive || c.AutoRemove {
		return Sandbox{}, false
	}
	i := slices.IndexFunc(c.Mounts, func(m Mount) bool { return m.Destination == rustwide.SandboxSource })
	if i < 0 || !generatedName.MatchString(c.Name) {
		return Sandbox{}, false
	}
	source := filepath.Clean(c.Mounts[i].Source)
	slot := rustwide.Slot(filepath.Base(filepath.Dir(source)))
	if !slices.ContainsFunc(w, func(root string) bool { return filepath.Join(root, slot.SourceDir()) == source }) {
		return Sandbox{}, false
	}
	return Sandbox{Details: c, Slot: slot, Source: source}, true
}

// ServesAnother reports an agent that works in some other workspace. Its restart
// says nothing of this one's sandboxes, and this one's faults fail none of its jobs.
func (w Workspace) ServesAnother(agent Listed) bool {
	return slices.ContainsFunc(agent.Mounts, func(m Mount) bool {
		return m.Destination == rustwide.AgentMount && !slices.ContainsFunc(WorkspaceAt(m.Source), func(path string) bool { return slices.Contains(w, path) })
	})
}
