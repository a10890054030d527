// Package page prints a report for a terminal or as Markdown. Text from logs stays text in both.
package page

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/jedib0t/go-pretty/v6/table"

	"github.com/crater-sidecar/crater-sidecar/internal/plaintext"
)

// Text is a sentence, or a table's cell.
type Text []span

type span struct {
	text string
	// quoted marks untrusted text, and link is where a trusted one leads.
	quoted bool
	link   string
}

// Plain is the program's own text.
func Plain(text string) Text { return Text{{text: text}} }

// Quote is text from a log, an archive or a file's name.
func Quote(text string) Text {
	if text == "" {
		return nil
	}
	return Text{{text: plaintext.Line(text), quoted: true}}
}

// Link shows as its label in Markdown, and as its address in a terminal.
func Link(label, address string) Text {
	return Text{{text: label, link: plaintext.Line(address)}}
}

// Then returns t, and after it the program's own text and more.
func (t Text) Then(plain string, more ...Text) Text {
	return slices.Concat(t, Plain(plain), slices.Concat(more...))
}

// String is t as a terminal shows it.
func (t Text) String() string { return new(Page).render(t) }

// Join puts a separator between those of the texts that are not empty.
func Join(separator string, texts ...Text) (all Text) {
	for _, t := range texts {
		if len(all) > 0 && len(t) > 0 {
			all = append(all, span{text: separator})
		}
		all = append(all, t...)
	}
	return all
}

// Quotes is a list of untrusted texts.
func Quotes(texts []string) Text {
	quoted := make([]Text, len(texts))
	for i, text := range texts {
		quoted[i] = Quote(text)
	}
	return Join(", ", quoted...)
}

// Number has commas between its thousands.
func Number(n int) Text { return Plain(humanize.Comma(int64(n))) }

// Size is in binary units.
func Size(bytes uint64) Text { return Plain(humanize.IBytes(bytes)) }

// Count is a number and a noun, as in "1,200 jobs".
func Count(n int, noun string) string {
	return humanize.Comma(int64(n)) + " " + english.PluralWord(n, noun, "")
}

// Page takes a report's parts in order.
type Page struct {
	w        io.Writer
	markdown bool
	started  bool
}

// New returns an empty page.
func New(w io.Writer, markdown bool) *Page { return &Page{w: w, markdown: markdown} }

func (p *Page) block(terminal, markdown string) {
	if p.started {
		fmt.Fprintln(p.w)
	}
	if p.started = true; p.markdown {
		terminal = markdown
	}
	fmt.Fprintln(p.w, terminal)
}

// Headline is the report's answer.
func (p *Page) Headline(t Text) { p.block(p.render(t), "**"+p.render(t)+"**") }

// Heading starts a part of the report.
func (p *Page) Heading(t Text) { p.block(p.render(t), "### "+p.render(t)) }

// Paragraph prints one line.
func (p *Page) Paragraph(t Text) { p.block(p.render(t), p.render(t)) }

// List prints a line for each item, or nothing.
func (p *Page) List(items ...Text) { p.LongList(len(items), func(i int) Text { return items[i] }) }

// LongList is List for more items than should be in memory at once.
func (p *Page) LongList(n int, item func(int) Text) {
	for i := range n {
		if line := "- " + p.render(item(i)); i == 0 {
			p.block(line, line)
		} else {
			fmt.Fprintln(p.w, line)
		}
	}
}

// IsMarkdown reports a page that is not for a terminal.
func (p *Page) IsMarkdown() bool { return p.markdown }

// Command is a line to copy. Crater's bot obeys any line of a comment that starts with its
// name, in a code block too, so in Markdown it is a span.
func (p *Page) Command(line string) {
	p.block("  "+plaintext.Line(line), codeSpan(plaintext.Line(line)))
}

// Excerpt prints untrusted lines as they are, but for one that would be an order to the bot.
func (p *Page) Excerpt(lines []string) {
	var text strings.Builder
	for i, line := range lines {
		if line = plaintext.Line(line); strings.HasPrefix(strings.TrimSpace(line), "@") {
			line = "> " + line // the bot trims a line first
		}
		text.WriteString(strings.Repeat("\n", min(i, 1)) + strings.TrimRight("    "+line, " "))
	}
	fence := fenceFor(text.String(), "```")
	p.block(text.String(), fence+"\n"+strings.ReplaceAll("\n"+text.String(), "\n    ", "\n")[1:]+"\n"+fence)
}

// Table prints a heading and its rows, or with no row nothing.
func (p *Page) Table(title string, header []string, rows [][]Text) {
	if len(rows) == 0 {
		return
	}
	t := PlainTable()
	var names table.Row
	for _, name := range header {
		names = append(names, name)
	}
	t.AppendHeader(names)
	markdown := fmt.Sprintf("### %s\n\n| %s |\n|%s", title, strings.Join(header, " | "), strings.Repeat("---|", len(header)))
	for _, row := range rows {
		var cells table.Row
		markdown += "\n|"
		for _, cell := range row {
			// A backslash before a pipe would undo its escape in some renderers.
			cells, markdown = append(cells, p.render(cell)), markdown+" "+strings.NewReplacer(`\|`, `\ \|`, "|", `\|`).Replace(p.render(cell))+" |"
		}
		t.AppendRow(cells)
	}
	p.block(title+"\n"+t.Render(), markdown)
}

// PlainTable returns a table of aligned columns with no rules.
func PlainTable() table.Writer {
	t := table.NewWriter()
	t.Style().Options = table.OptionsNoBordersAndSeparators
	t.Style().Box.PaddingLeft, t.Style().Box.PaddingRight = "", "  "
	t.SuppressTrailingSpaces()
	return t
}

func (p *Page) render(t Text) string {
	var text strings.Builder
	for _, s := range t {
		switch {
		case s.link != "" && p.markdown:
			fmt.Fprintf(&text, "[%s](%s)", s.text, strings.NewReplacer("(", "%28", ")", "%29", " ", "%20").Replace(s.link))
		case s.quoted && p.markdown:
			text.WriteString(codeSpan(s.text))
		default:
			text.WriteString(cmp.Or(s.link, s.text))
		}
	}
	return text.String()
}

// codeSpan keeps s from being a link, a mention or HTML.
func codeSpan(s string) string {
	fence := fenceFor(s, "`")
	if fence == "`" && !strings.HasSuffix(s, `\`) {
		return fence + s + fence
	}
	return fence + " " + s + " " + fence
}

func fenceFor(s, fence string) string {
	for strings.Contains(s, fence) {
		fence += "`"
	}
	return fence
}
