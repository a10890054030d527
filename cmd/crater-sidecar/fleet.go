package main

import (
	"cmp"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/crater-sidecar/crater-sidecar/internal/archive"
	"github.com/crater-sidecar/crater-sidecar/internal/fleet"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/page"
)

// fleetFlags are those of the commands that sum an archive.
type fleetFlags struct {
	recordFlags
	until          string
	json, markdown bool
}

func (f *fleetFlags) add(cmd *cobra.Command) {
	f.recordFlags.add(cmd, "the archive's `URL` or folder (default: archive.url)")
	cmd.Flags().StringVar(&f.until, "until", "", "only before this `time`: an age like 24h or 7d, or a date")
	jsonFlag(cmd, &f.json)
	cmd.Flags().BoolVar(&f.markdown, "markdown", false, "print Markdown, for an issue or a chat")
}

// read visits each host, and then calls show, also if some files were skipped.
func (f fleetFlags) read(cmd *cobra.Command, g *globals, visit func(archive.Host, incident.Filter), show func(*page.Page) error) error {
	if f.json && f.markdown {
		return errTwoForms
	}
	filter, err := f.filter(cmd)
	if err == nil && f.until != "" {
		filter.Until, err = parseTime("--until", f.until)
	}
	if err == nil && filter.IsOver(filter.Since) {
		err = usageError{errors.New("--until must be later than --since")}
	}
	if err != nil {
		return err
	}
	cfg, err := g.readerConfig(cmd)
	if err != nil {
		return err
	}
	from := cmp.Or(f.from, cfg.Archive.URL)
	if from == "" {
		return usageError{errors.New("no archive is named: give --from URL")}
	}
	err = readArchive(cmd, cfg, from, filter, func(h archive.Host) error {
		visit(h, filter)
		return nil
	})
	if err != nil && !errors.Is(err, errSkipped) {
		return err
	}
	return cmp.Or(show(page.New(cmd.OutOrStdout(), f.markdown)), err)
}

func newFleet(g *globals) *cobra.Command {
	var flags fleetFlags
	var summary bool
	cmd := &cobra.Command{
		Use:   "fleet",
		Short: "Say what a fleet lost, and what the daemon saved and cost",
		Long: `Fleet sums an archive. For hosts in dry-run it says how many jobs they lost, how
many a live daemon would have saved, and what it would have contained or fenced.
For live hosts it says what the daemon did and cost, and what was still lost.`,
		Example: `  crater-sidecar fleet --from s3://crater-records/prod --experiment pr-137045
  crater-sidecar fleet --from s3://crater-records/prod --since 7d --summary --markdown`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var all fleet.Fleet
			return flags.read(cmd, g, func(h archive.Host, filter incident.Filter) { all.Add(time.Now(), h, filter) }, func(p *page.Page) error {
				hosts := all.Hosts()
				switch answer := fleet.Total(hosts); {
				case !flags.json:
					answer.Print(p, !summary)
					return nil
				case summary:
					return printJSON(cmd.OutOrStdout(), answer)
				}
				return printJSON(cmd.OutOrStdout(), hosts...)
			})
		},
	}
	flags.add(cmd)
	cmd.Flags().BoolVar(&summary, "summary", false, "print only the sum of all hosts")
	return cmd
}

func newFootprints(g *globals) *cobra.Command {
	var flags fleetFlags
	var top int
	cmd := &cobra.Command{
		Use:   "footprints",
		Short: "Say which crates take the most disk and memory",
		Long: `Footprints reads what a fleet's jobs added to their targets and layers, and their
peak memory. It shows the largest crates, those that no host can fit, and the
disks and workers that the jobs need.`,
		Example: `  crater-sidecar footprints --from s3://crater-records/prod --experiment pr-137045`,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if top < 1 {
				return usageError{errors.New("--top must be at least 1")}
			}
			var sum fleet.Footprints
			return flags.read(cmd, g, func(h archive.Host, filter incident.Filter) { sum.Add(time.Now(), h, filter) }, func(p *page.Page) error {
				if !flags.json {
					sum.Print(p, top)
					return nil
				}
				if gap := sum.Gap(); gap != "" {
					warn(cmd, "%s", gap)
				}
				return printJSON(cmd.OutOrStdout(), sum.Largest(top)...)
			})
		},
	}
	flags.add(cmd)
	cmd.Flags().IntVar(&top, "top", 20, "list so `many` crates for each of target, layer and memory")
	return cmd
}
