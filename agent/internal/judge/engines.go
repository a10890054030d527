package judge

import (
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/snapshot"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker/condition"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

// writeEvery spaces trial writes while something is wrong.
const writeEvery = 5 * time.Second

type engineState struct {
	resource incident.Resource
	seen     bool // it has answered at least once
	down     onset
	unread   onset // of its disk

	writing bool
	wroteAt time.Time
	// writeAgain asks for a trial write that starts after the present one.
	writeAgain bool
}

func (j *Judge) engine(resource incident.Resource) *engineState {
	return j.engines[slices.IndexFunc(j.engines, func(e *engineState) bool { return e.resource == resource })]
}

func (j *Judge) checkEngines(now time.Time, readings Readings) {
	for _, r := range readings.Engines {
		e := j.engine(r.Answer.Resource)
		disk := readings.DiskOf(r.Data)
		j.checkEngineDisk(now, e, r, disk)
		// An engine that fails on a faulty disk belongs to that disk's incident.
		if r.Answer.State == probes.StateOK {
			j.engineAnswers(now, e, r, disk)
		} else if !r.Answer.At.IsZero() && disk.Fault().Kind == 0 {
			j.engineFails(now, e, r.Answer, readings.Memory)
		}
	}
}

func (j *Judge) checkEngineDisk(now time.Time, e *engineState, r snapshot.Engine, disk snapshot.Disk) {
	e.unread.update(now, !disk.Reading.At.IsZero() && !disk.Reading.OK() && disk.Fault().Kind == 0)
	if e.unread.at.IsZero() {
		return
	}
	facts := condition.Facts{Reason: disk.Reading.Error, Subject: fmt.Sprintf("the %s (%s)", disk.Resource.Name(), disk.Path)}
	// An outage may be the cause, and has its own incident. This one then only stays open.
	if r.Answer.State == probes.StateOK {
		facts.Lasted = now.Sub(e.unread.at)
	}
	j.report(now, condition.EngineDiskUnread, e.resource, facts)
}

func (j *Judge) engineAnswers(now time.Time, e *engineState, r snapshot.Engine, disk snapshot.Disk) {
	e.seen, e.down = true, onset{}
	j.out.Add(effect.Observe{Resource: e.resource, Cause: crater.CauseDocker, Reading: r.Answer})
	if r.Write.State == probes.StateBroken && disk.Fault().Kind == 0 {
		j.report(now, condition.EngineBroken, e.resource, condition.Facts{Reason: r.Write.Detail, Readings: []incident.Reading{r.Write}})
	}
	// A fault counts until a trial write succeeds.
	failed := r.Write.State == probes.StateFull || r.Write.State == probes.StateBroken || r.Write.State == probes.StateHung
	if failed || disk.Full() {
		j.tryWrite(now, e)
	}
}

func (j *Judge) engineFails(now time.Time, e *engineState, answer incident.Reading, memory []probes.Reading[probes.Memory]) {
	if e.down.update(answer.At, true) && !e.seen {
		j.out.Log(slog.LevelWarn, "waiting for the engine",
			slog.String("engine", string(e.resource)), slog.String("state", string(answer.State)), slog.String("error", answer.Detail))
	}
	c, facts := condition.EngineDown, condition.Facts{Lasted: answer.At.Sub(e.down.at), Reason: answer.Detail, Readings: []incident.Reading{answer}}
	switch host := hostAround(answer.At, memory); {
	case !e.seen:
		c = condition.EngineNeverSeen
	case answer.State == probes.StateHung && host.starved():
		c, facts.Readings = condition.EngineStarved, append(facts.Readings, memoryReading(host.worst))
		facts.Reason = fmt.Sprintf("%s, and the host had only %s of memory available", answer.Detail, humanize.IBytes(host.worst.Value.AvailableBytes))
	case answer.State == probes.StateHung:
		c = condition.EngineHung
	}
	j.report(now, c, e.resource, facts)
}

// tryWrite asks for a trial write, unless one runs or has just ended.
func (j *Judge) tryWrite(now time.Time, e *engineState) {
	if !e.writing && now.Sub(e.wroteAt) >= writeEvery {
		e.writing = true
		j.out.Add(effect.TryWrite{Engine: e.resource})
	}
}

// RetryWrites has each engine try a write on the disk as it is now.
func (j *Judge) RetryWrites(now time.Time) []effect.Effect {
	for _, e := range j.engines {
		e.writeAgain, e.wroteAt = e.writing, time.Time{}
		j.tryWrite(now, e)
	}
	return j.out.Take()
}

// WriteDone takes the end of a TryWrite.
func (j *Judge) WriteDone(now time.Time, engine incident.Resource) []effect.Effect {
	e := j.engine(engine)
	e.writing, e.wroteAt = false, now
	if e.writeAgain {
		e.writeAgain, e.wroteAt = false, time.Time{}
		j.tryWrite(now, e)
	}
	return j.out.Take()
}
