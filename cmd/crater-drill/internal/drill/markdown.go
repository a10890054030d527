package drill

import (
	"strings"

	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/jedib0t/go-pretty/v6/text"
)

// markdownTable aligns numbers to the right, and so the columns named in alignRight.
func markdownTable(header []any, rows [][]any, alignRight ...string) string {
	t := table.NewWriter()
	t.SetStyle(table.Style{
		Box:     table.BoxStyle{Left: "|", Right: "|", LeftSeparator: "|", RightSeparator: "|", MiddleSeparator: "|", MiddleVertical: "|", MiddleHorizontal: "-", PaddingLeft: " ", PaddingRight: " "},
		Options: table.Options{DrawBorder: true, SeparateColumns: true, SeparateHeader: true},
	})
	t.AppendHeader(header)
	for _, row := range rows {
		t.AppendRow(row)
	}
	var columns []table.ColumnConfig
	for _, name := range alignRight {
		columns = append(columns, table.ColumnConfig{Name: name, Align: text.AlignRight})
	}
	t.SetColumnConfigs(columns)
	// Markdown has no rule above or below a table.
	lines := strings.Split(t.Render(), "\n")
	return strings.Join(lines[1:len(lines)-1], "\n") + "\n"
}

// target is a list item that says whether a claim held.
func target(met bool, claim string) string {
	if met {
		return "- met: " + claim + "\n"
	}
	return "- NOT MET: " + claim + "\n"
}
