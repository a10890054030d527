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

const (
	// clearOfPurge is a share of a workspace at which crater does not purge, and pausedAt that of any disk at which a job is paused.
	clearOfPurge, pausedAt = 0.75, 0.98
	// unfitShare is the part of the room that a job must have held. With less, it may only have met another large one.
	unfitShare = 2.0 / 3
)

// Footprints sums what a fleet's jobs took. The zero value is empty.
type Footprints struct {
	sum tally.Tally
	// givenUp holds the most that each crate had taken of a disk when a job of its was given up.
	givenUp map[string]Contained
	// cutShort holds the crates that filled a dry run's disk.
	cutShort map[string]bool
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
		if p.DryRun {
			p.Disks = afterPrune(p.Disks, h.Incidents)
		}
		f.sum = f.sum.Plus(p.Tally, 0)
	}
	f.sum.Footprints.Name(mostNamed, named...)
	if f.givenUp == nil {
		f.givenUp, f.cutShort = map[string]Contained{}, map[string]bool{}
	}
	for _, work := range sum.each() {
		for _, c := range work.Contained {
			f.cutShort[c.Crate] = f.cutShort[c.Crate] || c.CutShort
			if c.GivenUp && c.Crate != "" && c.Bytes >= f.givenUp[c.Crate].Bytes {
				f.givenUp[c.Crate] = c
			}
		}
	}
}

// afterPrune adds to the room for jobs what a dry run had planned to free when each disk was at its fullest.
func afterPrune(peaks []tally.Peak, incidents []incident.Incident) []tally.Peak {
	peaks = slices.Clone(peaks)
	for i, p := range peaks {
		var most uint64
		for _, in := range incidents {
			if in.DryRun && in.Resource == p.Disk && !p.At.Before(in.OpenedAt.Truncate(time.Second)) && (in.State != incident.Resolved || p.At.Before(in.ResolvedAt)) {
				most = max(most, in.TotalBytes())
			}
		}
		peaks[i].JobRoomBytes = min(p.JobRoomBytes+most, p.SizeBytes)
	}
	return peaks
}

// Crate is one of the largest. Its JSON is a promise to users.
type Crate struct {
	tally.Footprint
	// GivenUp reports that a job of its was stopped, or would have been, so that it wanted more.
	// Unfit reports that it then had most of what any host's disk has had for jobs.
	GivenUp bool `json:"given_up,omitempty"`
	Unfit   bool `json:"unfit,omitempty"`
}

// Largest returns the top crates of each measure, ordered by the space that they take.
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
	disk := f.sum.Disk(c.Disk)
	room := float64(disk.JobRoomBytes) - (1-pausedAt)*float64(disk.SizeBytes)
	return Crate{one, givenUp, givenUp && !c.Crowded && disk.JobRoomBytes > 0 && float64(c.Bytes) >= unfitShare*room}
}

// need is what the measured jobs need of one thing.
type need struct {
	measure tally.Measure
	// size is what a host has, and base the part of it that is not for jobs.
	size, base uint64
	// largest is of the crates that fit, and usual is the 99th percentile.
	largest, usual uint64
	// usualShare is the most of size that usual jobs may take, and peakShare the same beside the largest.
	usualShare, peakShare float64
}

func (f Footprints) needs() (needs []need) {
	for _, m := range tally.Measures() {
		n := need{measure: m, size: f.sum.MemoryBytes, usualShare: 1, peakShare: 1}
		switch m {
		case tally.Target:
			n.usualShare, n.peakShare = clearOfPurge, pausedAt
			n.setDisk(f.sum.Disk(incident.WorkspaceDisk))
		case tally.Layer:
			n.usualShare, n.peakShare = pausedAt, pausedAt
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

// sizeFor is the size at which all workers can have a usual job, and one can have the largest instead.
func (n need) sizeFor(workers int) uint64 {
	others := n.base + uint64(workers-1)*n.usual
	return uint64(max(float64(others+n.usual)/n.usualShare, float64(others+n.largest)/n.peakShare))
}

// workers is how many fit in size, up to one more than most.
func (n need) workers(most int) (fit int) {
	for fit <= most && n.sizeFor(fit+1) <= n.size {
		fit++
	}
	return fit
}

// Print shows the top crates of each measure, and what follows from all the jobs.
func (f Footprints) Print(p *page.Page, most int) {
	jobs := f.sum.Footprints.Jobs[tally.Target].Jobs()
	if jobs > 0 || len(f.sum.Footprints.Largest) > 0 {
		p.Headline(page.Plain(fmt.Sprintf("Measured: %s of %s.", humanize.Comma(int64(jobs)), page.Count(max(f.sum.JobsRun, jobs), "job"))))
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
		} else if f.cutShort[c.Crate] {
			note = page.Plain("filled its disk, so it may have wanted more")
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
	var crowded []string
	bySection := map[string][]string{}
	for _, crate := range slices.Sorted(maps.Keys(f.givenUp)) {
		name, section := crater.Job{Crate: crate}.RetryName(), "[crates]"
		if strings.Contains(name, "/") {
			section = "[github-repos]"
		}
		key := strconv.Quote(name) + " = "
		listed := slices.ContainsFunc(bySection[section], func(line string) bool { return strings.HasPrefix(line, key) })
		if !f.crate(tally.Footprint{Crate: crate}).Unfit {
			crowded = append(crowded, crate)
		} else if name != "" && !listed {
			bySection[section] = append(bySection[section], key+"{ skip = true } # "+f.givenUp[crate].Took()+", and wanted more")
		}
	}
	if len(crowded) > 0 {
		p.Paragraph(page.Plain("These were given up beside other jobs or data, and may fit alone: ").Then("", page.Quotes(crowded)))
	}
	if len(bySection) == 0 {
		p.Paragraph(page.Plain("No crate is known to be too large for every host."))
		return
	}
	var lines []string
	for _, section := range slices.Sorted(maps.Keys(bySection)) {
		lines = append(append(lines, section), bySection[section]...)
	}
	p.Paragraph(page.Plain("No host can fit these crates beside its other jobs. Add each line to its section of crater's config.toml:"))
	p.Excerpt(lines)
}

func (f Footprints) printNeeds(p *page.Page) {
	const cratersWorkers, plenty, enoughJobs = 8, 64, 500
	workers := cmp.Or(f.sum.Workers, cratersWorkers)
	var rows [][]page.Text
	for _, n := range f.needs() {
		fit := strconv.Itoa(n.workers(plenty))
		if n.workers(plenty) > plenty {
			fit = fmt.Sprint("over ", plenty)
		}
		what := map[tally.Measure]string{tally.Target: "workspace disk", tally.Layer: "docker disk", tally.Memory: "memory"}[n.measure]
		rows = append(rows, []page.Text{page.Plain(what), page.Size(n.base), page.Size(n.largest), page.Size(n.usual), page.Size(n.sizeFor(workers)), page.Size(n.size), page.Plain(fit)})
	}
	p.Table("What the measured jobs need", []string{"", "base", "largest", "99%", "size for " + page.Count(workers, "worker"), "size now", "workers that fit"}, rows)
	method := "With a job at 99% on each worker, the workspace disk must stay under 75%, clear of crater's purge. With the largest job that fits on one of them, " +
		"each disk must stay under 98%. Base is the least that anything but running jobs took."
	if jobs := f.sum.Footprints.Jobs[tally.Target].Jobs(); jobs < enoughJobs {
		method += fmt.Sprintf(" With under %d jobs, the one at 99%% is nearly the largest, so these sizes are too high.", enoughJobs)
	}
	p.Paragraph(page.Plain(method))
}
