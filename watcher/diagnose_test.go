package watcher

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	utf16 "golang.org/x/text/encoding/unicode"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/parse"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func diagnosePaths(t testing.TB, stdin string, paths ...string) (jobs []crater.Job, problems []Problem) {
	t.Helper()
	opts := DiagnoseOptions{Paths: paths, Stdin: strings.NewReader(stdin), Problem: func(p Problem) { problems = append(problems, p) }}
	check(t, Diagnose(t.Context(), opts, func(job crater.Job) error {
		jobs = append(jobs, job)
		return nil
	}))
	return jobs, problems
}

func gzipped(text string) string {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, _ = w.Write([]byte(text))
	w.Close()
	return b.String()
}

func zstded(text string) string { return string(zstd.EncodeTo(nil, []byte(text))) }

// tarred takes names and texts in turn.
func tarred(t testing.TB, members ...string) string {
	t.Helper()
	var b bytes.Buffer
	w := tar.NewWriter(&b)
	for i := 0; i < len(members); i += 2 {
		check(t, w.WriteHeader(&tar.Header{Name: members[i], Size: int64(len(members[i+1]))}))
		_, err := w.Write([]byte(members[i+1]))
		check(t, err)
	}
	check(t, w.Close())
	return b.String()
}

func eachLine(change func(line string) string) func(string) string {
	return func(text string) string {
		var b strings.Builder
		for line := range strings.Lines(text) {
			b.WriteString(change(strings.TrimSuffix(line, "\n")) + "\n")
		}
		return b.String()
	}
}

func prefixed(prefix string) func(string) string {
	return eachLine(func(line string) string { return prefix + line })
}

func inJSON(format, end string) func(string) string {
	return eachLine(func(line string) string {
		quoted, _ := json.Marshal(line + end)
		return fmt.Sprintf(format, quoted)
	})
}

func inUTF16(order utf16.Endianness) func(string) string {
	return func(text string) string {
		out, _ := utf16.UTF16(order, utf16.UseBOM).NewEncoder().String(text)
		return out
	}
}

var savedForms = map[string]func(string) string{
	"plain":       func(text string) string { return text },
	"flattened":   strings.NewReplacer("\n", " ").Replace,
	"CRLF":        strings.NewReplacer("\n", "\r\n").Replace,
	"CR":          strings.NewReplacer("\n", "\r").Replace,
	"BOM":         func(text string) string { return "\ufeff" + text },
	"title":       func(text string) string { return "error: out of memory?\n\n```\n" + text + "```\n" },
	"UTF-16LE":    inUTF16(utf16.LittleEndian),
	"UTF-16BE":    inUTF16(utf16.BigEndian),
	"colour":      strings.NewReplacer("INFO", "\x1b[32mINFO\x1b[0m", "error", "\x1b[1;31merror\x1b[m", "space", "\x1b[1mspace\x1b(B").Replace,
	"hard spaces": strings.NewReplacer(" ", "\u00a0").Replace,
	"indented":    prefixed("    "),
	"quoted":      prefixed("> "),
	"journal":     prefixed("Mar 01 10:00:00 agent-7 docker[812]: "),
	"ISO":         prefixed("2026-03-01T10:00:00+00:00 agent-7 docker[812]: "),
	"CI":          prefixed("test\tRun cargo\t2026-03-01T10:00:00.1234567Z "),
	"compose":     prefixed("crater-agent-1  | "),
	"json-file":   inJSON(`{"log":%s,"stream":"stderr","time":"2026-03-01T10:00:00Z"}`, "\n"),
	"JSON":        inJSON(`{"__CURSOR":"s=1","__REALTIME_TIMESTAMP":"1","MESSAGE":%s}`, ""),
	"gzip":        gzipped,
	"zstd":        zstded,
}

