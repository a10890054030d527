//go:build bench

package bench

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

// logPhrases is what an operator would grep for.
var logPhrases = []string{
	"No space left on device", "no space left on device", "Disk quota exceeded", "Out of diskspace", "database or disk is full",
	"unable to write file", "signal 7", "SIGKILL", "memory allocation of", "Cannot allocate memory", "container ran out of memory",
	"Error response from daemon", "Cannot connect to the Docker daemon", "spurious network error", "no output for",
	"command timed out", "truncating it", "internal compiler error", "could not compile", "test result: FAILED",
}

// logCost is what one run of a program took.
type logCost struct {
	cpu, wall time.Duration
	peakMiB   float64
	lines     int
}

type lineCounter struct{ lines int }

func (c *lineCounter) Write(p []byte) (int, error) {
	c.lines += bytes.Count(p, []byte("\n"))
	return len(p), nil
}

// measureLogs runs a program to its end. It goes through GNU time, because a
// child that Go starts inherits this process's peak memory.
func measureLogs(b *testing.B, args ...string) logCost {
	b.Helper()
	rigtest.Need(b, "time")
	peakFile := filepath.Join(b.TempDir(), "peak")
	var out lineCounter
	var complaints bytes.Buffer
	cmd := exec.CommandContext(b.Context(), "time", append([]string{"-f", "%M", "-o", peakFile}, args...)...)
	cmd.Stdout, cmd.Stderr = &out, &complaints
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	began := time.Now()
	if err := cmd.Run(); err != nil {
		b.Fatalf("%v: %v\n%.2000s", args, err, &complaints)
	}
	cost := logCost{cpu: cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime(), wall: time.Since(began), lines: out.lines}
	peak, err := os.ReadFile(peakFile)
	rigtest.Check(b, err)
	_, err = fmt.Sscan(string(peak), &cost.peakMiB)
	rigtest.Check(b, err)
	cost.peakMiB /= 1024
	return cost
}

// sidecarOn returns a call of the binary that ignores the host's configuration.
func sidecarOn(b *testing.B, args ...string) []string {
	b.Helper()
	binary, err := rig.BuildSidecar()
	rigtest.Check(b, err)
	config := filepath.Join(b.TempDir(), "empty.toml")
	rigtest.Check(b, os.WriteFile(config, nil, 0o600))
	return append([]string{binary, "--config", config}, args...)
}

// BenchmarkDiagnose compares the CPU time of diagnose, grep and mtail over the
// same 200 MB of job logs, each on one core.
func BenchmarkDiagnose(b *testing.B) {
	rigtest.Need(b, "grep", "mtail")
	dir := b.TempDir()
	var corpus bytes.Buffer
	jobs := 0
	for ; corpus.Len() < 200e6; jobs++ {
		writeJobLog(&corpus, jobs, 1+jobs%2, 300)
	}
	var program strings.Builder
	program.WriteString("counter failures\n")
	for _, phrase := range logPhrases {
		fmt.Fprintf(&program, "/%s/ {\n  failures++\n}\n", phrase)
	}
	log, phrases, mtail := filepath.Join(dir, "jobs.log"), filepath.Join(dir, "phrases"), filepath.Join(dir, "failures.mtail")
	for path, text := range map[string][]byte{log: corpus.Bytes(), phrases: []byte(strings.Join(logPhrases, "\n")), mtail: []byte(program.String())} {
		rigtest.Check(b, os.WriteFile(path, text, 0o600))
	}
	diagnose := sidecarOn(b, "diagnose", "--json", log)
	b.Setenv("GOMAXPROCS", "1")
	b.Setenv("LC_ALL", "C")
	best := func(args ...string) logCost {
		least := measureLogs(b, args...)
		for range 4 {
			if cost := measureLogs(b, args...); cost.cpu < least.cpu {
				least = cost
			}
		}
		return least
	}
	for b.Loop() {
		ours, grep := best(diagnose...), best("grep", "-cF", "-f", phrases, log)
		slow := measureLogs(b, "mtail", "--one_shot", "--progs", mtail, "--logs", log, "--logtostderr", "--address", "127.0.0.1", "--port", "0")
		if ours.lines != jobs {
			b.Fatalf("diagnose found %d jobs of %d", ours.lines, jobs)
		}
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(ours.cpu.Seconds(), "diagnose-cpu-s")
		b.ReportMetric(grep.cpu.Seconds(), "grep-cpu-s")
		b.ReportMetric(slow.cpu.Seconds(), "mtail-cpu-s")
		b.ReportMetric(ours.cpu.Seconds()/grep.cpu.Seconds(), "diagnose/grep")
		b.ReportMetric(slow.cpu.Seconds()/ours.cpu.Seconds(), "mtail/diagnose")
	}
}

