package rustwide

// This file reads the names of the entries in the workspace's caches.

import (
	"net/url"
	"strings"
)

// CrateFileOf returns the name in RegistryFiles of the download that a folder
// in RegistrySources was unpacked from.
func CrateFileOf(source string) string { return source + ".crate" }

// CrateOfFile is the inverse of CrateFileOf, and returns "NAME-VERSION".
func CrateOfFile(file string) string { return strings.TrimSuffix(file, ".crate") }

// RepoOfDB returns "serde" for "serde-1b2c3d4e5f607182", which is a repository's
// folder in both GitDBs and GitCheckouts.
func RepoOfDB(name string) string {
	if hash := strings.LastIndex(name, "-"); hash > 0 {
		return name[:hash]
	}
	return name
}

// RepoOfClone returns "org/repo" for a folder in GitRepos, or the address of a
// repository that is not on GitHub.
func RepoOfClone(name string) string {
	address, err := url.PathUnescape(name)
	if err != nil {
		return name
	}
	return strings.TrimPrefix(address, "https://github.com/")
}
