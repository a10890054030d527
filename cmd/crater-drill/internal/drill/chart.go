package drill

import (
	"fmt"
	"slices"

	"github.com/crater-sidecar/crater-sidecar/cmd/crater-drill/internal/chart"
)

// Chart draws disk use over time as an SVG: the first scenario that was run,
// with a row for each policy and a column for each seed.
func Chart(runs []Run) []byte {
	runs = slices.DeleteFunc(slices.Clone(runs), func(r Run) bool {
		return r.scenario != runs[0].scenario || r.policy == DryRun || len(r.samples) == 0
	})
	var c chart.Chart
	var seeds []uint64
	for _, run := range runs {
		if !slices.Contains(seeds, run.seed) {
			seeds, c.Columns = append(seeds, run.seed), append(c.Columns, fmt.Sprint("seed ", run.seed))
		}
	}
	for _, row := range Sum(runs) {
		plots := make([]chart.Plot, len(seeds))
		for _, run := range runs {
			if run.policy == row.Policy {
				plots[slices.Index(seeds, run.seed)] = run.plot()
			}
		}
		lines := []string{fmt.Sprintf("%d of %d jobs lost", row.Lost, row.Jobs), fmt.Sprintf("%d broken", row.Broken)}
		c.Rows = append(c.Rows, chart.Row{Title: string(row.Policy), Lines: lines, Plots: plots})
		c.Caption = fmt.Sprintf("Scenario “%s”. Every policy's intervals are %d times shorter than on a real host.", row.Scenario, scale)
	}
	return c.SVG()
}

func (r Run) plot() (p chart.Plot) {
	for _, s := range r.samples {
		p.Samples = append(p.Samples, chart.Sample{At: s.at, Workspace: s.work.Share(), Boot: s.boot.Share()})
	}
	for _, at := range r.purges {
		p.Marks = append(p.Marks, chart.Mark{At: at, Kind: chart.Purge})
	}
	for _, j := range r.jobs {
		if kind, failed := map[outcome]chart.Kind{lost: chart.Lost, broken: chart.Broken}[j.outcome]; failed {
			p.Marks = append(p.Marks, chart.Mark{At: j.during.to, Kind: kind})
		}
	}
	return p
}
