package rustwide

// This file reads paths that a log gives. They are untrusted, and may be as the
// agent, a sandbox or the host sees them.

import (
	"bytes"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

const (
	// WorkerPrefix starts the name of each of crater's workers.
	WorkerPrefix = "worker-"
	// SlotPath starts the path of each worker's Slot.
	SlotPath = Builds + "/" + WorkerPrefix
)

// SandboxRoots are SandboxMount and its name in older logs, each with a final slash.
var SandboxRoots = []string{SandboxMount + "/", "/opt/crater/"}

var (
	workspaceParts = slices.Concat(SandboxRoots, []string{
		"/" + CargoHome + "/", "/" + RustupHome + "/", "/" + SlotPath, "/" + GitRepos + "/", "/" + Cache + "/cratesio-sources/",
		"/crater-agent-workspace/", "/.rustwide", "/rustwide/" + Builds + "/",
	})
	cacheFolder = regexp.MustCompile(CargoHome + `/(?:git/[^/]+/[^/]+|registry/[^/]+)|` + Cache + `/[^/]+|` + RustupHome)
	buildFolder = regexp.MustCompile(`(?:` + SlotPath + `[^/]+|` + SandboxMount + `)/(` + Source + `|` + Target + `)`)
)

// InSandbox reports whether path exists only in a sandbox.
func InSandbox(path string) bool {
	return slices.ContainsFunc(SandboxRoots, func(root string) bool { return strings.HasPrefix(path, root) })
}

// HasWorkspaceFolder reports whether path leads through a folder that only a workspace has.
func HasWorkspaceFolder(path string) bool {
	return slices.ContainsFunc(workspaceParts, func(part string) bool { return strings.Contains(path, part) })
}

// FolderOf names the workspace's folder that path is in, alike for every worker
// and every mount, as in "builds/*/target". It is empty for any other path.
func FolderOf(path string) string {
	if m := buildFolder.FindStringSubmatch(path); m != nil {
		return Builds + "/*/" + m[1]
	}
	return cacheFolder.FindString(path)
}

// SlotAt reads "worker-2-tc1" or "worker-2" from a text that starts with
// SlotPath, in either case. It is empty if no number follows.
func SlotAt(text []byte) Slot {
	digits := func(from int) int {
		for from < len(text) && from < len(SlotPath)+12 && text[from]-'0' < 10 {
			from++
		}
		return from
	}
	end := digits(len(SlotPath))
	if end == len(SlotPath) {
		return ""
	}
	if bytes.HasPrefix(text[end:], []byte(toolchainInfix)) {
		end = digits(end + len(toolchainInfix))
	}
	return Slot(strings.ToLower(string(text[len(Builds+"/"):end])))
}

// CachedRepo reads "org/repo" from the first path of a GitHub repository in
// GitRepos that text has. It is empty if there is none.
func CachedRepo(text []byte) string {
	_, name, _ := bytes.Cut(text, []byte(GitRepos+"/https%3A%2F%2Fgithub.com%2F"))
	if end := bytes.IndexAny(name, "/'\"` :"); end >= 0 {
		name = name[:end]
	}
	repo, _ := url.PathUnescape(string(name)) // empty on an error
	return repo
}

// InTarget reports whether path is in a slot's Target.
func InTarget(path string) bool { return FolderOf(path) == Builds+"/*/"+Target }

// InToolHome reports whether path is in CargoHome or RustupHome.
func InToolHome(path string) bool {
	return strings.Contains(path, CargoHome+"/") || strings.Contains(path, RustupHome+"/")
}

// InClone reports whether path is in a repository that cargo or rustwide keeps.
func InClone(path string) bool {
	return strings.Contains(path, CargoHome+"/git/") || strings.Contains(path, CargoHome+"/registry/index/") || strings.Contains(path, GitRepos+"/")
}
