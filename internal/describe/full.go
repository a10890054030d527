// Package describe puts incidents into words, for chats and terminals. What a person must do comes
// with the incident, from the table of conditions.
package describe

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/plaintext"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

const (
	// MaxLine is the most bytes in a line.
	MaxLine = 1000
	// maxNamed is how many jobs, large things or kept things a message names.
	maxNamed = 3
)

// Text returns all that is known of an incident: the fact, the cause, what was done and the
// next step, a line for each and no final newline. It is safe to print on a terminal, whatever
// the incident quotes.
func Text(in incident.Incident) string {
	return strings.Join(safeLines(
		headline(in), fence(in), judgement(in), contained(in), jobsHit(in), quote(in), largest(in, maxNamed),
		done(in), hold(in), kept(in), sentence(in.Next), reference(in),
	), "\n")
}

func safeLines(lines ...string) (out []string) {
	for _, line := range lines {
		if line = OneLine(line); line != "" {
			out = append(out, plaintext.Clip(line, MaxLine))
		}
	}
	return out
}

// OneLine makes s safe to show, with single spaces between its words.
func OneLine(s string) string { return strings.Join(strings.Fields(plaintext.Line(s)), " ") }

func sentence(s string) string {
	s = strings.TrimSpace(s)
	if s == "" || strings.ContainsAny(s[len(s)-1:], ".!?") {
		return s
	}
	return s + "."
}

func capital(s string) string {
	if s == "" || s[0] > unicode.MaxASCII {
		return s
	}
	return strings.ToUpper(s[:1]) + s[1:]
}

func joinSet(separator string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), separator)
}

func count(n int, noun string) string {
	return humanize.Comma(int64(n)) + " " + english.PluralWord(n, noun, "")
}

func span(d time.Duration) string { return max(d.Round(time.Second), time.Second).String() }

// Summary is the first line of Text.
func Summary(in incident.Incident) string { return plaintext.Clip(OneLine(headline(in)), MaxLine) }

func headline(in incident.Incident) string {
	state := ""
	if in.State == incident.Resolved {
		state = "resolved"
		if !in.OpenedAt.IsZero() && !in.ResolvedAt.IsZero() {
			state += " after " + span(in.ResolvedAt.Sub(in.OpenedAt))
		}
	}
	where := in.Host
	if in.Experiment != "" {
		where += " in " + plaintext.Clip(in.Experiment, 100)
	}
	return sentence(joinSet(": ", where, state, strings.TrimSuffix(cmp.Or(in.Summary, string(in.Cause)), "."), Toll(in)))
}

// Toll says how many jobs an incident hit, or that they could not be counted. It is
// empty if it is known to have hit none.
func Toll(in incident.Incident) string {
	var failed, possibly, more string
	if n := max(in.JobCount, len(in.Jobs)) - in.PossiblyHit; n > 0 {
		failed = count(n, "job") + " failed"
	}
	if in.PossiblyHit > 0 {
		possibly = count(in.PossiblyHit, "job") + " possibly hit"
	}
	if in.Uncounted && in.Cause != incident.Blind {
		if more = "failed jobs could not be counted"; failed+possibly != "" {
			more = "more could not be counted"
		}
	}
	return joinSet(", ", failed, possibly, more)
}

func judgement(in incident.Incident) string {
	return sentence(joinSet(": ", capital(joinSet(", ", string(in.Severity), string(in.Cause), string(in.Verdict))), in.Reason))
}

func jobsHit(in incident.Incident) string {
	var names []string
	named := 0
	for _, job := range in.Jobs {
		name := plaintext.Clip(job.Crate, 100)
		if name != "" && !slices.Contains(names, name) && len(names) < maxNamed {
			names = append(names, name)
		}
		if slices.Contains(names, name) {
			named++
		}
	}
	if named == 0 {
		return ""
	}
	if rest := max(in.JobCount, len(in.Jobs)) - named; rest > 0 {
		names = append(names, humanize.Comma(int64(rest))+" more")
	}
	return "Jobs: " + english.WordSeries(names, "and") + "."
}

func quote(in incident.Incident) string {
	for _, job := range in.Jobs {
		if len(job.Evidence) > 0 {
			return "The log says: " + plaintext.Clip(job.Evidence[0].Text, 300)
		}
	}
	return ""
}

// Largest says what fills an incident's disk, or nothing if that is not known.
func Largest(in incident.Incident) string { return OneLine(largest(in, maxNamed)) }

