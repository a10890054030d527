package rustwide

import (
	"path/filepath"
	"slices"
	"strings"
)

// Command is what runs in a sandbox, as far as it matters for how the job may be stopped.
type Command string

// The kinds of command.
const (
	// NoCommand is a sandbox that has exited, or that newer rustwide keeps alive between commands.
	NoCommand Command = ""
	// Build is a cargo whose output crater searches for a lack of space.
	Build Command = "build"
	// Test is any other command. Crater reads none of its output, and it may measure time.
	Test Command = "test"
)

// CommandOf classifies a process that the engine started in a sandbox.
func CommandOf(args []string) Command {
	// Newer rustwide reads a sandbox's memory with cat.
	if len(args) == 0 || keepsAlive(args) || filepath.Base(args[0]) == "cat" {
		return NoCommand
	}
	// An experiment's own cargo flags can give a test run JSON output too.
	runsPrograms := !slices.Contains(args, "--no-run") && slices.ContainsFunc(args, func(arg string) bool {
		return arg == "test" || arg == "bench" || arg == "run"
	})
	if slices.Contains(args, "--message-format=json") && !runsPrograms {
		return Build
	}
	return Test
}

// StartsSandbox reports a command that rustwide makes a sandbox with.
func StartsSandbox(args []string) bool {
	return keepsAlive(args) || len(args) > 0 && IsOwnProgram(args[0])
}

// IsOwnProgram reports the path, in a sandbox, of a program that rustwide runs there.
func IsOwnProgram(path string) bool { return strings.HasPrefix(path, SandboxMount+"/") }

func keepsAlive(args []string) bool {
	return len(args) == 2 && filepath.Base(args[0]) == "sleep" && args[1] == "infinity"
}
