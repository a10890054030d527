package rustwide

// This file matches what a job says it cannot find with what was removed from cargo-home.

import (
	"bytes"
	"path"
	"regexp"
	"strings"
)

var (
	missingCrate   = regexp.MustCompile("failed to download `([\\w-]+) v([\\w.+-]+)")
	missingPackage = regexp.MustCompile("no matching package named `([\\w-]+)`")
	missingVersion = regexp.MustCompile("failed to select a version for the requirement `([\\w-]+) ")
	missingRepo    = regexp.MustCompile(`can't checkout from '[^']*/([\w.-]+?)(?:\.git)?/?'`)
	missingFile    = regexp.MustCompile(`cargo-home/(?:registry/src/[^/ ]+/([\w.+-]+)|git/checkouts/([\w.-]+(?:/[0-9a-f]{7,40})?))`)
	withVersion    = regexp.MustCompile(`^([\w-]+?)-\d+\.\d+\.\d+`)
)

// MissingEntry returns the entry of cargo-home that a line of cargo's or rustc's says is
// missing, as one of its EntryNames. It is empty for any other line.
func MissingEntry(line []byte) string {
	has := func(words string) bool { return bytes.Contains(line, []byte(words)) }
	if m := missingCrate.FindSubmatch(line); m != nil {
		return string(m[1]) + "-" + string(m[2])
	}
	for _, form := range []*regexp.Regexp{missingPackage, missingVersion} {
		if m := form.FindSubmatch(line); m != nil {
			return string(m[1])
		}
	}
	if m := missingRepo.FindSubmatch(line); m != nil {
		return strings.ToLower(string(m[1])) + ".git"
	}
	if has("No such file or directory") || has("failed to make directory") || has("failed to create directory") {
		if m := missingFile.FindSubmatch(line); m != nil {
			return string(m[1]) + string(m[2])
		}
	}
	return ""
}

// EntryNames returns what a job may call the entry at a path below the workspace.
// A path outside cargo's caches has none.
func EntryNames(entry string) []string {
	parent, name := path.Dir(entry), path.Base(entry)
	switch above := path.Dir(parent); {
	case parent == GitDBs:
		return []string{name, strings.ToLower(RepoOfDB(name)) + ".git"}
	case above == GitCheckouts:
		return []string{path.Join(path.Base(parent), name)}
	case above == RegistrySources, above == RegistryFiles:
		if m := withVersion.FindStringSubmatch(name); m != nil {
			return []string{CrateOfFile(name), m[1]}
		}
	}
	return nil
}
