package drill

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/crater-sidecar/crater-sidecar/cmd/crater-drill/internal/chart"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
)

// Row sums the runs of one policy in one scenario.
type Row struct {
	Scenario Scenario `json:"scenario"`
	Policy   Policy   `json:"policy"`
	Seeds    int      `json:"seeds"`
	// Jobs counts those that the server recorded, and those handed back by a needless
	// fence, which are lost. It is the sum of Good, Lost, Broken and CutOff.
	Jobs   int `json:"jobs"`
	Good   int `json:"good"`
	Lost   int `json:"lost"`
	Broken int `json:"broken"`
	CutOff int `json:"cut_off"`
	// HandedBack counts the jobs that the server hands to another host.
	HandedBack int `json:"handed_back"`
	// Regressions and FalseFixes count the crates that a report would show as such. All are false.
	Regressions int `json:"regressions"`
	FalseFixes  int `json:"false_fixes"`
	// Contained counts the jobs that were given up, and Fenced the runs in which the agent was stopped.
	Contained int `json:"contained"`
	Fenced    int `json:"fenced"`
	Purges    int `json:"purges"`
	// NeedlessFences counts the fences of a host on which only its crates had done anything.
	NeedlessFences int `json:"needless_fences"`
	// SlowestResultSeconds is the longest time from the pause of a build that was given up to its result.
	SlowestResultSeconds float64 `json:"slowest_result_seconds"`
	// Unrecorded counts the jobs that failed after the daemon paused them or gave them up, and that no incident names.
	Unrecorded int `json:"unrecorded"`
	// Unheard counts the incidents of a daemon that was upset which no alert told of.
	Unheard int `json:"unheard,omitempty"`
	// CheckoutsLeft counts the runs after which a huge checkout still had its space.
	CheckoutsLeft int `json:"checkouts_left,omitempty"`
	// FailedUpdates counts the runs in which no new agent got to work, as when its pull found no room.
	FailedUpdates int `json:"failed_updates,omitempty"`
	// AvoidablePurges counts those that removing idle data would have prevented.
	AvoidablePurges int `json:"avoidable_purges"`
	// PeakPercent is the workspace's fullest reading, by crater's formula.
	PeakPercent float64 `json:"peak_percent"`
	// StalledSeconds is the sum of Stalls.
	StalledSeconds float64 `json:"stalled_seconds"`
	Stalls         Stalls  `json:"stalls"`
	Seconds        float64 `json:"seconds"`
	// JobsPerMinute counts good jobs only: a full disk fails jobs very quickly.
	JobsPerMinute float64 `json:"jobs_per_minute"`
	// CratesPerHour is the same in crates, and StalledPercent is of all the workers' time.
	CratesPerHour  float64 `json:"crates_per_hour"`
	StalledPercent float64 `json:"stalled_percent"`
	// FaultSeconds is the longest that an agent ran on after a fault which no probe reads first failed a job.
	FaultSeconds float64 `json:"fault_seconds,omitempty"`
	// Naming is for a dry run, and for the scenarios of the trial job.
	Naming Naming `json:"naming,omitzero"`
	// Account is for the runs with the daemon.
	Account Account `json:"account,omitzero"`

	// plot is of the first seed.
	plot chart.Plot
}

func hundredths(x float64) float64 { return math.Round(100*x) / 100 }

func (r *record) row(t trial) Row {
	row := Row{
		Scenario: t.scenario, Policy: t.policy, Seeds: 1, Jobs: len(r.jobs), Purges: len(r.purges),
		Stalls: r.stalls(), Seconds: r.took.Seconds(),
		HandedBack: r.handedBack, Regressions: r.regressions, FalseFixes: r.falseFixes, Unrecorded: r.unrecorded, Unheard: r.unheard, Naming: r.naming,
		plot: r.plot(),
	}
	if t.setup.load.updateAfter > 0 && !r.updated {
		row.FailedUpdates = 1
	}
	if r.fenced {
		row.Fenced = 1
	}
	// Crater would hand the crate to the next host, and fence that too.
	if r.fenced && !r.sick && row.FailedUpdates == 0 {
		row.NeedlessFences, row.Lost, row.Jobs = 1, r.handedBack, row.Jobs+r.handedBack
	}
	if !r.firstFailure.IsZero() {
		row.FaultSeconds = r.lastWork.Sub(r.firstFailure).Seconds()
	}
	if r.checkoutLeft {
		row.CheckoutsLeft = 1
	}
	row.StalledSeconds = row.Stalls.total()
	counts := map[outcome]*int{good: &row.Good, lost: &row.Lost, broken: &row.Broken, cutOff: &row.CutOff}
	for _, j := range r.jobs {
		*counts[r.outcomeOf(j)]++
		at, givenUp := r.givenUp(j)
		if givenUp {
			row.Contained++
		}
		if givenUp && j.Failed == rig.StageBuild {
			row.SlowestResultSeconds = max(row.SlowestResultSeconds, j.Ended.Sub(at).Seconds())
		}
	}
	for _, p := range r.purges {
		if p.avoidable() {
			row.AvoidablePurges++
		}
	}
	for _, s := range r.samples {
		row.PeakPercent = max(row.PeakPercent, 100*s.work.CraterShare())
	}
	if t.policy == Sidecar || t.policy == DryRun {
		row.Account = r.account
		row.Account.Truth = r.trueCounts(row)
	}
	return row
}

