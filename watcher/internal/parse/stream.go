package parse

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/classify"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/logline"
)

const (
	// MaxInFlight bounds the jobs that one stream has open.
	MaxInFlight = 256
	// namelessTime ends a job whose worker is not known, and so is never seen to
	// move on. It counts from the last attempt, whose commands get 15 minutes each.
	namelessTime = time.Hour
	// lastRetry is followed by the task's error chain, which says more than a bare line before it.
	lastRetry = "[5/5]"
)

// stream reads an agent's log, in which all workers interleave and most lines
// do not say whose they are.
type stream struct {
	Assignments []*assignment
	// Unattributed holds recent failures that no line has tied to a job.
	Unattributed []*unattributedFailure
	// Partial reports that workers may be at work unseen.
	Partial bool
	// BeforeGap is the crate that each worker had before a gap, until it is seen to move on.
	BeforeGap map[string]string
	// InChain reports that the last prefix was of a failed task's error chain.
	InChain bool
	sandboxes
	endings

	overflowed bool
}

// assignment is a worker and its crate. A stream joined midway may show a crate
// without its worker, or a worker without its crate.
type assignment struct {
	Name  string // like "worker-2"
	Since time.Time
	Job   jobState
	// OwnsChain reports that the error chain being logged is this task's, and
	// ChainStarted that a line of it has come.
	OwnsChain    bool
	ChainStarted bool
	// Attributed reports that this attempt has taken an unattributed failure for its own.
	Attributed bool
	// Settled reports that its sandbox or its package has shown which failure is its own.
	Settled bool
	// OwnError reports that this attempt has printed an error of its crate's own.
	OwnError bool
	// Replaces is the ID of a failure that was reported before it was tied to this job.
	Replaces string
	// Download is what to suspect if no task follows the crate's download.
	Download *classify.Explanation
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
			w.Job.Current.Signals |= classify.SignalFailed
			if !bytes.HasSuffix(text, []byte(lastRetry)) {
				m.attribute(w)
			}
			w.Job.TicksLeft = quietTicks
		}
	case logline.HasPrefix(text, "task ") && bytes.HasSuffix(text, []byte(" failed")):
		if w := m.task(p, s, text[len("task "):]); w != nil {
			m.fail(p, w, s)
		}
	case logline.HasPrefix(text, "Retrying crate fetch"):
		m.retractFetchFailure()
	case logline.HasPrefix(text, "running tasks in "), logline.HasPrefix(text, "connecting to crater server"):
		m.end(p)
		m.Partial = false
	default:
		crate, toolchain, experiment, ok := attemptStart(text)
		if ok {
			w := m.job(p, crate, toolchain, s.Line)
			w.Attributed, w.Settled, w.OwnError = false, false, false
			t := &w.Job
			if t.Attempts > 0 {
				t.retry(p)
			} else {
				t.Current, t.TicksLeft = classify.Attempt{}, 0
			}
			t.Attempts++
			t.Mode, t.Current.Command.Step = modeOf(text), classify.StepFetch // the steps on the host show no worker
			p.workersChanged = p.workersChanged || t.Experiment != experiment
			t.Experiment = experiment
		}
		return ok
	}
	return true
}

// assign notes that a worker has moved on to a crate.
func (m *stream) assign(p *Parser, name, crate string, line int) {
	delete(m.BeforeGap, name)
	if old := m.byName(name); old != nil {
		m.leaveSandbox(old)
		old.guessDownloadFailed()
		m.close(p, old)
		if was := old.Job.Crate; was != "" && was != crate && m.byCrate(was) == nil {
			p.finished(was)
		}
	}
	for _, w := range slices.Clone(m.Assignments) {
		if w.Name == "" && p.now().Sub(w.Since) > namelessTime {
			m.close(p, w)
		}
	}
	m.open(p, name, crate, line)
}

func (m *stream) task(p *Parser, s *classify.Line, text []byte) *assignment {
	crate, toolchain, ok := taskCrate(text)
	if !ok {
		return nil
	}
	return m.job(p, crate, toolchain, s.Line)
}

