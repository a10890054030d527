package judge

import (
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

var firstReading = time.Unix(1e9, 0)

// diskAt has one reading a second, in percent. A negative one failed.
func diskAt(resource incident.Resource, used ...int) DiskHistory {
	d := DiskHistory{Resource: resource, High: 0.75}
	for i, u := range used {
		r := probes.Reading[probes.Disk]{At: firstReading.Add(time.Duration(i) * time.Second), State: probes.StateHung}
		if u >= 0 {
			r.State, r.Value = probes.StateOK, probes.Disk{TotalBytes: 100 << 30, FreeBytes: uint64(100-u) << 30}
		}
		d.History = append(d.History, r)
	}
	return d
}

func TestFull(t *testing.T) {
	const ws = incident.WorkspaceDisk
	noInodes, noWrite := diskAt(ws, 10), diskAt(ws, 10)
	noInodes.History[0].Value.TotalInodes = 1000
	noWrite.WriteFailed = "disk quota exceeded"
	keptForRoot := func(bytes uint64) []DiskHistory {
		d := diskAt(ws, 100)
		d.History[0].Value.RootBytes = bytes
		return []DiskHistory{d}
	}
	for name, c := range map[string]struct {
		disks []DiskHistory
		age   time.Duration // of the finding, before the first reading
		want  incident.Verdict
	}{
		"full now":                   {[]DiskHistory{diskAt(ws, 90, 100)}, 0, incident.Confirmed},
		"full a moment ago":          {[]DiskHistory{diskAt(ws, 52, 100, 52)}, 0, incident.Confirmed},
		"full between two readings":  {[]DiskHistory{diskAt(ws, 52, 80, 52)}, 0, incident.Confirmed},
		"out of inodes":              {[]DiskHistory{noInodes}, 0, incident.Confirmed},
		"a trial write failed":       {[]DiskHistory{noWrite}, 0, incident.Confirmed},
		"one of two disks":           {[]DiskHistory{diskAt(incident.DockerDisk, 10), diskAt(ws, 100)}, 0, incident.Confirmed},
		"full for root too":          {keptForRoot(1 << 20), 0, incident.Confirmed},
		"root can still write":       {keptForRoot(6 << 30), 0, incident.Unconfirmed},
		"over the mark":              {[]DiskHistory{diskAt(ws, 80, 80)}, 0, incident.Unconfirmed},
		"a swing":                    {[]DiskHistory{diskAt(ws, 30, 45, 30)}, 0, incident.Unconfirmed},
		"a blind period":             {[]DiskHistory{diskAt(ws, 30, -1, 30)}, 0, incident.Unconfirmed},
		"never read":                 {[]DiskHistory{diskAt(ws, -1)}, 0, incident.Unconfirmed},
		"not watched":                {nil, 0, incident.Unconfirmed},
		"while the daemon was down":  {[]DiskHistory{diskAt(ws, 30, 30)}, time.Hour, incident.Unconfirmed},
		"healthy":                    {[]DiskHistory{diskAt(ws, 30, 31, 30)}, 0, incident.Refuted},
		"one healthy, one uncertain": {[]DiskHistory{diskAt(incident.DockerDisk, 10), diskAt(ws, 80)}, 0, incident.Unconfirmed},
	} {
		r := ruleOnDisk(crater.Finding{At: firstReading.Add(-c.age)}, c.disks)
		if r.Verdict != c.want || r.Reason == "" || (r.Resource == ws) != (c.want == incident.Confirmed) {
			t.Errorf("%s: %s on %s (%s), want %s", name, r.Verdict, r.Resource, r.Reason, c.want)
		}
		if (r.Blame == crater.BlameHost) == (c.want == incident.Refuted) {
			t.Errorf("%s: blame %s", name, r.Blame)
		}
	}
}

func TestEngine(t *testing.T) {
	for state, want := range map[probes.State]incident.Verdict{
		probes.StateOK: incident.Unconfirmed, probes.StateDenied: incident.Unconfirmed,
		probes.StateDown: incident.Confirmed, probes.StateHung: incident.Confirmed,
	} {
		readings := []incident.Reading{{Resource: incident.Containerd, State: state}, {Resource: incident.DockerEngine, State: probes.StateOK}}
		if r := ruleOnEngine(readings); r.Verdict != want || (r.Resource == incident.Containerd) != (want == incident.Confirmed) {
			t.Errorf("containerd was %s: %s on %s", state, r.Verdict, r.Resource)
		}
	}
}
