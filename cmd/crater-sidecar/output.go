package main

import (
	"encoding/json"
	"io"
	"os"

	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/jedib0t/go-pretty/v6/text"
	"github.com/spf13/cobra"
	"golang.org/x/term"
)

func jsonFlag(cmd *cobra.Command, value *bool) {
	cmd.Flags().BoolVar(value, "json", false, "print JSON, one object a line")
}

func printJSON[T any](w io.Writer, values ...T) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	for _, value := range values {
		if err := encoder.Encode(value); err != nil {
			return err
		}
	}
	return nil
}

// painter colours text, where that is wanted.
type painter func(colour text.Color, s string) string

func painterFor(w io.Writer) painter {
	file, ok := w.(*os.File)
	if !ok || !term.IsTerminal(int(file.Fd())) || os.Getenv("NO_COLOR") != "" || os.Getenv("TERM") == "dumb" {
		return func(_ text.Color, s string) string { return s }
	}
	return func(colour text.Color, s string) string { return colour.Sprint(s) }
}

func tableRow(texts []string) (row table.Row) {
	for _, s := range texts {
		row = append(row, s)
	}
	return row
}