func TestWholeLogsHoweverSaved(t *testing.T) {
	const try, run = "try#0a1b2c3d4e5f", "pr-1000"
	inFlight := []string{"delta-3.1.4", "epsilon-0.0.1", "gamma-0.2.0"}
	for name, want := range map[string][]crater.Job{
		"job-passed.log": {{Crate: "quill-1.2.0", Toolchain: try, Experiment: run, Worker: "worker-0-tc1", Attempts: 1, Cause: crater.CauseNone, Blame: crater.BlameNone}},
		"job-killed.log": {{Crate: "big-model-0.3.1-rc.1", Toolchain: try, Experiment: run, Worker: "worker-5-tc1", Attempts: 1, Cause: crater.CauseOutOfMemory, Blame: crater.BlameSandboxLimit}},
		"job-docker-full.log": {{
			Crate: "tiny-2.0.0", Toolchain: try, Experiment: run, Worker: "worker-2-tc1", Attempts: 1,
			Cause: crater.CauseDiskFull, Area: crater.AreaDocker, Blame: crater.BlameHost,
		}},
		"job-workspace-full.log": {{
			Crate: "example/robot", Toolchain: try, Experiment: run, Worker: "worker-1-tc2", Attempts: 2,
			Cause: crater.CauseDiskFull, Area: crater.AreaWorkspace, Blame: crater.BlameHost, GitDependency: "github.com/example/meshes",
		}},
		"agent.log": {
			{Crate: "alpha-1.0.0", Toolchain: "master#aaaa", Experiment: run, Worker: "worker-0-tc1", Attempts: 1, Cause: crater.CauseDiskFull, Area: crater.AreaDocker, Blame: crater.BlameHost},
			{Crate: "example/beta", Toolchain: "try#bbbb", Experiment: run, Worker: "worker-1", Attempts: 2, Cause: crater.CauseUnknown, Blame: crater.BlameUnknown},
			{Candidates: inFlight, Cause: crater.CauseOutOfMemory, Blame: crater.BlameSandboxLimit},
			{Crate: "gamma-0.2.0", Toolchain: "master#aaaa", Experiment: run, Worker: "worker-2", Attempts: 1, Cause: crater.CauseUnknown, Blame: crater.BlameUnknown},
			{Crate: "delta-3.1.4", Worker: "worker-0", Cause: crater.CauseUnknown, Blame: crater.BlameUnknown},
			{Crate: "epsilon-0.0.1", Worker: "worker-1", Cause: crater.CauseUnknown, Blame: crater.BlameUnknown},
			{Crate: "zeta-1.1.0", Worker: "worker-2", Cause: crater.CauseUnknown, Blame: crater.BlameUnknown},
		},
	} {
		for form, save := range savedForms {
			t.Run(name+"/"+form, func(t *testing.T) {
				got, problems := diagnosePaths(t, save(testLog(t, name)), "-")
				if diff := cmp.Diff(want, got, cmpopts.IgnoreFields(crater.Job{}, "Mentions", "Mode", "FailedDependency", "Source", "Evidence", "Path")); diff != "" || problems != nil {
					t.Errorf("problems %v, jobs (-want +got):\n%s", problems, diff)
				}
			})
		}
	}
}

