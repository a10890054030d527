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
	"github.com/crater-sidecar/crater-sidecar/internal/alert"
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
			cfg, err := g.stateConfig(cmd)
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
			screen{running, cmd.OutOrStdout(), painterFor(cmd.OutOrStdout())}.print()
			return nil
		},
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}

// screen prints a status for a person. A row whose text is empty is left out.
type screen struct {
	status.Status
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

func (s screen) since(t time.Time) string { return max(s.At.Sub(t), 0).Round(time.Second).String() }

func (s screen) print() {
	fmt.Fprintf(s.w, "crater-sidecar %s on %s, up %s", s.Version, plaintext.Line(s.Host), s.since(s.StartedAt))
	if s.DryRun {
		fmt.Fprint(s.w, s.paint(text.FgYellow, ", in a dry run: nothing is removed"))
	}
	fmt.Fprint(s.w, "\n\n")
	s.printDisks()
	s.rows("memory", s.memory())
	s.rows("engines", "none", each(s.Engines, s.engine)...)
	s.rows("logs", "none", each(s.Sources, s.source)...)
	s.rows("workers", "none seen", each(s.Workers, s.worker)...)
	s.rows("jobs", "", each(s.Jobs, jobUseLine)...)
	s.rows("hold", s.hold())
	s.rows("contain", "", s.contain()...)
	s.rows("fence", s.fence())
	s.rows("trial job", s.trial())
	s.rows("purges", s.purges())
	s.rows("incidents", "none open", each(s.Incidents, s.incident)...)
	s.rows("last prune", s.prune())
	s.rows("alerts", "no receiver", each(s.Receivers, s.receiver)...)
	s.rows("archive", s.archive())
	if s.Ledger.Error != "" {
		s.rows("ledger", s.bad(unwritten(s.Status)))
	}
}

func (s screen) printDisks() {
	if !slices.ContainsFunc(s.Disks, func(d status.DiskStatus) bool { return d.Resource == incident.WorkspaceDisk }) {
		s.rows("workspace", "none")
	}
	for _, d := range s.Disks {
		s.rows(strings.TrimSuffix(string(d.Resource), "-disk"), "", s.disk(d)...)
		if d.Write.Unwritable() || d.Write == probes.StateDenied {
			s.rows("", s.bad(fmt.Sprintf("cannot be written (%s): %s", d.Write, d.WriteError)))
		}
		if d.Resource == incident.WorkspaceDisk && s.WorkspaceProblem != "" {
			s.rows("", s.bad("not pruned: "+s.WorkspaceProblem))
		}
	}
}

func (s screen) memory() string {
	if !s.Memory.OK() {
		return s.bad(cmp.Or(s.Memory.Error, "not read yet"))
	}
	m := s.Memory.Value
	return fmt.Sprintf("%.0f%% of %s used, tasks wait for memory %.0f%% of the time, %s since boot",
		100*m.Used(), humanize.IBytes(m.TotalBytes), 100*m.Pressure, english.Plural(int(m.OOMKills), "OOM kill", ""))
}

func (s screen) engine(e status.EngineStatus) string {
	if e.State != probes.StateOK {
		return s.bad(strings.TrimSuffix(fmt.Sprintf("%s is %s: %s", e.Resource, cmp.Or(e.State, "not read yet"), e.Error), ": "))
	}
	return plaintext.Line(fmt.Sprintf("%s %s ok", e.Resource, e.Version))
}

func (s screen) source(src watcher.SourceStatus) string {
	line := plaintext.Line(src.Source) + " ok"
	if src.Problem != "" {
		line = s.bad(src.Source + ": " + src.Problem)
	}
	if src.Gaps > 0 {
		line += ", lines may be lost in " + english.Plural(src.Gaps, "gap", "")
	}
	return line
}

func (s screen) worker(w crater.Worker) string {
	return plaintext.Line(fmt.Sprintf("%s %s %s (%s)", w.Name, w.Crate, w.Toolchain, s.since(w.Since)))
}

func (s screen) hold() string {
	switch {
	case s.Hold.On:
		return s.paint(text.FgYellow, fmt.Sprintf("ON: new jobs wait for free space (%d waiting)", s.Hold.Waiting))
	case s.Hold.Enabled:
		return "no job is held"
	}
	return "disabled"
}

func jobUseLine(j status.JobStatus) string {
	use := func(u status.JobUse) string {
		if u.BytesPerSecond == 0 {
			return humanize.IBytes(u.Bytes)
		}
		return fmt.Sprintf("%s (+%s/s)", humanize.IBytes(u.Bytes), humanize.IBytes(u.BytesPerSecond))
	}
	line := fmt.Sprintf("%s %s: target %s, layer %s, log %s", j.Worker, cmp.Or(j.Crate, "(crate not in the log)"), use(j.Target), use(j.Layer), use(j.Log))
	if j.Paused {
		line += ", paused"
	}
	return plaintext.Line(line)
}

func (s screen) contain() []string {
	lines := each(s.Contain.Jobs, func(c incident.Containment) string {
		verb, why := "PAUSED", "it waits for room"
		if c.State == incident.WouldPause {
			verb = "would have paused"
		}
		if c.GivenUp {
			why = "it " + c.Wrote() + ", and will not be resumed"
		}
		return s.paint(text.FgYellow, plaintext.Line(fmt.Sprintf("%s %s %s ago: %s", verb, c.Name(), s.since(c.At), why)))
	})
	switch {
	case len(lines) > 0:
		return lines
	case s.Contain.Enabled:
		return []string{"no job is paused"}
	}
	return []string{s.disabled()}
}

// disabled words a step that is off, and that cannot be on without Docker.
func (s screen) disabled() string {
	if slices.ContainsFunc(s.Engines, func(e status.EngineStatus) bool { return e.Resource == incident.DockerEngine }) {
		return "disabled"
	}
	return "off: it needs Docker, and docker.host is none"
}

func (s screen) fence() string {
	f, ago := s.Fence, s.since(s.Fence.Since)
	switch {
	case f.Stage == incident.Suspended:
		return s.bad(fmt.Sprintf("the agent has been suspended for %s: %s", ago, f.Reason))
	case f.Stage == incident.WouldFence:
		return s.bad(fmt.Sprintf("would have stopped the agent %s ago: %s", ago, f.Reason))
	case f.Stage != "":
		return s.bad(fmt.Sprintf("FENCED %s ago: %s. Fix that, then run `crater-sidecar unfence`", ago, f.Reason))
	case !f.Enabled:
		return s.disabled()
	case !f.AgentFound:
		return "not fenced, but no agent is running"
	}
	return "not fenced"
}

func (s screen) incident(in incident.Incident) string {
	line := strings.TrimSuffix(fmt.Sprintf("%s %s: %s, %s", in.ID, in.Severity, in.Summary, describe.Toll(in)), ", ")
	if in.Severity == incident.Info {
		return plaintext.Line(line)
	}
	return s.bad(line)
}

func (s screen) receiver(r alert.Health) string {
	return plaintext.Line(fmt.Sprintf("%s: %d sent, %d queued", r.Name, r.Sent, r.Queued)) + s.problem(r.LastError)
}

func (s screen) archive() string {
	a := s.Archive
	if a.URL == "" {
		return ""
	}
	line := plaintext.Line(fmt.Sprintf("%s: %d sent, %d queued", a.URL, a.Sent, a.Queued))
	if a.Dropped > 0 {
		line += s.problem(fmt.Sprint(a.Dropped, " dropped"))
	}
	return line + s.problem(a.LastError)
}

// problem is the end of a line, or nothing if message is empty.
func (s screen) problem(message string) string {
	if message == "" {
		return ""
	}
	return ", " + s.bad(message)
}

func (s screen) trial() string {
	switch t := s.LastTrial; {
	case t.At.IsZero():
		return ""
	case t.Outcome == incident.TrialPassed || t.Outcome == incident.TrialSkipped:
		return s.since(t.At) + " ago: " + plaintext.Line(t.String())
	default:
		return s.since(t.At) + " ago: " + s.bad(t.String())
	}
}

func (s screen) purges() string {
	line := "none by crater since the daemon started"
	if n := s.Counts.CraterPurges; n > 0 {
		line = s.bad(fmt.Sprintf("%d by crater since the daemon started", n))
	}
	switch s.CraterPurge {
	case crater.PurgeWaiting:
		line += s.paint(text.FgYellow, "; crater will purge once its workers finish, so the daemon holds no job")
	case crater.PurgeDeleting, crater.PurgeCaches:
		line += s.paint(text.FgYellow, "; crater is deleting now, so the workspace is not pruned")
	}
	return line
}

func (s screen) prune() string {
	p := s.LastPrune
	if p == nil {
		return "none since the daemon started"
	}
	items := english.Plural(p.Removed(), "item", "")
	line := fmt.Sprintf("removed %s and freed %s, from %.0f%% to %.0f%% full", items, humanize.IBytes(p.FreedBytes), p.BeforePercent, p.AfterPercent)
	if p.DryRun {
		_, bytes := incident.SumTotals(p.Totals)
		line = fmt.Sprintf("would remove %s, free about %s and leave it %.0f%% full", items, humanize.IBytes(bytes), p.AfterPercent)
	}
	return fmt.Sprintf("%s ago on the %s: %s%s", s.since(p.At), p.Resource.Name(), line, s.problem(p.Error))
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
