package parse

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/classify"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/logline"
)

// lastRetry is followed by the task's error chain, which says more than a bare line before it.
const lastRetry = "[5/5]"

// stream reads an agent's log, in which all workers interleave and most lines
// do not say whose they are.
type stream struct {
	Assignments []*assignment `json:"assignments,omitempty"`
	// Unattributed holds recent failures that no line has tied to a job.
	Unattributed []*unattributedFailure `json:"unattributed,omitempty"`
	// Midway reports that the stream's start was missed, so some workers may not be known.
	Midway bool `json:"partial,omitempty"`
	// BeforeGap is the crate that each worker had before a gap, until it is seen to move on.
	BeforeGap map[string]string `json:"before_gap,omitempty"`
	// InChain reports that the last prefix was of a failed task's error chain.
	InChain bool `json:"in_chain,omitempty"`
	sandboxState
	endingState

	overflowed bool
}

func (s *stream) add(p *Parser, line *classify.Line) {
	if line.Style == logline.Agent {
		s.InChain = line.Level == logline.Error && logline.HasPrefix(line.Target, "crater::utils")
		if !s.InChain && len(s.Unattributed) > 0 {
			s.expire(p, line.Line)
		}
		if line.Voice == logline.Harness && !s.InChain {
			if u := s.latestFailure(); u != nil {
				u.Closed = true
			}
			if s.addHarnessLine(p, line) {
				return
			}
		}
	}
	if s.InChain && s.addToChain(p, line) {
		return
	}
	if line.Plain() {
		return
	}
	if owner := s.owner(p, line); owner != nil {
		owner.add(p, line)
	} else {
		s.addOwnerless(p, line)
	}
}

func (w *assignment) add(p *Parser, line *classify.Line) {
	w.Job.Current.Add(line, p.now)
	if line.HasCause() || line.Signals&classify.SignalFailed != 0 {
		w.Job.TicksLeft = quietTicks
	}
}

// addToChain gives a line of an error chain to the task that just failed.
func (s *stream) addToChain(p *Parser, line *classify.Line) bool {
	slot := line.Slot()
	taken := false
	for _, w := range s.Assignments {
		if w.OwnsChain && (slot == "" || w.Name == "" || w.Name == slot.Worker()) {
			w.add(p, line)
			w.ChainStarted, taken = true, true
			if w.Job.Worker == "" || w.Job.Worker == w.Name {
				w.Job.Worker = cmp.Or(string(slot), w.Name)
			}
		}
	}
	return taken
}

// owner returns the job that a line shows it belongs to, or nil.
func (s *stream) owner(p *Parser, line *classify.Line) *assignment {
	if slot := line.Slot(); slot != "" {
		w := s.byName(slot.Worker())
		if w == nil && line.Voice != logline.Harness && (!line.HasCause() || len(s.Assignments) >= MaxInFlight/2) {
			return nil // a crate must not push real workers out
		}
		if w == nil {
			w = s.open(p, slot.Worker(), "", line.Line)
		}
		if line.Voice == logline.Harness || w.Job.Worker == w.Name {
			w.Job.Worker = string(slot)
		}
		return w
	}
	if line.Signals&classify.SignalRepoCache != 0 {
		if w := s.byCrate(rustwide.CachedRepo(line.Text)); w != nil {
			return w
		}
	}
	if len(s.Assignments) == 1 && !s.Midway {
		return s.Assignments[0]
	}
	return nil
}

// addHarnessLine reads a line that crater or rustwide wrote. It reports false if the line
// may also show a failure.
func (s *stream) addHarnessLine(p *Parser, line *classify.Line) bool {
	text := line.Text
	if !logline.HasPrefix(line.Target, "crater") {
		p.noteImage(text)
		s.noteDownload(p, line)
		if logline.HasPrefix(text, "running `") {
			s.dockerCommand(p, line)
		}
		return false
	}
	p.notePurge(line.Record)
	switch {
	case logline.HasPrefix(text, rustwide.WorkerPrefix):
		name, crate, ok := cut(text, " processing crate ")
		if ok && !bytes.Contains(name, []byte(" ")) {
			s.assign(p, classify.Field(name), classify.Field(crate), line.Line)
		}
		return ok
	case logline.HasPrefix(text, "running task: "):
		s.assignmentOfTask(p, line, text[len("running task: "):])
	case logline.HasPrefix(text, "Retrying task "):
		if w := s.assignmentOfTask(p, line, text[len("Retrying task "):]); w != nil {
			p.sendFailure(&w.Job)
			w.Job.Current.Signals |= classify.SignalFailed
			if !bytes.HasSuffix(text, []byte(lastRetry)) {
				s.attribute(w)
			}
			w.Job.TicksLeft = quietTicks
		}
	case logline.HasPrefix(text, "task ") && bytes.HasSuffix(text, []byte(" failed")):
		if w := s.assignmentOfTask(p, line, text[len("task "):]); w != nil {
			p.sendFailure(&w.Job)
			s.failTask(p, w, line)
		}
	case logline.HasPrefix(text, "Retrying crate fetch"):
		s.retractFetchFailure()
	case logline.HasPrefix(text, "running tasks in "), logline.HasPrefix(text, "connecting to crater server"),
		logline.HasPrefix(text, "uninstalling toolchains"), logline.HasPrefix(text, "preparing the execution"):
		s.end(p)
		s.Midway = false
	default:
		start, ok := attemptStart(text)
		if ok {
			s.beginAttempt(p, start, line.Line)
		}
		return ok
	}
	return true
}

