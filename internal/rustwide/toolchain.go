package rustwide

import (
	"regexp"
	"strings"
)

var (
	loggedToolchain = regexp.MustCompile(`^(?:try#|master#)?(\w[\w.-]*)(?:$|\+)`)
	// Rustup adds the host's triple to a channel's name, and rustwide "-alt" to some commits.
	toolchainSuffix = regexp.MustCompile(`^(-alt|-\w+-unknown-linux-\w+)?$`)
)

// ToolchainName returns "1a2b" for crater's "try#1a2b+rustflags=-O", and nothing for text
// that names no toolchain.
func ToolchainName(logged string) string {
	if m := loggedToolchain.FindStringSubmatch(logged); m != nil {
		return m[1]
	}
	return ""
}

// HoldsToolchain reports whether a folder in Toolchains is that of a ToolchainName.
func HoldsToolchain(folder, name string) bool {
	rest, ok := strings.CutPrefix(folder, name)
	return ok && toolchainSuffix.MatchString(rest)
}
