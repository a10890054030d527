package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/spf13/cobra"

	"github.com/crater-sidecar/crater-sidecar/agent"
	"github.com/crater-sidecar/crater-sidecar/internal/archive"
	"github.com/crater-sidecar/crater-sidecar/internal/config"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/describe"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/page"
	"github.com/crater-sidecar/crater-sidecar/internal/plaintext"
)

// What the filters can be.
var (
	incidentCauses = []crater.Cause{
		crater.CauseDiskFull, incident.DiskPressure, crater.CauseOutOfMemory, crater.CauseDocker, crater.CauseCacheDamaged,
		crater.CauseHostFault, incident.Blind, incident.ByHand, incident.Test,
	}
	areas = []crater.Area{crater.AreaWorkspace, crater.AreaDocker, crater.AreaUnknown}
)

// incidentFlags are the filters as typed.
type incidentFlags struct {
	recordFlags
	area, verdict, severity string
	causes                  []string
	open                    bool
	limit                   int
}

func newIncidents(g *globals) *cobra.Command {
	var flags incidentFlags
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "incidents [ID]",
		Short: "List recorded incidents, or show one in full",
		Long:  "Read the ledger, whether or not the daemon runs, or else a fleet's archive. The start\nof an ID is enough.",
		Example: `  crater-sidecar incidents --since 7d --cause disk-full
  crater-sidecar incidents 20260820-100009
  crater-sidecar incidents --open --json
  crater-sidecar incidents --from s3://crater-records/prod --experiment pr-137045`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			filter, err := flags.filter(cmd)
			if err != nil {
				return usageError{err}
			}
			load := g.stateConfig
			if flags.from != "" {
				load = g.readerConfig
			}
			cfg, err := load(cmd)
			if err != nil {
				return err
			}
			filter.ID = strings.Join(args, "")
			out, found := cmd.OutOrStdout(), 0
			var list []incident.Incident
			err = flags.read(cmd, cfg, filter, func(in incident.Incident) error {
				switch found++; {
				case asJSON:
					return printJSON(out, in)
				case filter.ID != "":
					fmt.Fprint(out, describe.Text(in), "\n\n")
				default:
					in.Jobs, in.Actions = nil, nil
					list = append(list, in)
				}
				return nil
			})
			switch {
			case errors.Is(err, agent.ErrNoLedger) && filter.ID == "":
				warn(cmd, "%v", err)
				return nil
			case err != nil && !errors.Is(err, errSkipped):
				return err
			case found == 0 && filter.ID != "":
				return fmt.Errorf("no incident's ID starts with %q: `crater-sidecar incidents` lists them", filter.ID)
			case asJSON || filter.ID != "":
			case found == 0:
				fmt.Fprintln(out, "No incidents.")
			default:
				slices.SortStableFunc(list, byOpening)
				fmt.Fprintln(out, incidentTable(list, flags.from != ""))
			}
			return err
		},
	}
	f := cmd.Flags()
	flags.add(cmd, fromArchive)
	f.StringSliceVar(&flags.causes, "cause", nil, "only these `causes`: "+joinChoices(incidentCauses))
	f.StringVar(&flags.area, "area", "", "only this `area`: "+joinChoices(areas))
	f.StringVar(&flags.verdict, "verdict", "", "only this `verdict`: "+joinChoices(incident.Verdicts()))
	f.StringVar(&flags.severity, "severity", "", "only this `severity` and above: "+joinChoices(incident.Severities()))
	f.BoolVar(&flags.open, "open", false, "only those that are not resolved")
	f.IntVar(&flags.limit, "limit", 0, "only the newest `N`")
	jsonFlag(cmd, &asJSON)
	return cmd
}

func (f incidentFlags) filter(cmd *cobra.Command) (incident.Filter, error) {
	causes, causeErr := parseChoices("cause", f.causes, incidentCauses)
	area, areaErr := parseChoice("area", f.area, areas)
	verdict, verdictErr := parseChoice("verdict", f.verdict, incident.Verdicts())
	severity, severityErr := parseChoice("severity", f.severity, incident.Severities())
	filter, err := f.recordFlags.filter(cmd)
	filter.Causes, filter.Area, filter.Verdict, filter.MinSeverity, filter.OpenOnly, filter.Limit = causes, area, verdict, severity, f.open, f.limit
	errs := []error{err, causeErr, areaErr, verdictErr, severityErr}
	if f.limit < 0 {
		errs = append(errs, errors.New("--limit cannot be negative"))
	}
	return filter, errors.Join(errs...)
}

// incidentTable has a column of hosts for an archive.
func incidentTable(incidents []incident.Incident, ofFleet bool) string {
	first := 1
	if ofFleet {
		first = 0
	}
	t := page.PlainTable()
	t.AppendHeader(table.Row{"HOST", "ID", "STATE", "SEVERITY", "CAUSE", "VERDICT", "JOBS", "FREED", "SUMMARY"}[first:])
	for _, in := range incidents {
		jobs := strconv.Itoa(in.JobCount)
		if in.Uncounted {
			jobs = strings.TrimPrefix(jobs+"+uncounted", "0+")
		}
		freed := in.FreedBytes
		if !in.DryRun && len(in.Totals) > 0 {
			freed = describe.Freed(in)
		}
		row := table.Row{in.Host, in.ID, in.State, in.Severity, in.Cause, in.Verdict, jobs, humanize.IBytes(freed), in.Summary}
		for i, cell := range row {
			row[i] = plaintext.Line(fmt.Sprint(cell))
		}
		t.AppendRow(row[first:])
	}
	return t.Render()
}

// read visits the incidents that match. An archive's come host by host.
func (f incidentFlags) read(cmd *cobra.Command, cfg config.Config, filter incident.Filter, visit func(incident.Incident) error) error {
	if f.from == "" {
		warnOfBacklog(cmd, cfg)
		warnOfLedgerExperiment(cmd, cfg, filter.Experiment)
		return agent.ReadIncidents(cmd.Context(), cfg, filter, visit)
	}
	var newest []incident.Incident
	err := readArchive(cmd, cfg, f.from, filter, func(h archive.Host) (err error) {
		for _, in := range h.Incidents {
			switch {
			case !filter.Matches(in):
			case filter.Limit > 0:
				newest = append(newest, in)
			default:
				err = cmp.Or(err, visit(in))
			}
		}
		slices.SortStableFunc(newest, byOpening)
		newest = slices.Delete(newest, 0, max(len(newest)-filter.Limit, 0))
		return err
	})
	for _, in := range newest {
		err = cmp.Or(visit(in), err)
	}
	return err
}

func byOpening(a, b incident.Incident) int { return a.OpenedAt.Compare(b.OpenedAt) }

// warnOfBacklog says so when the ledger lacks what the daemon could not write.
func warnOfBacklog(cmd *cobra.Command, cfg config.Config) {
	ctx, cancel := context.WithTimeout(cmd.Context(), time.Second)
	defer cancel()
	if status, err := agent.ReadStatus(ctx, cfg); err == nil && status.Ledger.Error != "" {
		warn(cmd, "the ledger is behind; `status` shows open incidents. %s", plaintext.Line(unwritten(status)))
	} else if err != nil && agent.HasBacklog(cfg) {
		warn(cmd, "records are missing: the daemon stopped before it could store them. "+
			"Free space in %s, and start it.", cfg.StateDir)
	}
}
