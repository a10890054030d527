package drill

import (
	"fmt"
	"slices"
	"strings"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
)

// The parties that the daemon can blame.
const (
	blameHost    = "host"
	blameLimit   = "sandbox-limit"
	blameCrate   = "crate"
	blameNobody  = "none"
	blameUnknown = "unknown"
)

// Diagnosis scores the daemon's incidents against the truth.
type Diagnosis struct {
	// Right counts failed jobs blamed on the party at fault. A crate's own
	// failure is rightly in no incident.
	Right int `json:"right"`
	// Unnamed counts those that are only among the candidates of a rightly
	// blamed failure, since the stream does not say whose a line is.
	Unnamed int `json:"unnamed"`
	// Missed counts failures by the host or the memory limit that it blamed on nobody.
	Missed int `json:"missed"`
	// Wrong counts jobs blamed on another party, those that passed included.
	Wrong int `json:"wrong"`
	// Mistakes describes each job that was missed or wrong.
	Mistakes []string `json:"mistakes,omitempty"`
}

func (d *Diagnosis) merge(other Diagnosis, label string) {
	d.Right += other.Right
	d.Unnamed += other.Unnamed
	d.Missed += other.Missed
	d.Wrong += other.Wrong
	for _, m := range other.Mistakes {
		d.Mistakes = append(d.Mistakes, label+m)
	}
}

// atFault is the party to blame for j.
func (j job) atFault() string {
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

// blamed is the party that the incidents blame for j, or empty. Of several, a
// wrong one counts.
func blamed(j job, incidents []rig.Incident) string {
	verdict := ""
	for _, incident := range incidents {
		for _, record := range incident.Jobs {
			// The host may well have failed an attempt that a later one made good.
			retried := j.Attempts > 1 && record.Blame == blameHost && j.atFault() != blameHost
			if !j.names(record) || retried || record.Blame == blameUnknown || record.Blame == blameNobody {
				continue
			}
			if verdict = record.Blame; verdict != j.atFault() {
				return verdict
			}
		}
	}
	return verdict
}

func suspected(j job, incidents []rig.Incident) bool {
	return slices.ContainsFunc(incidents, func(incident rig.Incident) bool {
		return slices.ContainsFunc(incident.Jobs, func(record rig.IncidentJob) bool {
			return record.Crate == "" && record.Blame == j.atFault() && slices.Contains(record.Candidates, j.Crate.String())
		})
	})
}

func score(jobs []job, incidents []rig.Incident) *Diagnosis {
	var d Diagnosis
	for _, j := range jobs {
		truth, said := j.atFault(), blamed(j, incidents)
		switch {
		case truth == blameNobody && said == "":
		case said == truth, truth == blameCrate && said == "":
			d.Right++
		case said == "" && suspected(j, incidents):
			d.Unnamed++
		case said == "":
			d.Missed++
			d.Mistakes = append(d.Mistakes, fmt.Sprintf("%s on %s: truth %s, in no incident", j.Crate, j.Worker, truth))
		default:
			d.Wrong++
			d.Mistakes = append(d.Mistakes, fmt.Sprintf("%s on %s: truth %s, blamed on %s", j.Crate, j.Worker, truth, said))
		}
	}
	return &d
}