func (r *Row) add(other Row) {
	r.Seeds += other.Seeds
	r.Jobs += other.Jobs
	r.Good += other.Good
	r.Lost += other.Lost
	r.Broken += other.Broken
	r.CutOff += other.CutOff
	r.HandedBack += other.HandedBack
	r.Regressions += other.Regressions
	r.FalseFixes += other.FalseFixes
	r.Contained += other.Contained
	r.Fenced += other.Fenced
	r.NeedlessFences += other.NeedlessFences
	r.SlowestResultSeconds = hundredths(max(r.SlowestResultSeconds, other.SlowestResultSeconds))
	r.FaultSeconds = hundredths(max(r.FaultSeconds, other.FaultSeconds))
	r.Unrecorded += other.Unrecorded
	r.Unheard += other.Unheard
	r.CheckoutsLeft += other.CheckoutsLeft
	r.Stalls.add(other.Stalls)
	r.FailedUpdates += other.FailedUpdates
	r.Naming.add(other.Naming)
	r.Account.add(other.Account)
	r.Purges += other.Purges
	r.AvoidablePurges += other.AvoidablePurges
	r.PeakPercent = hundredths(max(r.PeakPercent, other.PeakPercent))
	r.StalledSeconds = hundredths(r.StalledSeconds + other.StalledSeconds)
	r.Seconds = hundredths(r.Seconds + other.Seconds)
	r.JobsPerMinute = hundredths(60 * float64(r.Good) / r.Seconds)
	r.CratesPerHour = math.Round(1800 * float64(r.Good) / r.Seconds)
	r.StalledPercent = hundredths(100 * r.StalledSeconds / (workers * r.Seconds))
}

// merge adds row to the one of its scenario and policy.
func merge(rows []Row, row Row) []Row {
	at := slices.IndexFunc(rows, func(r Row) bool { return r.Scenario == row.Scenario && r.Policy == row.Policy })
	if at < 0 {
		at, rows = len(rows), append(rows, Row{Scenario: row.Scenario, Policy: row.Policy, plot: row.plot})
	}
	rows[at].add(row)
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
	const stallKinds = "by purge, hold, pause, suspension"
	header := []any{"scenario", "policy", "jobs", "lost", "broken", "false results", "contained", "slowest result", "unrecorded", "fenced", "handed back", "purges", "avoidable", "peak", "worker time lost", stallKinds, "crates an hour"}
	var cells [][]any
	for _, r := range rows {
		cells = append(cells, []any{
			r.Scenario, r.Policy, r.Jobs, r.Lost, r.Broken, r.Regressions + r.FalseFixes, r.Contained,
			fmt.Sprintf("%.1f s", r.SlowestResultSeconds), r.Unrecorded, r.Fenced, r.HandedBack, r.Purges, r.AvoidablePurges,
			fmt.Sprintf("%.1f%%", r.PeakPercent), fmt.Sprintf("%.0f s, %.1f%%", r.StalledSeconds, r.StalledPercent),
			fmt.Sprintf("%.0f, %.0f, %.0f, %.0f", r.Stalls.Purge, r.Stalls.Hold, r.Stalls.Pause, r.Stalls.Suspension), r.CratesPerHour,
		})
	}
	_, err := io.WriteString(w, markdownTable(header, cells, "slowest result", "peak", "worker time lost", stallKinds, "crates an hour")+
		verdicts(rows)+speedVerdicts(rows)+trialVerdicts(rows)+namingVerdicts(rows)+accountVerdicts(rows))
	return err
}
