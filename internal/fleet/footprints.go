package fleet

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/crater-sidecar/crater-sidecar/internal/archive"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/page"
	"github.com/crater-sidecar/crater-sidecar/internal/tally"
)

// mostNamed bounds the crates that are kept for each measure, and so the memory that a long archive takes.
const mostNamed = 500

// Footprints sums what a fleet's jobs took. The zero value is empty.
type Footprints struct {
	sum tally.Tally
	// givenUp holds the most that each crate had taken of a disk when a job of its was given up.
	givenUp map[string]Contained
	// untallied counts the hosts whose release measures no job.
	untallied int
}

// Add takes what the filter picks of a host.
func (f *Footprints) Add(now time.Time, h archive.Host, filter incident.Filter) {
	sum, ok := Sum(now, h, filter)
	if !ok {
		return
	}
	if sum.Untallied || sum.Jobs == nil {
		f.untallied++
	}
	named := f.sum.Footprints.Largest
	for _, p := range periodsOf(h, filter) {
		named, p.Footprints.Largest = append(named, p.Footprints.Largest...), nil
		f.sum.Footprints.Largest = nil // they are ranked once for each host
		f.sum = f.sum.Plus(p.Tally, 0)
	}
	f.sum.Footprints.Name(mostNamed, named...)
	if f.givenUp == nil {
		f.givenUp = map[string]Contained{}
	}
	for _, work := range sum.each() {
		for _, c := range work.Contained {
			if c.GivenUp && c.Crate != "" && c.Bytes >= f.givenUp[c.Crate].Bytes {
				f.givenUp[c.Crate] = c
			}
		}
	}
}

// Crate is one of the largest. Its JSON is a promise to users.
type Crate struct {
	tally.Footprint
	// GivenUp reports that a job of its was stopped, or would have been, so that it wanted more.
	// Unfit reports that it then had half or more of what any host's disk has had for jobs.
	GivenUp bool `json:"given_up,omitempty"`
	Unfit   bool `json:"unfit,omitempty"`
}

// Largest returns the crates that are among the most largest in some measure, by the space that they take.
func (f Footprints) Largest(most int) (crates []Crate) {
	top := f.sum.Footprints
	top.Name(most)
	for _, one := range top.Largest {
		crates = append(crates, f.crate(one))
	}
	slices.SortStableFunc(crates, func(a, b Crate) int { return cmp.Compare(b.TargetBytes+b.LayerBytes, a.TargetBytes+a.LayerBytes) })
	return crates
}

func (f Footprints) crate(one tally.Footprint) Crate {
	c, givenUp := f.givenUp[one.Crate]
	room := f.sum.Disk(c.Disk).JobRoomBytes
	return Crate{one, givenUp, givenUp && room > 0 && 2*c.Bytes >= room}
}

// need is what the measured jobs need of one thing.
type need struct {
	measure tally.Measure
	// size is what a host has, and base the part of it that is not for jobs.
	size, base uint64
	// largest is of the crates that fit, and usual is the 99th percentile.
	largest, usual uint64
	// usable is the share of size that may be in use.
	usable float64
}

func (f Footprints) needs() (needs []need) {
	for _, m := range tally.Measures() {
		n := need{measure: m, size: f.sum.MemoryBytes, usable: 1}
		switch m {
		case tally.Target:
			n.usable = 0.75 // the high mark, under crater's purge
			n.setDisk(f.sum.Disk(incident.WorkspaceDisk))
		case tally.Layer:
			n.usable = 0.98 // past which a job is paused
			n.setDisk(f.sum.Disk(incident.DockerDisk))
		case tally.Memory:
		}
		for _, c := range f.Largest(mostNamed) {
			if !c.Unfit {
				n.largest = max(n.largest, c.Bytes(m))
			}
		}
		if n.usual = min(f.sum.Footprints.Jobs[m].Percentile(99), n.largest); n.size > n.base {
			needs = append(needs, n)
		}
	}
	return needs
}

func (n *need) setDisk(p tally.Peak) {
	n.size, n.base = p.SizeBytes, p.SizeBytes-min(p.JobRoomBytes, p.SizeBytes)
}

// sizeFor is the size at which one worker can have the largest job while each of the others has a usual one.
func (n need) sizeFor(workers int) uint64 {
	return uint64(float64(n.base+n.largest+uint64(workers-1)*n.usual) / n.usable)
}

// workers is how many fit in size by the same rule.
func (n need) workers() int {
	left := float64(n.size)*n.usable - float64(n.base+n.largest)
	if left < 0 {
		return 0
	}
	return 1 + int(left/float64(max(n.usual, 1<<20)))
}

