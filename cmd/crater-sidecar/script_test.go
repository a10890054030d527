package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"crater-sidecar": main})
}

func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata/script",
		// No script can reach the host's own workspace, engine or configuration.
		Setup: func(env *testscript.Env) error {
			config := filepath.Join(env.WorkDir, "empty.toml")
			for name, value := range map[string]string{
				"CONFIG": config, "WORKSPACE": filepath.Join(env.WorkDir, "ws"), "STATE_DIR": filepath.Join(env.WorkDir, "state"),
				"DOCKER_HOST": "none", "SYSLOG": "none", "CONTAINERD": "none",
			} {
				env.Setenv("CRATER_SIDECAR_"+name, value)
			}
			return os.WriteFile(config, nil, 0o600)
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			// "exits N ARGS" runs crater-sidecar and demands that exit code.
			"exits": func(ts *testscript.TestScript, _ bool, args []string) {
				code, err := 0, ts.Exec("crater-sidecar", args[1:]...)
				if exit, ok := errors.AsType[*exec.ExitError](err); ok {
					code, err = exit.ExitCode(), nil
				}
				if ts.Check(err); strconv.Itoa(code) != args[0] {
					ts.Fatalf("exit code %d", code)
				}
			},
		},
	})
}
