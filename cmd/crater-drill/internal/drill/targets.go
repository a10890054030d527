package drill

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/crater-sidecar/crater-sidecar/cmd/crater-drill/internal/markdown"
)

func total(rows []Row, counts func(Row) bool) (sum Row) {
	for _, r := range rows {
		if counts(r) {
			sum.add(r)
		}
	}
	return sum
}

// beside sums a policy's rows in the scenarios that the other ran too.
func beside(rows []Row, policy, other Policy) Row {
	return total(rows, func(r Row) bool {
		return r.Policy == policy && slices.ContainsFunc(rows, func(o Row) bool {
			return o.Policy == other && o.Scenario == r.Scenario && o.Seeds == r.Seeds
		})
	})
}

// verdicts says which of its targets the sidecar met.
func verdicts(rows []Row) string {
	all := total(rows, func(r Row) bool { return r.Policy == Sidecar })
	if all.Jobs == 0 {
		return ""
	}
	var b strings.Builder
	target := func(met bool, claim string) { b.WriteString(markdown.Target(met, claim)) }
	fmt.Fprintf(&b, "\nThe sidecar's targets, over its %d jobs:\n\n", all.Jobs)
	target(all.Lost == 0, fmt.Sprintf("loses no job (%d)", all.Lost))
	target(all.Broken == 0, fmt.Sprintf("breaks no job (%d)", all.Broken))
	target(all.FailedUpdates == 0, fmt.Sprintf("lets every update of the agent through (%d failed)", all.FailedUpdates))
	if ours, theirs := beside(rows, Sidecar, Crater), beside(rows, Crater, Sidecar); theirs.Jobs > 0 {
		target(2*ours.RefetchedBytes <= theirs.RefetchedBytes, fmt.Sprintf("fetches again at most half of what crater does (%s against %s)",
			humanize.IBytes(uint64(ours.RefetchedBytes)), humanize.IBytes(uint64(theirs.RefetchedBytes))))
		target(ours.StalledSeconds < theirs.StalledSeconds,
			fmt.Sprintf("stalls workers less (%.1f s against %.1f s)", ours.StalledSeconds, theirs.StalledSeconds))
		target(ours.JobsPerMinute >= theirs.JobsPerMinute,
			fmt.Sprintf("finishes as many good jobs a minute (%.0f against %.0f)", ours.JobsPerMinute, theirs.JobsPerMinute))
	}
	watched := total(rows, func(r Row) bool { return r.Policy.runsDaemon() })
	target(watched.Unheard == 0, fmt.Sprintf("delivers an alert of every incident (%d missing)", watched.Unheard))
	// Saying nothing is no way to be right.
	d := cmp.Or(watched.Diagnosis, &Diagnosis{})
	target(d.Wrong == 0 && d.Right+d.Unnamed > 0, fmt.Sprintf(
		"blames no job on the wrong party (%d wrong, %d right, %d only among candidates, %d in no incident)", d.Wrong, d.Right, d.Unnamed, d.Missed))
	for _, m := range d.Mistakes {
		fmt.Fprintf(&b, "  - %s\n", m)
	}
	if all.Interrupted > 0 {
		fmt.Fprintf(&b, "\nRestarting dockerd failed %d more jobs, which are neither lost nor broken.\n", all.Interrupted)
	}
	return b.String()
}
