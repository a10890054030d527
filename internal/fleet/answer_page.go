package fleet

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/crater-sidecar/crater-sidecar/internal/archive"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/page"
)

const (
	unknown    = "unknown"
	timeFormat = "2006-01-02 15:04"
)

// Print leads with the answer. With hosts set, a row for each follows.
func (a Answer) Print(p *page.Page, hosts bool) {
	if a.Hosts == 0 {
		p.Paragraph(page.Plain("No host has a record that matches."))
		return
	}
	for _, loop := range a.Loops {
		p.Headline(page.Plain(fmt.Sprintf("%s were fenced, or would have been, within %.0f minutes of their agent's start, for one reason: ", page.Count(len(loop.Hosts), "VM"), incident.EarlyFence.Minutes())).
			Then("", page.Quote(loop.Reason)))
		p.Paragraph(page.Plain("Their image or startup script is likely bad, and each replacement would be fenced too. Mend it, or roll it back. The hosts: ").
			Then("", page.Quotes(slices.Compact(slices.Sorted(slices.Values(loop.Hosts))))))
	}
	if w := a.InDryRun; w != nil {
		p.Headline(page.Plain("In dry-run, " + w.losses() + " " + w.estimate()))
		p.List(w.dryRunFacts()...)
		w.printLosses(p, "Lost in dry-run")
		w.printSteps(p, false)
	}
	if w := a.Live; w != nil {
		p.Headline(page.Plain("Live, " + w.losses() + " " + w.cost()))
		p.List(w.liveFacts()...)
		w.printLosses(p, "Still lost")
		w.printSteps(p, true)
		w.printSteps(p, false) // of a step that is turned off
	}
	if hosts {
		a.printHosts(p)
	}
	var summaries []archive.Summary
	for _, h := range a.hosts {
		summaries = append(summaries, h.Summary)
	}
	p.List(Gaps(summaries)...)
}

func (w Work) losses() string {
	text := fmt.Sprintf("%s lost %s", page.Count(w.Hosts, "host"), page.Count(w.Lost, "job"))
	switch {
	case w.Tally == nil:
		text += "; how many they ran is " + unknown
	case w.Untallied > 0:
		text += fmt.Sprintf(". At least %s ran, in %s host-hours; the rest is %s, since %s had a release before 0.3.0",
			page.Count(w.Tally.JobsRun, "job"), humanize.CommafWithDigits(w.Tally.Seconds/3600, 2), unknown, page.Count(w.Untallied, "host"))
	default:
		text += fmt.Sprintf(" of %s, in %s host-hours", humanize.Comma(int64(w.Tally.JobsRun)), humanize.CommafWithDigits(w.Tally.Seconds/3600, 2))
	}
	if w.PossiblyHit > 0 {
		text += fmt.Sprintf(". %s more ran during a fault that hid their end", humanize.Comma(int64(w.PossiblyHit)))
	}
	return text + "."
}

func (w Work) estimate() string {
	switch {
	case w.Lost+w.PossiblyHit == 0:
		return "There was none to save."
	case w.WouldSave == nil:
		return "How many a live daemon would have saved is " + unknown + "."
	case w.Untallied > 0:
		return "A live daemon would have saved an estimated " + humanize.Comma(int64(*w.WouldSave)) + ", and an " + unknown + " part of what the earlier release lost."
	}
	return "A live daemon would have saved an estimated " + humanize.Comma(int64(*w.WouldSave)) + "."
}

func (w Work) cost() string {
	if w.Tally == nil {
		return "What the daemon did and cost is " + unknown + "."
	}
	return "The daemon cost " + w.workerTime(w.Tally.Waits.ByDaemon()) + "."
}

func (w Work) workerTime(seconds float64) string {
	text := duration(seconds) + " of worker time"
	if w.Tally.WorkerSeconds > 0 {
		text += fmt.Sprintf(" (%.2f%%)", 100*seconds/w.Tally.WorkerSeconds)
	}
	return text
}

func duration(seconds float64) string {
	switch {
	case seconds < 120:
		return fmt.Sprintf("%.0f s", seconds)
	case seconds < 2*3600:
		return fmt.Sprintf("%.0f min", seconds/60)
	}
	return fmt.Sprintf("%.1f h", seconds/3600)
}

func (w Work) dryRunFacts() (facts []page.Text) {
	cutShort := w.count(func(c Contained) bool { return c.CutShort })
	text := fmt.Sprintf("It would have paused %s, given up %d of them, and fenced %s.",
		page.Count(len(w.Contained)-cutShort, "job"), w.count(func(c Contained) bool { return c.GivenUp }), page.Count(len(w.Fences), "host"))
	if cutShort > 0 {
		text += fmt.Sprintf(" It might have given up %d more, which filled the real disk first.", cutShort)
	}
	facts = append(facts, page.Plain(text))
	if w.Tally != nil {
		facts = append(facts, page.Plain("It planned to free ").Then("", freed(w.Tally.Planned)).Then("."))
	}
	return append(facts, w.commonFacts()...)
}

