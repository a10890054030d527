package describe

import (
	"fmt"

	"github.com/dustin/go-humanize"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

// Brief is the message for a chat that fifty hosts share: what a person must do, the
// fact, what bears on it, and where to read more.
func Brief(in incident.Incident) []string {
	var cause string
	switch {
	case in.State == incident.Resolved && incident.AboutSpace(in):
	case incident.AboutSpace(in):
		cause = largest(in, 2)
	case in.Verdict != incident.Confirmed:
		cause = joinSet(" ", sentence(capital(joinSet(": ", string(in.Verdict), in.Reason))), quote(in))
	case in.Fence.Stage == "":
		cause = sentence(capital(in.Reason))
	}
	var held, reference string
	if in.Holding {
		held = hold(in)
	}
	if in.ID != "" {
		reference = fmt.Sprintf("%s incident %s.", capital(string(in.Severity)), in.ID)
	}
	return safeLines(sentence(in.Next), headline(in), joinSet(" ", fence(in), contained(in), gain(in), held, cause), joinSet(" ", jobsHit(in), reference))
}

// gain leaves out the reserve, which is only the daemon's own file.
func gain(in incident.Incident) string {
	var freed uint64
	for _, t := range in.Totals {
		if t.Kind != incident.Reserve {
			freed += t.Bytes
		}
	}
	var text string
	switch {
	case freed == 0:
	case in.DryRun:
		text = "Dry run: the daemon would free about " + humanize.IBytes(freed) + "."
	default:
		text = "The daemon freed " + humanize.IBytes(freed) + "."
	}
	if now := latest(in); now != "" && (freed > 0 || in.State == incident.Resolved || incident.HasEased(in)) {
		text += " The disk is " + now + "."
	}
	return text
}
