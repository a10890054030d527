package config

import (
	"cmp"
	"reflect"
	"regexp"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// Address returns an engine's address, or the empty string for None.
func Address(setting string) string {
	if setting == None {
		return ""
	}
	return setting
}

// WorkspacePath returns the workspace's folder, or the empty string for None.
func WorkspacePath(c Config) string { return Address(c.Workspace.Path) }

// ContainerOf returns the container that a log source names.
func ContainerOf(source string) (name string, ok bool) { return strings.CutPrefix(source, "docker:") }

// NeedsRestart reports a change that the running parts cannot take. They are
// then built anew from the ledger, and learn the rest again as after a restart.
func NeedsRestart(old, next Config) bool {
	fixed := func(c Config) Config {
		return Config{
			StateDir: c.StateDir, Logs: c.Logs, Syslog: c.Syslog, Listen: c.Listen, Signatures: c.Signatures,
			Workspace: workspaceConfig{Path: c.Workspace.Path},
			Docker:    dockerConfig{Host: c.Docker.Host, Containerd: c.Docker.Containerd, Agent: c.Docker.Agent},
		}
	}
	return !reflect.DeepEqual(fixed(old), fixed(next))
}

var dryRunLine = regexp.MustCompile(`(?im)^\s*dry[_-]?run\s*[=:][ \t"']*(true|yes|on|1)\b`)

// AsksForDryRun reports whether any line of the file means to turn dry_run on, even
// if Load refuses it: an operator who pulls the brake in a hurry makes mistakes.
func AsksForDryRun(path string) bool {
	text, _ := readText(cmp.Or(path, DefaultPath)) // Load has reported why not
	return dryRunLine.Match(text)
}

// StateDirIn returns the state_dir of a file that Load may refuse, or the empty string if the
// file sets none. It reports false if that cannot be told.
func StateDirIn(path string) (dir string, ok bool) {
	text, err := readText(cmp.Or(path, DefaultPath))
	if err != nil {
		return "", false
	}
	// The key stands before the first table, so a mistake in a table does not hide it.
	var top struct {
		StateDir string `toml:"state_dir"`
	}
	err = toml.Unmarshal([]byte(tableLine.Split(string(text), 2)[0]), &top)
	return top.StateDir, err == nil
}

var tableLine = regexp.MustCompile(`(?m)^\s*\[`)
