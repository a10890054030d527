package docker

import (
	"context"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune"
	"github.com/crater-sidecar/crater-sidecar/internal/engine"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

// Options says what is crater's, and what may go.
type Options struct {
	// Workspace is the workspace's path on the host.
	Workspace string
	// WorkspacePruner, if set, frees a disk that the workspace shares while a pass waits for the engine.
	WorkspacePruner prune.Pruner
	// Agent is the name of the agent's container.
	Agent string
	// Containerd is containerd's socket, for an engine that uses the containerd
	// store and is too old to name it. It may be empty.
	Containerd string
	// AnyImage lets every image that nothing needs go, and the build cache.
	AnyImage bool
	// Keep and SandboxImages are path.Match patterns of image names, in which *
	// also crosses slashes. One without a tag covers all of a repository. Keep
	// also takes image IDs.
	Keep, SandboxImages []string
	// MinAge protects what arrived or was used more recently, in any pass, except an image
	// that an update of the agent has replaced.
	MinAge time.Duration
	// TrimLogs allows emptying a log that is over LogLimit or 5% of its disk.
	TrimLogs bool
	LogLimit uint64
	// TailDir receives the end of each trimmed log; empty means nowhere.
	TailDir string
	// AgentPosition returns the daemon's stored position in the agent's log. It is nil if that is not followed.
	AgentPosition func(context.Context) watcher.Position
}

// matches reports whether a pattern covers the name, with or without its registry.
func matches(patterns []string, text string) bool {
	name := engine.ParseImageName(text)
	flat := strings.NewReplacer("/", "\x00").Replace
	forms := []string{name.Repository, name.Full, text, name.Full + strings.TrimPrefix(text, name.Repository)}
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		return slices.ContainsFunc(forms, func(form string) bool {
			ok, _ := path.Match(flat(pattern), flat(form)) // the configuration refuses a bad pattern
			return ok
		})
	})
}

// keeps reports whether the operator asked to keep the image.
func (o Options) keeps(img engine.Image) bool {
	return slices.ContainsFunc(img.Names, func(name string) bool { return matches(o.Keep, name) }) ||
		slices.ContainsFunc(o.Keep, func(id string) bool { return isIDOf(id, img) })
}

// isIDOf accepts an ID as short as the docker client prints it.
func isIDOf(id string, img engine.Image) bool {
	id = strings.TrimPrefix(id, "sha256:")
	return len(id) >= len(engine.ShortID(img.ID)) && strings.HasPrefix(strings.TrimPrefix(img.ID, "sha256:"), id)
}
