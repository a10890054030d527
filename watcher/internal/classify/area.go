package classify

import (
	"bytes"
	"slices"
	"strings"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/logline"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/phrase"
)

// areaScratch is a path like /tmp: on Docker's disk if it is a container's.
const areaScratch crater.Area = "scratch"

var (
	dockerParts  = []string{"/var/lib/docker/", "/containerd/", "/io.containerd.", "/overlay2/", "/docker/tmp/", "/run/docker/"}
	scratchRoots = []string{"/tmp/", "/var/tmp/", "/root/", "/crater-home/", "/home/crater/"}
	// Paths that name the program or the source that failed, not what it wrote.
	programRoots = []string{"/usr/", "/bin/", "/lib/", "/rustc/", "/dev/", "/proc/"}
	// After these, a path of the sandbox's is in one of the engine's layers.
	layerWords  = []string{"response from daemon", "register layer", "extract layer", "oci runtime"}
	engineWords = slices.Concat(layerWords, []string{
		"processing tar file", "applylayer", "containerd", "sandbox container could not", "sandbox image", "docker: ", "failed to copy: write", "failed to solve",
	})
)

// locate says which disk a line about a full disk means, and by which path.
// chainPath is the last path in the lines that led up to it.
func (rules *Rules) locate(line *Line, chainPath string) (crater.Area, string) {
	own := nearestPath(logline.HideSecrets(line.Text, line.at))
	path := chainPath
	if own != nil {
		path = Field(own)
	}
	area, before := rules.areaOf(path), line.Text[max(0, line.at-4*nearby):line.at]
	switch {
	case line.rule.area != "":
		return line.rule.area, path
	case line.rule.linker && area == areaScratch:
		return "", ""
	case strings.HasPrefix(path, rustwide.SandboxMount) && phrase.ContainsAnyFold(before, layerWords):
		return crater.AreaDocker, path
	case own != nil && area == crater.AreaWorkspace:
	case phrase.ContainsAnyFold(before, engineWords):
		return crater.AreaDocker, path
	}
	return area, path
}

// namesAgentsDisk reports a line of an agent's stream with a path on a watched
// disk. The lines before it may be another job's, and do not explain it away.
func (rules *Rules) namesAgentsDisk(rec *logline.Record, at int) bool {
	area := rules.areaOf(string(nearestPath(rec.Text, at)))
	return rec.Style == logline.Agent && (area == crater.AreaWorkspace || area == crater.AreaDocker)
}

// OutsideSandbox reports a path that a build has no reason to write.
func OutsideSandbox(path string) bool {
	return strings.HasPrefix(path, "/") && !rustwide.InSandbox(path) && !underAny(path, scratchRoots)
}

func underAny(path string, roots []string) bool {
	return slices.ContainsFunc(roots, func(root string) bool { return strings.HasPrefix(path, root) })
}

// areaOf returns "" for no path, and AreaUnknown for one on neither disk.
func (rules *Rules) areaOf(path string) crater.Area {
	if path == "" {
		return ""
	}
	path += "/"
	within := func(part string) bool { return strings.Contains(path, part) }
	under := func(root string) bool { return strings.HasPrefix(path, root) }
	switch {
	case rules.workspace != "" && under(rules.workspace), under(rustwide.AgentMount + "/"):
		return crater.AreaWorkspace
	case slices.ContainsFunc(dockerParts, within):
		return crater.AreaDocker
	case rustwide.HasWorkspaceFolder(path):
		return crater.AreaWorkspace
	case underAny(path, scratchRoots):
		return areaScratch
	}
	return crater.AreaUnknown
}

// nearestPath returns the last absolute path before offset at, or else the
// first after it, or nil.
func nearestPath(text []byte, at int) []byte {
	var last []byte
	limit := min(len(text), at+nearby)
	for i := max(0, at-4*nearby); i < limit; i++ {
		n := bytes.IndexByte(text[i:limit], '/')
		if n < 0 {
			break
		}
		i += n
		if i > 0 && strings.IndexByte(" \t'\"`(=[", text[i-1]) < 0 && !bytes.HasSuffix(text[:i], []byte("‘")) {
			continue
		}
		path := text[i:]
		if end := bytes.IndexAny(path, " \t'\"`),]"); end >= 0 {
			path = path[:end]
		}
		start := i
		i += len(path)
		path = bytes.TrimRight(path, ":.;’")
		if len(path) < 2 || bytes.Contains(path, []byte(".rs:")) || bytes.Contains(path, []byte("/bin/")) ||
			slices.ContainsFunc(programRoots, func(root string) bool { return logline.HasPrefix(path, root) }) {
			continue
		}
		if start >= at {
			if last == nil {
				last = path
			}
			break
		}
		last = path
	}
	return last
}
