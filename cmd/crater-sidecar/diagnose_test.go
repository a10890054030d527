package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const sampleLogs = "../../testdata/logs/"

// runOnLogs runs a command whose configuration has one signature.
func runOnLogs(t *testing.T, stdin string, args ...string) (stdout, stderr string, err error) {
	t.Helper()
	config := filepath.Join(t.TempDir(), "config.toml")
	if err := os.WriteFile(config, []byte("[[signature]]\nphrase = \"pool is spent\"\ncause = \"disk-full\"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	var out, complaints bytes.Buffer
	root := newRoot()
	root.SetArgs(append([]string{"--config", config}, args...))
	root.SetIn(strings.NewReader(stdin))
	root.SetOut(&out)
	root.SetErr(&complaints)
	err = root.ExecuteContext(t.Context())
	return out.String(), complaints.String(), err
}

func TestDiagnoseAndRetryList(t *testing.T) {
	full, killed, passed := sampleLogs+"job-workspace-full.log", sampleLogs+"job-killed.log", sampleLogs+"job-passed.log"
	for name, c := range map[string]struct {
		args           []string
		stdin          string
		stdout, stderr string
		fails          bool
	}{
		"json, with an operator's signature": {
			args: []string{"diagnose", "--json", "-"}, stdin: "<the pool is spent>",
			stdout: `{"source":"-","cause":"disk-full","area":"unknown","blame":"host","evidence":[{"line":1,"text":"<the pool is spent>"}]}` + "\n",
		},
		"text": {
			args: []string{"diagnose", "-"}, stdin: "[INFO] checking a-1.0.0 against beta for run\n[ERROR] no output for 300 seconds\a!\n",
			stdout: "a-1.0.0: timeout, blame: sandbox-limit\n  in -\n  beta, run\n  line 2: no output for 300 seconds\ufffd!\n\n" +
				"CAUSE    JOBS   SHARE\ntimeout     1  100.0%\n",
		},
		"filtered totals": {
			args: []string{"diagnose", "--summary", "--blame", "host", full, killed},
			stdout: "CAUSE                  JOBS  SHARE\ndisk-full (workspace)     1  50.0%\n1 shown, of 2 read.\n\n" +
				"GIT DEPENDENCY IN DISK FAILURES  JOBS  SHARE\ngithub.com/example/meshes           1  50.0%\n\n" +
				"PATH IN DISK FAILURES                             JOBS  SHARE\ncargo-home/git/checkouts/meshes-0123456789abcdef     1  50.0%\n",
		},
		"no match":        {args: []string{"diagnose", "--cause", "docker,network", passed}, stdout: "No job matches, of 1 read.\n"},
		"each crate once": {args: []string{"retry-list", full, killed, passed, full}, stdout: "example/robot\n"},
		"other causes":    {args: []string{"retry-list", "--also", "out-of-memory", full, killed}, stdout: "example/robot\nbig-model\n"},
		"a nameless job":  {args: []string{"retry-list", "-"}, stdin: "No space left on device", stderr: "1 failed job left out"},
		"a missing path":  {args: []string{"retry-list", "absent", full}, stdout: "example/robot\n", stderr: "absent: no such file", fails: true},
		"only binary":     {args: []string{"diagnose", "-"}, stdin: "\x00\x01\x02\x00\x00", stderr: "-: binary data", fails: true},
	} {
		t.Run(name, func(t *testing.T) {
			stdout, stderr, err := runOnLogs(t, c.stdin, c.args...)
			if stdout != c.stdout || !strings.Contains(stderr, c.stderr) || c.stderr == "" && stderr != "" || (err != nil) != c.fails {
				t.Errorf("error %v, stderr %q, stdout:\n%s\nwant:\n%s", err, stderr, stdout, c.stdout)
			}
		})
	}
}

func TestDiagnoseWrongCalls(t *testing.T) {
	for _, args := range [][]string{
		{"diagnose"}, {"diagnose", "--cause", "gremlins", "-"}, {"diagnose", "--json", "--summary", "-"}, {"retry-list", "--also", "host", "-"},
	} {
		if _, _, err := runOnLogs(t, "", args...); !errors.As(err, new(usageError)) {
			t.Errorf("%v: got %v, want a wrong call", args, err)
		}
	}
}

func TestNameTallyKeepsCommonNames(t *testing.T) {
	tally := nameTally{}
	for i := range 3 * maxTallied {
		tally.add("common")
		tally.add(fmt.Sprint("rare", i))
	}
	if len(tally) > maxTallied || tally["common"] != 3*maxTallied {
		t.Errorf("%d names, and the common one counted %d times", len(tally), tally["common"])
	}
}
