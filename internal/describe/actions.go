package describe

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/plaintext"
)

var nouns = map[incident.Kind]string{
	incident.GitDB:        "git database",
	incident.CrateCache:   "cached crate",
	incident.Target:       "target folder",
	incident.DeadSource:   "dead source folder",
	incident.Trash:        "leftover",
	incident.Syslog:       "syslog file",
	incident.BuildCache:   "build cache record",
	incident.Command:      "operator command",
	incident.SandboxFiles: "paused job's file set",
}

func things(n int, kind incident.Kind) string {
	return count(n, cmp.Or(nouns[kind], strings.ReplaceAll(string(kind), "-", " "), "item"))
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

func steps(in incident.Incident) string {
	form := 0
	if in.DryRun {
		form = 1
	}
	var all, removed []string
	for _, t := range in.Totals {
		if t.Kind.Controls() { // each has a line of its own
			continue
		}
		if verb, ok := verbs[t.Kind]; ok {
			all = append(all, verb[form]+" "+things(t.Count, t.Kind))
		} else {
			removed = append(removed, things(t.Count, t.Kind))
		}
	}
	if len(removed) > 0 {
		all = append(all, [2]string{"removed ", "remove "}[form]+english.WordSeries(removed, "and"))
	}
	return english.WordSeries(all, "and")
}

// Action says what one step did, or would have. It is safe to print.
func Action(a incident.Action) string {
	if a.Error != "" {
		return plaintext.Line(fmt.Sprintf("failed on %s %s: %s", a.Kind, a.What, a.Error))
	}
	forms := cmp.Or(verbs[a.Kind], [2]string{"removed", "remove"})
	verb, facts := forms[0], humanize.IBytes(a.Bytes)
	if a.DryRun {
		verb = "would " + forms[1]
	}
	if a.Kind.Controls() {
		return plaintext.Line(fmt.Sprintf("%s %s: %s", verb, a.What, a.Why))
	}
	if !a.LastUsed.IsZero() {
		facts += ", last used " + a.LastUsed.UTC().Format("2006-01-02 15:04 UTC")
	}
	return plaintext.Line(fmt.Sprintf("%s %s %s (%s): %s", verb, a.Kind, a.What, facts, a.Why))
}
