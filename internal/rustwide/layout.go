// Package rustwide knows the layout of the workspace that rustwide makes for
// crater: its folders, its workers' build folders, and where containers see them.
package rustwide

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// The folders below the workspace.
const (
	CargoHome       = "cargo-home"
	GitDBs          = CargoHome + "/git/db"
	GitCheckouts    = CargoHome + "/git/checkouts"
	RegistrySources = CargoHome + "/registry/src"
	RegistryFiles   = CargoHome + "/registry/cache"
	RustupHome      = "rustup-home"
	Toolchains      = RustupHome + "/toolchains"
	RustupTemp      = RustupHome + "/tmp"
	RustupDownloads = RustupHome + "/downloads"
	// Builds holds one folder for each Slot.
	Builds = "builds"
	// Cache holds rustwide's copies of the crates under test.
	Cache    = "cache"
	GitRepos = Cache + "/git-repos"
)

// CrateSourcesSuffix ends the name of each registry's folder in Cache, which
// holds NAME/NAME-VERSION.crate.
const CrateSourcesSuffix = "-sources"

// CargoLastUse is cargo's database of when it last used each download.
const CargoLastUse = CargoHome + "/.global-cache"

// The folders of a Slot. Source exists only during an attempt, unless the
// attempt ended in an error. Target outlives attempts.
const (
	Source = "source"
	Target = "target"
)

// Where containers see the workspace.
const (
	// AgentMount is the whole workspace in the agent's container.
	AgentMount = "/workspace"
	// SandboxMount holds a sandbox's source, target and cargo-home.
	SandboxMount      = "/opt/rustwide"
	SandboxSource     = SandboxMount + "/workdir"
	SandboxTarget     = SandboxMount + "/" + Target
	SandboxCargoHome  = SandboxMount + "/" + CargoHome
	SandboxRustupHome = SandboxMount + "/" + RustupHome
)

// WrittenFolders are those in which every job makes files, apart from its own slot.
var WrittenFolders = []string{
	".", Builds, Cache, GitRepos, Cache + "/cratesio" + CrateSourcesSuffix, CargoHome, GitDBs, GitCheckouts, RegistrySources, RegistryFiles,
}

// ErrNotWorkspace reports a folder that rustwide did not make, or not yet.
var ErrNotWorkspace = errors.New("not a rustwide workspace")

// Check returns nil if path is a rustwide workspace, and an error that wraps
// fs.ErrNotExist if there is no such folder.
func Check(path string) error {
	if _, err := os.Stat(path); err != nil {
		return err
	}
	if info, err := os.Stat(filepath.Join(path, CargoHome)); errors.Is(err, fs.ErrPermission) {
		return err
	} else if err != nil || !info.IsDir() {
		return fmt.Errorf("%s is %w: it has no %s folder", path, ErrNotWorkspace, CargoHome)
	}
	for _, name := range []string{Builds, RustupHome, "lock"} {
		if _, err := os.Lstat(filepath.Join(path, name)); err == nil {
			return nil
		}
	}
	return fmt.Errorf("%s is %w: it has no %s, %s or lock", path, ErrNotWorkspace, Builds, RustupHome)
}
