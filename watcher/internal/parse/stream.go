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
	// Partial reports that workers may be at work unseen.
	Partial bool `json:"partial,omitempty"`
	// BeforeGap is the crate that each worker had before a gap, until it is seen to move on.
	BeforeGap map[string]string `json:"before_gap,omitempty"`
	// InChain reports that the last prefix was of a failed task's error chain.
	InChain bool `json:"in_chain,omitempty"`
	sandboxes
	endings

	overflowed bool
}

func (m *stream) add(p *Parser, s *classify.Line) {
	if s.Style == logline.Agent {
		m.InChain = s.Level == logline.Error && logline.HasPrefix(s.Target, "crater::utils")
		if !m.InChain && len(m.Unattributed) > 0 {
			m.expire(p, s.Line)
		}
		if s.Voice == logline.Harness && !m.InChain {
			if n := len(m.Unattributed); n > 0 {
				m.Unattributed[n-1].Closed = true
			}
			if m.harness(p, s) {
				return
			}
		}
	}
	if m.InChain && m.chain(p, s) {
		return
	}
	if s.Plain() {
		return
	}
	if owner := m.owner(p, s); owner != nil {
		owner.add(p, s)
	} else {
		m.addBare(p, s)
	}
}

func (w *assignment) add(p *Parser, s *classify.Line) {
	w.Job.Current.Add(s, p.now)
	if s.HasCause() || s.Signals&classify.SignalFailed != 0 {
		w.Job.TicksLeft = quietTicks
	}
}

// chain gives a line of an error chain to the task that just failed.
func (m *stream) chain(p *Parser, s *classify.Line) bool {
	slot := s.Slot()
	taken := false
	for _, w := range m.Assignments {
		if w.OwnsChain && (slot == "" || w.Name == "" || w.Name == slot.Worker()) {
			w.add(p, s)
			w.ChainStarted, taken = true, true
			if w.Job.Worker == "" || w.Job.Worker == w.Name {
				w.Job.Worker = cmp.Or(string(slot), w.Name)
			}
		}
	}
	return taken
}

// owner returns the job that a line shows it belongs to, or nil.
func (m *stream) owner(p *Parser, s *classify.Line) *assignment {
	if slot := s.Slot(); slot != "" {
		w := m.byName(slot.Worker())
		if w == nil && s.Voice != logline.Harness && (!s.HasCause() || len(m.Assignments) >= MaxInFlight/2) {
			return nil // a crate must not push real workers out
		}
		if w == nil {
			w = m.open(p, slot.Worker(), "", s.Line)
		}
		if s.Voice == logline.Harness || w.Job.Worker == w.Name {
			w.Job.Worker = string(slot)
		}
		return w
	}
	if s.Signals&classify.SignalRepoCache != 0 {
		if w := m.byCrate(rustwide.CachedRepo(s.Text)); w != nil {
			return w
		}
	}
	if len(m.Assignments) == 1 && !m.Partial {
		return m.Assignments[0]
	}
	return nil
}

// harness reads a line of the agent's own, and reports whether the line has
// no more to say.
func (m *stream) harness(p *Parser, s *classify.Line) bool {
	text := s.Text
	if !logline.HasPrefix(s.Target, "crater") {
		p.noteImage(text)
		m.noteDownload(p, s)
		if logline.HasPrefix(text, "running `") {
			m.dockerCommand(p, s)
		}
		return false
	}
	p.notePurge(s.Record)
	switch {
	case logline.HasPrefix(text, rustwide.WorkerPrefix):
		name, crate, ok := cut(text, " processing crate ")
		if ok && !bytes.Contains(name, []byte(" ")) {
			m.assign(p, classify.Field(name), classify.Field(crate), s.Line)
		}
		return ok
	case logline.HasPrefix(text, "running task: "):
		m.task(p, s, text[len("running task: "):])
	case logline.HasPrefix(text, "Retrying task "):
		if w := m.task(p, s, text[len("Retrying task "):]); w != nil {
			p.failed(&w.Job)
			w.Job.Current.Signals |= classify.SignalFailed
			if !bytes.HasSuffix(text, []byte(lastRetry)) {
				m.attribute(w)
			}
			w.Job.TicksLeft = quietTicks
		}
	case logline.HasPrefix(text, "task ") && bytes.HasSuffix(text, []byte(" failed")):
		if w := m.task(p, s, text[len("task "):]); w != nil {
			p.failed(&w.Job)
			m.fail(p, w, s)
		}
	case logline.HasPrefix(text, "Retrying crate fetch"):
		m.retractFetchFailure()
	case logline.HasPrefix(text, "running tasks in "), logline.HasPrefix(text, "connecting to crater server"),
		logline.HasPrefix(text, "uninstalling toolchains"), logline.HasPrefix(text, "preparing the execution"):
		m.end(p)
		m.Partial = false
	default:
		start, ok := attemptStart(text)
		if ok {
			m.beginAttempt(p, start, s.Line)
		}
		return ok
	}
	return true
}

