package drill

import (
	"fmt"
	"slices"
	"strings"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
)

// party is who can be blamed for a job.
type party string

const (
	blameHost    party = "host"
	blameLimit   party = "sandbox-limit"
	blameCrate   party = "crate"
	blameNobody  party = "none"
	blameUnknown party = "unknown"
)

// Diagnosis scores the daemon's incidents against the truth.
type Diagnosis struct {
	// Right counts failed jobs that an incident blames on the party at fault.
	Right int `json:"right"`
	// Own counts crates' own failures, which are rightly in no incident.
	Own int `json:"own"`
	// Unnamed counts those that are only among the candidates of a rightly
	// blamed failure, since the stream does not say whose a line is.
	Unnamed int `json:"unnamed"`
	// Missed counts failures by the host or the memory limit that it blamed on nobody.
	Missed int `json:"missed"`
	// Wrong counts jobs blamed on another party, those that passed included, and
	// failures whose candidates all have another.
	Wrong int `json:"wrong"`
	// Mistakes describes each job that was wrong.
	Mistakes []string `json:"mistakes,omitempty"`
}

func (d *Diagnosis) merge(other Diagnosis, label string) {
	d.Right += other.Right
	d.Own += other.Own
	d.Unnamed += other.Unnamed
	d.Missed += other.Missed
	d.Wrong += other.Wrong
	for _, m := range other.Mistakes {
		d.Mistakes = append(d.Mistakes, label+m)
	}
}

// atFault is the party to blame for j.
func (j job) atFault() party {
	switch {
	case j.outcome != good:
		return blameHost
	case j.flaw == rig.MemoryHog:
		return blameLimit
	case j.flaw != rig.NoFlaw:
		return blameCrate
	}
	return blameNobody
}

// names reports whether the daemon's record is of j. A record with no
// toolchain is of both of its crate's jobs.
func (j job) names(record rig.IncidentJob) bool {
	crate := j.Crate.String()
	return (record.Crate == crate || strings.HasPrefix(record.Crate, crate+"/")) && strings.HasSuffix(j.Toolchain, record.Toolchain)
}

// accusations returns the records that blame somebody.
func accusations(incidents []rig.Incident) (records []rig.IncidentJob) {
	for _, incident := range incidents {
		for _, record := range incident.Jobs {
			if blame := party(record.Blame); blame != blameUnknown && blame != blameNobody {
				records = append(records, record)
			}
		}
	}
	return records
}

// blamed is the party that the records blame for j, or empty. Of several, a
// wrong one counts.
func blamed(j job, records []rig.IncidentJob) (said party) {
	for _, record := range records {
		if j.names(record) {
			if said = party(record.Blame); said != j.atFault() {
				break
			}
		}
	}
	return said
}

// suspects reports whether j is among the candidates of a record that names no job.
func suspects(record rig.IncidentJob, j job) bool {
	return record.Crate == "" && slices.Contains(record.Candidates, j.Crate.String())
}

func score(jobs []job, incidents []rig.Incident) *Diagnosis {
	var d Diagnosis
	records := accusations(incidents)
	for _, record := range records {
		// One that names a job is scored with that job.
		if !slices.ContainsFunc(jobs, func(j job) bool {
			return j.names(record) || record.Crate == "" && (len(record.Candidates) == 0 || suspects(record, j)) && j.atFault() == party(record.Blame)
		}) {
			d.Wrong++
			d.Mistakes = append(d.Mistakes, fmt.Sprintf("%s%v: blamed on %s, which is true of no such job", record.Crate, record.Candidates, record.Blame))
		}
	}
	for _, j := range jobs {
		truth, said := j.atFault(), blamed(j, records)
		switch {
		case truth == blameNobody && said == "":
		case said == truth:
			d.Right++
		case truth == blameCrate && said == "":
			d.Own++
		case said == "" && slices.ContainsFunc(records, func(r rig.IncidentJob) bool { return suspects(r, j) && party(r.Blame) == truth }):
			d.Unnamed++
		case said == "":
			d.Missed++
		default:
			d.Wrong++
			d.Mistakes = append(d.Mistakes, fmt.Sprintf("%s on %s: truth %s, blamed on %s", j.Crate, j.Worker, truth, said))
		}
	}
	return &d
}
