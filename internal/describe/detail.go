package describe

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/plaintext"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

// Text returns all that is known of an incident: its message, and then every reading, job and
// action. It has no final newline.
func Text(in incident.Incident) string {
	lines := message(in, "")
	section := func(title string, items []string) {
		if len(items) > 0 {
			lines = append(lines, "", title)
		}
		for _, item := range items {
			lines = append(lines, "  "+OneLine(item))
		}
	}
	section("Details", details(in))
	section("Readings, worst and latest (UTC)", each(slices.Compact(slices.Clone(in.Readings)), readingLine))
	if in.State == incident.Resolved && len(in.FilledBy) > 0 {
		_, items := largest(incident.Incident{Largest: in.FilledBy})
		section("Largest, when it was fullest", items)
	} else {
		section(largest(in))
	}
	section("Jobs", each(in.Jobs, jobLine))
	section("Totals", each(in.Totals, func(t incident.Total) string { return totalLine(t, in.DryRun) }))
	section("Actions", each(in.Actions, func(a incident.Action) string { return clock(a.At) + " " + Action(a) }))
	section("Kept", each(in.Kept, Kept))
	return strings.Join(lines, "\n")
}

func each[T any](items []T, line func(T) string) (lines []string) {
	for _, item := range items {
		lines = append(lines, line(item))
	}
	return lines
}

func clock(t time.Time) string { return t.UTC().Format(time.TimeOnly) }

func details(in incident.Incident) []string {
	lines := []string{fmt.Sprintf("Cause: %s. Opened %s UTC.", in.Cause, in.OpenedAt.UTC().Format(time.DateTime)), verdict(in), quote(in)}
	if in.HeldSeconds > 0 {
		lines = append(lines, "New jobs were held for "+span(time.Duration(in.HeldSeconds*float64(time.Second)))+".")
	}
	if in.HoldExpired {
		lines = append(lines, "The hold reached hold.limit, so new jobs start although the disk is still too full.")
	}
	if in.FreedInodes > 0 {
		lines = append(lines, "The daemon freed "+count(int(in.FreedInodes), "inode")+".")
	}
	return slices.DeleteFunc(lines, func(line string) bool { return line == "" })
}

func readingLine(r incident.Reading) string {
	line := clock(r.At) + " " + r.Resource.Name()
	if r.State != probes.StateOK || r.TotalBytes == 0 {
		line += ": " + string(r.State)
	}
	if r.TotalBytes > 0 && r.Resource != incident.SandboxMemory {
		line += fmt.Sprintf(", %.1f%% used, %s of %s free", r.UsedPercent, humanize.IBytes(r.FreeBytes), humanize.IBytes(r.TotalBytes))
	}
	return joinSet(", ", line, r.Detail)
}

func jobLine(j incident.Job) string {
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
	return fmt.Sprintf("%s %s (%s, blame %s)", clock(j.At), line, j.Verdict, j.Blame)
}

// verbs holds the past and the plain form for the kinds that are not removed.
var verbs = map[incident.Kind][2]string{
	incident.ContainerLog: {"trimmed", "trim"},
	incident.Syslog:       {"trimmed", "trim"},
	incident.Reserve:      {"gave back", "give back"},
	incident.Command:      {"started", "start"},
	incident.HoldJobs:     {"held", "hold"},
	incident.EndJob:       {"ended", "end"},
	incident.PauseJob:     {"paused", "pause"},
	incident.ResumeJob:    {"resumed", "resume"},
	incident.StopAgent:    {"stopped", "stop"},
}

func verb(kind incident.Kind, dryRun bool) string {
	forms := cmp.Or(verbs[kind], [2]string{"removed", "remove"})
	if dryRun {
		return "would " + forms[1]
	}
	return forms[0]
}

func totalLine(t incident.Total, dryRun bool) string {
	if t.Kind.Controls() { // a step that is turned off is only planned, in a live incident too
		return fmt.Sprintf("%d × %s", t.Count, t.Kind)
	}
	return fmt.Sprintf("%s %d × %s, %s", verb(t.Kind, dryRun), t.Count, t.Kind, humanize.IBytes(t.Bytes))
}

// Action says what one step did, or would have.
func Action(a incident.Action) string {
	switch {
	case a.Error != "":
		return plaintext.Line(fmt.Sprintf("failed on %s %s: %s", a.Kind, a.What, plaintext.Cause(a.Error)))
	case a.Kind.Controls():
		return plaintext.Line(fmt.Sprintf("%s %s: %s", verb(a.Kind, a.DryRun), a.What, a.Why))
	}
	facts := humanize.IBytes(a.Bytes)
	if !a.LastUsed.IsZero() {
		facts += ", last used " + a.LastUsed.UTC().Format("2006-01-02 15:04 UTC")
	}
	return plaintext.Line(fmt.Sprintf("%s %s %s (%s): %s", verb(a.Kind, a.DryRun), a.Kind, a.What, facts, a.Why))
}

// Kept says what a prune left alone, and why.
func Kept(k incident.Kept) string {
	what := joinSet(" ", string(k.Kind), k.What)
	if k.Count > 1 {
		what += " and " + humanize.Comma(int64(k.Count-1)) + " more"
	}
	if k.Bytes > 0 {
		what += " (" + humanize.IBytes(k.Bytes) + ")"
	}
	return plaintext.Line(what + ": " + k.Why)
}
