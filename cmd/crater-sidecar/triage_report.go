package main

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/crater-sidecar/crater-sidecar/internal/triage"
)

// page is a form in which a report is written.
type triagePage interface {
	headline(text string)
	paragraph(text string)
	table(title string, header []string, rows [][]cell)
	command(text string)
}

// cell is one field of a table. Only its note is the program's own words.
type cell struct {
	quoted []string
	note   string
}

func quoted(texts ...string) cell { return cell{quoted: texts} }

type triageReport struct {
	*triage.Summary
	pairs      *triage.Pairer
	retry      []string
	retryFile  string
	rows       int
	incomplete bool
}

func counted(n int, noun string) string {
	return humanize.Comma(int64(n)) + " " + english.PluralWord(n, noun, "")
}

func (r triageReport) print(p triagePage) {
	lines := r.Headline()
	p.headline(lines[0])
	read := fmt.Sprintf("%s read, %s unchanged", counted(r.Crates, "crate"), humanize.Comma(int64(r.Unchanged)))
	if r.MissingSide > 0 {
		read += fmt.Sprintf(", %s with a log missing", humanize.Comma(int64(r.MissingSide)))
	}
	p.paragraph(strings.Join(append(lines[1:], read), ". ") + ".")
	if r.incomplete {
		p.paragraph("Some of the report is cut off or could not be read, so these counts are too low.")
	}
	r.groups(p, "Real regressions, by error", "error", r.ByError)
	r.groups(p, "Real regressions, by the dependency that failed", "dependency", r.ByDependency)
	r.list(p, "Not real", r.Spurious)
	r.list(p, "May hide a regression", r.Masked)
	r.list(p, "Unclear", r.Unclear)
	if len(r.retry) == 0 {
		p.paragraph("No crate needs to run again.")
		return
	}
	command, inline := r.BotCommand(r.retry, r.pairs.Start, r.pairs.End)
	advice := fmt.Sprintf("To run %s again:", counted(len(r.retry), "crate"))
	switch {
	case !inline && r.retryFile == "":
		advice = strings.TrimSuffix(advice, ":") + ", write the list with --retry-list FILE, publish it, and put its address for URL:"
	case !inline:
		advice = strings.TrimSuffix(advice, ":") + ", publish the list and put its address for URL:"
	}
	p.paragraph(advice)
	p.command(command)
}

func (r triageReport) groups(p triagePage, title, by string, groups triage.Groups) {
	sorted := groups.Sorted()
	var rows [][]cell
	for _, g := range sorted[:min(len(sorted), r.rows)] {
		crates := quoted(g.Crates...)
		if more := g.Count - len(g.Crates); more > 0 {
			crates.note = "and " + humanize.Comma(int64(more)) + " more"
		}
		row := []cell{{note: humanize.Comma(int64(g.Count))}, quoted(g.Key), crates}
		if by == "dependency" {
			row = append(row, quoted(g.Example))
		}
		rows = append(rows, row)
	}
	if len(rows) > 0 {
		p.table(title+r.shown(len(sorted), "group"), []string{"crates", by, "such as", "first error"}[:len(rows[0])], rows)
	}
}

func (r triageReport) list(p triagePage, title string, l triage.List) {
	var rows [][]cell
	for _, result := range l.Results[:min(len(l.Results), r.rows)] {
		why := string(result.Fault)
		if result.Outcome == triage.Unclear {
			why = result.Reason
		}
		rows = append(rows, []cell{quoted(result.Crate), {note: string(result.Comparison)}, {note: why}, quoted(result.Evidence())})
	}
	if len(rows) > 0 {
		p.table(title+r.shown(l.Count, "crate"), []string{"crate", "crater says", "why", "the log says"}, rows)
	}
}

func (r triageReport) shown(all int, noun string) string {
	if all <= r.rows {
		return ""
	}
	return fmt.Sprintf(" (%d of %s)", r.rows, counted(all, noun))
}
