package main

import (
	"archive/tar"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/tools/txtar"

	"github.com/crater-sidecar/crater-sidecar/internal/triage"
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
	const answer = "3 regressed: 1 real, 1 caused by the host, 1 caused by the memory limit; a full disk may hide a regression in 1 crate"
	report, list := sampleReport(t), filepath.Join(t.TempDir(), "list.txt")
	var archive bytes.Buffer
	packer := tar.NewWriter(&archive)
	if err := errors.Join(packer.AddFS(os.DirFS(report)), packer.Close(), os.WriteFile(filepath.Join(report, triage.CraterList), []byte("theirs\noom-1\n"), 0o600)); err != nil {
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
			"**" + answer + "**\n", "| 1 | 1 | `` error[E0308]: a \\| `_` <img> @someone `` |", "```\nerror[E0308]: a | `b` <img> @someone\n", "\n`@craterbot run ",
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

func TestCratersOwnReportsGetTheirAnswersInAFolderOrAtAnAddress(t *testing.T) {
	site := httptest.NewServer(http.FileServer(http.Dir(sampleLogs + "reports")))
	defer site.Close()
	for report, want := range map[string][]string{
		"nested-cargo":            {"1 regressed: 0 real, 1 unclear", "mode=build-and-test cap-lints=warn crates=list:ownlock\n"},
		"rustdoc-emptied":         {"1 regressed: 0 real, 1 caused by the time limit", "- hog-1.0.0, time limit", "mode=rustdoc"},
		"resumed-timeout":         {"1 spurious-fixed: 1 caused by the time limit", "crates=list:big\n"},
		"runaway-both-toolchains": {"0 regressed; the time limit may hide a regression in 1 crate\n", "is empty. It leaves out 3 crates with a log missing"},
		"disk-full-three-times":   {"a full disk may hide a regression in 1 crate", "1 spurious-fixed: 1 caused by the host", "crates=list:a0write,a1write\n"},
	} {
		folder := sampleLogs + "reports/" + report
		for _, place := range []string{folder, folder + "/logs-archives/all.tar.zst", site.URL + "/" + report + "/index.html"} {
			stdout, stderr, err := runOnLogs(t, "", "triage", place)
			if slices.ContainsFunc(want, func(text string) bool { return !strings.Contains(stdout, text) }) || err != nil || stderr != "" {
				t.Errorf("%s: %v, %s\n%s", place, err, stderr, stdout)
			}
		}
	}
	link := site.URL + "/nested-cargo/try%23" + strings.Repeat("b", 40) + "/reg/ownlock-1.0.0/log.txt"
	if stdout, _, _ := runOnLogs(t, "", "triage", "--json", site.URL+"/nested-cargo"); !strings.Contains(stdout, link) {
		t.Errorf("no %s in %s", link, stdout)
	}
	if _, _, err := runOnLogs(t, "", "triage", site.URL+"/none/"); err == nil || !strings.Contains(err.Error(), "no report is at") {
		t.Errorf("got %v", err)
	}
}

func TestSeveralReportsMustBeNamedOneByOne(t *testing.T) {
	const reports = sampleLogs + "reports/"
	if stdout, _, err := runOnLogs(t, "", "triage", reports); err == nil || !strings.Contains(err.Error(), "reports: give one") || stdout != "" {
		t.Errorf("their folder: %v\n%s", err, stdout)
	}
	if _, _, err := runOnLogs(t, "", "triage", reports+"nested-cargo", reports+"resumed-timeout"); err != nil {
		t.Errorf("one by one: %v", err)
	}
}

func TestABuildScriptThatMostlyWorksIsNotCalledReal(t *testing.T) {
	const built = "[INFO] [stderr]    Compiling gizmo-sys v1.2.0\n"
	for passing, want := range map[int]string{0: "4 regressed: 4 real", 40: "4 regressed: 0 real, 4 unclear"} {
		dir := t.TempDir()
		for i := range 4 + passing {
			// The first crate skips its tests, so its log says "building".
			log := fmt.Sprintf("[INFO] %s c%d-1.0.0 against try#b for pr-1\n", []string{"building", "testing"}[min(i, 1)], i) + built
			good := log + "[INFO] [stderr]     Finished `dev` profile [unoptimized] target(s) in 1s\n"
			crate, end := fmt.Sprintf("%s/test-pass/reg/c%d/1.0.0", dir, i), good
			if i < 4 {
				crate, end = strings.Replace(crate, "test-pass", "regressed", 1), log+"[INFO] [stderr] error: failed to run custom build command for `gizmo-sys v1.2.0`\n"
			}
			if err := errors.Join(os.MkdirAll(crate, 0o755), os.WriteFile(crate+"/master#a.txt", []byte(good), 0o600), os.WriteFile(crate+"/try#b.txt", []byte(end), 0o600)); err != nil {
				t.Fatal(err)
			}
		}
		if stdout, _, err := runOnLogs(t, "", "triage", dir); !strings.HasPrefix(stdout, want) || !strings.Contains(stdout, "mode=build-and-test") || err != nil {
			t.Errorf("beside %d that pass: %v\n%s", passing, err, stdout)
		}
	}
}

func TestACratesOwnWordsExcuseNothing(t *testing.T) {
	archive, err := txtar.ParseFile(sampleLogs + "own-words.txtar")
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	files, err := txtar.FS(archive)
	if err := cmp.Or(err, os.CopyFS(dir, files)); err != nil {
		t.Fatal(err)
	}
	for outcome, want := range map[string]string{"real": "2 regressed: 2 real\n", "unclear": "6 regressed: 0 real, 6 unclear\n"} {
		if stdout, _, err := runOnLogs(t, "", "triage", filepath.Join(dir, outcome)); !strings.HasPrefix(stdout, want) || err != nil {
			t.Errorf("%v\n%s", err, stdout)
		}
	}
}
