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
	plotGap     = 14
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
	// length is that of the longest run, and seeds are those that stand side by side.
	length time.Duration
	seeds  []uint64
}

// Chart draws disk use over time as an SVG: the first scenario that was run,
// with a row for each policy and a plot for each seed.
func Chart(runs []Run) []byte {
	var c chart
	runs = slices.DeleteFunc(slices.Clone(runs), func(r Run) bool {
		return r.scenario != runs[0].scenario || r.policy == DryRun || len(r.samples) == 0
	})
	for _, run := range runs {
		if c.length = max(c.length, run.samples[len(run.samples)-1].at); !slices.Contains(c.seeds, run.seed) {
			c.seeds = append(c.seeds, run.seed)
		}
	}
	rows := Sum(runs)
	height := legendSpace + len(rows)*panelHeight + axisSpace
	fmt.Fprintf(&c, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="12" fill="#1f2328">
<title>Disk use over time under each policy, with failed jobs marked</title>
<rect width="100%%" height="100%%" fill="#fff"/>
`, chartWidth, height)
	c.legend()
	for i, row := range rows {
		top := float64(legendSpace + i*panelHeight)
		c.label(row, top)
		for _, run := range runs {
			if run.policy == row.Policy {
				c.plot(run, top)
			}
		}
	}
	for _, seed := range c.seeds {
		c.text(c.x(seed, c.length/2), float64(height-40), `text-anchor="middle"`, fmt.Sprint("seed ", seed))
	}
	if len(rows) > 0 {
		c.text(plotLeft, float64(height-14), `fill="`+faintColour+`"`, fmt.Sprintf(
			"Scenario “%s”. Each plot is %.0f s wide. Every policy's intervals are %d times shorter than on a real host.", rows[0].Scenario, c.length.Seconds(), scale))
	}
	c.WriteString("</svg>\n")
	return c.Bytes()
}

// width is that of one plot.
func (c *chart) width() float64 { return float64(plotWidth+plotGap)/float64(len(c.seeds)) - plotGap }

func (c *chart) x(seed uint64, at time.Duration) float64 {
	left := plotLeft + float64(slices.Index(c.seeds, seed))*(c.width()+plotGap)
	return left + c.width()*min(1, float64(at)/float64(max(c.length, 1)))
}

func (c *chart) text(x, y float64, attributes, text string) {
	fmt.Fprintf(c, "<text x=\"%.1f\" y=\"%.1f\" %s>%s</text>\n", x, y, attributes, text)
}

func (c *chart) line(x1, y1, x2, y2 float64, attributes string) {
	fmt.Fprintf(c, "<path d=\"M%.1f %.1fL%.1f %.1f\" %s/>\n", x1, y1, x2, y2, attributes)
}

func stroke(colour string) string { return `fill="none" stroke-width="1.3" stroke="` + colour + `"` }

const purgeStroke = `stroke="` + faintColour + `" stroke-dasharray="3 3"`

// failure marks a lost job with a tick, and a broken one with a ring.
func (c *chart) failure(o outcome, x, y float64) {
	switch o {
	case lost:
		c.line(x, y-3, x, y+3, stroke(failureColour))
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
		{"job lost to a full disk", func() { c.failure(lost, x+6, y) }},
		{"broken by a clean-up", func() { c.failure(broken, x+6, y) }},
		{"crater's purge", func() { c.line(x+6, y-8, x+6, y+8, purgeStroke) }},
	} {
		key.draw()
		c.text(x+16, y+4, "", key.label)
		x += 40 + 6.2*float64(len(key.label))
	}
}

func yOf(top, share float64) float64 { return top + plotHeight*(1-share) }

func (c *chart) label(row Row, top float64) {
	c.text(16, top+26, `font-size="16" font-weight="bold"`, string(row.Policy))
	c.text(16, top+46, "", fmt.Sprintf("%d of %d jobs lost", row.Lost, row.Jobs))
	c.text(16, top+62, "", fmt.Sprintf("%d broken", row.Broken))
	for _, share := range gridLines {
		c.text(plotLeft-6, yOf(top, share)+4, `text-anchor="end" font-size="10" fill="`+faintColour+`"`, fmt.Sprintf("%.0f%%", 100*share))
	}
}

var gridLines = []float64{0, 0.5, 1}

func (c *chart) plot(run Run, top float64) {
	for _, share := range gridLines {
		c.line(c.x(run.seed, 0), yOf(top, share), c.x(run.seed, c.length), yOf(top, share), `stroke="#d8dee4"`)
	}
	for _, at := range run.purges {
		c.line(c.x(run.seed, at), yOf(top, 0), c.x(run.seed, at), top, purgeStroke)
	}
	c.curve(run, top, bootColour, func(m sample) rig.Usage { return m.boot })
	c.curve(run, top, workColour, func(m sample) rig.Usage { return m.work })
	for i, j := range run.jobs {
		// A crate's two jobs end together, so they get a row each.
		c.failure(j.outcome, c.x(run.seed, j.during.to), top-7-8*float64(i%2))
	}
}

// curve draws the fullest sample of each pixel, so that no peak is lost.
func (c *chart) curve(run Run, top float64, colour string, disk func(sample) rig.Usage) {
	c.WriteString(`<polyline points="`)
	for group := range slices.Chunk(run.samples, 1+int(float64(len(run.samples))/c.width())) {
		peak := 0.0
		for _, m := range group {
			peak = max(peak, disk(m).Share())
		}
		fmt.Fprintf(c, "%.1f,%.0f ", c.x(run.seed, group[0].at), yOf(top, peak))
	}
	fmt.Fprintf(c, "\" stroke-linejoin=\"round\" %s/>\n", stroke(colour))
}
