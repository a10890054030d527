// Package chart draws a drill's disk use over time.
package chart

import (
	"bytes"
	"fmt"
	"slices"
	"time"
)

// Chart is a grid of plots. Those of a column share a time scale.
type Chart struct {
	Columns []string
	Rows    []Row
	Caption string
}

// Row has a plot for each column. Lines stand under its title.
type Row struct {
	Title string
	Lines []string
	Plots []Plot
}

// Plot is one run. Its samples are in order.
type Plot struct {
	Samples []Sample
	Marks   []Mark
}

// Sample has the share of each disk that is in use.
type Sample struct {
	At              time.Duration
	Workspace, Boot float64
}

// Mark is something that happened.
type Mark struct {
	At   time.Duration
	Kind Kind
}

// Kind says what a mark stands for, in the words of the legend.
type Kind string

// The kinds.
const (
	Lost   Kind = "job lost"
	Broken Kind = "job broken"
	Purge  Kind = "crater's purge"
	Paused Kind = "job paused"
	Fenced Kind = "host fenced"
)

// The geometry, in pixels.
const (
	chartWidth  = 860
	plotLeft    = 170
	plotWidth   = 670
	plotGap     = 18
	plotHeight  = 70
	panelHeight = 100
	legendSpace = 60
	axisSpace   = 26
)

// Colours that stay apart for readers who confuse red and green.
const (
	workColour    = "#0072b2"
	bootColour    = "#e69f00"
	failureColour = "#c1121f"
	stepColour    = "#1f2328"
	faintColour   = "#6e7781"
)

var gridLines = []float64{0, 0.5, 1}

type canvas struct{ bytes.Buffer }

// frame places one plot.
type frame struct {
	left, top, width float64
	length           time.Duration
}

func (f frame) x(at time.Duration) float64 {
	return f.left + f.width*min(1, max(0, float64(at)/float64(max(f.length, 1))))
}

func (f frame) y(share float64) float64 { return f.top + plotHeight*(1-share) }

