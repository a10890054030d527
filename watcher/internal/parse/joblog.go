package parse

import (
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/classify"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/logline"
)

// jobLog reads a log in which one job follows another: a report's log, several
// of them joined, or a fragment of any build's output.
type jobLog struct {
	Job jobState
	// Open reports that a line has been read since the last job ended.
	Open bool
	// Prefixed reports that one of them had a prefix.
	Prefixed bool
	// Cleanup reports that the running command removes a container, and so
	// cannot fail the job.
	Cleanup bool
}

func (l *jobLog) add(p *Parser, s *classify.Line) {
	if len(s.Text) == 0 {
		return
	}
	if s.Voice == logline.Harness && s.Level == logline.Info {
		l.harness(p, s)
	}
	t := &l.Job
	if !l.Open {
		l.Open, t.Line = true, s.Line
	}
	if s.Style != logline.Bare {
		l.Prefixed = true
	} else {
		l.Cleanup = false
	}
	if t.Worker == "" {
		t.Worker = string(s.Slot())
	}
	if l.Cleanup && s.Voice == logline.Stderr {
		s.Warning, s.Harmless, s.IsError = true, true, false
	}
	t.Current.Add(s, p.now)
	if s.HasCause() || s.IsError || s.Signals&classify.SignalFailed != 0 {
		t.TicksLeft = quietTicks
	}
}

func (l *jobLog) harness(p *Parser, s *classify.Line) {
	t := &l.Job
	if logline.HasPrefix(s.Text, "running `") {
		verb, _ := dockerCommand(s.Text)
		l.Cleanup = string(verb) == "rm"
		t.Current.Signals &^= classify.SignalTesting
		switch string(verb) {
		case "rm", "inspect":
		case "create", "run", "start", "exec":
			t.Current.Signals |= classify.SignalSandbox
			if string(verb) != "exec" { // also used to read a failed job's memory counters
				t.Current.DropWarnings()
			}
		default:
			t.Current.DropWarnings()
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
	case t.Attempts == 0 && (sameCrate(crate, t.Crate) || !t.Current.Failed()) && t.Crate != "":
		t.Current = classify.Attempt{} // the fetch worked in the end
	default:
		l.begin(p)
	}
	t.Crate, t.Toolchain, t.Experiment = crate, toolchain, experiment
	t.Attempts++
	l.Cleanup = false
}

// begin makes way for a new job. Text above the first job is a title, unless
// it is the end of another job.
func (l *jobLog) begin(p *Parser) {
	if t := &l.Job; t.Crate != "" || t.Current.Failed() && (l.Prefixed || p.live()) {
		l.end(p)
	}
	*l = jobLog{}
}

func (l *jobLog) end(p *Parser) {
	if l.Open {
		p.report(&l.Job, nil, "")
	}
	*l = jobLog{}
}

// tick reports a live failure once it has gone quiet.
func (l *jobLog) tick(p *Parser) {
	t := &l.Job
	if t.TicksLeft == 0 {
		return
	}
	t.TicksLeft--
	if t.TicksLeft > 0 || !t.Current.Failed() {
		return
	}
	if t.Crate == "" && classify.Probed(t.Explain().Cause) {
		l.end(p) // no line will say where a nameless job ends
		return
	}
	p.report(t, nil, "")
}
