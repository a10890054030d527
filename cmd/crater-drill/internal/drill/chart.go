package drill

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
)

// The chart's geometry, in pixels.
const (
	chartWidth  = 860
	plotLeft    = 170
	plotWidth   = 660
	plotHeight  = 80
	panelHeight = 122
	legendSpace = 66
	axisSpace   = 16
)

// Colours that stay apart for readers who confuse red and green.
const (
	workColour    = "#0072b2"
	bootColour    = "#e69f00"
	failureColour = "#c1121f"
	faintColour   = "#6e7781"
)

type chart struct {
	bytes.Buffer
	length time.Duration
}

// Chart draws disk use over time as an SVG, with a panel for each policy. It
// shows the seed and scenario of the first run.
func Chart(runs []Run) []byte {
	var c chart
	var panels []Run
	for _, policy := range Policies() {
		i := slices.IndexFunc(runs, func(r Run) bool {
			return r.policy == policy && r.seed == runs[0].seed && r.scenario == runs[0].scenario && len(r.samples) > 0
		})
		if i >= 0 {
			panels = append(panels, runs[i])
			c.length = max(c.length, runs[i].samples[len(runs[i].samples)-1].at)
		}
	}
	height := legendSpace + len(panels)*panelHeight + axisSpace
	fmt.Fprintf(&c, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="12" fill="#1f2328">
<title>Disk use over time under each policy, with failed jobs marked</title>
<rect width="100%%" height="100%%" fill="#fff"/>
`, chartWidth, height)
	c.legend()
	for i, run := range panels {
		c.panel(run, float64(legendSpace+i*panelHeight))
	}
	step := max(1, int(c.length.Seconds())/8)
	for s := 0; s <= int(c.length.Seconds()); s += step {
		c.text(c.x(time.Duration(s)*time.Second), float64(height-36), `text-anchor="middle"`, fmt.Sprintf("%d s", s))
	}
	if len(panels) > 0 {
		c.text(plotLeft, float64(height-12), `fill="`+faintColour+`"`,
			fmt.Sprintf("Scenario “%s”, seed %d. Every policy's intervals are %d times shorter than on a real host.", runs[0].scenario, runs[0].seed, scale))
	}
	c.WriteString("</svg>\n")
	return c.Bytes()
}

func (c *chart) x(at time.Duration) float64 {
	return plotLeft + plotWidth*min(1, float64(at)/float64(max(c.length, 1)))
}

func (c *chart) text(x, y float64, attributes, text string) {
	fmt.Fprintf(c, "<text x=\"%.1f\" y=\"%.1f\" %s>%s</text>\n", x, y, attributes, text)
}

func (c *chart) line(x1, y1, x2, y2 float64, attributes string) {
	fmt.Fprintf(c, "<path d=\"M%.1f %.1fL%.1f %.1f\" %s/>\n", x1, y1, x2, y2, attributes)
}

func stroke(colour string) string { return `fill="none" stroke-width="1.8" stroke="` + colour + `"` }

const purgeStroke = `stroke="` + faintColour + `" stroke-dasharray="3 3"`

// failure marks a lost job with a cross, and a broken one with a ring.
func (c *chart) failure(o outcome, x, y float64) {
	switch o {
	case lost:
		fmt.Fprintf(c, "<path d=\"M%.1f %.1fl6 6m0-6l-6 6\" %s/>\n", x-3, y-3, stroke(failureColour))
	case broken:
		fmt.Fprintf(c, "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"3.5\" %s/>\n", x, y, stroke(failureColour))
	case good, interrupted:
	}
}

func (c *chart) legend() {
	const y = 22
	x := float64(plotLeft)
	for _, key := range []struct {
		label string
		draw  func()
	}{
		{"workspace disk", func() { c.line(x-6, y, x+10, y, stroke(workColour)) }},
		{"boot disk", func() { c.line(x-6, y, x+10, y, stroke(bootColour)) }},
		{"lost to a full disk", func() { c.failure(lost, x+6, y) }},
		{"broken by a clean-up", func() { c.failure(broken, x+6, y) }},
		{"crater's purge", func() { c.line(x+6, y-8, x+6, y+8, purgeStroke) }},
	} {
		key.draw()
		c.text(x+16, y+4, "", key.label)
		x += 40 + 6.2*float64(len(key.label))
	}
}

func (c *chart) panel(run Run, top float64) {
	row := Sum([]Run{run})[0]
	c.text(16, top+26, `font-size="16" font-weight="bold"`, run.policy)
	c.text(16, top+46, "", fmt.Sprintf("%d of %d jobs lost", row.Lost, row.Jobs))
	c.text(16, top+62, "", fmt.Sprintf("%d broken", row.Broken))
	y := func(share float64) float64 { return top + plotHeight*(1-share) }
	for _, share := range []float64{0, 0.5, 1} {
		c.line(plotLeft, y(share), plotLeft+plotWidth, y(share), `stroke="#d8dee4"`)
		c.text(plotLeft-6, y(share)+4, `text-anchor="end" font-size="10" fill="`+faintColour+`"`, fmt.Sprintf("%.0f%%", 100*share))
	}
	for _, at := range run.purges {
		c.line(c.x(at), y(0), c.x(at), y(1), purgeStroke)
	}
	c.curve(run.samples, bootColour, y, func(m sample) rig.Usage { return m.boot })
	c.curve(run.samples, workColour, y, func(m sample) rig.Usage { return m.work })
	for i, j := range run.jobs {
		// A crate's two jobs end together, so they get a row each.
		c.failure(j.outcome, c.x(j.during.to), top-7-8*float64(i%2))
	}
}

// curve draws the fullest sample of each two pixels, so that no peak is lost.
func (c *chart) curve(samples []sample, colour string, y func(float64) float64, disk func(sample) rig.Usage) {
	c.WriteString(`<polyline points="`)
	for group := range slices.Chunk(samples, 1+2*len(samples)/plotWidth) {
		peak := 0.0
		for _, m := range group {
			peak = max(peak, disk(m).Share())
		}
		fmt.Fprintf(c, "%.0f,%.1f ", c.x(group[0].at), y(peak))
	}
	fmt.Fprintf(c, "\" stroke-linejoin=\"round\" %s/>\n", stroke(colour))
}
