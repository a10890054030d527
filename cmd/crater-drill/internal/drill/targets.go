package drill

import (
	"fmt"
	"strings"
)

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
		target(all.Lost == 0, fmt.Sprintf("loses no job (%d), beside those that ran as a disk died (%d)", all.Lost, all.CutOff)) +
		target(all.Broken == 0, fmt.Sprintf("breaks no job (%d)", all.Broken)) +
		target(all.Regressions+all.FalseFixes == 0, fmt.Sprintf("causes no regression (%d) and no false fix (%d)", all.Regressions, all.FalseFixes)) +
		target(all.NeedlessFences == 0, fmt.Sprintf("lets no crate fence a host (%d)", all.NeedlessFences)) +
		target(all.SlowestResultSeconds < resultGoal.Seconds(),
			fmt.Sprintf("a build that is given up has its result within %.0f s of its pause (%.1f s)", resultGoal.Seconds(), all.SlowestResultSeconds)) +
		target(all.Unrecorded == 0, fmt.Sprintf("records every job that fails after it touched it (%d missing)", all.Unrecorded)) +
		target(all.Unheard == 0, fmt.Sprintf("alerts on every incident, however it is upset (%d missing)", all.Unheard)) +
		target(all.CheckoutsLeft == 0, fmt.Sprintf("the space of a checkout that does not fit is freed (%d left)", all.CheckoutsLeft)) +
		target(all.FailedUpdates == 0, fmt.Sprintf("leaves room for every update of the agent (%d failed)", all.FailedUpdates)) +
		target(all.AvoidablePurges == 0,
			fmt.Sprintf("crater never purges while idle data could have prevented it (%d of %d purges)", all.AvoidablePurges, all.Purges))
}

// speedVerdicts compares only runs that did all of their work: a host that is stopped has no speed.
func speedVerdicts(rows []Row) (text string) {
	var compared int
	var slower []string
	for _, own := range rows {
		if own.Policy != Sidecar || own.Fenced > 0 {
			continue
		}
		if own.Scenario == OrdinaryDay {
			text += target(own.StalledPercent < 1, fmt.Sprintf("loses under 1%% of worker time on the ordinary day (%.2f%%)", own.StalledPercent))
		}
		for _, rival := range rows {
			if rival.Scenario != own.Scenario || rival.Policy == Sidecar || rival.Policy == DryRun || rival.Fenced+rival.Lost > 0 {
				continue
			}
			if compared++; own.CratesPerHour < rival.CratesPerHour {
				slower = append(slower, fmt.Sprintf("%s: %.0f to %s's %.0f", own.Scenario, own.CratesPerHour, rival.Policy, rival.CratesPerHour))
			}
		}
	}
	if compared > 0 {
		text += target(len(slower) == 0, fmt.Sprintf("finishes no fewer crates an hour than a rival that loses none (%d of %d) %s", compared-len(slower), compared, strings.Join(slower, "; ")))
	}
	return text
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
		text = target(sick.Fenced == sick.Seeds, fmt.Sprintf("fences each host that fails every job (%d of %d)", sick.Fenced, sick.Seeds)) +
			target(sick.FaultSeconds < goal, fmt.Sprintf("its agent takes no crate from %d s after the first failure (%.1f s)", goal, sick.FaultSeconds)) +
			target(sick.Naming.Missed == 0, fmt.Sprintf("lists every job that it lost (%d of %d)", sick.Lost-sick.Naming.Missed, sick.Lost))
	}
	if healthy.Seeds > 0 {
		text += target(healthy.Fenced+healthy.Naming.Wrong == 0,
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
		target(100*(n.Named+n.Possibly) >= 99*all, fmt.Sprintf("lists 99%% of the jobs that the host failed (%d of %d)", n.Named+n.Possibly, all)) +
		target(100*n.Named >= 99*(all-n.Possibly), fmt.Sprintf("and without those, lists 99%% as failed (%d of %d)", n.Named, all-n.Possibly)) +
		target(n.Wrong == 0, fmt.Sprintf("blames the host for no other crate (%d)", n.Wrong))
}