// job returns the assignment of a crate on a toolchain, ending its job on another.
func (m *stream) job(p *Parser, crate, toolchain string, line int) *assignment {
	w := m.byCrate(crate)
	if w == nil {
		w = m.open(p, "", crate, line)
	}
	m.leaveSandbox(w)
	w.Download = nil
	if w.Name == "" {
		w.Since = p.now()
	}
	bare := func(toolchain string) string { return toolchain[strings.IndexByte(toolchain, '#')+1:] }
	t := &w.Job
	if t.Toolchain != "" && toolchain != "" && bare(t.Toolchain) != bare(toolchain) {
		m.reportJob(p, w)
		*w = assignment{Name: w.Name, Since: w.Since, Job: jobState{Crate: t.Crate, Experiment: t.Experiment, Worker: w.Name, Line: line}}
	}
	if t.Toolchain == "" {
		t.Toolchain, p.workersChanged = toolchain, true
	}
	return w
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
		u.Explained = u.Explained || c.Area != classify.AreaDocker && c.Cause != classify.CauseDocker && c.Cause != classify.CauseOutOfMemory
	}
	for _, w := range m.Assignments {
		if w.Job.Toolchain == "" {
			w.Job.TicksLeft = 0
		}
	}
}

func (m *stream) byName(name string) *assignment {
	return m.find(func(w *assignment) bool { return w.Name == name })
}

func (m *stream) byCrate(crate string) *assignment {
	if w := m.find(func(w *assignment) bool { return crate != "" && w.Job.Crate == crate }); w != nil {
		return w
	}
	return m.find(func(w *assignment) bool { return crate != "" && sameCrate(w.Job.Crate, crate) })
}

func (m *stream) find(is func(*assignment) bool) *assignment {
	if i := slices.IndexFunc(m.Assignments, is); i >= 0 {
		return m.Assignments[i]
	}
	return nil
}

func (m *stream) open(p *Parser, name, crate string, line int) *assignment {
	if len(m.Assignments) >= MaxInFlight {
		m.overflowed = true
		m.close(p, m.Assignments[max(0, slices.IndexFunc(m.Assignments, func(w *assignment) bool { return w.Name == "" }))])
	}
	w := &assignment{Name: name, Since: p.now(), Job: jobState{Crate: crate, Worker: name, Line: line}}
	m.Assignments = append(m.Assignments, w)
	p.workersChanged = p.workersChanged || name != "" && crate != ""
	return w
}

func (m *stream) close(p *Parser, w *assignment) {
	m.reportJob(p, w)
	m.Assignments = slices.DeleteFunc(m.Assignments, func(other *assignment) bool { return other == w })
	p.workersChanged = p.workersChanged || w.Name != "" && w.Job.Crate != ""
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
	p.report(t, doubt{}, w.Replaces)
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
		if t := &w.Job; t.TicksLeft > 0 {
			if t.TicksLeft--; t.TicksLeft == 0 {
				w.guessDownloadFailed()
			}
			if t.TicksLeft == 0 && t.Current.Failed() {
				// The chain of a failed task may yet arrive.
				ownsChain := w.OwnsChain && !w.ChainStarted
				m.reportJob(p, w)
				w.OwnsChain = ownsChain
			}
		}
	}
	for _, u := range m.Unattributed {
		if u.Job.TicksLeft > 0 {
			u.Job.TicksLeft--
			if u.Job.TicksLeft == 0 {
				u.Closed = true
				u.report(p)
			}
		}
	}
}

func (m *stream) pending() bool {
	return slices.ContainsFunc(m.Assignments, func(w *assignment) bool { return w.Job.TicksLeft > 0 }) ||
		slices.ContainsFunc(m.Unattributed, func(u *unattributedFailure) bool { return u.Job.TicksLeft > 0 })
}

// lastSeen returns the crate that each worker was last known to have.
func (m *stream) lastSeen() map[string]string {
	crates := map[string]string{}
	if len(m.BeforeGap) < MaxInFlight {
		maps.Copy(crates, m.BeforeGap)
	}
	for _, w := range m.workers() {
		crates[w.Name] = w.Crate
	}
	return crates
}

// workers lists those whose crate is known, and is never nil.
func (m *stream) workers() []Worker {
	list := []Worker{}
	for _, w := range m.Assignments {
		if t := &w.Job; w.Name != "" && t.Crate != "" {
			list = append(list, Worker{Name: w.Name, Crate: t.Crate, Toolchain: t.Toolchain, Experiment: t.Experiment, Since: w.Since})
		}
	}
	slices.SortFunc(list, func(a, b Worker) int { return strings.Compare(a.Name, b.Name) })
	return list
}
