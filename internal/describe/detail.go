package describe

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/plaintext"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

// Detail prints Text, and then every reading, job and action.
func Detail(w io.Writer, in incident.Incident) {
	fmt.Fprintln(w, Text(in))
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
		if r.TotalBytes > 0 && r.Resource != incident.SandboxMemory {
			line += fmt.Sprintf(", %.1f%% used, %s of %s free", r.UsedPercent, humanize.IBytes(r.FreeBytes), humanize.IBytes(r.TotalBytes))
		}
		return strings.TrimSuffix(line+", "+r.Detail, ", ")
	})
	title, largest := "Largest", in.Largest
	if in.State == incident.Resolved && len(in.FilledBy) > 0 {
		title, largest = "Largest, when it was fullest", in.FilledBy
	}
	section(title, len(largest), func(i int) string {
		return fmt.Sprintf("%9s  %s", humanize.IBytes(largest[i].Bytes), largest[i].What)
	})
	section("Jobs", len(in.Jobs), func(i int) string { return clock(in.Jobs[i].At) + " " + jobLine(in.Jobs[i]) })
	section("Actions", len(in.Actions), func(i int) string { return clock(in.Actions[i].At) + " " + Action(in.Actions[i]) })
	section("Kept", len(in.Kept), func(i int) string {
		k := in.Kept[i]
		return fmt.Sprintf("%d × %s, such as %s: %s", k.Count, k.Kind, k.What, k.Why)
	})
	fmt.Fprintln(w)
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
	return fmt.Sprintf("%s (%s, blame %s)", line, j.Verdict, j.Blame)
}
