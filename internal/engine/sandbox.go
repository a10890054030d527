package engine

import (
	"path/filepath"
	"slices"
	"strings"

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

// Sandbox is what a container's mounts say of the job that it serves.
type Sandbox struct {
	Slot rustwide.Slot
	// Source is the attempt's source folder, or empty if that is not mounted.
	Source string
}

// Sandbox reports whether c is one of the workspace's sandboxes. They have no
// name or label, only mounts of folders inside a slot.
func (w Workspace) Sandbox(c Listed) (Sandbox, bool) {
	var s Sandbox
	for _, m := range c.Mounts {
		for _, root := range w {
			rest, under := strings.CutPrefix(filepath.Clean(m.Source), filepath.Join(root, rustwide.Builds)+"/")
			slot, folder, inside := strings.Cut(rest, "/")
			if !under || !inside {
				continue
			}
			s.Slot = rustwide.Slot(slot)
			if folder == rustwide.Source {
				return Sandbox{Slot: s.Slot, Source: m.Source}, true
			}
		}
	}
	return s, s.Slot != ""
}

// ServesAnother reports an agent that works in some other workspace. Its restart
// says nothing of this one's sandboxes, and this one's faults fail none of its jobs.
func (w Workspace) ServesAnother(agent Listed) bool {
	return slices.ContainsFunc(agent.Mounts, func(m Mount) bool {
		return m.Destination == rustwide.AgentMount && !slices.ContainsFunc(WorkspaceAt(m.Source), func(path string) bool { return slices.Contains(w, path) })
	})
}
