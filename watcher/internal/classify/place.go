package classify

// This file decides by an error's path whether the error is the host's fault.

import (
	"regexp"
	"strings"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// place is where a rule's path must be. The empty one is anywhere.
type place string

const (
	// inOutput is what cargo and the compiler keep in a target. A build script's
	// OUT_DIR is the crate's own.
	inOutput place = "output"
	// inCache is cargo-home or rustup-home, and inGitCache cargo's and rustwide's clones.
	inCache    place = "cache"
	inGitCache place = "git"
	// writable is not read-only by design, as a sandbox's source and cargo-home are.
	writable place = "writable"
	// hostOnly is the workspace as only the agent sees it.
	hostOnly place = "host"
)

var (
	toolsFolder = regexp.MustCompile(`/(deps|examples|build|incremental|\.fingerprint)(/|$)`)
	// In cargo's new layout a folder named out holds either a build script's files or the compiler's.
	// The compiler's have the unit's hash in their name, but for a build script.
	unitsFile = regexp.MustCompile(`/build/[\w-]+/([0-9a-f]{16})/out/([^/]+)$`)
)

// isToolsOutput reports a path in a target that only cargo and the compiler write.
func isToolsOutput(path string) bool {
	if m := unitsFile.FindStringSubmatch(path); m != nil {
		return strings.Contains(m[2], "-"+m[1]) || strings.HasPrefix(strings.ReplaceAll(m[2], "-", "_"), "build_script_") ||
			strings.HasSuffix(m[2], ".rcgu.o") || strings.HasPrefix(m[2], "rmeta") || strings.HasPrefix(m[2], "rustc")
	}
	return toolsFolder.MatchString(path) && !strings.Contains(path+"/", "/out/") && !strings.Contains(path, "/tmp/")
}

// inPlace reports whether a path, which may be empty, is in the place.
func (rules *Rules) inPlace(p place, path string) bool {
	switch p {
	case inOutput:
		return rustwide.InTarget(path) && isToolsOutput(path)
	case inCache:
		return rustwide.InToolHome(path)
	case inGitCache:
		return rustwide.InClone(path)
	case writable:
		return rustwide.InTarget(path) || rules.inPlace(hostOnly, path)
	case hostOnly:
		return !rustwide.InSandbox(path) && rules.areaOf(path) == crater.AreaWorkspace
	}
	return true
}

// pathFits reports whether the path that a phrase is about is where its rule needs it.
// A failed write with no path at all counts only on the host, which onHostOnly reports.
func (l *LineClassifier) pathFits(rules *Rules, r *rule, line *Line, at int) (fits, onHostOnly bool) {
	if r.place == "" {
		return true, false
	}
	path := string(nearestPath(line.Text, at))
	if path == "" && l.Chain > 0 && !line.IsError {
		path = l.ChainPath
	}
	if path == "" && r.place == writable {
		return true, true
	}
	return rules.inPlace(r.place, path), false
}
