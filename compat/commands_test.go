package compat

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

// run returns a command's output, and fails the test unless it exits with 0.
func run(t *testing.T, s *rig.Sidecar, command string, args ...string) string {
	t.Helper()
	out, err := s.Run(t.Context(), command, args...)
	rigtest.Check(t, err)
	return out
}

// runAnyExit returns a command's output and its exit code.
func runAnyExit(t *testing.T, s *rig.Sidecar, command string, args ...string) (string, int) {
	t.Helper()
	out, err := s.Run(t.Context(), command, args...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return out, exit.ExitCode()
	}
	rigtest.Check(t, err)
	return out, 0
}

var (
	commandLine = regexp.MustCompile(`(?m)^  ([a-z][a-z-]*) +[A-Z]`)
	flagLine    = regexp.MustCompile(`(?m)^ +(?:(-\w), )?(--[a-z-]+)( \S+)?  +(.*)$`)
	// flagDefault matches what pflag adds for a default that is not zero, and not prose.
	flagDefault = regexp.MustCompile(`\(default (".*"|\[.*\]|true|-?\d\S*)\)$`)
)

func TestCommandsAndFlags(t *testing.T) {
	t.Parallel()
	s, today := rigtest.Sidecar(t, rig.SidecarOptions{}), facts{}
	const root = "--help=true" // in the place of a command
	help := run(t, s, root)
	addFlags(t, today, s, "crater-sidecar", root, help)
	for _, match := range commandLine.FindAllStringSubmatch(help, -1) {
		command := match[1]
		today.add(command, "command")
		addFlags(t, today, s, command, command, run(t, s, command, "--help"))
	}
	eachRelease(t, func(t *testing.T, r release) { r.check(t, "commands.txt", today) })
}

func addFlags(t *testing.T, today facts, s *rig.Sidecar, title, command, help string) {
	t.Helper()
	for _, match := range flagLine.FindAllStringSubmatch(help, -1) {
		shorthand, flag, takesValue, usage := match[1], match[2], match[3] != "", match[4]
		name, kind, value := title+" "+flag, "bool", "zero"
		if takesValue {
			kind = flagType(t, s, command, flag)
		}
		if m := flagDefault.FindStringSubmatch(usage); m != nil {
			value = m[1]
		}
		today.add(name, kind+", default "+value)
		if shorthand != "" {
			today.add(name, "shorthand "+shorthand)
		}
	}
}

// flagType tells a flag's type by the values that it refuses, since the help
// shows only a placeholder. With --help, the command itself never runs.
func flagType(t *testing.T, s *rig.Sidecar, command, flag string) string {
	t.Helper()
	accepts := func(value string) bool {
		_, code := runAnyExit(t, s, command, flag+"="+value, "--help")
		return code == 0
	}
	switch {
	case accepts(`a"b`):
		// Completion offers a flag a second time only if it can be repeated.
		if offers, _ := runAnyExit(t, s, "__complete", command, flag+"=a", "--"); strings.Contains("\n"+offers, "\n"+flag+"\t") {
			return "repeatable string"
		}
		return "string"
	case accepts("a,b"):
		return "comma-separated strings"
	case accepts("1.5"):
		return "float"
	case accepts("1"):
		return "int"
	case accepts("1s"):
		return "duration"
	}
	return "other"
}