// BenchmarkArchive reads report archives of two sizes on all cores.
func BenchmarkArchive(b *testing.B) {
	for _, logs := range []int{100_000, 1_000_000} {
		b.Run(fmt.Sprint(logs), func(b *testing.B) {
			archive := filepath.Join(b.TempDir(), "all.tar.zst")
			size, err := writeReportArchive(archive, logs, oneLogEach)
			rigtest.Check(b, err)
			diagnose, retry := sidecarOn(b, "diagnose", "--json", archive), sidecarOn(b, "retry-list", archive)
			for b.Loop() {
				read, listed := measureLogs(b, diagnose...), measureLogs(b, retry...)
				if read.lines != logs {
					b.Fatalf("diagnose found %d jobs of %d", read.lines, logs)
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(float64(size)/1e6, "text-MB")
				b.ReportMetric(read.cpu.Seconds(), "cpu-s")
				b.ReportMetric(read.wall.Seconds(), "wall-s")
				b.ReportMetric(read.peakMiB, "peak-MiB")
				b.ReportMetric(listed.peakMiB, "retry-list-MiB")
				b.ReportMetric(float64(listed.lines), "retry-list-crates")
			}
		})
	}
}

// writeResults writes the results.json of twoLogsEach.
func writeResults(path string, crates int) error {
	const crate = `{"name":"%[1]s-1.0.0","url":"https://example.org/crates/%[1]s/1.0.0","krate":{"Registry":{"name":"%[1]s","version":"1.0.0"}},"res":"%[2]s",` +
		`"runs":[{"res":"test-pass","log":"1.90.0/reg/%[1]s-1.0.0"},{"res":"build-fail:compiler-error(E0308)","log":"beta/reg/%[1]s-1.0.0"}]}`
	all := make([]string, crates)
	for n := range all {
		name, _ := twoLogsEach(2 * n)
		comparison, _, _ := strings.Cut(name, "/")
		all[n] = fmt.Sprintf(crate, fmt.Sprint("crate", n), comparison)
	}
	return os.WriteFile(path, []byte(`{"crates":[`+strings.Join(all, ",")+"]}"), 0o600)
}

// BenchmarkTriage compares triage of a whole run's report with diagnose on its archive.
func BenchmarkTriage(b *testing.B) {
	const logs = 1_400_000
	report := b.TempDir()
	archive := filepath.Join(report, "logs-archives", "all.tar.zst")
	rigtest.Check(b, os.Mkdir(filepath.Dir(archive), 0o755))
	_, err := writeReportArchive(archive, logs, twoLogsEach)
	rigtest.Check(b, errors.Join(err, writeResults(filepath.Join(report, "results.json"), logs/2)))
	diagnose, triage := sidecarOn(b, "diagnose", "--json", archive), sidecarOn(b, "triage", "--json", "--url", "https://reports.example.org/pr-1000", report)
	for b.Loop() {
		read, judged := measureLogs(b, diagnose...), measureLogs(b, triage...)
		if judged.lines != logs/2 {
			b.Fatalf("triage judged %d crates of %d", judged.lines, logs/2)
		}
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(read.wall.Seconds(), "diagnose-wall-s")
		b.ReportMetric(judged.wall.Seconds(), "triage-wall-s")
		b.ReportMetric(judged.wall.Seconds()/read.wall.Seconds(), "triage/diagnose")
		b.ReportMetric(judged.cpu.Seconds()/read.cpu.Seconds(), "triage/diagnose-cpu")
		b.ReportMetric(judged.peakMiB, "triage-peak-MiB")
		b.ReportMetric(measureLogs(b, sidecarOn(b, "triage", "--markdown", "--url", "https://reports.example.org/pr-1000", report)...).peakMiB, "markdown-peak-MiB")
	}
}
