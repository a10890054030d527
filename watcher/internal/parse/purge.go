package parse

import (
	"time"

	"github.com/crater-sidecar/crater-sidecar/watcher/internal/logline"
)

// PurgeStage is how far crater's own purge of the workspace has come.
type PurgeStage string

// The stages of a purge.
const (
	PurgeWaiting  PurgeStage = "waiting"
	PurgeDeleting PurgeStage = "deleting"
	PurgeCaches   PurgeStage = "deleting-caches"
	PurgeOver     PurgeStage = "over"
)

// Purge is one turn of crater's own purge.
type Purge struct {
	Stage PurgeStage
	// At is when it was logged.
	At time.Time
}

// notePurge looks for a turn of crater's purge in a line that the agent wrote.
func (p *Parser) notePurge(rec *logline.Record) {
	if !p.live() || p.Untrusted {
		return
	}
	if stage := nextPurgeStage(p.purge, rec); stage != "" {
		p.purge = stage
		p.listener.Purge(Purge{Stage: stage, At: p.now()})
	}
}

// nextPurgeStage is empty for a line that changes nothing.
//
// Crater logs no end of a purge. But no worker runs a task while it deletes, and
// it looks at the disk again only afterwards.
func nextPurgeStage(current PurgeStage, rec *logline.Record) PurgeStage {
	is := func(target, text string) bool {
		return string(rec.Target) == target && logline.HasPrefix(rec.Text, text)
	}
	const worker = "crater::runner::worker"
	switch {
	case is(worker, "declaring interest in worker idle"):
		return PurgeWaiting
	case is(worker, "purging all build dirs and caches"):
		return PurgeDeleting
	case is("crater::agent", "purging all caches"):
		return PurgeCaches
	case current == "" || current == PurgeOver:
		return ""
	case is("crater::utils::disk_usage", "disk usage at "), is("crater::agent", "connecting to crater server"),
		current != PurgeWaiting && is(worker, "running task: "):
		return PurgeOver
	}
	return ""
}
