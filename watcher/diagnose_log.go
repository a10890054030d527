package watcher

import (
	"bytes"
	"fmt"
	"io"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/plaintext"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/logline"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/parse"
)

func (d *diagnosis) readBatches() {
	for b := range d.work {
		start := 0
		for _, log := range b.logs {
			_ = d.readLog(log.name, bytes.NewReader(b.text[start:log.end]), func(r result) { b.results = append(b.results, r) })
			start = log.end
		}
		select {
		case d.spare <- b.text[:0]:
		default:
		}
		b.text = nil
		b.done.Done()
	}
}

// readLog passes on the jobs of one log: at least one, even if none starts in it.
func (d *diagnosis) readLog(name string, text io.Reader, add func(result)) error {
	jobs := 0
	emit := func(job crater.Job) {
		jobs++
		if job.Crate == "" && job.Candidates == nil {
			job.Crate, job.Toolchain = parse.ReportMember(name)
		}
		add(result{job: job})
	}
	p := parse.New(d.rules, name, emit)
	lines := &logline.Splitter{Max: logline.MaxLine, Line: func(line []byte) { p.Line(time.Time{}, line) }}
	var skimmer Skimmer
	if d.opts.Skim != nil {
		skimmer = d.opts.Skim()
		lines.Line = func(line []byte) {
			skimmer.Line(line)
			p.Line(time.Time{}, line)
		}
	}
	_, err := io.Copy(lines, text)
	lines.Flush()
	p.End()
	if jobs == 0 {
		emit(crater.Job{Source: plaintext.Line(name), Cause: crater.CauseUnknown, Blame: crater.BlameUnknown})
	}
	if skimmer != nil {
		skimmer.End()
		add(result{job: crater.Job{Source: plaintext.Line(name)}, skimmer: skimmer})
	}
	if lines.Cut > 0 {
		reason := fmt.Sprintf("only the first %d MiB of a line are read, and it has %d longer", logline.MaxLine>>20, lines.Cut)
		add(result{problem: &Problem{Source: plaintext.Line(name), Reason: reason}})
	}
	if p.Overflowed() {
		reason := fmt.Sprintf("more than %d jobs in flight: the oldest were judged early", parse.MaxInFlight)
		add(result{problem: &Problem{Source: plaintext.Line(name), Reason: reason}})
	}
	return err
}
