package watcher

import (
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/logline"
)

// jobLog reads a log in which one job follows another: a report's log, several
// of them joined, or a fragment of any build's output.
type jobLog struct {
	Trial trial `json:"trial,omitzero"`
	// Open reports that a line has been read since the last job ended.
	Open bool `json:"open,omitempty"`
	// Prefixed reports that one of them had a prefix.
	Prefixed bool `json:"prefixed,omitempty"`
	// Cleanup reports that the running command removes a container, and so
	// cannot fail the job.
	Cleanup bool `json:"cleanup,omitempty"`
}

func (l *jobLog) add(p *parser, s *sighting) {
	if len(s.Text) == 0 {
		return
	}
	if s.Voice == logline.Harness && s.Level == logline.Info {
		l.harness(p, s)
	}
	t := &l.Trial
	if !l.Open {
		l.Open, t.Line = true, s.Line
	}
	if s.Style != logline.Bare {
		l.Prefixed = true
	} else {
		l.Cleanup = false
	}
	if s.marks&markWorker != 0 && t.Worker == "" {
		t.Worker = workerName(s.Text[s.workerAt:])
	}
	if l.Cleanup && s.Voice == logline.Stderr {
		s.warning, s.harmless, s.isError = true, true, false
	}
	t.Now.add(s, p.now)
	if s.rule != nil || s.isError || s.marks&markFailed != 0 {
		t.Due = quietTicks
	}
}

func (l *jobLog) harness(p *parser, s *sighting) {
	t := &l.Trial
	if has(s.Text, "running `") {
		verb, _ := dockerCommand(s.Text)
		l.Cleanup = string(verb) == "rm"
		t.Now.Seen &^= markTesting
		switch string(verb) {
		case "rm", "inspect":
		case "create", "run", "start", "exec":
			t.Now.Seen |= markSandbox
			if string(verb) != "exec" { // also used to read a failed job's memory counters
				t.Now.dropWarnings()
			}
		default:
			t.Now.dropWarnings()
		}
		return
	}
	if crate, ok := fetchStart(s.Text); ok {
		if t.Attempts > 0 || !sameCrate(crate, t.Crate) {
			l.begin(p)
			t.Crate = crate
		}
		return
	}
	crate, toolchain, experiment, ok := attemptStart(s.Text)
	switch {
	case !ok:
		return
	case t.Crate == "" && l.Prefixed, t.Attempts > 0 && crate == t.Crate && toolchain == t.Toolchain && experiment == t.Experiment:
		t.retry()
	case t.Attempts == 0 && (sameCrate(crate, t.Crate) || !t.Now.failed()) && t.Crate != "":
		t.Now = attempt{} // the fetch worked in the end
	default:
		l.begin(p)
	}
	t.Crate, t.Toolchain, t.Experiment = crate, toolchain, experiment
	t.Attempts++
	l.Cleanup = false
}

// begin makes way for a new job. Text above the first job is a title, unless
// it is the end of another job.
func (l *jobLog) begin(p *parser) {
	if t := &l.Trial; t.Crate != "" || t.Now.failed() && (l.Prefixed || p.live()) {
		l.end(p)
	}
	*l = jobLog{}
}

func (l *jobLog) end(p *parser) {
	if l.Open {
		p.report(&l.Trial, nil, "")
	}
	*l = jobLog{}
}

// tick reports a live failure once it has gone quiet.
func (l *jobLog) tick(p *parser) {
	t := &l.Trial
	if t.Due == 0 {
		return
	}
	if t.Due--; t.Due > 0 || !t.Now.failed() {
		return
	}
	if t.Crate == "" && t.verdict().Cause.probed() {
		l.end(p) // no line will say where a nameless job ends
		return
	}
	p.report(t, nil, "")
}
