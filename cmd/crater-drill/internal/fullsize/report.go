package fullsize

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/crater-sidecar/crater-sidecar/cmd/crater-drill/internal/chart"
	"github.com/crater-sidecar/crater-sidecar/cmd/crater-drill/internal/markdown"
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
		HandedBack: r.handedBack, Regressions: r.regressions, FalseFixes: r.falseFixes, Unrecorded: r.unrecorded, Naming: r.naming,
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
	header := []any{"scenario", "policy", "jobs", "lost", "broken", "false results", "contained", "slowest result", "unrecorded", "fenced", "handed back", "purges", "avoidable", "peak", "stalled", stallKinds, "good jobs/min"}
	var cells [][]any
	for _, r := range rows {
		cells = append(cells, []any{
			r.Scenario, r.Policy, r.Jobs, r.Lost, r.Broken, r.Regressions + r.FalseFixes, r.Contained,
			fmt.Sprintf("%.1f s", r.SlowestResultSeconds), r.Unrecorded, r.Fenced, r.HandedBack, r.Purges, r.AvoidablePurges,
			fmt.Sprintf("%.1f%%", r.PeakPercent), fmt.Sprintf("%.0f s", r.StalledSeconds),
			fmt.Sprintf("%.0f, %.0f, %.0f, %.0f", r.Stalls.Purge, r.Stalls.Hold, r.Stalls.Pause, r.Stalls.Suspension), fmt.Sprintf("%.1f", r.JobsPerMinute),
		})
	}
	_, err := io.WriteString(w, markdown.Table(header, cells, "slowest result", "peak", "stalled", stallKinds, "good jobs/min")+verdicts(rows)+trialVerdicts(rows)+namingVerdicts(rows)+accountVerdicts(rows))
	return err
}

// verdicts says which of its targets the sidecar met.
func verdicts(rows []Row) string {
	var all Row
	for _, r := range rows {
		if r.Policy == Sidecar && !r.Scenario.hasFault() {
			all.add(r)
		}
	}
	if all.Seeds == 0 {
		return ""
	}
	return fmt.Sprintf("\nThe sidecar's targets, over its %d jobs:\n\n", all.Jobs) +
		markdown.Target(all.Lost == 0, fmt.Sprintf("loses no job (%d), beside those that ran as a disk died (%d)", all.Lost, all.CutOff)) +
		markdown.Target(all.Broken == 0, fmt.Sprintf("breaks no job (%d)", all.Broken)) +
		markdown.Target(all.Regressions+all.FalseFixes == 0, fmt.Sprintf("causes no regression (%d) and no false fix (%d)", all.Regressions, all.FalseFixes)) +
		markdown.Target(all.NeedlessFences == 0, fmt.Sprintf("lets no crate fence a host (%d)", all.NeedlessFences)) +
		markdown.Target(all.SlowestResultSeconds < resultGoal.Seconds(),
			fmt.Sprintf("a build that is given up has its result within %.0f s of its pause (%.1f s)", resultGoal.Seconds(), all.SlowestResultSeconds)) +
		markdown.Target(all.Unrecorded == 0, fmt.Sprintf("records every job that fails after it touched it (%d missing)", all.Unrecorded)) +
		markdown.Target(all.CheckoutsLeft == 0, fmt.Sprintf("the space of a checkout that does not fit is freed (%d left)", all.CheckoutsLeft)) +
		markdown.Target(all.FailedUpdates == 0, fmt.Sprintf("leaves room for every update of the agent (%d failed)", all.FailedUpdates)) +
		markdown.Target(all.AvoidablePurges == 0,
			fmt.Sprintf("crater never purges while idle data could have prevented it (%d of %d purges)", all.AvoidablePurges, all.Purges))
}

// trialVerdicts is for the faults that show only once jobs fail, and for the hosts that only look sick.
func trialVerdicts(rows []Row) (text string) {
	const goal = 20 // seconds
	var sick, healthy Row
	for _, r := range rows {
		if r.Policy == Sidecar && r.Scenario.hasFault() {
			sick.add(r)
		} else if r.Policy == Sidecar && (r.Scenario == CrashingCompiler || r.Scenario == BrokenCrates) {
			healthy.add(r)
		}
	}
	if sick.Seeds > 0 {
		text = markdown.Target(sick.Fenced == sick.Seeds, fmt.Sprintf("fences each host that fails every job (%d of %d)", sick.Fenced, sick.Seeds)) +
			markdown.Target(sick.FaultSeconds < goal, fmt.Sprintf("its agent takes no crate from %d s after the first failure (%.1f s)", goal, sick.FaultSeconds)) +
			markdown.Target(sick.Naming.Missed == 0, fmt.Sprintf("lists every job that it lost (%d of %d)", sick.Lost-sick.Naming.Missed, sick.Lost))
	}
	if healthy.Seeds > 0 {
		text += markdown.Target(healthy.Fenced+healthy.Naming.Wrong == 0,
			fmt.Sprintf("fences no healthy host (%d), and blames it for no crate (%d)", healthy.Fenced, healthy.Naming.Wrong))
	}
	if text == "" {
		return ""
	}
	return "\nThe trial job's targets:\n\n" + text
}

// namingVerdicts says whether the dry runs named the jobs that the host failed.
func namingVerdicts(rows []Row) string {
	var n Naming
	for _, r := range rows {
		if r.Policy == DryRun {
			n.add(r.Naming)
		}
	}
	if n == (Naming{}) {
		return ""
	}
	all := n.Named + n.Possibly + n.Missed
	return fmt.Sprintf("\nThe dry run's targets, beside %d jobs listed as possibly hit:\n\n", n.Possibly) +
		markdown.Target(100*(n.Named+n.Possibly) >= 99*all, fmt.Sprintf("lists 99%% of the jobs that the host failed (%d of %d)", n.Named+n.Possibly, all)) +
		markdown.Target(100*n.Named >= 99*(all-n.Possibly), fmt.Sprintf("and without those, lists 99%% as failed (%d of %d)", n.Named, all-n.Possibly)) +
		markdown.Target(n.Wrong == 0, fmt.Sprintf("blames the host for no other crate (%d)", n.Wrong))
}
