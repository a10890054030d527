package agent

import (
	"context"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/verdict"
	"github.com/crater-sidecar/crater-sidecar/probes"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

const (
	// secondLook lets the probes catch up with a finding: a fresh reading, a
	// trial write, the engine's word of a kill.
	secondLook = time.Second
	// sameClock is how far back a log's time is believed. One further off is
	// from a wrong clock or a replay, and is judged by the present.
	sameClock = 24 * time.Hour
	// maxPending bounds the findings that wait for it.
	maxPending = 2048
)

type pendingUpdate struct {
	source   string
	position watcher.Position
	findings []watcher.Finding
	due      time.Time
}

// queue takes the findings that accuse the host, and asks the probes to look.
func (d *daemon) queue(ctx context.Context, now time.Time, u watcher.Update) {
	p := pendingUpdate{source: u.Source, position: u.Position, due: now}
	for _, f := range u.Findings {
		if age := now.Sub(f.At); age < -secondLook || age > sameClock {
			f.At = now
		}
		if d.logs.seen.add(f.ID) {
			p.findings, p.due = append(p.findings, f), now.Add(secondLook)
		}
	}
	if slices.ContainsFunc(p.findings, func(f watcher.Finding) bool {
		return f.Cause == watcher.CauseDocker || (f.Cause == watcher.CauseDiskFull && f.Area != watcher.AreaWorkspace)
	}) {
		d.tryWrites(ctx, false)
	}
	l := &d.logs
	if n := len(l.pending); n > 0 && len(p.findings) == 0 && l.pending[n-1].source == p.source {
		if p.position != "" {
			l.pending[n-1].position = p.position
		}
		return
	}
	l.pending = append(l.pending, p)
	waiting := 0
	for _, p := range l.pending {
		waiting += 1 + len(p.findings)
	}
	if waiting > maxPending {
		d.judgeDue(ctx, now, true)
		d.flush(now, false)
	}
}

// judgeDue rules on the findings whose second look is over, or on all.
func (d *daemon) judgeDue(ctx context.Context, now time.Time, all bool) {
	l := &d.logs
	var seen *readings
	for len(l.pending) > 0 && (all || !now.Before(l.pending[0].due)) {
		p := l.pending[0]
		l.pending[0], l.pending = pendingUpdate{}, l.pending[1:]
		for _, f := range p.findings {
			if f.Replaces != "" && d.book.Name(f.Replaces, f.Job) {
				continue
			}
			if seen == nil {
				seen = d.gather(ctx, now)
			}
			if f.Cause == watcher.CauseOutOfMemory {
				f = d.nameVictim(f, seen.kills)
			}
			if !f.Guessed || verdict.FullAround(f.At, seen.disks[f.Area]) {
				d.record(now, f, seen.judge(f))
			}
		}
		if p.position != "" {
			if d.batch.Positions == nil {
				d.batch.Positions = map[string]watcher.Position{}
			}
			d.batch.Positions[p.source] = p.position
		}
	}
}

// readings are what one step's findings are judged by.
type readings struct {
	disks  map[watcher.Area][]verdict.Disk
	engine verdict.Ruling
	kills  []probes.Kill
	memory []probes.Reading[probes.Memory]
}

func (d *daemon) gather(ctx context.Context, now time.Time) *readings {
	since := now.Add(-probes.History)
	d.memory.Sample(ctx)
	b := &readings{disks: map[watcher.Area][]verdict.Disk{}, engine: d.judgeEngine(now), kills: d.kills.Since(since), memory: d.memory.Since(since)}
	for _, f := range d.filesystems() {
		disk := verdict.Disk{Resource: f.resource, Path: f.path, History: f.probe.Since(since), High: f.levels.High}
		for _, s := range d.services {
			if s.place.last().Value.Device != f.disk.Device {
				continue
			}
			for _, write := range s.Write.Since(since) {
				if write.State == probes.StateFull {
					disk.WriteFailed = write.Error
				}
			}
		}
		b.disks[watcher.AreaUnknown] = append(b.disks[watcher.AreaUnknown], disk)
		for _, area := range []watcher.Area{watcher.AreaWorkspace, watcher.AreaDocker} {
			if f.area == area || f.has(area) {
				b.disks[area] = append(b.disks[area], disk)
			}
		}
	}
	return b
}

func (b *readings) judge(f watcher.Finding) verdict.Ruling {
	switch f.Cause {
	case watcher.CauseOutOfMemory:
		return verdict.Memory(f, b.kills, b.memory)
	case watcher.CauseCacheDamaged:
		return verdict.Cache()
	case watcher.CauseDocker:
		// An engine with no room fails in many words.
		if r := verdict.Full(f, b.disks[watcher.AreaDocker]); r.Verdict == incident.Confirmed {
			return r
		}
		return b.engine
	}
	if f.Area == "" {
		f.Area = watcher.AreaUnknown
	}
	return verdict.Full(f, b.disks[f.Area])
}