// Print shows the most largest crates of each measure, and what follows from all the jobs.
func (f Footprints) Print(p *page.Page, most int) {
	jobs := f.sum.Footprints.Jobs[tally.Target].Jobs()
	if jobs > 0 || len(f.sum.Footprints.Largest) > 0 {
		p.Headline(page.Plain(fmt.Sprintf("Of %s, %s were measured.", page.Count(f.sum.JobsRun, "job"), humanize.Comma(int64(jobs)))))
		f.printLargest(p, most)
		f.printPercentiles(p)
		f.printUnfit(p)
		f.printNeeds(p)
	} else if f.untallied == 0 {
		p.Paragraph(page.Plain("No job that matches was measured."))
	}
	if gap := f.Gap(); gap != "" {
		p.Paragraph(page.Plain("Note: " + gap + "."))
	}
}

// Gap says what is not known, or nothing.
func (f Footprints) Gap() string {
	if f.untallied == 0 {
		return ""
	}
	return fmt.Sprintf("the footprints of %s are %s, since releases before 0.3.0 measure no job", page.Count(f.untallied, "host"), unknown)
}

func (f Footprints) printLargest(p *page.Page, most int) {
	var rows [][]page.Text
	for _, c := range f.Largest(most) {
		note := page.Plain("")
		if c.GivenUp {
			note = page.Plain("given up, so it wanted more")
		}
		rows = append(rows, []page.Text{page.Quote(c.Crate), page.Size(c.TargetBytes), page.Size(c.LayerBytes), page.Size(c.MemoryBytes), note})
	}
	p.Table("The largest crates, by the most that one job added or used", []string{"crate", "target", "layer", "memory", ""}, rows)
}

func (f Footprints) printPercentiles(p *page.Page) {
	var rows [][]page.Text
	for _, m := range tally.Measures() {
		var most uint64
		for _, one := range f.sum.Footprints.Largest {
			most = max(most, one.Bytes(m))
		}
		row, sizes := []page.Text{page.Plain(string(m))}, f.sum.Footprints.Jobs[m]
		for _, percent := range []float64{50, 90, 99, 99.9} {
			row = append(row, page.Size(min(sizes.Percentile(percent), cmp.Or(most, math.MaxUint64))))
		}
		if sizes.Jobs() > 0 {
			rows = append(rows, row)
		}
	}
	p.Table("So many of the jobs took no more than", []string{"", "50%", "90%", "99%", "99.9%"}, rows)
}

// printUnfit leaves out a name that crater's lists cannot hold, so that no text of a log's can end a string.
func (f Footprints) printUnfit(p *page.Page) {
	bySection := map[string][]string{}
	for _, crate := range slices.Sorted(maps.Keys(f.givenUp)) {
		name, section := crater.Job{Crate: crate}.RetryName(), "[crates]"
		if strings.Contains(name, "/") {
			section = "[github-repos]"
		}
		key := strconv.Quote(name) + " = "
		listed := slices.ContainsFunc(bySection[section], func(line string) bool { return strings.HasPrefix(line, key) })
		if name != "" && !listed && f.crate(tally.Footprint{Crate: crate}).Unfit {
			bySection[section] = append(bySection[section], key+"{ skip = true } # "+f.givenUp[crate].Took()+", and wanted more")
		}
	}
	if len(bySection) == 0 {
		p.Paragraph(page.Plain("No crate was too large for every host."))
		return
	}
	var lines []string
	for _, section := range slices.Sorted(maps.Keys(bySection)) {
		lines = append(append(lines, section), bySection[section]...)
	}
	p.Paragraph(page.Plain("No host can fit these crates. Add each line to its section of crater's config.toml:"))
	p.Excerpt(lines)
}

func (f Footprints) printNeeds(p *page.Page) {
	const cratersWorkers, plenty = 8, 64
	workers := cmp.Or(f.sum.Workers, cratersWorkers)
	var rows [][]page.Text
	for _, n := range f.needs() {
		fit := strconv.Itoa(n.workers())
		if n.workers() > plenty {
			fit = fmt.Sprint("over ", plenty)
		}
		what := map[tally.Measure]string{tally.Target: "workspace disk", tally.Layer: "docker disk", tally.Memory: "memory"}[n.measure]
		rows = append(rows, []page.Text{page.Plain(what), page.Size(n.base), page.Size(n.largest), page.Size(n.usual), page.Size(n.sizeFor(workers)), page.Size(n.size), page.Plain(fit)})
	}
	p.Table("What the measured jobs need", []string{"", "base", "largest", "99%", "size for " + page.Count(workers, "worker"), "size now", "workers that fit"}, rows)
	p.Paragraph(page.Plain("One worker has the largest job that fits, and each of the others a job at 99%. Base is the least that anything but running jobs took. " +
		"The sum must stay under 75% of the workspace disk, to keep clear of crater's purge, and under 98% of the docker disk."))
}
