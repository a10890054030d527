package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/jedib0t/go-pretty/v6/text"
	"github.com/spf13/cobra"

	"github.com/crater-sidecar/crater-sidecar/internal/archive"
	"github.com/crater-sidecar/crater-sidecar/internal/plaintext"
)

func newFleet(g *globals) *cobra.Command {
	var flags recordFlags
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "fleet",
		Short: "Say which hosts failed how many jobs, and what filled their disks",
		Long:  "Read a fleet's archive, and sum up each host. It also names the hosts that ended\nwithout a last record, whose last failures may be missing.",
		Example: `  crater-sidecar fleet --from s3://crater-records/prod --experiment pr-137045
  crater-sidecar fleet --from s3://crater-records/prod --since 7d --json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			filter, err := flags.filter(cmd)
			if err != nil {
				return err
			}
			cfg, err := g.readerConfig(cmd)
			if err != nil {
				return err
			}
			from := cmp.Or(flags.from, cfg.Archive.URL)
			if from == "" {
				return usageError{errors.New("no archive is named: give --from URL")}
			}
			var hosts []archive.Summary
			readErr := readArchive(cmd, cfg, from, filter, func(h archive.Host) error {
				if s, ok := h.Summarise(time.Now(), filter); ok {
					hosts = append(hosts, s)
				}
				return nil
			})
			if readErr != nil && !errors.Is(readErr, errSkipped) {
				return readErr
			}
			slices.SortStableFunc(hosts, func(a, b archive.Summary) int { return cmp.Compare(b.Failed, a.Failed) })
			if !asJSON {
				printFleet(cmd.OutOrStdout(), hosts)
				return readErr
			}
			for _, h := range hosts {
				err = cmp.Or(err, printJSON(cmd.OutOrStdout(), h))
			}
			return cmp.Or(err, readErr)
		},
	}
	flags.add(cmd, "the archive's `URL` or folder (default: archive.url)")
	jsonFlag(cmd, &asJSON)
	return cmd
}

func printFleet(w io.Writer, hosts []archive.Summary) {
	if len(hosts) == 0 {
		fmt.Fprintln(w, "No host has a record that matches.")
		return
	}
	t := plainTable()
	t.AppendHeader(table.Row{"HOST", "FAILED", "POSSIBLY HIT", "LAST RECORD (UTC)", "WHAT FILLED ITS DISKS"})
	failing, failed, possibly := 0, 0, 0
	for _, h := range hosts {
		failing, failed, possibly = failing+min(h.Failed, 1), failed+h.Failed, possibly+h.PossiblyHit
		t.AppendRow(table.Row{plaintext.Line(h.Host), humanize.Comma(int64(h.Failed)), humanize.Comma(int64(h.PossiblyHit)), lastRecord(h), filled(h)})
	}
	fmt.Fprintf(w, "%d of %s failed %s", failing, counted(len(hosts), "host"), counted(failed, "job"))
	if possibly > 0 {
		fmt.Fprintf(w, "; %s more possibly hit", humanize.Comma(int64(possibly)))
	}
	fmt.Fprintf(w, ".\n\n%s\n\n", t.Render())
	printGaps(w, "", hosts)
}

func lastRecord(h archive.Summary) string {
	if h.Ending == "" {
		return "-"
	}
	return h.LastRecordAt.UTC().Format("2006-01-02 15:04 ") + string(h.Ending)
}

func filled(h archive.Summary) string {
	var parts []string
	for _, f := range h.Filled[:min(len(h.Filled), 2)] {
		parts = append(parts, fmt.Sprintf("%s: %s, %s", strings.TrimSuffix(string(f.Disk), "-disk"), text.Snip(f.What, 50, "…"), humanize.IBytes(f.Bytes)))
	}
	return cmp.Or(plaintext.Line(strings.Join(parts, "; ")), "-")
}