// calls are made with no daemon, no ledger and no workspace. LOG is a job's log.
var calls = []string{
	"version", "version extra", "no-such-command", "run --no-such-flag", "completion bash",
	"config", "config --listen no-port", "config --config MISSING", "config --workspace=",
	"status", "doctor", "prune", "release", "retry-list", "retry-list LOG", "retry-list --also out-of-memory,timeout LOG",
	"diagnose", "diagnose LOG", "diagnose MISSING", "diagnose --json --summary LOG", "diagnose --cause no-such-cause LOG",
	"diagnose --cause disk-full,out-of-memory,docker,cache-damaged,timeout,compiler-crash,test-failure,build-error,log-overflow,network,none,unknown LOG",
	"diagnose --blame host,sandbox-limit,crate,compiler,network,none,unknown LOG",
	"incidents", "incidents 2020", "incidents --limit -1", "incidents --since 7d", "incidents --since 2026-08-20",
	"incidents --cause disk-full,disk-pressure,out-of-memory,docker,cache-damaged,blind,by-hand",
	"incidents --area workspace", "incidents --area docker", "incidents --area unknown",
	"incidents --verdict confirmed", "incidents --verdict unconfirmed", "incidents --verdict refuted",
	"incidents --severity info", "incidents --severity warning", "incidents --severity critical",
	"incidents --cause host-fault", "incidents --experiment pr-1000 --host agent-1", "incidents --from MISSING", "retry-list --from MISSING",
	"fleet", "fleet --from MISSING", "triage", "triage MISSING", "unfence",
}

func TestExitCodes(t *testing.T) {
	t.Parallel()
	s, dir, today := rigtest.Sidecar(t, rig.SidecarOptions{}), t.TempDir(), facts{}
	paths := map[string]string{"LOG": filepath.Join(dir, "job.log"), "MISSING": filepath.Join(dir, "missing")}
	appendText(t, paths["LOG"], diskFullJob)
	for _, call := range calls {
		words := strings.Fields(call)
		for i, word := range words {
			words[i] = cmp.Or(paths[word], word)
		}
		_, code := runAnyExit(t, s, words[0], words[1:]...)
		today.add(call, fmt.Sprint("exit ", code))
	}
	eachRelease(t, func(t *testing.T, r release) { r.check(t, "exit-codes.txt", today) })
}

// TestEnvironment sets each variable in place of its flag. `config` only prints
// the paths and addresses, and opens none of them.
func TestEnvironment(t *testing.T) {
	t.Parallel()
	s, dir, today := rigtest.Sidecar(t, rig.SidecarOptions{}), t.TempDir(), facts{}
	appendText(t, filepath.Join(dir, "config.toml"), "host = \"from-the-file\"\n")
	for _, v := range []struct{ name, value, flag, key string }{
		{"CONFIG", "DIR/config.toml", "--config", "host"},
		{"WORKSPACE", "DIR/workspace", "--workspace", "workspace.path"},
		{"STATE_DIR", "DIR/state", "--state-dir", "state_dir"},
		{"DOCKER_HOST", "unix://DIR/docker.sock", "--docker-host", "docker.host"},
		{"CONTAINERD", "DIR/containerd.sock", "--containerd", "docker.containerd"},
		{"LOG", "DIR/a.log,DIR/b.log", "--log", "logs[1]"},
		{"WEBHOOK", "http://127.0.0.1/a http://127.0.0.1/b", "--webhook", "alert[1].name"},
		{"LISTEN", "127.0.0.1:9812", "--listen", "listen"},
		{"ARCHIVE", "file://DIR/archive", "--archive", "archive.url"},
		{"DRY_RUN", "true", "--dry-run", "dry_run"},
	} {
		name, cmd := "CRATER_SIDECAR_"+v.name, s.Command(t.Context(), "config", "--json")
		if i := slices.Index(cmd.Args, v.flag); i >= 0 {
			cmd.Args = slices.Delete(cmd.Args, i, i+2)
		}
		cmd.Env = append(cmd.Env, name+"="+strings.ReplaceAll(v.value, "DIR", dir))
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("config with %s: %v", name, err)
		}
		values := facts{}
		values.addValues(t, "", []byte(strings.ReplaceAll(string(out), dir, "DIR")))
		today.add(name+"="+v.value, fmt.Sprintf("sets %s to %s", v.key, values["."+v.key]))
	}
	eachRelease(t, func(t *testing.T, r release) { r.check(t, "environment.txt", today) })
}

func appendText(t *testing.T, path, text string) {
	t.Helper()
	rigtest.Check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	rigtest.Check(t, err)
	_, err = f.WriteString(text)
	rigtest.Check(t, errors.Join(err, f.Close()))
}
