// Package describe puts incidents into words, for chats and terminals. What a person must do comes
// with the incident, from the table of conditions. All that it returns is safe to print,
// whatever the incident quotes.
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
	// maxNamed is how many jobs a message names, and maxLargest how many large things.
	maxNamed, maxLargest = 3, 2
)

// Brief is the message for a chat that fifty hosts share: what a person must do, the
// fact, what bears on it, and where to read more.
func Brief(in incident.Incident) []string {
	var cause string
	switch {
	case in.State == incident.Resolved && incident.AboutSpace(in):
	case incident.AboutSpace(in):
		cause = Largest(in)
	case in.Verdict != incident.Confirmed:
		cause = joinSet(" ", verdict(in), quote(in))
	case in.Fence.Stage == "":
		cause = sentence(capital(in.Reason))
	}
	return message(in, cause)
}

// message has a line each for the advice, the fact, what was done and why, and the jobs.
func message(in incident.Incident, cause string) (lines []string) {
	var held, reference string
	if in.Holding && !in.Fence.Stage.OutOfService() {
		held = "New jobs are on hold."
	}
	if in.ID != "" {
		reference = fmt.Sprintf("%s incident %s.", capital(string(in.Severity)), in.ID)
	}
	steps := joinSet(" ", fence(in), contained(in), gain(in), held, cause)
	for _, line := range []string{sentence(in.Next), headline(in), steps, joinSet(" ", jobsHit(in), reference)} {
		if line = OneLine(line); line != "" {
			lines = append(lines, plaintext.Clip(line, MaxLine))
		}
	}
	return lines
}

// Summary is the line that gives the host and the fact.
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

func verdict(in incident.Incident) string {
	return sentence(capital(joinSet(": ", string(in.Verdict), in.Reason)))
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

var containWords = map[incident.ContainState]string{
	incident.Paused:     "Paused %s, which %s",
	incident.Resumed:    "Paused %s, which %s, and resumed it",
	incident.Ended:      "Ended %s, which %s, the most of any job. Crater records it as out of space",
	incident.TimedOut:   "Paused %s, which %s, until crater timed it out. The daemon caused that result",
	incident.Abandoned:  "Paused %s, which %s, and removed its sandbox once the agent had ended",
	incident.WouldPause: "Would pause %s, which %s",
}

// contained names the latest jobs that were paused.
func contained(in incident.Incident) string {
	var parts []string
	for _, c := range in.Contained[max(len(in.Contained)-maxNamed, 0):] {
		c.Crate = plaintext.Clip(c.Crate, 100)
		if c.State == incident.WouldPause && c.GivenUp {
			parts = append(parts, sentence(fmt.Sprintf("Would end %s, which %s", c.Name(), c.Wrote())))
		} else if words, ok := containWords[c.State]; ok {
			parts = append(parts, sentence(fmt.Sprintf(words, c.Name(), c.Wrote())))
		}
		if c.Emptied && c.State == incident.Paused {
			parts = append(parts, "Do not unpause it: its files are being deleted.")
		}
	}
	return strings.Join(parts, " ")
}

var fenceWords = map[incident.FenceStage]string{
	incident.Stopping:   "Fenced: the agent is being stopped, because ",
	incident.Fenced:     "Fenced: the agent was stopped, because ",
	incident.Lifted:     "An agent runs again. The daemon had stopped the previous one because ",
	incident.WouldFence: "Would fence the host by stopping the agent, because ",
}

func fence(in incident.Incident) string {
	if words, ok := fenceWords[in.Fence.Stage]; ok {
		return sentence(words + in.Fence.Reason)
	}
	return ""
}

// Freed is the bytes that an incident's steps freed, or in a dry run would have. It leaves out
// the reserve, which is only the daemon's own file.
func Freed(in incident.Incident) (freed uint64) {
	for _, t := range in.Totals {
		if t.Kind != incident.Reserve {
			freed += t.Bytes
		}
	}
	return freed
}

func gain(in incident.Incident) string {
	freed, text := Freed(in), ""
	switch {
	case freed == 0:
	case in.DryRun:
		text = "Dry run: nothing was removed, but a prune would free about " + humanize.IBytes(freed) + "."
	default:
		text = "The daemon freed " + humanize.IBytes(freed) + "."
	}
	_, last, ok := in.WorstAndLatest()
	measured := ok && last.State == probes.StateOK && in.Cause != crater.CauseOutOfMemory
	if measured && (freed > 0 || in.State == incident.Resolved || incident.HasEased(in)) {
		text += fmt.Sprintf(" The disk is now %.0f%% full.", last.UsedPercent)
	}
	return text
}

// Largest says what fills an incident's disk, or nothing if that is not known.
func Largest(in incident.Incident) string {
	heading, items := largest(in)
	if len(items) == 0 {
		return ""
	}
	return OneLine(heading + ": " + strings.Join(items[:min(len(items), maxLargest)], "; ") + ".")
}

// largest never leads with a thing that the unmeasured space could outweigh. The warning is in
// the heading, since a line that is too long loses its end.
func largest(in incident.Incident) (heading string, items []string) {
	if heading = "Largest"; in.LargestPartial {
		heading = "Largest (a partial list)"
	}
	for i, u := range in.Largest {
		switch {
		case u.Unaccounted && in.LargestPartial && i == 0:
			heading = "Largest: not known, as " + amount(u) + " is unaccounted for. A partial list"
		case u.Unaccounted && in.LargestPartial:
			heading = "Largest (a partial list; " + amount(u) + " is unaccounted for)"
		default:
			items = append(items, plaintext.Clip(cmp.Or(u.What, u.Path), 200)+", "+amount(u)+age(u, in.UpdatedAt))
		}
	}
	if len(items) == 0 && len(in.Largest) > 0 {
		items = []string{"nothing large"}
	}
	return heading, items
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
