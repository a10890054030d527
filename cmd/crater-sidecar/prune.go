package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/crater-sidecar/crater-sidecar/agent"
	"github.com/crater-sidecar/crater-sidecar/internal/describe"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/plaintext"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
)

func newPrune(g *globals) *cobra.Command {
	var all, asJSON bool
	cmd := &cobra.Command{
		Use:   "prune",
		Short: "Free space now, in one pass",
		Long: `Bring each disk that is over its low mark down to it, and repair cargo's cache.
It removes only what no job needs, and is safe beside running jobs, a running
daemon and crater's own purge. Only the daemon sees what jobs open: without it,
cargo's cache stays while crates run, unless the disk is past its hold mark.
With dry_run in the configuration, give --dry-run=false to remove anything.`,
		Example: `  crater-sidecar prune --dry-run
  crater-sidecar prune --all --json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := g.config(cmd)
			if err != nil {
				return err
			}
			if cfg.DryRun && !cmd.Flags().Changed("dry-run") {
				warn(cmd, "dry_run is set, so this only plans: give --dry-run=false to remove")
			}
			out := cmd.OutOrStdout()
			opts := agent.PruneOptions{All: all, Log: slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))}
			var printErr error
			opts.OnAction = func(a incident.Action) {
				if asJSON {
					printErr = cmp.Or(printErr, printJSON(out, actionJSON{"action", a}))
				} else {
					fmt.Fprintln(out, describe.Action(a))
				}
			}
			spareMemory()
			summaries, err := agent.Prune(cmd.Context(), cfg, opts)
			for _, s := range summaries {
				if asJSON {
					printErr = cmp.Or(printErr, printJSON(out, summaryJSON{"summary", s}))
				} else {
					printPrune(out, s)
				}
			}
			return errors.Join(err, printErr)
		},
	}
	cmd.Flags().BoolVar(&all, "all", false, "remove everything removable, whatever the marks")
	g.dryRunFlag(cmd)
	jsonFlag(cmd, &asJSON)
	return cmd
}

// The lines of prune's JSON. Actions are printed as they happen, since one pass
// can take a hundred thousand.
type (
	actionJSON struct {
		Type string `json:"type"`
		incident.Action
	}
	summaryJSON struct {
		Type string `json:"type"`
		status.PruneSummary
	}
)

func printPrune(w io.Writer, s status.PruneSummary) {
	disk := plaintext.Line(fmt.Sprintf("%s (%s)", s.Resource.Name(), s.Path))
	items := english.Plural(s.Removed(), "item", "")
	switch {
	case s.Removed() == 0 && s.Error != "":
		fmt.Fprintf(w, "%s is %.0f%% full, and could not be pruned.\n", disk, s.BeforePercent)
	case s.Removed() == 0 && s.Trigger == "":
		fmt.Fprintf(w, "%s is %.0f%% full, within its low mark of %.0f%%: nothing to do.\n", disk, s.BeforePercent, s.LowPercent)
	case s.Removed() == 0:
		fmt.Fprintf(w, "%s is %.0f%% full, and nothing on it can safely go.\n", disk, s.BeforePercent)
	case s.DryRun:
		_, bytes := incident.SumTotals(s.Totals)
		fmt.Fprintf(w, "%s is %.0f%% full. Removing %s would free about %s and leave it %.0f%% full. Nothing was changed.\n",
			disk, s.BeforePercent, items, humanize.IBytes(bytes), s.AfterPercent)
	default:
		fmt.Fprintf(w, "%s was %.0f%% full. Removed %s: %s freed, now %.0f%% full.\n",
			disk, s.BeforePercent, items, humanize.IBytes(s.FreedBytes), s.AfterPercent)
	}
	for _, k := range s.Kept {
		fmt.Fprintln(w, "  kept", describe.Kept(k))
	}
}
