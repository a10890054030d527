package drill

import (
	"fmt"
	"slices"

	"github.com/crater-sidecar/crater-sidecar/cmd/crater-drill/internal/chart"
)

// pictured are the scenarios that a chart prefers: two for the prune, and one for each later step.
var pictured = []Scenario{SlowDownload, AgentUpdate, RunawayTarget, ForeignWorkspace}

// Chart draws disk use over time as an SVG, with a row for each policy and a column for each
// of up to four scenarios.
func Chart(rows []Row) []byte {
	var shown []Scenario
	for _, name := range append(slices.Clone(pictured), Scenarios()...) {
		if len(shown) < len(pictured) && !slices.Contains(shown, name) && slices.ContainsFunc(rows, func(r Row) bool { return r.Scenario == name }) {
			shown = append(shown, name)
		}
	}
	c := chart.Chart{Caption: "Disks of 375 and 30 GiB, eight workers, real clocks. Each plot is of the first seed."}
	for _, name := range shown {
		c.Columns = append(c.Columns, string(name))
	}
	for _, policy := range Policies() {
		var all Row
		plots := make([]chart.Plot, len(shown))
		for _, r := range rows {
			if at := slices.Index(shown, r.Scenario); at >= 0 && r.Policy == policy {
				all.add(r)
				plots[at] = r.plot
			}
		}
		if all.Seeds > 0 {
			c.Rows = append(c.Rows, chart.Row{Title: string(policy), Lines: []string{fmt.Sprintf("%d of %d jobs lost", all.Lost, all.Jobs)}, Plots: plots})
		}
	}
	return c.SVG()
}

func (r *record) plot() (p chart.Plot) {
	for _, s := range r.samples {
		p.Samples = append(p.Samples, chart.Sample{At: s.at.Sub(r.began), Workspace: s.work.Share(), Boot: s.boot.Share()})
	}
	for _, purge := range r.purges {
		p.Marks = append(p.Marks, chart.Mark{At: purge.at.Sub(r.began), Kind: chart.Purge})
	}
	for _, j := range r.jobs {
		if kind, failed := map[outcome]chart.Kind{lost: chart.Lost, broken: chart.Broken}[r.outcomeOf(j)]; failed {
			p.Marks = append(p.Marks, chart.Mark{At: j.to.Sub(r.began), Kind: kind})
		}
	}
	for _, pause := range r.pauses {
		p.Marks = append(p.Marks, chart.Mark{At: pause.from.Sub(r.began), Kind: chart.Paused})
	}
	if r.fenced {
		p.Marks = append(p.Marks, chart.Mark{At: r.took, Kind: chart.Fenced})
	}
	return p
}