func TestJoinedLogsAreSeparateJobs(t *testing.T) {
	killed := testLog(t, "job-killed.log")
	var got []string
	for _, job := range jobsIn(t, testRules(t), killed+killed+testLog(t, "job-passed.log")+testLog(t, "job-workspace-full.log")) {
		got = append(got, fmt.Sprint(job.RetryName(), " ", job.Cause, " ", job.Attempts))
	}
	want := []string{"big-model out-of-memory 1", "big-model out-of-memory 1", "quill none 1", "example/robot disk-full 2"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestArchiveKeepsOrderAndNames(t *testing.T) {
	var members, want []string
	for i := range 3 * batchLogs {
		text := "fatal: No space left on device\n"
		if i == batchLogs+7 {
			text = strings.Repeat("[INFO] [stderr] filler\n", batchBytes/8) + text
		}
		members = append(members, fmt.Sprintf("error/reg/c%d/1.0.0/try%%23abc.txt", i), text)
		want = append(want, fmt.Sprintf("c%d-1.0.0 try#abc disk-full", i))
	}
	members = append(members, "error/gh/org/re.po/0a1b/beta.txt", gzipped("container ran out of memory"), "beta/gh/org.re.po/log.txt", "")
	want = append(want, "org/re.po beta out-of-memory", "org/re.po beta unknown")
	for _, pack := range []func(string) string{gzipped, zstded} {
		jobs, problems := diagnosePaths(t, pack(tarred(t, members...)), "-")
		var got []string
		for _, job := range jobs {
			got = append(got, fmt.Sprint(job.Crate, " ", job.Toolchain, " ", job.Cause))
		}
		if diff := cmp.Diff(want, got); diff != "" || problems != nil {
			t.Errorf("problems %v, jobs:\n%s", problems, diff)
		}
	}
}

func TestBadInputIsNamedAndTheRestIsRead(t *testing.T) {
	killed := testLog(t, "job-killed.log")
	archive := tarred(t, "first.txt", killed, "second.txt", strings.Repeat("filler\n", 1000))
	var crowd strings.Builder
	for i := range parse.MaxInFlight + 1 {
		crowd.WriteString(workerLine("worker-%d processing crate c%d-1.0.0", i, i))
	}
	for name, c := range map[string]struct {
		text, reason string
		incomplete   bool
		jobs         int
	}{
		"binary":   {"\x7fELF\x02\x01\x01\x00\x00\x00\x00\x00\x00", "binary", false, 0},
		"zip":      {"PK\x03\x04", "packed with zip", true, 0},
		"cut tar":  {archive[:len(archive)-3000], "cut off", true, 2},
		"cut gzip": {gzipped(killed)[:len(gzipped(killed))-4], "cut off", true, 1},
		"nested":   {gzipped(gzipped(gzipped(gzipped(gzipped(killed))))), "layers deep", true, 0},
		"long":     {strings.Repeat("x", 17<<20) + "\n" + killed, "16 MiB", false, 1},
		"crowd":    {crowd.String(), "in flight", false, parse.MaxInFlight + 1},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			check(t, os.WriteFile(filepath.Join(dir, "bad"), []byte(c.text), 0o600))
			check(t, os.WriteFile(filepath.Join(dir, "good"), []byte(killed), 0o600))
			check(t, os.Symlink(dir, filepath.Join(dir, "loop")))
			jobs, problems := diagnosePaths(t, "", dir)
			if len(problems) == 0 || !strings.Contains(problems[0].Source, "bad") ||
				!strings.Contains(problems[0].Reason, c.reason) || problems[0].Incomplete != c.incomplete {
				t.Errorf("problems: %+v", problems)
			}
			if len(jobs) != c.jobs+1 || jobs[c.jobs].Cause != crater.CauseOutOfMemory {
				t.Errorf("got %d jobs, want %d and the good log last", len(jobs), c.jobs+1)
			}
		})
	}
}

func TestFlattenedFiveMegabytes(t *testing.T) {
	head, tail, _ := strings.Cut(testLog(t, "job-killed.log"), "[INFO] [stderr] error")
	text := head + strings.Repeat("[INFO] [stdout] warning: unused import\n", 140_000) + "[INFO] [stderr] error" + tail
	jobs, problems := diagnosePaths(t, savedForms["flattened"](text), "-")
	if len(jobs) != 1 || jobs[0].Cause != crater.CauseOutOfMemory || problems != nil {
		t.Errorf("jobs %+v, problems %v", jobs, problems)
	}
}

func TestDiagnoseStopsWhenEmitFails(t *testing.T) {
	var members []string
	for range 20 * batchLogs {
		members = append(members, "log.txt", "text")
	}
	closed, calls := errors.New("closed"), 0
	opts := DiagnoseOptions{Paths: []string{"-"}, Stdin: strings.NewReader(tarred(t, members...))}
	err := Diagnose(t.Context(), opts, func(crater.Job) error {
		calls++
		return closed
	})
	if !errors.Is(err, closed) || calls != 1 {
		t.Errorf("got %v after %d calls", err, calls)
	}
}

func FuzzDiagnose(f *testing.F) {
	for _, fragment := range fragments(f) {
		f.Add(string(fragment.Data))
	}
	for _, save := range savedForms {
		f.Add(save(testLog(f, "job-workspace-full.log")))
	}
	f.Add(testLog(f, "agent.log"))
	f.Add("[INFO] checking a\x1b]0;x\a\u009b\u202e against \xff for \x00\nerror: \r\bNo space left on device")
	rules := testRules(f)
	f.Fuzz(func(t *testing.T, text string) {
		jobs := jobsIn(t, rules, text)
		if len(jobs) == 0 {
			t.Fatal("no job")
		}
		for _, job := range jobs {
			shown := fmt.Sprint(job)
			if !utf8.ValidString(shown) || strings.ContainsFunc(shown, func(r rune) bool { return !unicode.IsPrint(r) }) {
				t.Fatalf("not safe to print: %q", shown)
			}
			if (job.Cause == crater.CauseDiskFull) != (job.Area == crater.AreaWorkspace || job.Area == crater.AreaDocker || job.Area == crater.AreaUnknown) {
				t.Fatalf("cause %s has area %q", job.Cause, job.Area)
			}
		}
	})
}
