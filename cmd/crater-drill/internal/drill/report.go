package drill

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"math"

	"github.com/dustin/go-humanize"

	"github.com/crater-sidecar/crater-sidecar/cmd/crater-drill/internal/markdown"
)

// Row sums the runs of one policy in one scenario.
type Row struct {
	Scenario Scenario `json:"scenario"`
	Policy   Policy   `json:"policy"`
	Seeds    int      `json:"seeds"`
	// Jobs is the sum of Good, Lost, Broken and Interrupted.
	Jobs        int `json:"jobs"`
	Good        int `json:"good"`
	Lost        int `json:"lost"`
	Broken      int `json:"broken"`
	Interrupted int `json:"interrupted"`
	// Retried counts the good jobs that crater had to try again.
	Retried        int     `json:"retried"`
	RefetchedBytes int64   `json:"refetched_bytes"`
	StalledSeconds float64 `json:"stalled_seconds"`
	Seconds        float64 `json:"seconds"`
	// JobsPerMinute counts good jobs only: a full disk fails jobs very quickly.
	JobsPerMinute float64 `json:"jobs_per_minute"`
	Purges        int     `json:"purges"`
	FailedUpdates int     `json:"failed_updates"`
	Alerts        int     `json:"alerts,omitempty"`
	// Unheard counts the incidents of which no alert arrived.
	Unheard   int        `json:"unheard,omitempty"`
	Diagnosis *Diagnosis `json:"diagnosis,omitempty"`
}

func hundredths(x float64) float64 { return math.Round(100*x) / 100 }

func rowOf(run Run) Row {
	r := Row{
		Seeds: 1, Jobs: len(run.jobs), RefetchedBytes: run.refetched, StalledSeconds: run.stalled.Seconds(), Seconds: run.took.Seconds(),
		Purges: len(run.purges), FailedUpdates: run.failedUpdates, Alerts: run.alerts, Unheard: run.unheard,
	}
	counts := map[outcome]*int{good: &r.Good, lost: &r.Lost, broken: &r.Broken, interrupted: &r.Interrupted}
	for _, j := range run.jobs {
		if *counts[j.outcome]++; j.outcome == good && j.retried() {
			r.Retried++
		}
	}
	if run.diagnosis != nil {
		r.Diagnosis = &Diagnosis{}
		r.Diagnosis.merge(*run.diagnosis, run.name()+": ")
	}
	return r
}

func (r *Row) add(other Row) {
	r.Seeds += other.Seeds
	r.Jobs += other.Jobs
	r.Good += other.Good
	r.Lost += other.Lost
	r.Broken += other.Broken
	r.Interrupted += other.Interrupted
	r.Retried += other.Retried
	r.RefetchedBytes += other.RefetchedBytes
	r.StalledSeconds = hundredths(r.StalledSeconds + other.StalledSeconds)
	r.Seconds = hundredths(r.Seconds + other.Seconds)
	r.JobsPerMinute = hundredths(60 * float64(r.Good) / r.Seconds)
	r.Purges += other.Purges
	r.FailedUpdates += other.FailedUpdates
	r.Alerts += other.Alerts
	r.Unheard += other.Unheard
	if other.Diagnosis != nil {
		r.Diagnosis = cmp.Or(r.Diagnosis, &Diagnosis{})
		r.Diagnosis.merge(*other.Diagnosis, "")
	}
}

// Sum makes a Row for each scenario and policy that was run.
func Sum(runs []Run) []Row {
	var rows []Row
	for _, scenario := range Scenarios() {
		for _, policy := range Policies() {
			row := Row{Scenario: scenario, Policy: policy}
			for _, run := range runs {
				if run.scenario == scenario && run.policy == policy {
					row.add(rowOf(run))
				}
			}
			if row.Seeds > 0 {
				rows = append(rows, row)
			}
		}
	}
	return rows
}

// WriteJSON prints one line for each row.
func WriteJSON(w io.Writer, rows []Row) error {
	encoder := json.NewEncoder(w)
	for _, row := range rows {
		if err := encoder.Encode(row); err != nil {
			return err
		}
	}
	return nil
}

// WriteTable prints the rows as a Markdown table, then the sidecar's targets.
func WriteTable(w io.Writer, rows []Row) error {
	header := []any{"scenario", "policy", "jobs", "lost", "broken", "retried", "fetched again", "stalled", "good jobs/min", "purges"}
	var cells [][]any
	for _, r := range rows {
		cells = append(cells, []any{
			r.Scenario, r.Policy, r.Jobs, r.Lost, r.Broken, r.Retried, humanize.IBytes(uint64(r.RefetchedBytes)),
			fmt.Sprintf("%.1f s", r.StalledSeconds), int(math.Round(r.JobsPerMinute)), r.Purges,
		})
	}
	_, err := io.WriteString(w, markdown.Table(header, cells, "fetched again", "stalled")+verdicts(rows))
	return err
}
