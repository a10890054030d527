package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/jedib0t/go-pretty/v6/text"

	"github.com/crater-sidecar/crater-sidecar/internal/page"
)

// A cell's text is cut to these widths.
const (
	terminalCell = 90
	markdownCell = 160
)

// join gives a cell's quoted texts, each through quote, and then its note.
func (c cell) join(quote func(string) string) string {
	var parts []string
	for _, s := range c.quoted {
		if s != "" {
			parts = append(parts, quote(s))
		}
	}
	return strings.TrimSpace(strings.Join(parts, ", ") + " " + c.note)
}

// terminalPage prints text that the watcher has already made safe for a terminal.
type terminalPage struct{ w io.Writer }

func (p terminalPage) headline(s string)  { fmt.Fprintln(p.w, s) }
func (p terminalPage) paragraph(s string) { fmt.Fprintf(p.w, "\n%s\n", s) }
func (p terminalPage) command(s string)   { fmt.Fprintf(p.w, "  %s\n", s) }

func (p terminalPage) table(title string, header []string, rows [][]cell) {
	t := page.PlainTable()
	t.AppendHeader(tableRow(header))
	for _, row := range rows {
		t.AppendRow(tableRow(each(row, func(c cell) string { return c.join(func(s string) string { return text.Snip(s, terminalCell, "…") }) })))
	}
	fmt.Fprintf(p.w, "\n%s\n%s\n", title, t.Render())
}

func tableRow(texts []string) (row table.Row) {
	for _, s := range texts {
		row = append(row, s)
	}
	return row
}

type markdownPage struct{ w io.Writer }

func (p markdownPage) headline(s string)  { fmt.Fprintf(p.w, "**%s**\n", s) }
func (p markdownPage) paragraph(s string) { fmt.Fprintf(p.w, "\n%s\n", s) }

// command keeps the bot from taking the comment for an order: it obeys any line that starts
// with its name, in a code block too.
func (p markdownPage) command(s string) { fmt.Fprintf(p.w, "\n`%s`\n", s) }

func (p markdownPage) table(title string, header []string, rows [][]cell) {
	fmt.Fprintf(p.w, "\n### %s\n\n| %s |\n|%s\n", title, strings.Join(header, " | "), strings.Repeat("---|", len(header)))
	for _, row := range rows {
		fmt.Fprintf(p.w, "| %s |\n", strings.Join(each(row, func(c cell) string { return c.join(codeSpan) }), " | "))
	}
}

// codeSpan keeps s from being a link, a mention, HTML or the end of a cell.
func codeSpan(s string) string {
	// A backslash before a pipe would undo its escape in some renderers.
	s = strings.NewReplacer(`\|`, `\ \|`, "|", `\|`).Replace(text.Snip(s, markdownCell, "…"))
	fence := "`"
	for strings.Contains(s, fence) {
		fence += "`"
	}
	if fence == "`" && !strings.HasSuffix(s, `\`) {
		return fence + s + fence
	}
	return fence + " " + s + " " + fence
}
