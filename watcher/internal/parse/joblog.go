package parse

import (
	"cmp"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/classify"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/logline"
)

// jobLog reads a log in which one job follows another: a report's log, several
// of them joined, or a fragment of any build's output.
type jobLog struct {
	Job jobState `json:"job,omitzero"`
	// Open reports that a line has been read since the last job ended.
	Open bool `json:"open,omitempty"`
	// Prefixed reports that one of them had a prefix.
	Prefixed bool `json:"prefixed,omitempty"`
	// Cleanup reports that the running command removes a container, and so
	// cannot fail the job.
	Cleanup bool `json:"cleanup,omitempty"`
	// Created is the step that the latest sandbox runs when it is started.
	Created classify.Step `json:"created,omitempty"`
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
	if s.HasCause() || showsError(s) {
		t.TicksLeft = quietTicks
	}
}

func (l *jobLog) harness(p *Parser, s *classify.Line) {
	t := &l.Job
	if logline.HasPrefix(s.Text, "running `") {
		l.command(s)
		return
	}
	if crate, ok := fetchStart(s.Text); ok {
		if t.Attempts > 0 || !sameCrate(crate, t.Crate) {
			l.begin(p)
			t.Crate = crate
		}
		if logline.HasPrefix(s.Text, "fetching crate ") {
			t.Current.Begin(classify.StepDownload, s)
		}
		return
	}
	if logline.HasPrefix(s.Text, "extracting crate ") {
		t.Current.Begin(classify.StepExtract, s)
		return
	}
	if start, ok := attemptStart(s.Text); ok {
		l.beginAttempt(p, start)
	}
}

func (l *jobLog) beginAttempt(p *Parser, start attemptLine) {
	t := &l.Job
	sameJob := t.Attempts > 0 && start.crate == t.Crate && start.toolchain == t.Toolchain && start.experiment == t.Experiment
	switch {
	case sameJob, t.Crate == "" && l.Prefixed:
		t.retry(p)
	case t.Attempts == 0 && t.Crate != "" && (sameCrate(start.crate, t.Crate) || !t.Current.Failed()):
		t.Current = classify.Attempt{} // the fetch worked in the end
	default:
		l.begin(p)
	}
	t.Crate, t.Toolchain, l.Cleanup = start.crate, start.toolchain, false
	p.attempt(t, start)
}

// command follows the attempt from step to step.
func (l *jobLog) command(s *classify.Line) {
	a, c := &l.Job.Current, commandOf(s.Text)
	verb, _ := c.dockerVerb()
	l.Cleanup = string(verb) == "rm"
	a.Signals &^= classify.SignalTesting
	var step classify.Step
	switch string(verb) {
	case "inspect":
		if a.Command.Step == classify.StepStart { // rustwide looks only at a sandbox that has started
			a.Command = classify.Command{Step: classify.StepQuiet}
		}
		a.Command.Ended = true
		return
	case "rm":
		a.Command.Ended = true
		return
	case "create":
		step, l.Created = classify.StepCreate, c.sandboxStep()
	case "start":
		if step = classify.StepStart; c.has("-a") {
			step = cmp.Or(l.Created, classify.StepQuiet)
		}
	case "run", "exec":
		if step = c.sandboxStep(); step == "" { // as to read a failed job's memory counters
			a.Signals |= classify.SignalSandbox
			a.Command.Ended = true
			return
		}
	default:
		step = c.hostStep()
	}
	if verb != nil && step != "" {
		a.Signals |= classify.SignalSandbox
	}
	if string(verb) != "exec" {
		a.DropWarnings()
	}
	if step != "" && !a.Failed() {
		a.Begin(step, s)
	}
}

// holdsTail reports whether the text above a log's first job is the end of a failed job,
// and not a title.
func (l *jobLog) holdsTail(p *Parser) bool {
	return l.Job.Current.Failed() && (l.Prefixed || p.live())
}

// begin makes way for a new job.
func (l *jobLog) begin(p *Parser) {
	if l.Job.Crate != "" || l.holdsTail(p) {
		l.end(p)
	}
	*l = jobLog{}
}

func (l *jobLog) end(p *Parser) {
	if l.Open {
		l.Job.Current.Close(p.now)
		p.report(&l.Job, crater.Finding{})
	}
	*l = jobLog{}
}

// tick reports a live failure once it has gone quiet.
func (l *jobLog) tick(p *Parser) {
	t := &l.Job
	if !t.tick() || !t.Current.Failed() {
		return
	}
	if t.Current.Signals&classify.SignalExit != 0 { // the error chain ends a job's log
		t.Current.Close(p.now)
	}
	if t.Crate == "" && classify.Probed(t.Explain().Cause) {
		l.end(p) // no line will say where a nameless job ends
		return
	}
	p.report(t, crater.Finding{})
}
