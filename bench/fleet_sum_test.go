//go:build bench

package bench

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/internal/tally"
)

const (
	// jobsAnHour is one host's, with eight workers and a minute for each job.
	jobsAnHour = 480
	// failedShare is about what crater loses today.
	failedShare = 0.07
)

// hourOf returns the tally of one busy hour, with at most named crates for each measure.
func hourOf(dice *rand.Rand, id string, named int) tally.Period {
	p := tally.Period{ID: id, From: time.Now(), To: time.Now(), Experiment: "pr-1000", Tally: tally.Tally{Seconds: 3600, Workers: 8, MemoryBytes: 32 << 30}}
	p.JobsRun, p.WorkerSeconds = jobsAnHour, 8*3600
	p.Removed = []incident.Total{{Kind: incident.Target, Count: 3, Bytes: dice.Uint64N(1 << 36)}, {Kind: incident.GitCheckout, Count: 90, Bytes: dice.Uint64N(1 << 33)}}
	size := func(median float64) uint64 { return uint64(median * math.Exp(1.5*dice.NormFloat64())) }
	var jobs []tally.Footprint
	for range jobsAnHour {
		job := tally.Footprint{Crate: fmt.Sprintf("crate-%x-1.0.0", dice.Uint32()), TargetBytes: size(200e6), LayerBytes: size(1e6), MemoryBytes: size(100e6)}
		p.Footprints.Count(job)
		jobs = append(jobs, job)
	}
	p.Footprints.Name(named, jobs...)
	for _, disk := range []incident.Resource{incident.WorkspaceDisk, incident.DockerDisk} {
		p.Disks = append(p.Disks, tally.Peak{Disk: disk, Holds: []incident.Resource{disk}, At: time.Now(), UsedPercent: 75, SizeBytes: 1 << 38, JobRoomBytes: 1 << 37, HeldBy: []tally.Holder{
			{What: "the target of worker-1-tc1", Bytes: size(1e10)}, {What: "the target of worker-2-tc1", Bytes: size(1e10)}, {What: jobs[0].Crate, Bytes: size(1e9)},
		}})
	}
	return p
}

// fillFolder writes what fifty hosts send as they run so many jobs: each hour its tally and five
// heartbeats, and the failed jobs. It returns the bytes for each host and hour, without those jobs.
func fillFolder(b *testing.B, dir string, jobs int) float64 {
	job, others := daemonsFile(b)
	last := others[len(others)-1]
	write := func(host, name, text string) int {
		var body bytes.Buffer
		packer := gzip.NewWriter(&body)
		_, err := packer.Write([]byte(strings.ReplaceAll(text, "HOST", host)))
		path := fmt.Sprintf("%s/date=2026-01-01/host=%s/%s.jsonl.gz", dir, host, name)
		rigtest.Check(b, errors.Join(err, packer.Close(), os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, body.Bytes(), 0o644)))
		return body.Len()
	}
	hours, size, dice := jobs/jobsAnHour, 0, rand.New(rand.NewPCG(1, 1))
	for hour := range hours {
		host, period := fmt.Sprint("crater-", hour%fleetHosts), hourOf(dice, fmt.Sprint(hour), 12)
		line := func() string {
			text, _ := json.Marshal(period) // plain data
			return strings.Replace(last, `"type":"daemon"`, `"type":"tally"`, 1)[:strings.Index(last, `"daemon":{`)-1] + `"tally":` + string(text) + "}\n" + last
		}
		size += write(host, fmt.Sprintf("%09d-vm-a", hour), line())
		period.Footprints.Name(3)
		for beat := range 5 {
			size += write(host, fmt.Sprintf("%09d-vm-%d-alive", hour, beat), line())
		}
	}
	for first := 0; first < int(failedShare*float64(jobs)); first += jobsPerFile {
		write(fmt.Sprint("crater-", first/jobsPerFile%fleetHosts), fmt.Sprintf("%09d-vm-failed", first), failedJobs(job, first, first+jobsPerFile)+strings.Join(others, ""))
	}
	return float64(size) / float64(hours)
}

// BenchmarkFleetSum sums a run from a folder. The peer only unpacks the files that are read.
func BenchmarkFleetSum(b *testing.B) {
	for _, jobs := range []int{1_400_000, 14_000_000} {
		b.Run(fmt.Sprint(jobs), func(b *testing.B) {
			dir := b.TempDir()
			size := fillFolder(b, dir, jobs)
			for b.Loop() {
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(size/1000, "kB/host-hour")
				out, err := exec.CommandContext(b.Context(), sidecarOn(b)[0], "fleet", "--from", dir, "--summary", "--json", "--config", os.DevNull).Output()
				if want := fmt.Sprintf(`"jobs":%d,`, jobs/jobsAnHour*jobsAnHour); err != nil || !strings.Contains(string(out), want) {
					b.Fatalf("%v: %.200s lacks %s", err, out, want)
				}
				for _, command := range []string{"fleet", "footprints"} {
					cost := measureLogs(b, sidecarOn(b, command, "--from", dir)...)
					b.ReportMetric(cost.wall.Seconds(), command+"-s")
					b.ReportMetric(cost.peakMiB, command+"-MiB")
				}
				b.ReportMetric(measureLogs(b, "sh", "-c", `find "$0" -name '*.gz' ! -name '*-alive.*' -exec gzip -dc {} + | wc -l`, dir).wall.Seconds(), "gzip-s")
			}
		})
	}
}