// largest never leads with a thing that the unmeasured space could outweigh.
func largest(in incident.Incident, named int) string {
	if len(in.Largest) == 0 {
		return ""
	}
	// The warning comes first, since a line that is too long loses its end.
	heading := "Largest: "
	if in.LargestPartial {
		heading = "Largest (a partial list): "
	}
	var parts []string
	for i, u := range in.Largest {
		switch {
		case u.Unaccounted && in.LargestPartial && i == 0:
			heading = "Largest: not known, as " + amount(u) + " is unaccounted for. A partial list: "
		case u.Unaccounted && in.LargestPartial:
			heading = "Largest (a partial list; " + amount(u) + " is unaccounted for): "
		case len(parts) < named:
			parts = append(parts, plaintext.Clip(cmp.Or(u.What, u.Path), 200)+", "+amount(u)+age(u, in.UpdatedAt))
		}
	}
	return heading + cmp.Or(strings.Join(parts, "; "), "nothing large") + "."
}

func amount(u incident.Usage) string {
	text := humanize.IBytes(u.Bytes)
	if u.AtLeast {
		text = "at least " + text
	}
	if u.Inodes > 1 {
		text += " in " + count(int(u.Inodes), "file")
	}
	return text
}

// age says how old a size is, once that matters.
func age(u incident.Usage, now time.Time) string {
	if u.MeasuredAt.IsZero() || now.Sub(u.MeasuredAt) < time.Minute {
		return ""
	}
	return " (measured " + span(now.Sub(u.MeasuredAt)) + " ago)"
}

func done(in incident.Incident) string {
	what := steps(in)
	if in.DryRun && what != "" {
		return fmt.Sprintf("Dry run, so nothing was changed: would %s, about %s.", what, humanize.IBytes(in.TotalBytes()))
	}
	gain := ""
	if what != "" || in.FreedBytes > 0 {
		gain = humanize.IBytes(in.FreedBytes)
		if in.FreedInodes > 0 {
			gain += " and " + count(int(in.FreedInodes), "inode")
		}
		gain += " freed"
	}
	return joinSet(" ", sentence(capital(joinSet(": ", what, joinSet(", ", gain, latest(in))))), firstFailure(in))
}

// latest gives the resource's last reading, where it has one after its worst.
func latest(in incident.Incident) string {
	own := slices.DeleteFunc(slices.Clone(in.Readings), func(r incident.Reading) bool { return r.Resource != in.Resource })
	if len(own) < 2 {
		return ""
	}
	last := own[len(own)-1]
	if last.State != probes.StateOK || last.TotalBytes == 0 || in.Cause == crater.CauseOutOfMemory {
		return ""
	}
	return fmt.Sprintf("now %.0f%% full", last.UsedPercent)
}

func firstFailure(in incident.Incident) string {
	for _, a := range in.Actions {
		if a.Error != "" {
			return sentence(fmt.Sprintf("Failed on %s: %s", plaintext.Clip(a.What, 150), plaintext.Clip(plaintext.Cause(a.Error), 200)))
		}
	}
	return ""
}

func hold(in incident.Incident) string {
	switch {
	case in.Fence.Stage.OutOfService():
	case in.Holding:
		return "New jobs are on hold."
	case in.HoldExpired:
		return "The hold reached its limit, so new jobs run on this disk again."
	case in.HeldSeconds > 0:
		return "New jobs were held for " + span(time.Duration(in.HeldSeconds*float64(time.Second))) + "."
	}
	return ""
}

func kept(in incident.Incident) string {
	var parts []string
	for _, k := range in.Kept[:min(len(in.Kept), maxNamed)] {
		part := things(max(k.Count, 1), k.Kind)
		if k.Count <= 1 && k.What != "" {
			part = plaintext.Clip(k.What, 120)
		}
		if k.Bytes > 0 {
			part += ", " + humanize.IBytes(k.Bytes)
		}
		if k.Why != "" {
			part += " (" + plaintext.Clip(k.Why, 150) + ")"
		}
		parts = append(parts, part)
	}
	if len(parts) == 0 {
		return ""
	}
	if len(in.Kept) > maxNamed {
		parts = append(parts, "and more")
	}
	return "Kept: " + strings.Join(parts, "; ") + "."
}

func reference(in incident.Incident) string {
	if in.ID == "" {
		return ""
	}
	return fmt.Sprintf("Incident %s, opened %s.", in.ID, in.OpenedAt.UTC().Format("2006-01-02 15:04:05 UTC"))
}
