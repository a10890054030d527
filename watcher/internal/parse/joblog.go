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

func (l *jobLog) add(p *Parser, line *classify.Line) {
	if len(line.Text) == 0 {
		return
	}
	if line.Voice == logline.Harness && line.Level == logline.Info {
		l.addHarnessLine(p, line)
	}
	job := &l.Job
	if !l.Open {
		l.Open, job.Line = true, line.Line
	}
	if line.Style != logline.Bare {
		l.Prefixed = true
	} else {
		l.Cleanup = false
	}
	if job.Worker == "" {
		job.Worker = string(line.Slot())
	}
	if l.Cleanup && line.Voice == logline.Stderr {
		line.Warning, line.Harmless, line.IsError = true, true, false
	}
	job.Current.Add(line, p.now)
	if line.HasCause() || showsError(line) {
		job.TicksLeft = quietTicks
	}
}

func (l *jobLog) addHarnessLine(p *Parser, line *classify.Line) {
	job := &l.Job
	if logline.HasPrefix(line.Text, "running `") {
		l.beginCommand(line)
		return
	}
	if crate, ok := fetchStart(line.Text); ok {
		if job.Attempts > 0 || !sameCrate(crate, job.Crate) {
			l.begin(p)
			job.Crate = crate
		}
		if logline.HasPrefix(line.Text, "fetching crate ") {
			job.Current.Begin(classify.StepDownload, line)
		}
		return
	}
	if logline.HasPrefix(line.Text, "extracting crate ") {
		job.Current.Begin(classify.StepExtract, line)
		return
	}
	if start, ok := attemptStart(line.Text); ok {
		l.beginAttempt(p, start)
	}
}

func (l *jobLog) beginAttempt(p *Parser, start attemptLine) {
	job := &l.Job
	sameJob := job.Attempts > 0 && start.crate == job.Crate && start.toolchain == job.Toolchain && start.experiment == job.Experiment
	switch {
	case sameJob, job.Crate == "" && l.Prefixed:
		job.retry(p)
	case job.Attempts == 0 && job.Crate != "" && (sameCrate(start.crate, job.Crate) || !job.Current.Failed()):
		job.Current = classify.Attempt{} // the fetch worked in the end
	default:
		l.begin(p)
	}
	job.Crate, job.Toolchain, l.Cleanup = start.crate, start.toolchain, false
	p.countAttempt(job, start)
}

// beginCommand follows the attempt from step to step.
func (l *jobLog) beginCommand(line *classify.Line) {
	a, c := &l.Job.Current, commandOf(line.Text)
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
		a.Begin(step, line)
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
	job := &l.Job
	if !job.tick() || !job.Current.Failed() {
		return
	}
	if job.Current.Signals&classify.SignalExit != 0 { // the error chain ends a job's log
		job.Current.Close(p.now)
	}
	if job.Crate == "" && classify.Probed(job.Explain().Cause) {
		l.end(p) // no line will say where a nameless job ends
		return
	}
	p.report(job, crater.Finding{})
}
