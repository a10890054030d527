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
	"github.com/dustin/go-humanize/english"
	"github.com/jedib0t/go-pretty/v6/text"
	"github.com/spf13/cobra"

	"github.com/crater-sidecar/crater-sidecar/agent"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/describe"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/plaintext"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
	"github.com/crater-sidecar/crater-sidecar/probes"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

func newStatus(g *globals) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show what the running daemon sees",
		Example: `  sudo crater-sidecar status
  sudo crater-sidecar status --json | jq .disks`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := g.readerConfig(cmd)
			if err != nil {
				return err
			}
			running, err := agent.ReadStatus(cmd.Context(), cfg)
			if errors.Is(err, status.ErrNotRunning) {
				return fmt.Errorf("%w. Start it with `systemctl start crater-sidecar`; `incidents` and `doctor` work without it", err)
			}
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), running)
			}
			screen{cmd.OutOrStdout(), painterFor(cmd.OutOrStdout())}.status(running)
			return nil
		},
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}

type screen struct {
	w     io.Writer
	paint painter
}

// rows prints lines under one label, or none if there are no lines.
func (s screen) rows(label, none string, lines ...string) {
	if len(lines) == 0 && none != "" {
		lines = []string{none}
	}
	for _, line := range lines {
		fmt.Fprintf(s.w, "%-11s%s\n", label, line)
		label = ""
	}
}

func each[T any](items []T, line func(T) string) []string {
	var lines []string
	for _, item := range items {
		lines = append(lines, line(item))
	}
	return lines
}

func (s screen) bad(message string) string { return s.paint(text.FgRed, plaintext.Line(message)) }

func (s screen) status(st status.Status) {
	since := func(t time.Time) string { return max(st.At.Sub(t), 0).Round(time.Second).String() }
	fmt.Fprintf(s.w, "crater-sidecar %s on %s, up %s", st.Version, plaintext.Line(st.Host), since(st.StartedAt))
	if st.DryRun {
		fmt.Fprint(s.w, s.paint(text.FgYellow, ", in a dry run: nothing is removed"))
	}
	fmt.Fprint(s.w, "\n\n")
	if !slices.ContainsFunc(st.Disks, func(d status.DiskStatus) bool { return d.Resource == incident.WorkspaceDisk }) {
		s.rows("workspace", "none")
	}
	for _, d := range st.Disks {
		s.rows(strings.TrimSuffix(string(d.Resource), "-disk"), "", s.disk(d)...)
		if d.Write.Unwritable() || d.Write == probes.StateDenied {
			s.rows("", s.bad(fmt.Sprintf("cannot be written (%s): %s", d.Write, d.WriteError)))
		}
		if d.Resource == incident.WorkspaceDisk && st.WorkspaceProblem != "" {
			s.rows("", s.bad("not pruned: "+st.WorkspaceProblem))
		}
	}
	if m := st.Memory.Value; st.Memory.OK() {
		s.rows("memory", fmt.Sprintf("%.0f%% of %s used, tasks wait for memory %.0f%% of the time, %s since boot",
			100*m.Used(), humanize.IBytes(m.TotalBytes), 100*m.Pressure, english.Plural(int(m.OOMKills), "OOM kill", "")))
	} else {
		s.rows("memory", s.bad(cmp.Or(st.Memory.Error, "not read yet")))
	}
	s.rows("engines", "none", each(st.Engines, func(e status.EngineStatus) string {
		if e.State != probes.StateOK {
			return s.bad(strings.TrimSuffix(fmt.Sprintf("%s is %s: %s", e.Resource, cmp.Or(e.State, "not read yet"), e.Error), ": "))
		}
		return plaintext.Line(fmt.Sprintf("%s %s ok", e.Resource, e.Version))
	})...)
	s.rows("logs", "none", each(st.Sources, func(src watcher.SourceStatus) string {
		line := plaintext.Line(src.Source) + " ok"
		if src.Problem != "" {
			line = s.bad(src.Source + ": " + src.Problem)
		}
		if src.Gaps > 0 {
			line += ", lines may be lost in " + english.Plural(src.Gaps, "gap", "")
		}
		return line
	})...)
	var workers []string
	for _, w := range st.Workers {
		workers = append(workers, plaintext.Line(fmt.Sprintf("%s %s %s (%s)", w.Name, w.Crate, w.Toolchain, since(w.Since))))
	}
	s.rows("workers", "none seen", workers...)
	s.rows("jobs", "", each(st.Jobs, jobUseLine)...)
	switch {
	case st.Hold.On:
		s.rows("hold", s.paint(text.FgYellow, fmt.Sprintf("ON: new jobs wait for free space (%d waiting)", st.Hold.Waiting)))
	case st.Hold.Enabled:
		s.rows("hold", "no job is held")
	default:
		s.rows("hold", "disabled")
	}
	s.rows("contain", "", s.contain(st)...)
	s.rows("fence", s.fence(st))
	if t := st.LastTrial; !t.At.IsZero() {
		s.rows("trial job", since(t.At)+" ago: "+s.trial(t))
	}
	s.rows("purges", s.purges(st))
	s.rows("incidents", "none open", each(st.Incidents, func(in incident.Incident) string {
		line := strings.TrimSuffix(fmt.Sprintf("%s %s: %s, %s", in.ID, in.Severity, in.Summary, describe.Toll(in)), ", ")
		if in.Severity == incident.Info {
			return plaintext.Line(line)
		}
		return s.bad(line)
	})...)
	if p := st.LastPrune; p != nil {
		s.rows("last prune", since(p.At)+" ago on the "+p.Resource.Name()+": "+s.prune(*p))
	} else {
		s.rows("last prune", "none since the daemon started")
	}
	var receivers []string
	for _, r := range st.Receivers {
		line := plaintext.Line(fmt.Sprintf("%s: %d sent, %d queued", r.Name, r.Sent, r.Queued))
		if r.LastError != "" {
			line += ", " + s.bad(r.LastError)
		}
		receivers = append(receivers, line)
	}
	s.rows("alerts", "no receiver", receivers...)
	if a := st.Archive; a.URL != "" {
		line := plaintext.Line(fmt.Sprintf("%s: %d sent, %d queued", a.URL, a.Sent, a.Queued))
		if a.Dropped > 0 {
			line += ", " + s.bad(fmt.Sprint(a.Dropped, " dropped"))
		}
		if a.LastError != "" {
			line += ", " + s.bad(a.LastError)
		}
		s.rows("archive", line)
	}
	if st.Ledger.Error != "" {
		s.rows("ledger", s.bad(unwritten(st)))
	}
}