func (s *stream) beginAttempt(p *Parser, start attemptLine, lineNumber int) {
	w := s.assignmentOf(p, start.crate, start.toolchain, lineNumber)
	w.TookFailure, w.FailureKnown, w.CrateError = false, false, false
	job := &w.Job
	if job.Attempts > 0 {
		job.retry(p)
	} else {
		job.Current, job.TicksLeft = classify.Attempt{}, 0
	}
	job.Current.Command.Step = classify.StepFetch // the steps on the host show no worker
	p.workersChanged = p.workersChanged || job.Experiment != start.experiment
	p.countAttempt(job, start)
}

// failTask gives the next error chain to a task. When tasks fail so close
// together that their chains may mix, each gets them all.
func (s *stream) failTask(p *Parser, w *assignment, line *classify.Line) {
	for _, other := range s.Assignments {
		if other.OwnsChain && other.ChainStarted {
			s.endChain(other)
		}
	}
	w.OwnsChain, w.ChainStarted = true, false
	line.Signals |= classify.SignalFailed
	w.add(p, line)
}

func (s *stream) endChain(w *assignment) {
	if w.OwnsChain {
		w.OwnsChain = false
		s.attribute(w)
	}
}

// retractFetchFailure takes back the failure of a fetch that the agent tries again.
func (s *stream) retractFetchFailure() {
	// A fetch writes to the workspace, and from no sandbox. It checks nothing out.
	n := len(s.Unattributed)
	for n > 0 && (s.Unattributed[n-1].hasSandboxPath() || s.Unattributed[n-1].fromCheckout()) {
		n--
	}
	if n > 0 && s.Unattributed[n-1].Job.Current.Signals&classify.SignalSandbox == 0 {
		u := s.Unattributed[n-1]
		c := u.Job.Explain()
		u.Explained = u.Explained || c.Area != crater.AreaDocker && c.Cause != crater.CauseDocker && c.Cause != crater.CauseOutOfMemory
	}
	for _, w := range s.Assignments {
		if w.Job.Toolchain == "" {
			w.Job.TicksLeft = 0
		}
	}
}

// reportJob reports the assignment's job as it stands.
func (s *stream) reportJob(p *Parser, w *assignment) {
	s.endChain(w)
	job := &w.Job
	if !job.Current.Failed() {
		// The agent logs no success, but it does log every task that it gives up.
		job.Earlier = nil
		job.Current.DropWarnings()
		if job.Crate == "" {
			return
		}
	} else {
		if job.Current.Explain().Rank == classify.RankLabel {
			job.Earlier = nil // what an earlier attempt took from bare lines was a neighbour's
		}
		if c := job.Explain(); classify.Probed(c.Cause) && !c.Guessed {
			s.attribute(w)
		}
		if w.ChainStarted {
			job.Current.Close(p.now)
		}
	}
	p.report(job, crater.Finding{Replaces: w.Replaces})
}

// end reports everything in flight, and forgets it.
func (s *stream) end(p *Parser) {
	for len(s.Assignments) > 0 {
		s.close(p, s.Assignments[0])
	}
	for _, u := range s.Unattributed {
		u.report(p)
	}
	s.Unattributed, s.BeforeGap, s.InChain, s.sandboxState, s.endingState = nil, nil, false, sandboxState{}, endingState{}
}

func (s *stream) tick(p *Parser) {
	for _, w := range s.Assignments {
		if !w.Job.tick() {
			continue
		}
		w.guessDownloadFailed()
		if w.Job.Current.Failed() {
			// The chain of a failed task may yet arrive.
			ownsChain := w.OwnsChain && !w.ChainStarted
			s.reportJob(p, w)
			w.OwnsChain = ownsChain
		}
	}
	for _, u := range s.Unattributed {
		if u.Job.tick() {
			u.Closed = true
			u.report(p)
		}
	}
}

func (s *stream) pending() bool {
	return slices.ContainsFunc(s.Assignments, func(w *assignment) bool { return w.Job.TicksLeft > 0 }) ||
		slices.ContainsFunc(s.Unattributed, func(u *unattributedFailure) bool { return u.Job.TicksLeft > 0 })
}
