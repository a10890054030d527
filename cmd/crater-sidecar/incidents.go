package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/spf13/cobra"

	"github.com/crater-sidecar/crater-sidecar/agent"
	"github.com/crater-sidecar/crater-sidecar/internal/plaintext"
	"github.com/crater-sidecar/crater-sidecar/probes"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

// What the filters can be.
var (
	incidentCauses = []watcher.Cause{
		watcher.CauseDiskFull, agent.CauseDiskPressure, watcher.CauseOutOfMemory, watcher.CauseDocker, watcher.CauseCacheDamaged,
		watcher.CauseHostFault, agent.CauseBlind, agent.CauseByHand,
	}
	areas      = []watcher.Area{watcher.AreaWorkspace, watcher.AreaDocker, watcher.AreaUnknown}
	verdicts   = []agent.Verdict{agent.VerdictConfirmed, agent.VerdictUnconfirmed, agent.VerdictRefuted}
	severities = []agent.Severity{agent.SeverityInfo, agent.SeverityWarning, agent.SeverityCritical}
)

// incidentFlags are the filters as typed.
type incidentFlags struct {
	since, area, verdict, severity string
	causes                         []string
	open                           bool
	limit                          int
}

func newIncidents(g *globals) *cobra.Command {
	var flags incidentFlags
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "incidents [ID]",
		Short: "List recorded incidents, or show one in full",
		Long:  "Read the ledger, whether or not the daemon runs. The start of an ID is enough.",
		Example: `  crater-sidecar incidents --since 7d --cause disk-full
  crater-sidecar incidents 20260820-100009
  crater-sidecar incidents --open --json`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			filter, err := flags.filter()
			if err != nil {
				return usageError{err}
			}
			cfg, err := g.readerConfig(cmd)
			if err != nil {
				return err
			}
			warnOfBacklog(cmd, cfg)
			filter.ID = strings.Join(args, "")
			out, list, found := cmd.OutOrStdout(), newIncidentTable(), 0
			err = agent.ReadIncidents(cmd.Context(), cfg, filter, func(in agent.Incident) error {
				switch found++; {
				case asJSON:
					return printJSON(out, in)
				case filter.ID != "":
					printIncident(out, in)
				default:
					list.AppendRow(incidentRow(in))
				}
				return nil
			})
			switch {
			case errors.Is(err, agent.ErrNoLedger) && filter.ID == "":
				fmt.Fprintf(cmd.ErrOrStderr(), "crater-sidecar: %v\n", err)
			case err != nil:
				return err
			case found == 0 && filter.ID != "":
				return fmt.Errorf("no incident's ID starts with %q: `crater-sidecar incidents` lists them", filter.ID)
			case asJSON || filter.ID != "":
			case found == 0:
				fmt.Fprintln(out, "No incidents.")
			default:
				fmt.Fprintln(out, list.Render())
			}
			return nil
		},
	}
	f := cmd.Flags()
	f.StringVar(&flags.since, "since", "", "only those not over before this `time`: an age like 24h or 7d, or a date")
	f.StringSliceVar(&flags.causes, "cause", nil, "only these `causes`: "+joinChoices(incidentCauses))
	f.StringVar(&flags.area, "area", "", "only this `area`: "+joinChoices(areas))
	f.StringVar(&flags.verdict, "verdict", "", "only this `verdict`: "+joinChoices(verdicts))
	f.StringVar(&flags.severity, "severity", "", "only this `severity` and above: "+joinChoices(severities))
	f.BoolVar(&flags.open, "open", false, "only those that are not resolved")
	f.IntVar(&flags.limit, "limit", 0, "only the newest `N`")
	jsonFlag(cmd, &asJSON)
	return cmd
}

func (f incidentFlags) filter() (agent.IncidentFilter, error) {
	causes, causeErr := parseChoices("cause", f.causes, incidentCauses)
	area, areaErr := parseChoice("area", f.area, areas)
	verdict, verdictErr := parseChoice("verdict", f.verdict, verdicts)
	severity, severityErr := parseChoice("severity", f.severity, severities)
	filter := agent.IncidentFilter{Causes: causes, Area: area, Verdict: verdict, MinSeverity: severity, OpenOnly: f.open, Limit: f.limit}
	errs := []error{causeErr, areaErr, verdictErr, severityErr}
	if f.limit < 0 {
		errs = append(errs, errors.New("--limit cannot be negative"))
	}
	if f.since != "" {
		var err error
		filter.Since, err = parseSince(f.since)
		errs = append(errs, err)
	}
	return filter, errors.Join(errs...)
}