// SVG draws the chart. Its texts must need no escaping.
func (c Chart) SVG() []byte {
	var out canvas
	height := float64(legendSpace + len(c.Rows)*panelHeight + axisSpace)
	fmt.Fprintf(&out, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %.0f" font-family="sans-serif" font-size="12" fill="#1f2328">
<title>Disk use over time under each policy, with failed jobs marked</title>
<rect width="100%%" height="100%%" fill="#fff"/>
`, chartWidth, height)
	out.legend(c.kinds())
	width := float64(plotWidth+plotGap)/float64(len(c.Columns)) - plotGap
	for column, name := range c.Columns {
		f := frame{left: plotLeft + float64(column)*(width+plotGap), width: width, length: c.lengthOf(column)}
		for i, row := range c.Rows {
			if f.top = float64(legendSpace + i*panelHeight); column == 0 {
				out.label(row, f)
			}
			out.plot(row.Plots[column], f)
		}
		out.text(f.left+width/2, height-36, `text-anchor="middle"`, fmt.Sprintf("%s, %.0f s", name, f.length.Seconds()))
	}
	out.text(plotLeft, height-12, `fill="`+faintColour+`"`, c.Caption)
	out.WriteString("</svg>\n")
	return out.Bytes()
}

func (c Chart) lengthOf(column int) (longest time.Duration) {
	for _, row := range c.Rows {
		if samples := row.Plots[column].Samples; len(samples) > 0 {
			longest = max(longest, samples[len(samples)-1].At)
		}
	}
	return longest
}

// kinds lists those that the chart has.
func (c Chart) kinds() []Kind {
	seen := map[Kind]bool{}
	for _, row := range c.Rows {
		for _, p := range row.Plots {
			for _, m := range p.Marks {
				seen[m.Kind] = true
			}
		}
	}
	return slices.DeleteFunc([]Kind{Lost, Broken, Purge, Paused, Fenced}, func(k Kind) bool { return !seen[k] })
}

func (c *canvas) text(x, y float64, attributes, text string) {
	fmt.Fprintf(c, "<text x=\"%.1f\" y=\"%.1f\" %s>%s</text>\n", x, y, attributes, text)
}

func (c *canvas) line(x1, y1, x2, y2 float64, attributes string) {
	fmt.Fprintf(c, "<path d=\"M%.1f %.1fL%.1f %.1f\" %s/>\n", x1, y1, x2, y2, attributes)
}

func stroke(colour string) string { return `fill="none" stroke-width="1.3" stroke="` + colour + `"` }

// mark draws at y, and a purge down to bottom.
func (c *canvas) mark(kind Kind, x, y, bottom float64) {
	switch kind {
	case Lost:
		c.line(x, y-3, x, y+3, stroke(failureColour))
	case Broken:
		fmt.Fprintf(c, "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"3.5\" %s/>\n", x, y, stroke(failureColour))
	case Purge:
		c.line(x, y-4, x, bottom, `stroke="`+faintColour+`" stroke-dasharray="3 3"`)
	case Paused:
		fmt.Fprintf(c, "<path d=\"M%.1f %.1fh8l-4 8z\" fill=\"%s\"/>\n", x-4, y-4, stepColour)
	case Fenced:
		fmt.Fprintf(c, "<path d=\"M%.1f %.1fh8v8h-8z\" fill=\"%s\"/>\n", x-4, y-4, stepColour)
	}
}

func (c *canvas) legend(kinds []Kind) {
	const y = 20
	x := float64(plotLeft - 60)
	name := func(label string) {
		c.text(x+16, y+4, "", label)
		x += 36 + 6.2*float64(len(label))
	}
	c.line(x-6, y, x+10, y, stroke(workColour))
	name("workspace")
	c.line(x-6, y, x+10, y, stroke(bootColour))
	name("boot disk")
	for _, kind := range kinds {
		c.mark(kind, x+6, y, y+8)
		name(string(kind))
	}
}

func (c *canvas) label(row Row, f frame) {
	c.text(16, f.top+26, `font-size="16" font-weight="bold"`, row.Title)
	for i, line := range row.Lines {
		c.text(16, f.top+46+16*float64(i), "", line)
	}
	for _, share := range gridLines {
		c.text(plotLeft-6, f.y(share)+4, `text-anchor="end" font-size="10" fill="`+faintColour+`"`, fmt.Sprintf("%.0f%%", 100*share))
	}
}

func (c *canvas) plot(p Plot, f frame) {
	if len(p.Samples) == 0 {
		return
	}
	for _, share := range gridLines {
		c.line(f.left, f.y(share), f.left+f.width, f.y(share), `stroke="#d8dee4"`)
	}
	c.curve(p.Samples, f, bootColour, func(s Sample) float64 { return s.Boot })
	c.curve(p.Samples, f, workColour, func(s Sample) float64 { return s.Workspace })
	for i, m := range p.Marks {
		y := f.top - 7
		if m.Kind == Lost || m.Kind == Broken {
			y -= 8 * float64(i%2) // a crate's two jobs end together
		}
		c.mark(m.Kind, f.x(m.At), y, f.y(0))
	}
}

// curve draws the fullest sample of each pixel, so that no peak is lost.
func (c *canvas) curve(samples []Sample, f frame, colour string, share func(Sample) float64) {
	c.WriteString(`<polyline points="`)
	for group := range slices.Chunk(samples, 1+int(float64(len(samples))/f.width)) {
		peak := 0.0
		for _, s := range group {
			peak = max(peak, share(s))
		}
		fmt.Fprintf(c, "%.1f,%.0f ", f.x(group[0].At), f.y(peak))
	}
	fmt.Fprintf(c, "\" stroke-linejoin=\"round\" %s/>\n", stroke(colour))
}
