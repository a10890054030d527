package agent

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/verdict"
	"github.com/crater-sidecar/crater-sidecar/internal/pause"
	"github.com/crater-sidecar/crater-sidecar/probes"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

const (
	engineEvery     = 2 * time.Second
	engineDownEvery = 500 * time.Millisecond
	// blip is a failure too short to be an outage, and engineGrace how long an
	// engine may take to start after the daemon.
	blip        = time.Second
	engineGrace = 2 * time.Minute
	// writeEvery spaces trial writes while something is wrong.
	writeEvery = 5 * time.Second
	// engineWindow is how far back a reading can explain a job's failure.
	engineWindow = time.Minute
)

// engineWatch is what the loop knows of Docker or containerd.
type engineWatch struct {
	seen      bool // it has answered at least once
	downSince time.Time
	writing   bool
	wroteAt   time.Time
	// again asks for a trial write that starts after the present one.
	again bool
}

// sampleEngine is a task. Its readings reach the loop through the probe.
func (d *daemon) sampleEngine(ctx context.Context, s *service) {
	for {
		wait := engineEvery
		if r := s.Answer.Sample(ctx); r.State == probes.StateDown || r.State == probes.StateHung || r.State == probes.StateMissing {
			wait = engineDownEvery
		}
		if !pause.For(ctx, wait) {
			return
		}
	}
}

// checkEngines follows the engines' data folders, and reports outages.
func (d *daemon) checkEngines(ctx context.Context, now time.Time) {
	for _, s := range d.services {
		w, answer := d.engines[s], s.Answer.Last()
		if answer.At.IsZero() {
			continue
		}
		if answer.OK() {
			w.seen, w.downSince = true, time.Time{}
			s.place.moveTo(answer.Value.Root)
			d.remember(s.rootKey(), []byte(s.place.path))
			if page := d.book.Open(s.resource); page != nil {
				page.Observe(engineReading(s, answer))
			}
			d.checkWrite(ctx, now, s)
			continue
		}
		if w.downSince.IsZero() {
			if w.downSince = answer.At; !w.seen {
				d.log.Warn("waiting for the engine", "engine", s.resource, "state", answer.State, "error", answer.Error)
			}
		}
		lasted := answer.At.Sub(w.downSince) >= blip || answer.State == probes.StateHung
		if lasted && (w.seen || now.Sub(d.started) >= engineGrace || d.book.Open(s.resource) != nil) {
			d.outage(now, s, engineReading(s, answer))
		}
	}
}

var engineAdvice = map[probes.State]string{
	probes.StateMissing: "Start it, or correct its address in the configuration.",
	probes.StateDenied:  "Run crater-sidecar as root.",
}

func (d *daemon) outage(now time.Time, s *service, reading incident.Reading) {
	page := d.book.Trouble(now, incident.Incident{
		Resource: s.resource, Cause: watcher.CauseDocker, Blame: watcher.BlameHost, Severity: incident.Warning,
	})
	if page.Observe(reading); page.Verdict == incident.Confirmed {
		return
	}
	page.Verdict, page.Reason = incident.Confirmed, reading.Detail
	page.Summary = fmt.Sprintf("%s (%s) is %s", s.resource.Name(), s.address, reading.State)
	if page.Next = engineAdvice[reading.State]; page.Next == "" {
		page.Next = "Restart it if it does not come back."
	}
	page.Next += " The workspace is still protected."
	page.Touch()
}

// checkWrite keeps a disk's incident open until its engine can write again.
func (d *daemon) checkWrite(ctx context.Context, now time.Time, s *service) {
	f, ok := d.filesystemOf(s.place)
	if !ok {
		return
	}
	write := s.Write.Last()
	if write.State == probes.StateFull || f.disk.Full() {
		d.tryWrite(ctx, s, false)
	}
	page := d.book.Open(f.resource)
	if write.State == probes.StateFull {
		page = d.diskTrouble(now, f, "")
		d.diskFull(page, "a trial write failed: "+write.Error)
	}
	if page != nil && write.At.After(page.OpenedAt) {
		page.Observe(engineReading(s, write))
	}
}

// tryWrites starts a trial write on each engine. They are spaced, unless the
// disk has just been rescued.
func (d *daemon) tryWrites(ctx context.Context, rescued bool) {
	for _, s := range d.services {
		d.tryWrite(ctx, s, rescued)
	}
}

func (d *daemon) tryWrite(ctx context.Context, s *service, rescued bool) {
	w := d.engines[s]
	w.again = w.again || (w.writing && rescued)
	if d.cfg.DryRun || w.writing || ctx.Err() != nil || (!rescued && time.Since(w.wroteAt) < writeEvery) {
		return
	}
	w.writing, w.again = true, false
	d.tasks.Go(func() {
		s.Write.Sample(ctx)
		d.post(func(ctx context.Context) {
			if w.writing, w.wroteAt = false, time.Now(); w.again {
				d.tryWrite(ctx, s, true)
			}
		})
	})
}

func (h *host) filesystemOf(p *place) (filesystem, bool) {
	for _, f := range h.filesystems() {
		if slices.ContainsFunc(f.members, func(m place) bool { return m.resource == p.resource }) {
			return f, true
		}
	}
	return filesystem{}, false
}

func engineReading[T any](s *service, r probes.Reading[T]) incident.Reading {
	return incident.Reading{Resource: s.resource, At: r.At, State: r.State, Path: s.address, Detail: r.Error}
}

// judgeEngine rules on a finding against Docker.
func (d *daemon) judgeEngine(now time.Time) verdict.Ruling {
	var readings []incident.Reading
	for _, s := range d.services {
		for _, r := range s.Answer.Since(now.Add(-engineWindow)) {
			// A socket that was never there is a wrong address, not an outage.
			if s.resource == incident.DockerEngine || d.engines[s].seen {
				readings = append(readings, engineReading(s, r))
			}
		}
		for _, r := range s.Write.Since(now.Add(-engineWindow)) {
			if d.engines[s].seen {
				readings = append(readings, engineReading(s, r))
			}
		}
	}
	slices.SortStableFunc(readings, func(a, b incident.Reading) int { return a.At.Compare(b.At) })
	return verdict.Engine(readings)
}
