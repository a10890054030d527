package main

import (
	"cmp"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/jedib0t/go-pretty/v6/text"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/plaintext"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
)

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

func (s screen) contain(st status.Status) []string {
	lines := each(st.Contain.Jobs, func(c incident.Containment) string {
		verb, why := "PAUSED", "it waits for room"
		if c.State == incident.WouldPause {
			verb = "would have paused"
		}
		if c.GivenUp {
			why = "it " + c.Wrote() + ", and will not be resumed"
		}
		return s.paint(text.FgYellow, plaintext.Line(fmt.Sprintf("%s %s %s ago: %s", verb, c.Name(), st.At.Sub(c.At).Round(time.Second), why)))
	})
	switch {
	case len(lines) > 0:
		return lines
	case st.Contain.Enabled:
		return []string{"no job is paused"}
	}
	return []string{"disabled"}
}

func (s screen) fence(st status.Status) string {
	f := st.Fence
	ago := st.At.Sub(f.Since).Round(time.Second)
	switch {
	case f.Stage == incident.Suspended:
		return s.bad(fmt.Sprintf("the agent has been suspended for %s: %s", ago, f.Reason))
	case f.Stage == incident.WouldFence:
		return s.bad(fmt.Sprintf("would have stopped the agent %s ago: %s", ago, f.Reason))
	case f.Stage != "":
		return s.bad(fmt.Sprintf("FENCED %s ago: %s. Fix that, then run `crater-sidecar unfence`", ago, f.Reason))
	case !f.Enabled:
		return "disabled"
	case !f.AgentFound:
		return "not fenced, but no agent is running"
	}
	return "not fenced"
}