func (w Work) count(is func(Contained) bool) int {
	return len(w.Contained) - len(slices.DeleteFunc(slices.Clone(w.Contained), is))
}

func (w Work) liveFacts() (facts []page.Text) {
	if t := w.Tally; t != nil {
		// The tally has a test that is given up only once crater has ended it.
		givenUp := max(t.GivenUp, w.count(func(c Contained) bool { return c.GivenUp && c.State != incident.WouldPause }))
		facts = append(facts,
			page.Plain("It freed ").Then("", freed(t.Removed)).Then("."),
			page.Plain(fmt.Sprintf("It held new jobs for %s, paused %s, gave up %d of them, and fenced %s.", duration(t.HeldSeconds), page.Count(t.Contained, "job"), givenUp, page.Count(t.Fences, "host"))),
			page.Plain(fmt.Sprintf("Workers waited %s for the hold, %s in pauses and %s for a suspended agent.", duration(t.Waits.Hold), duration(t.Waits.Pause), duration(t.Waits.Suspension))),
		)
	}
	return append(facts, w.commonFacts()...)
}

func (w Work) commonFacts() (facts []page.Text) {
	if t := w.Tally; t != nil {
		trials := 0
		for _, n := range t.Trials {
			trials += n
		}
		facts = append(facts,
			page.Plain(fmt.Sprintf("Crater purged a workspace %s, which cost %s.", page.Count(t.CraterPurges, "time"), w.workerTime(t.Waits.Purge))),
			page.Plain(fmt.Sprintf("%s ran, and %d failed.", page.Count(trials, "trial job"), trials-t.Trials[incident.TrialPassed]-t.Trials[incident.TrialSkipped])),
		)
		for _, peak := range t.Disks {
			text := page.Plain("The fullest ").Then("", page.Quote(peak.Disk.Name())).Then(fmt.Sprintf(" reached %.0f%%", peak.UsedPercent))
			var holders []page.Text
			for _, h := range peak.HeldBy {
				holders = append(holders, page.Quote(h.What).Then(", ", page.Size(h.Bytes)))
			}
			facts = append(facts, page.Join(": ", text, page.Join("; ", holders...)).Then("."))
		}
	}
	if w.Unnamed > 0 {
		facts = append(facts, page.Plain(page.Count(w.Unnamed, "failure")+" in the logs named no job, and may be among those counted."))
	}
	return facts
}

// freed gives the sum, and then each kind, largest first.
func freed(totals []incident.Total) page.Text {
	totals = slices.DeleteFunc(slices.Clone(totals), func(t incident.Total) bool { return t.Bytes == 0 || t.Kind == incident.Reserve })
	slices.SortStableFunc(totals, func(a, b incident.Total) int { return cmp.Compare(b.Bytes, a.Bytes) })
	var sum uint64
	var kinds []page.Text
	for _, t := range totals {
		sum, kinds = sum+t.Bytes, append(kinds, page.Quote(string(t.Kind)).Then(" ", page.Size(t.Bytes)))
	}
	if sum == 0 {
		return page.Plain("nothing")
	}
	return page.Size(sum).Then(": ", page.Join(", ", kinds...))
}

func (w Work) printLosses(p *page.Page, title string) {
	var rows [][]page.Text
	header := []string{"jobs", "possibly hit", "where", "cause"}
	if w.WouldSave != nil {
		header = append(header, "would save (estimate)")
	}
	for _, loss := range w.Losses {
		var remedies []string
		for _, remedy := range incident.Remedies() {
			if n := loss.WouldSave[remedy]; n > 0 {
				remedies = append(remedies, fmt.Sprintf("%s by %s", humanize.Comma(int64(n)), remedy))
			}
		}
		row := []page.Text{page.Number(loss.Jobs), page.Number(loss.PossiblyHit), page.Quote(loss.Resource.Name()), page.Quote(string(loss.Cause)), page.Plain(cmp.Or(strings.Join(remedies, ", "), "0"))}
		rows = append(rows, row[:len(header)])
	}
	p.Table(title, header, rows)
}

