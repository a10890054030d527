package main

import (
	"archive/tar"
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// sampleReport makes a report's folder from the logs of crater's own runner.
func sampleReport(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	for crate, logs := range map[string][2]string{
		"regressed/reg/builderr-1/0.1.0": {"mixed-rw0.22/pass-1-0.1.0", "mixed-rw0.22/builderr-1-0.1.0"},
		"regressed/reg/oom-1/0.1.0":      {"mixed-rw0.25/pass-1-0.1.0", "mixed-rw0.25/oom-1-0.1.0"},
		"regressed/reg/slow-rmf/0.1.0":   {"interfered-rw0.22/slow-rmf-0.1.0", "interfered-rw0.22/slow-rmf-0.1.0"},
		"build-fail/gh/acme/slow-2":      {"workspace-full-rw0.22/acme.slow-2", "workspace-full-rw0.22/acme.slow-2"},
	} {
		start, err1 := os.ReadFile(sampleLogs + "runner/" + logs[0] + ".tc1.txt")
		end, err2 := os.ReadFile(sampleLogs + "runner/" + logs[1] + ".tc2.txt")
		end = bytes.ReplaceAll(end, []byte("mismatched types"), []byte("a | `b` <img> @someone"))
		crate = filepath.Join(dir, crate)
		if err := errors.Join(err1, err2, os.MkdirAll(crate, 0o755),
			os.WriteFile(crate+"/master#a.txt", start, 0o600), os.WriteFile(crate+"/try#b.txt", end, 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestTriage(t *testing.T) {
	const answer = "3 regressed: 1 real, 1 host, 1 memory limit; 1 more may be hidden by a full disk"
	report, list := sampleReport(t), filepath.Join(t.TempDir(), "list.txt")
	var archive bytes.Buffer
	packer := tar.NewWriter(&archive)
	if err := errors.Join(packer.AddFS(os.DirFS(report)), packer.Close(), os.WriteFile(filepath.Join(report, craterList), []byte("theirs\noom-1\n"), 0o600)); err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		args   []string
		stdin  string
		stdout []string
		fails  bool
	}{
		"a folder, with crater's list": {args: []string{"--retry-list", list, report}, stdout: []string{
			answer + "\n", "  @craterbot run name=pr-1000-retry start=master#a end=try#b mode=check-only crates=list:acme/slow-2,builderr-1,oom-1,slow-rmf,theirs\n",
		}},
		"an archive": {args: []string{"-"}, stdin: archive.String(), stdout: []string{answer + "\n"}},
		"one that is cut off": {
			args: []string{"-"}, stdin: archive.String()[:archive.Len()-4000], stdout: []string{"3 regressed: 1 real", "these counts are too low"}, fails: true,
		},
		"json": {args: []string{"--json", report}, stdout: []string{`{"crate":"acme/slow-2","comparison":"build-fail","outcome":"masked",`}},
		"markdown keeps log text as text": {args: []string{"--markdown", report}, stdout: []string{
			"**" + answer + "**\n", "| 1 | `` error[E0308]: a \\| `_` <img> @someone `` | `builderr-1-0.1.0` |\n", "\n`@craterbot run ",
		}},
		"a single log": {args: []string{sampleLogs + "job-passed.log"}, fails: true},
	} {
		stdout, stderr, err := runOnLogs(t, c.stdin, append([]string{"triage"}, c.args...)...)
		for _, want := range c.stdout {
			if !strings.Contains(stdout, want) {
				t.Errorf("%s: no %q in:\n%s", name, want, stdout)
			}
		}
		if (err != nil) != c.fails {
			t.Errorf("%s: error %v, stderr %q", name, err, stderr)
		}
	}
	if got, _ := os.ReadFile(list); string(got) != "acme/slow-2\nbuilderr-1\noom-1\nslow-rmf\ntheirs\n" {
		t.Errorf("the list is %q", got)
	}
}