func (s screen) trial(t incident.Trial) string {
	if t.Outcome == incident.TrialPassed || t.Outcome == incident.TrialSkipped {
		return plaintext.Line(t.String())
	}
	return s.bad(t.String())
}

func (s screen) purges(st status.Status) string {
	line := "none by crater since the daemon started"
	if n := st.Counts.CraterPurges; n > 0 {
		line = s.bad(fmt.Sprintf("%d by crater since the daemon started", n))
	}
	switch st.CraterPurge {
	case crater.PurgeWaiting:
		line += s.paint(text.FgYellow, "; crater will purge once its workers finish, so the daemon holds no job")
	case crater.PurgeDeleting, crater.PurgeCaches:
		line += s.paint(text.FgYellow, "; crater is deleting now, so the workspace is not pruned")
	}
	return line
}

func (s screen) prune(p status.PruneSummary) string {
	items := english.Plural(p.Removed(), "item", "")
	line := fmt.Sprintf("removed %s and freed %s, from %.0f%% to %.0f%% full", items, humanize.IBytes(p.FreedBytes), p.BeforePercent, p.AfterPercent)
	if p.DryRun {
		line = fmt.Sprintf("would remove %s and leave it %.0f%% full", items, p.AfterPercent)
	}
	if p.Error != "" {
		line += ", " + s.bad(p.Error)
	}
	return line
}

func (s screen) disk(d status.DiskStatus) []string {
	switch {
	case d.State == "":
		return []string{"not measured yet: the engine has not reported its data folder"}
	case d.State != probes.StateOK:
		return []string{s.bad(fmt.Sprintf("%s is %s: %s", d.Path, d.State, d.Error))}
	case d.SameAs != "":
		return []string{plaintext.Line(d.Path) + " is on the " + d.SameAs.Name()}
	}
	colour, outlook := text.FgGreen, "not filling"
	if d.UsedPercent >= d.HighPercent {
		colour = text.FgRed
	}
	if d.SecondsToFull > 0 {
		outlook = "full in " + strings.TrimSpace(humanize.RelTime(time.Time{}, time.Time{}.Add(time.Duration(d.SecondsToFull)*time.Second), "", ""))
	}
	if d.Writable().Full() {
		outlook = "full"
	} else if d.Full() {
		outlook = "full for df, but jobs run as root and can still write " + humanize.IBytes(d.Writable().FreeBytes)
	}
	holdScale := ""
	if d.RootBytes > 0 {
		holdScale = fmt.Sprintf(" (%.0f%% now, counting root's reserved blocks as free)", 100*d.Writable().Used())
	}
	if d.Stuck {
		outlook += ", " + s.bad(fmt.Sprintf("stuck: pruning cannot bring it under %.0f%%", d.HighPercent))
	}
	return []string{
		fmt.Sprintf("%s  %s  %s", s.paint(colour, fmt.Sprintf("%.0f%%", d.UsedPercent)), sparkline(d.Trend), outlook),
		fmt.Sprintf("%s: %s of %s free, inodes %.0f%% used", plaintext.Line(d.Path), humanize.IBytes(d.FreeBytes), humanize.IBytes(d.TotalBytes), 100*d.InodesUsed()),
		fmt.Sprintf("prunes from %.0f%% down to %.0f%%, holds new jobs at %.0f%%%s; reserve %s", d.HighPercent, d.LowPercent, d.HoldPercent, holdScale, humanize.IBytes(d.ReserveBytes)),
	}
}

func unwritten(st status.Status) string {
	return fmt.Sprintf("%s in memory, because the ledger cannot be written: %s", english.Plural(st.Ledger.Backlog, "record waits", "records wait"), st.Ledger.Error)
}

// sparkline draws percentages on a fixed scale from empty to full.
func sparkline(percents []float64) string {
	bars := []rune("▁▂▃▄▅▆▇█")
	var line strings.Builder
	for _, p := range percents {
		line.WriteRune(bars[min(max(int(p*float64(len(bars))/100), 0), len(bars)-1)])
	}
	return line.String()
}