// printSteps lists the strong steps that were taken, or else those that only would have been.
func (w Work) printSteps(p *page.Page, taken bool) {
	contained, fenced := "Check these: jobs that would have been contained", "Check these: hosts that would have been fenced"
	if taken {
		contained, fenced = "Jobs that were contained", "Hosts that were fenced"
	}
	if w.Cut {
		contained += fmt.Sprintf(" (only the last %d of each incident)", incident.MaxContained)
	}
	var rows [][]page.Text
	for _, c := range w.Contained {
		if c.State == incident.Resumed || taken == (c.State == incident.WouldPause) { // a pause that ended well needs nobody's eyes
			continue
		}
		step := "paused"
		if c.GivenUp {
			step = "given up"
		} else if c.CutShort {
			step = "given up, if it outgrew a pruned disk"
		}
		rows = append(rows, []page.Text{page.Quote(cmp.Or(c.Crate, c.Name())), page.Plain(step), page.Plain(c.Took()), page.Quote(c.Host), page.Plain(c.At.UTC().Format(timeFormat))})
	}
	p.Table(contained, []string{"crate", "step", "why", "host", "at (UTC)"}, rows)

	rows = nil
	for _, f := range w.Fences {
		if taken == (f.Stage == incident.WouldFence) {
			continue
		}
		age := unknown
		if !f.AgentStarted.IsZero() {
			age = duration(f.At.Sub(f.AgentStarted).Seconds())
		}
		rows = append(rows, []page.Text{page.Quote(f.Host), page.Plain(f.At.UTC().Format(timeFormat)), page.Plain(age), page.Quote(f.Reason)})
	}
	p.Table(fenced, []string{"host", "at (UTC)", "agent's age", "reason"}, rows)
}

func (a Answer) printHosts(p *page.Page) {
	var rows [][]page.Text
	for _, h := range a.hosts {
		jobs, last := page.Plain(unknown), "-"
		if h.Jobs != nil {
			jobs = page.Number(*h.Jobs)
		}
		if h.Ending != "" {
			last = h.LastRecordAt.UTC().Format(timeFormat) + " " + strings.Replace(string(h.Ending), string(archive.Unended), "running", 1)
		}
		lost, possiblyHit := h.lost()
		var fillers []page.Text
		for _, f := range h.Filled[:min(len(h.Filled), 2)] {
			if f.Bytes < h.Filled[0].Bytes/100 {
				break
			}
			fillers = append(fillers, fillerText(f))
		}
		if len(fillers) == 0 {
			fillers = append(fillers, page.Plain("-"))
		}
		rows = append(rows, []page.Text{page.Quote(h.Host), page.Plain(h.mode()), jobs, page.Number(lost), page.Number(possiblyHit), page.Plain(last), page.Join("; ", fillers...)})
	}
	p.Table("Hosts", []string{"host", "mode", "jobs", "lost", "possibly hit", "last record (UTC)", "what filled its disks"}, rows)
}

// mode names the modes of the work that a host's row sums.
func (h Host) mode() string {
	switch {
	case h.InDryRun == nil:
		return "live"
	case h.Live == nil:
		return "dry-run"
	case h.DryRun:
		return "live, then dry-run"
	}
	return "dry-run, then live"
}

func fillerText(f archive.Filler) page.Text {
	disk := strings.TrimSuffix(string(f.Disk), "-disk") + ": "
	if kind, removed := strings.CutSuffix(f.What, " (removed)"); removed { // the sum of one kind of removal
		return page.Quote(disk+kind).Then(" data, ", page.Size(f.Bytes)).Then(", which the daemon pruned")
	}
	return page.Quote(disk+f.What).Then(", ", page.Size(f.Bytes))
}

// Gaps says which hosts' records may be incomplete, other than by running on.
func Gaps(hosts []archive.Summary) (gaps []page.Text) {
	for _, gap := range []struct {
		has  func(archive.Summary) bool
		text string
	}{
		{func(h archive.Summary) bool { return h.Ending == archive.Vanished || h.EarlierVanished > 0 }, "ended without a last record"},
		{func(h archive.Summary) bool { return h.Unread }, "ended with some of the log unread"},
		{func(h archive.Summary) bool { return h.Unsent }, "ended with records unsent"},
		{func(h archive.Summary) bool { return h.Dropped > 0 }, "dropped records"},
		{func(h archive.Summary) bool { return h.Unlisted > 0 }, "counted jobs that are not in the archive"},
		{func(h archive.Summary) bool { return h.Uncounted }, "lost lines of the log, so crates may be missing"},
	} {
		if names := Names(hosts, gap.has); len(names) > 0 {
			gaps = append(gaps, page.Plain(page.Count(len(names), "host")+" "+gap.text+": ").Then("", page.Quotes(names)))
		}
	}
	return gaps
}

// Names lists the hosts of which something is true.
func Names(hosts []archive.Summary, has func(archive.Summary) bool) (names []string) {
	for _, h := range hosts {
		if has(h) {
			names = append(names, h.Host)
		}
	}
	return names
}
