package drill

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/jedib0t/go-pretty/v6/text"
)

// Row sums the runs of one policy in one scenario.
type Row struct {
	Scenario string `json:"scenario"`
	Policy   string `json:"policy"`
	Seeds    int    `json:"seeds"`
	// Jobs is the sum of Good, Lost, Broken and Interrupted.
	Jobs           int     `json:"jobs"`
	Good           int     `json:"good"`
	Lost           int     `json:"lost"`
	Broken         int     `json:"broken"`
	Interrupted    int     `json:"interrupted"`
	RefetchedBytes int64   `json:"refetched_bytes"`
	StalledSeconds float64 `json:"stalled_seconds"`
	Seconds        float64 `json:"seconds"`
	// JobsPerMinute counts good jobs only: a full disk fails jobs very quickly.
	JobsPerMinute float64    `json:"jobs_per_minute"`
	Purges        int        `json:"purges"`
	Alerts        int        `json:"alerts,omitempty"`
	Diagnosis     *Diagnosis `json:"diagnosis,omitempty"`
}

func hundredths(x float64) float64 { return math.Round(100*x) / 100 }

func (r *Row) add(run Run) {
	r.Seeds++
	r.Jobs += len(run.jobs)
	counts := map[outcome]*int{good: &r.Good, lost: &r.Lost, broken: &r.Broken, interrupted: &r.Interrupted}
	for _, j := range run.jobs {
		*counts[j.outcome]++
	}
	r.RefetchedBytes += run.refetched
	r.StalledSeconds = hundredths(r.StalledSeconds + run.stalled.Seconds())
	r.Seconds = hundredths(r.Seconds + run.took.Seconds())
	r.JobsPerMinute = hundredths(60 * float64(r.Good) / r.Seconds)
	r.Purges += len(run.purges)
	r.Alerts += run.alerts
	if d := run.diagnosis; d != nil {
		if r.Diagnosis == nil {
			r.Diagnosis = &Diagnosis{}
		}
		r.Diagnosis.merge(*d, run.name()+": ")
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
					row.add(run)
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
	t := table.NewWriter()
	t.SetStyle(table.Style{
		Box:     table.BoxStyle{Left: "|", Right: "|", LeftSeparator: "|", RightSeparator: "|", MiddleSeparator: "|", MiddleVertical: "|", MiddleHorizontal: "-", PaddingLeft: " ", PaddingRight: " "},
		Options: table.Options{DrawBorder: true, SeparateColumns: true, SeparateHeader: true},
	})
	t.AppendHeader(table.Row{"scenario", "policy", "jobs", "lost", "broken", "fetched again", "stalled", "good jobs/min", "purges"})
	for _, r := range rows {
		t.AppendRow(table.Row{
			r.Scenario, r.Policy, r.Jobs, r.Lost, r.Broken, humanize.IBytes(uint64(r.RefetchedBytes)),
			fmt.Sprintf("%.1f s", r.StalledSeconds), int(math.Round(r.JobsPerMinute)), r.Purges,
		})
	}
	t.SetColumnConfigs([]table.ColumnConfig{{Name: "fetched again", Align: text.AlignRight}, {Name: "stalled", Align: text.AlignRight}})
	// Markdown has no rule above or below a table.
	lines := strings.Split(t.Render(), "\n")
	_, err := fmt.Fprintf(w, "%s\n%s", strings.Join(lines[1:len(lines)-1], "\n"), verdicts(rows))
	return err
}

// total sums a policy's rows, with or without the one scenario that only the
// sidecar runs.
func total(rows []Row, policy string, faults bool) Row {
	sum := Row{Diagnosis: &Diagnosis{}}
	for _, r := range rows {
		if r.Policy != policy || (r.Scenario == WithFaults && !faults) {
			continue
		}
		sum.Jobs += r.Jobs
		sum.Good += r.Good
		sum.Lost += r.Lost
		sum.Broken += r.Broken
		sum.Interrupted += r.Interrupted
		sum.RefetchedBytes += r.RefetchedBytes
		sum.StalledSeconds += r.StalledSeconds
		sum.Seconds += r.Seconds
		sum.JobsPerMinute = 60 * float64(sum.Good) / sum.Seconds
		if r.Diagnosis != nil {
			sum.Diagnosis.merge(*r.Diagnosis, "")
		}
	}
	return sum
}

// verdicts says which of its targets the sidecar met.
func verdicts(rows []Row) string {
	all := total(rows, Sidecar, true)
	if all.Jobs == 0 {
		return ""
	}
	var b strings.Builder
	target := func(met bool, claim string) {
		fmt.Fprintf(&b, "- %s: %s\n", map[bool]string{true: "met", false: "NOT MET"}[met], claim)
	}
	fmt.Fprintf(&b, "\nThe sidecar's targets, over its %d jobs:\n\n", all.Jobs)
	target(all.Lost == 0, fmt.Sprintf("loses no job (%d)", all.Lost))
	target(all.Broken == 0, fmt.Sprintf("breaks no job (%d)", all.Broken))
	if ours, theirs := total(rows, Sidecar, false), total(rows, Crater, false); theirs.Jobs > 0 {
		target(2*ours.RefetchedBytes <= theirs.RefetchedBytes, fmt.Sprintf("fetches again at most half of what crater does (%s against %s)",
			humanize.IBytes(uint64(ours.RefetchedBytes)), humanize.IBytes(uint64(theirs.RefetchedBytes))))
		target(ours.StalledSeconds < theirs.StalledSeconds,
			fmt.Sprintf("stalls workers less (%.1f s against %.1f s)", ours.StalledSeconds, theirs.StalledSeconds))
		target(ours.JobsPerMinute >= theirs.JobsPerMinute,
			fmt.Sprintf("finishes as many good jobs a minute (%.0f against %.0f)", ours.JobsPerMinute, theirs.JobsPerMinute))
	}
	d := all.Diagnosis
	target(d.Wrong == 0, fmt.Sprintf("blames no job on the wrong party (%d wrong, %d right, %d only among candidates, %d in no incident)",
		d.Wrong, d.Right, d.Unnamed, d.Missed))
	for _, m := range d.Mistakes {
		fmt.Fprintf(&b, "  - %s\n", m)
	}
	if all.Interrupted > 0 {
		fmt.Fprintf(&b, "\nRestarting dockerd failed %d more jobs, which are neither lost nor broken.\n", all.Interrupted)
	}
	return b.String()
}
