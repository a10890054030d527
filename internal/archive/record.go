// Package archive takes a host's records to a bucket or a folder, and reads a fleet's back.
// docs/reference.md has the format, which is a promise to users.
package archive

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"math"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/plaintext"
	"github.com/crater-sidecar/crater-sidecar/internal/tally"
)

// formatVersion rises only for a change that older readers would misread. Fields are added freely.
const formatVersion = 1

// recordType names the one field of a record that is set.
type recordType string

const (
	ofIncident recordType = "incident"
	ofJob      recordType = "job"
	ofFence    recordType = "fence"
	ofTally    recordType = "tally"
	ofDaemon   recordType = "daemon"
)

// record is one line of a file. Of those about one thing, the latest stands.
type record struct {
	Version int        `json:"version"`
	Type    recordType `json:"type"`
	At      time.Time  `json:"at"`
	Host    string     `json:"host"`
	// Instance tells apart the VMs that have had one name. A prune by hand has none.
	Instance   string `json:"instance,omitempty"`
	Experiment string `json:"experiment,omitempty"`

	Incident *incident.Incident `json:"incident,omitempty"`
	Job      *incident.Job      `json:"job,omitempty"`
	Fence    *fence             `json:"fence,omitempty"`
	Tally    *tally.Period      `json:"tally,omitempty"`
	Daemon   *daemon            `json:"daemon,omitempty"`
}

type fence struct {
	incident.Fence
	Incident string `json:"incident"`
}

// daemon ends each file that a daemon writes.
type daemon struct {
	// Stopping is set from the moment of a stop. Stopped reports that the daemon has ended,
	// with all of its log read and all of its records sent.
	Stopping bool `json:"stopping,omitempty"`
	Stopped  bool `json:"stopped"`
	// Unread reports lines of the log that are not yet records, and Unsent records that are not yet here.
	Unread  bool   `json:"unread,omitempty"`
	Unsent  bool   `json:"unsent,omitempty"`
	Version string `json:"version"`
	DryRun  bool   `json:"dry_run"`
	// Dropped counts the records that this instance has lost.
	Dropped int `json:"dropped"`
	// Machine tells a new VM with an old name from a new ledger on the same VM.
	Machine string `json:"machine,omitempty"`
}

// machineID is a hash, since systemd asks that its own ID stay on the host.
func machineID() string {
	for _, file := range []string{"/etc/machine-id", "/proc/sys/kernel/random/boot_id"} {
		if id, _ := os.ReadFile(file); len(id) >= 32 {
			return fmt.Sprintf("%.8x", sha256.Sum256(append(id, "crater-sidecar"...)))
		}
	}
	return ""
}

func jobRecord(job incident.Job) record {
	return record{Type: ofJob, Experiment: job.Experiment, Job: &job}
}

// tallyRecord rounds times to a hundredth of a second, whose digits would otherwise be much of the file.
func tallyRecord(p tally.Period) record {
	p.From, p.To = p.From.Truncate(time.Second), p.To.Truncate(time.Second)
	for _, seconds := range []*float64{&p.Seconds, &p.WorkerSeconds, &p.HeldSeconds, &p.TrialSeconds, &p.Waits.Hold, &p.Waits.Pause, &p.Waits.Suspension, &p.Waits.Purge} {
		*seconds = math.Round(100**seconds) / 100
	}
	return record{Type: ofTally, Experiment: p.Experiment, Tally: &p}
}

// incidentRecords returns an incident's record, and then that of its fence if it has one.
func incidentRecords(in incident.Incident) []record {
	in.Jobs, in.Actions = []incident.Job{}, []incident.Action{}
	records := []record{{Type: ofIncident, Experiment: in.Experiment, Incident: &in}}
	if in.Fence.Stage != "" {
		records = append(records, record{Type: ofFence, Experiment: in.Experiment, Fence: &fence{in.Fence, in.ID}})
	}
	return records
}

func (r record) encode() ([]byte, error) {
	r.Version = formatVersion
	line, err := json.Marshal(r)
	return []byte(plaintext.HideSecrets(string(line))), err
}

const (
	suffix = ".jsonl.gz"
	// heartbeatSuffix marks a file with nothing new, of which a reader needs only the latest.
	heartbeatSuffix = "-alive" + suffix
	dateKey         = "date="
	hostKey         = "host="
)

// fileName is new each time, so that no file is ever replaced.
func fileName(now time.Time, host, instance, suffix string) string {
	now = now.UTC()
	return dateKey + now.Format(time.DateOnly) + "/" + hostKey + url.PathEscape(host) + "/" +
		now.Format("20060102T150405Z-") + instance + "-" + newID() + suffix
}

func newID() string { return strings.ToLower(rand.Text()[:8]) }

// partition returns what a file's name has after a key such as "date=".
func partition(name, key string) string {
	for part := range strings.SplitSeq(name, "/") {
		if value, ok := strings.CutPrefix(part, key); ok {
			return value
		}
	}
	return ""
}

// instanceOf reads a name that fileName made.
func instanceOf(name string) string {
	_, rest, _ := strings.Cut(name[strings.LastIndexByte(name, '/')+1:], "-")
	instance, _, _ := strings.Cut(rest, "-")
	return instance
}
