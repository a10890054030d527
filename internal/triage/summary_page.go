package triage

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jedib0t/go-pretty/v6/text"

	"github.com/crater-sidecar/crater-sidecar/internal/page"
)

// maxQuote is where a table cuts a line of a log.
const maxQuote = 120

// PrintOptions say how much to print, and what the reader should know.
type PrintOptions struct {
	// Rows bounds the causes, and the crates in each list but theirs.
	Rows int
	// ListWritten reports that the crates to run again are in a file, and Incomplete that some logs were not read.
	ListWritten, Incomplete bool
}

// Print gives the answer, then what to run again, and last the text of an issue for each cause.
func (s *Summary) Print(p *page.Page, o PrintOptions) {
	p.Headline(page.Plain(s.headline()))
	p.Paragraph(page.Plain(s.otherCounts()))
	if s.runs > 1 {
		p.Paragraph(page.Plain(fmt.Sprintf("Over %d runs: %s failed every time, %s flaky, %s cleared, and %s still to run.",
			s.runs, number(s.standings[EveryTime]), number(s.standings[Sometimes]), number(s.standings[Cleared]), number(s.standings[ToRun]))))
	}
	if o.Incomplete {
		p.Paragraph(page.Plain("Some of the report is cut off or could not be read, so these counts are too low."))
	}
	groups := slices.SortedFunc(maps.Values(s.groups), func(a, b *group) int { return cmp.Or(cmp.Compare(b.count, a.count), cmp.Compare(a.cause, b.cause)) })
	var rows [][]page.Text
	for _, g := range groups[:min(len(groups), o.Rows)] {
		dependencies := slices.DeleteFunc(g.dependencies(), func(name string) bool { return name == "" })
		rows = append(rows, []page.Text{page.Number(g.count), page.Number(len(g.crates[""])), page.Quote(g.cause), some(dependencies)})
	}
	p.Table("Real regressions, by cause"+shown(o.Rows, len(groups), "group"), []string{"crates", "themselves", "cause", "through"}, rows)
	s.printLimits(p)
	printList(p, "Flaky", s.flaky, o.Rows)
	printList(p, "Not real", s.spurious, o.Rows)
	printList(p, "May hide a regression", s.masked, o.Rows)
	printList(p, "Unclear", s.unclear, o.Rows)
	s.printRerun(p, o.ListWritten)
	if !p.IsMarkdown() { // which is for filing
		groups = groups[:min(len(groups), o.Rows)]
	}
	for _, g := range groups {
		g.print(p)
	}
}

func (s *Summary) otherCounts() string {
	var lines []string
	for _, c := range []Comparison{Fixed, SpuriousRegressed, SpuriousFixed} {
		if s.tallies[c] != nil {
			lines = append(lines, s.tallyLine(c))
		}
	}
	read := fmt.Sprintf("%s read, %s unchanged", page.Count(s.Crates, "crate"), number(s.unchanged))
	if s.missingSide > 0 {
		read += fmt.Sprintf(", %s with a log missing", number(s.missingSide))
	}
	return strings.Join(append(lines, read), ". ") + "."
}

func some(names []string) page.Text {
	const most = 3
	if len(names) > most {
		return page.Quotes(names[:most]).Then(" and " + number(len(names)-most) + " more")
	}
	return page.Quotes(names)
}

func shown(rows, all int, noun string) string {
	if all <= rows {
		return ""
	}
	return fmt.Sprintf(" (%d of %s)", rows, page.Count(all, noun))
}

func (s *Summary) printLimits(p *page.Page) {
	var items []page.Text
	for _, r := range s.limits {
		items = append(items, entry{r.Crate, r.Logs, r.Standing}.text(string(r.Fault)))
	}
	if len(items) > 0 {
		p.Heading(page.Plain("Newly at the time or memory limit: the compiler may have hung"))
		p.List(items...)
	}
}

func printList(p *page.Page, title string, l list, most int) {
	var rows [][]page.Text
	for _, r := range l.results[:min(len(l.results), most)] {
		why := page.Plain(string(r.Fault))
		if r.Fault == "" || r.Outcome == Unclear || r.witnessed {
			why = page.Quote(r.Reason)
		}
		rows = append(rows, []page.Text{page.Quote(r.Crate), page.Plain(string(r.Comparison)), why, page.Quote(text.Snip(r.evidence(), maxQuote, "…"))})
	}
	p.Table(title+shown(most, l.count, "crate"), []string{"crate", "crater says", "why", "the log says"}, rows)
}

func (s *Summary) printRerun(p *page.Page, listWritten bool) {
	list := s.RetryList()
	if len(list) == 0 {
		advice := "The list to run again is empty."
		if s.unfinished > 0 {
			advice += " It leaves out " + page.Count(s.unfinished, "crate") + " with a log missing, where crater reports no change. If the run ended early, finish or repeat it."
		}
		if s.unclear.count > s.unfinished {
			advice += " Read the logs of the unclear crates that have both."
		}
		p.Paragraph(page.Plain(advice))
		return
	}
	command, inline := s.botCommand(list)
	advice := "To run " + page.Count(len(list), "crate") + " again"
	switch {
	case !inline && !listWritten:
		advice += ", write the list with --retry-list FILE, publish it, and put its address for URL"
	case !inline:
		advice += ", publish the list and put its address for URL"
	}
	p.Paragraph(page.Plain(advice + ":"))
	p.Command(command)
}

// dependencies lists the keys of crates: the empty one first, and then by their crates.
func (g *group) dependencies() []string {
	return slices.SortedFunc(maps.Keys(g.crates), func(a, b string) int {
		return cmp.Or(min(len(a), 1)-min(len(b), 1), len(g.crates[b])-len(g.crates[a]), cmp.Compare(a, b))
	})
}

func (g *group) print(p *page.Page) {
	p.Heading(page.Plain(page.Count(g.count, "crate")+": ").Then("", page.Quote(g.cause)))
	if len(g.excerpt) > 0 {
		p.Paragraph(page.Plain("From the log of ").Then("", page.Quote(g.excerptOf)).Then(":"))
		p.Excerpt(g.excerpt)
	}
	for _, dependency := range g.dependencies() {
		if dependency == "" {
			p.Paragraph(page.Plain("These fail themselves:"))
		} else {
			p.Paragraph(page.Plain("These only depend on ").Then("", page.Quote(dependency)).Then(", which fails:"))
		}
		crates := g.crates[dependency]
		p.LongList(len(crates), func(i int) page.Text { return crates[i].text("") })
	}
}

func (e entry) text(note string) page.Text {
	parts := []page.Text{page.Quote(e.crate)}
	for _, word := range []string{note, map[Standing]string{EveryTime: "every time", ToRun: "still to run again", PassesElsewhere: "but passes in another version or on another toolchain"}[e.standing]} {
		if word != "" {
			parts = append(parts, page.Plain(word))
		}
	}
	if len(e.logs) == 2 {
		return page.Join(", ", parts...).Then(": ", page.Link("before", e.logs[0])).Then(" ", page.Link("after", e.logs[1]))
	}
	return page.Join(", ", parts...)
}
