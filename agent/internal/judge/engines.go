package judge

import (
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker/condition"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

// writeEvery spaces trial writes while something is wrong.
const writeEvery = 5 * time.Second

// EngineReading is the latest of Docker's or containerd's probes. A reading that
// has not been taken yet has a zero time.
type EngineReading struct {
	Answer, Write incident.Reading
	// Disk is the filesystem of the engine's data.
	Disk incident.Reading
	// Filesystem is the resource under which that is guarded.
	Filesystem incident.Resource
	// RootBytes is that filesystem's probes.Disk.RootBytes.
	RootBytes uint64
}

// diskFull reports that the engine can write no more.
func (r EngineReading) diskFull() bool {
	d := r.Disk.Disk()
	d.RootBytes = r.RootBytes
	return d.Writable().Full()
}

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
		j.checkEngineDisk(now, e, r)
		if r.Answer.State == probes.StateOK {
			j.engineAnswers(now, e, r)
		} else if !r.Answer.At.IsZero() {
			j.engineFails(now, e, r.Answer, readings.Memory)
		}
	}
}

func (j *Judge) checkEngineDisk(now time.Time, e *engineState, r EngineReading) {
	e.unread.update(now, !r.Disk.At.IsZero() && r.Disk.State != probes.StateOK)
	if e.unread.at.IsZero() {
		return
	}
	facts := condition.Facts{Reason: r.Disk.Detail, Subject: fmt.Sprintf("the %s (%s)", r.Disk.Resource.Name(), r.Disk.Path)}
	// An outage may be the cause, and has its own incident. This one then only stays open.
	if r.Answer.State == probes.StateOK {
		facts.Lasted = now.Sub(e.unread.at)
	}
	j.report(now, condition.EngineDiskUnread, e.resource, facts)
}

func (j *Judge) engineAnswers(now time.Time, e *engineState, r EngineReading) {
	e.seen, e.down = true, onset{}
	j.out.Add(effect.Observe{Resource: e.resource, Cause: crater.CauseDocker, Reading: r.Answer})
	if r.Write.State == probes.StateBroken {
		j.report(now, condition.EngineBroken, e.resource, condition.Facts{Reason: r.Write.Detail, Readings: []incident.Reading{r.Write}})
	}
	// A fault counts until a trial write succeeds.
	failed := r.Write.State == probes.StateFull || r.Write.State == probes.StateBroken || r.Write.State == probes.StateHung
	if failed || (e.unread.at.IsZero() && r.diskFull()) {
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
	if !j.dryRun && !e.writing && now.Sub(e.wroteAt) >= writeEvery {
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