// parseSince reads an age or a time, which is UTC unless it says otherwise.
func parseSince(text string) (time.Time, error) {
	if age, err := agent.ParseDuration(text); err == nil {
		return time.Now().Add(-age), nil
	}
	for _, layout := range []string{time.RFC3339, time.DateTime, time.DateOnly} {
		if t, err := time.Parse(layout, text); err == nil {
			return t, nil
		}
	}
	return time.Time{}, fmt.Errorf("--since cannot be %q: give an age like 24h or 7d, or a date like 2026-08-20", text)
}

func newIncidentTable() table.Writer {
	t := plainTable()
	t.AppendHeader(table.Row{"ID", "STATE", "SEVERITY", "CAUSE", "VERDICT", "JOBS", "FREED", "SUMMARY"})
	return t
}

func incidentRow(in agent.Incident) table.Row {
	jobs := strconv.Itoa(in.JobCount)
	if in.Uncounted {
		jobs = strings.TrimPrefix(jobs+"+uncounted", "0+")
	}
	return table.Row{in.ID, in.State, in.Severity, in.Cause, in.Verdict, jobs, humanize.IBytes(in.FreedBytes), plaintext.Line(in.Summary)}
}

func printIncident(w io.Writer, in agent.Incident) {
	fmt.Fprintln(w, agent.Describe(in))
	section := func(title string, n int, line func(i int) string) {
		if n > 0 {
			fmt.Fprintf(w, "\n%s\n", title)
		}
		for i := range n {
			fmt.Fprintln(w, " ", plaintext.Line(line(i)))
		}
	}
	clock := func(t time.Time) string { return t.UTC().Format(time.TimeOnly) }
	readings := slices.Compact(slices.Clone(in.Readings))
	section("Readings, worst and latest (UTC)", len(readings), func(i int) string {
		r := readings[i]
		line := fmt.Sprintf("%s %s: %s", clock(r.At), r.Resource.Name(), r.State)
		if r.State == probes.StateOK && r.TotalBytes > 0 {
			line = fmt.Sprintf("%s %s", clock(r.At), r.Resource.Name())
		}
		if r.TotalBytes > 0 && r.Resource != agent.ResourceSandboxMemory {
			line += fmt.Sprintf(", %.1f%% used, %s of %s free", r.UsedPercent, humanize.IBytes(r.FreeBytes), humanize.IBytes(r.TotalBytes))
		}
		return strings.TrimSuffix(line+", "+r.Detail, ", ")
	})
	section("Largest", len(in.Largest), func(i int) string {
		return fmt.Sprintf("%9s  %s", humanize.IBytes(in.Largest[i].Bytes), in.Largest[i].What)
	})
	section("Jobs", len(in.Jobs), func(i int) string { return clock(in.Jobs[i].At) + " " + jobLine(in.Jobs[i]) })
	section("Actions", len(in.Actions), func(i int) string { return clock(in.Actions[i].At) + " " + actionLine(in.Actions[i]) })
	section("Kept", len(in.Kept), func(i int) string {
		k := in.Kept[i]
		return fmt.Sprintf("%d × %s, such as %s: %s", k.Count, k.Kind, k.What, k.Why)
	})
	fmt.Fprintln(w)
}

func jobLine(j agent.Job) string {
	line := j.Crate
	if line == "" && len(j.Candidates) > 0 {
		line = "one of " + strings.Join(j.Candidates, ", ")
	} else if line == "" {
		line = "an unnamed crate"
	}
	for _, fact := range [][2]string{{" on ", j.Toolchain}, {" in ", j.Worker}, {", victim ", j.Victim}} {
		if fact[1] != "" {
			line += fact[0] + fact[1]
		}
	}
	if j.LimitBytes > 0 {
		line += ", limit " + humanize.IBytes(j.LimitBytes)
	}
	return fmt.Sprintf("%s (%s, blame %s)", line, j.Verdict, j.Blame)
}

// warnOfBacklog says so when the ledger lacks what the daemon could not write.
func warnOfBacklog(cmd *cobra.Command, cfg agent.Config) {
	ctx, cancel := context.WithTimeout(cmd.Context(), time.Second)
	defer cancel()
	if status, err := agent.ReadStatus(ctx, cfg); err == nil && status.Ledger.Error != "" {
		fmt.Fprintf(cmd.ErrOrStderr(), "crater-sidecar: the ledger is behind; `status` shows open incidents. %s\n", plaintext.Line(unwritten(status)))
	}
}
