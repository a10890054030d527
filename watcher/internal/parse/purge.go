package parse

import (
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/logline"
)

// notePurge looks for a turn of crater's purge in a line that the agent wrote.
func (p *Parser) notePurge(rec *logline.Record) {
	if !p.trusted() {
		return
	}
	if stage := nextPurgeStage(p.purge, rec); stage != "" {
		p.purge = stage
		p.listener.Purge(crater.Purge{Stage: stage, At: p.now()})
	}
}

// nextPurgeStage is empty for a line that changes nothing.
//
// Crater logs no end of a purge. But no worker runs a task while it deletes, and
// it looks at the disk again only afterwards.
func nextPurgeStage(current crater.PurgeStage, rec *logline.Record) crater.PurgeStage {
	is := func(target, text string) bool {
		return string(rec.Target) == target && logline.HasPrefix(rec.Text, text)
	}
	const worker = "crater::runner::worker"
	switch {
	case is(worker, "declaring interest in worker idle"):
		return crater.PurgeWaiting
	case is(worker, "purging all build dirs and caches"):
		return crater.PurgeDeleting
	case is("crater::agent", "purging all caches"):
		return crater.PurgeCaches
	case current == "" || current == crater.PurgeOver:
		return ""
	case is("crater::utils::disk_usage", "disk usage at "), is("crater::agent", "connecting to crater server"),
		current != crater.PurgeWaiting && is(worker, "running task: "):
		return crater.PurgeOver
	}
	return ""
}