func (m *stream) beginAttempt(p *Parser, start attemptLine, line int) {
	w := m.job(p, start.crate, start.toolchain, line)
	w.Attributed, w.Settled, w.OwnError = false, false, false
	t := &w.Job
	if t.Attempts > 0 {
		t.retry(p)
	} else {
		t.Current, t.TicksLeft = classify.Attempt{}, 0
	}
	t.Current.Command.Step = classify.StepFetch // the steps on the host show no worker
	p.workersChanged = p.workersChanged || t.Experiment != start.experiment
	p.attempt(t, start)
}

// fail gives the next error chain to a task. When tasks fail so close
// together that their chains may mix, each gets them all.
func (m *stream) fail(p *Parser, w *assignment, s *classify.Line) {
	for _, other := range m.Assignments {
		if other.OwnsChain && other.ChainStarted {
			m.endChain(other)
		}
	}
	w.OwnsChain, w.ChainStarted = true, false
	s.Signals |= classify.SignalFailed
	w.add(p, s)
}

func (m *stream) endChain(w *assignment) {
	if w.OwnsChain {
		w.OwnsChain = false
		m.attribute(w)
	}
}

// retractFetchFailure takes back the failure of a fetch that the agent tries again.
func (m *stream) retractFetchFailure() {
	// A fetch writes to the workspace, and from no sandbox.
	n := len(m.Unattributed)
	for n > 0 && m.Unattributed[n-1].sandboxed() {
		n--
	}
	if n > 0 && m.Unattributed[n-1].Job.Current.Signals&classify.SignalSandbox == 0 {
		u := m.Unattributed[n-1]
		c := u.Job.Explain()
		u.Explained = u.Explained || c.Area != crater.AreaDocker && c.Cause != crater.CauseDocker && c.Cause != crater.CauseOutOfMemory
	}
	for _, w := range m.Assignments {
		if w.Job.Toolchain == "" {
			w.Job.TicksLeft = 0
		}
	}
}

// reportJob reports the assignment's job as it stands.
func (m *stream) reportJob(p *Parser, w *assignment) {
	m.endChain(w)
	t := &w.Job
	if !t.Current.Failed() {
		// The agent logs no success, but it does log every task that it gives up.
		t.Earlier = nil
		t.Current.DropWarnings()
		if t.Crate == "" {
			return
		}
	} else {
		if t.Current.Explain().Rank == classify.RankLabel {
			t.Earlier = nil // what an earlier attempt took from bare lines was a neighbour's
		}
		if c := t.Explain(); classify.Probed(c.Cause) && !c.Guessed {
			m.attribute(w)
		}
		if w.ChainStarted {
			t.Current.Close(p.now)
		}
	}
	p.report(t, crater.Finding{Replaces: w.Replaces})
}

// end reports everything in flight, and forgets it.
func (m *stream) end(p *Parser) {
	for len(m.Assignments) > 0 {
		m.close(p, m.Assignments[0])
	}
	for _, u := range m.Unattributed {
		u.report(p)
	}
	m.Unattributed, m.BeforeGap, m.InChain, m.sandboxes, m.endings = nil, nil, false, sandboxes{}, endings{}
}

func (m *stream) tick(p *Parser) {
	for _, w := range m.Assignments {
		if !w.Job.tick() {
			continue
		}
		w.guessDownloadFailed()
		if w.Job.Current.Failed() {
			// The chain of a failed task may yet arrive.
			ownsChain := w.OwnsChain && !w.ChainStarted
			m.reportJob(p, w)
			w.OwnsChain = ownsChain
		}
	}
	for _, u := range m.Unattributed {
		if u.Job.tick() {
			u.Closed = true
			u.report(p)
		}
	}
}

func (m *stream) pending() bool {
	return slices.ContainsFunc(m.Assignments, func(w *assignment) bool { return w.Job.TicksLeft > 0 }) ||
		slices.ContainsFunc(m.Unattributed, func(u *unattributedFailure) bool { return u.Job.TicksLeft > 0 })
}
