package classify

// This file judges an errno by the path that was refused.

import (
	"bytes"
	"regexp"
	"strings"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/phrase"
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
	// hostsOwn is the workspace as only the agent sees it.
	hostsOwn place = "host"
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

// holds reports whether a path, which may be empty, is in the place.
func (rules *Rules) holds(p place, path string) bool {
	switch p {
	case inOutput:
		return rustwide.InTarget(path) && isToolsOutput(path)
	case inCache:
		return rustwide.InToolHome(path)
	case inGitCache:
		return rustwide.InClone(path)
	case writable:
		return rustwide.InTarget(path) || rules.holds(hostsOwn, path)
	case hostsOwn:
		return !rustwide.InSandbox(path) && rules.areaOf(path) == crater.AreaWorkspace
	}
	return true
}

// placed reports whether the path that a phrase is about is where its rule needs it.
// With no path at all, a refusal on the host counts, and s is marked as needing that.
func (l *LineClassifier) placed(rules *Rules, r *rule, s *Line, at int) (fits, onHostOnly bool) {
	if r.place == "" {
		return true, false
	}
	path := string(nearestPath(s.Text, at))
	if path == "" && l.Chain > 0 && !s.IsError {
		path = l.ChainPath
	}
	if path == "" && r.place == writable {
		return true, true
	}
	return rules.holds(r.place, path), false
}

// noteSpeaker follows who the next lines are from.
func (l *LineClassifier) noteSpeaker(s *Line) {
	_, at, _ := bytes.Cut(s.Text, []byte(" panicked at "))
	if len(at) > 0 && !phrase.ContainsAny(s.Text, toolPanics) {
		l.OwnPanic = panicLines
	}
}

// toolPanics show that it was cargo or the compiler that panicked, or may have been.
var toolPanics = []string{"thread 'rustc'", "thread 'rustdoc'", "compiler/", "/rustc/", "library/std/", "src/cargo/", "src/tools/cargo", "/rust/deps/"}

// zeroed is how cargo and rustc quote a file of NULs.
const zeroed = "␀␀␀␀"
