package parse

import (
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/classify"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/logline"
)

// noteMiss passes on a line that says that an entry of cargo-home is missing. It is no
// finding: the job's failure is its own, unless the daemon removed that entry.
func (p *Parser) noteMiss(s *classify.Line) {
	if !p.live() || s.Plain() && !logline.HasPrefix(s.Text, "failed to ") && !logline.HasPrefix(s.Text, "can't ") {
		return
	}
	entry := rustwide.MissingEntry(s.Text)
	if entry == "" {
		return
	}
	job := crater.Job{Source: p.source}
	if !p.InStream {
		job = p.JobLog.Job.names(p.source)
	}
	job.Evidence = []crater.Evidence{s.Evidence()}
	p.listener.Miss(crater.Miss{Job: job, Entry: classify.Field([]byte(entry)), At: p.now(), Workers: p.Stream.workers()})
}
