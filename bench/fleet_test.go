//go:build bench

package bench

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

const (
	fleetHosts = 50
	// jobsPerFile is what a host that fails four jobs a second writes.
	jobsPerFile = 60
)

// daemonsFile returns the lines that a real daemon sends for one job, whose crate is "CRATE".
func daemonsFile(b *testing.B) (job string, others []string) {
	b.Helper()
	dir := b.TempDir()
	log := filepath.Join(dir, "agent.log")
	rigtest.Check(b, os.WriteFile(log, nil, 0o600))
	daemon := rigtest.Daemon(b, rig.SidecarOptions{Config: `host = "HOST"`, Logs: []string{log}, Args: []string{"--archive", "file://" + dir}})
	rigtest.Check(b, os.WriteFile(log, []byte(`[INFO] checking CRATE-1.0.0 against try#9053a8ad740a9e131b53ea98acecf68cf79134fe for pr-1000
[INFO] extracting crate into /workspace/builds/worker-0-tc2/source
[INFO] [stderr] Error response from daemon: write /var/lib/containerd/io.containerd.metadata.v1.bolt/meta.db: no space left on device
`), 0o600))
	time.Sleep(3 * time.Second)
	rigtest.Check(b, daemon.Stop())
	files, _ := filepath.Glob(dir + "/*/*/*.gz")
	text, err := exec.CommandContext(b.Context(), "gzip", append([]string{"-dc"}, files...)...).Output()
	rigtest.Check(b, err)
	for line := range strings.Lines(string(text)) {
		if strings.Contains(line, `"type":"job"`) {
			job = line
		} else if !strings.Contains(line, `"type":"tally"`) {
			others = append(others, line)
		}
	}
	return job, others
}

// failedJobs returns job's line for each number in a range, with a crate and an ID of its own.
func failedJobs(job string, from, to int) string {
	var text strings.Builder
	for n := from; n < to; n++ {
		text.WriteString(strings.ReplaceAll(strings.ReplaceAll(job, "CRATE", fmt.Sprint("crate", n)), `"id":"`, fmt.Sprint(`"id":"`, n)))
	}
	return text.String()
}

// fillBucket gives each host its share of jobs, in files that also repeat the incident.
func fillBucket(b *testing.B, bucket *rig.Bucket, prefix string, jobs int) {
	b.Helper()
	job, others := daemonsFile(b)
	var puts errgroup.Group
	puts.SetLimit(8)
	for first := 0; first < jobs; first += jobsPerFile {
		puts.Go(func() error {
			host := fmt.Sprint("crater-", first/jobsPerFile%fleetHosts)
			text := failedJobs(job, first, min(first+jobsPerFile, jobs))
			var body bytes.Buffer
			packer := gzip.NewWriter(&body)
			_, err := packer.Write([]byte(strings.ReplaceAll(text+strings.Join(others, ""), "HOST", host)))
			return errors.Join(err, packer.Close(), bucket.Put(b.Context(), fmt.Sprintf("%s/date=2026-01-01/host=%s/%09d.jsonl.gz", prefix, host, first), body.String()))
		})
	}
	rigtest.Check(b, puts.Wait())
}

// BenchmarkFleet reads a fleet's archive from an S3 server that shares the machine's cores.
func BenchmarkFleet(b *testing.B) {
	bucket := rigtest.Bucket(b)
	b.Setenv("AWS_ENDPOINT_URL", bucket.Endpoint)
	b.Setenv("AWS_ACCESS_KEY_ID", string(rig.MayRead))
	b.Setenv("AWS_SECRET_ACCESS_KEY", rig.BucketSecret)
	for _, jobs := range []int{100_000, 1_000_000} {
		b.Run(fmt.Sprint(jobs), func(b *testing.B) {
			prefix := fmt.Sprint("jobs", jobs)
			fillBucket(b, bucket, prefix, jobs)
			for b.Loop() {
				b.ReportMetric(0, "ns/op")
				for _, command := range []string{"retry-list", "fleet", "incidents"} {
					args := []string{command, "--json", "--from", "s3://" + rig.BucketName + "/" + prefix}
					if command == "retry-list" {
						args = append(args, "--also", "disk-full")
					}
					cost := measureLogs(b, sidecarOn(b, args...)...)
					if want := map[bool]int{true: jobs, false: fleetHosts}[command == "retry-list"]; cost.lines != want {
						b.Fatalf("%s printed %d lines, not %d", command, cost.lines, want)
					}
					b.ReportMetric(cost.wall.Seconds(), command+"-s")
					b.ReportMetric(cost.peakMiB, command+"-MiB")
				}
			}
		})
	}
}
