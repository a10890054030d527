package watcher

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/crater-sidecar/crater-sidecar/watcher/internal/logline"
)

const (
	// maxInFlight bounds the jobs that one stream has open.
	maxInFlight = 256
	// namelessTime ends a job whose worker is not known, and so is never seen to
	// move on. It counts from the last attempt, whose commands get 15 minutes each.
	namelessTime = time.Hour
)

// stream reads an agent's log, in which all workers interleave and most lines
// do not say whose they are.
type stream struct {
	Slots []*slot `json:"slots,omitempty"`
	// Strays are recent failures that no line has tied to a job.
	Strays []*stray `json:"strays,omitempty"`
	// Partial reports that workers may be at work unseen.
	Partial bool `json:"partial,omitempty"`
	// Unsure is the crate that each worker had before a gap, until it is seen to move on.
	Unsure map[string]string `json:"unsure,omitempty"`
	// Chained reports that the last prefix was of a failed task's error chain.
	Chained bool `json:"chained,omitempty"`

	overflowed bool
}

// slot is a crate in flight. A stream joined midway may show a crate without
// its worker, or a worker without its crate.
type slot struct {
	Name  string    `json:"name,omitempty"` // like "worker-2"
	Since time.Time `json:"since,omitzero"`
	Trial trial     `json:"trial"`
	// Listening reports that the error chain being logged is this task's, and
	// Heard that a line of it has come.
	Listening bool `json:"listening,omitempty"`
	Heard     bool `json:"heard,omitempty"`
	// Claimed reports that this attempt has taken a stray for its own.
	Claimed bool `json:"claimed,omitempty"`
	// Replaces is the ID of a stray that was reported before it was tied to this job.
	Replaces string `json:"replaces,omitempty"`
	// Download is what to suspect if no task follows the crate's download.
	Download *clue `json:"download,omitempty"`
}

func (m *stream) add(p *parser, s *sighting) {
	if s.Style == logline.Agent {
		m.Chained = s.Level == logline.Error && has(s.Target, "crater::utils")
		if !m.Chained && len(m.Strays) > 0 {
			m.expire(p, s.Line)
		}
		if s.Voice == logline.Harness && !m.Chained {
			if n := len(m.Strays); n > 0 {
				m.Strays[n-1].Closed = true
			}
			if m.harness(p, s) {
				return
			}
		}
	}
	if m.Chained && m.chain(p, s) {
		return
	}
	if s.plain() {
		return
	}
	if owner := m.owner(p, s); owner != nil {
		owner.add(p, s)
	} else {
		m.stray(p, s)
	}
}

func (w *slot) add(p *parser, s *sighting) {
	w.Trial.Now.add(s, p.now)
	if s.rule != nil || s.marks&markFailed != 0 {
		w.Trial.Due = quietTicks
	}
}

// chain gives a line of an error chain to the task that just failed.
func (m *stream) chain(p *parser, s *sighting) bool {
	named := ""
	if s.marks&markWorker != 0 {
		named = workerName(s.Text[s.workerAt:])
	}
	taken := false
	for _, w := range m.Slots {
		if w.Listening && (named == "" || w.Name == "" || w.Name == baseWorker(named)) {
			w.add(p, s)
			w.Heard, taken = true, true
			if w.Trial.Worker == "" || w.Trial.Worker == w.Name {
				w.Trial.Worker = cmp.Or(named, w.Name)
			}
		}
	}
	return taken
}

func baseWorker(name string) string {
	base, _, _ := strings.Cut(name, "-tc")
	return base
}

// owner returns the job that a line shows it belongs to, or nil.
func (m *stream) owner(p *parser, s *sighting) *slot {
	if s.marks&markWorker != 0 {
		if name := workerName(s.Text[s.workerAt:]); name != "" {
			w := m.byName(baseWorker(name))
			if w == nil && s.Voice != logline.Harness && (s.rule == nil || len(m.Slots) >= maxInFlight/2) {
				return nil // a crate must not push real workers out
			}
			if w == nil {
				w = m.open(p, baseWorker(name), "", s.Line)
			}
			if s.Voice == logline.Harness || w.Trial.Worker == w.Name {
				w.Trial.Worker = name
			}
			return w
		}
	}
	if s.marks&markRepoCache != 0 {
		if w := m.byCrate(cachedRepo(s.Text)); w != nil {
			return w
		}
	}
	if len(m.Slots) == 1 && !m.Partial {
		return m.Slots[0]
	}
	return nil
}

// harness follows the agent's own account, and reports whether the line has
// no more to say.
func (m *stream) harness(p *parser, s *sighting) bool {
	text := s.Text
	if !has(s.Target, "crater") {
		p.noteImage(text)
		m.noteDownload(p, s)
		return false
	}
	switch {
	case has(text, "worker-"):
		name, crate, ok := cut(text, " processing crate ")
		if ok && !bytes.Contains(name, []byte(" ")) {
			m.take(p, field(name), field(crate), s.Line)
		}
		return ok
	case has(text, "running task: "):
		m.task(p, s, text[len("running task: "):])
	case has(text, "Retrying task "):
		if w := m.task(p, s, text[len("Retrying task "):]); w != nil {
			w.Trial.Now.Seen |= markFailed
			m.claim(w)
			w.Trial.Due = quietTicks
		}
	case has(text, "task ") && bytes.HasSuffix(text, []byte(" failed")):
		if w := m.task(p, s, text[len("task "):]); w != nil {
			m.fail(p, w, s)
		}
	case has(text, "Retrying crate fetch"):
		m.forgiveFetch()
	case has(text, "running tasks in "), has(text, "connecting to crater server"):
		m.end(p)
		m.Partial = false
	default:
		crate, toolchain, experiment, ok := attemptStart(text)
		if ok {
			w := m.job(p, crate, toolchain, s.Line)
			w.Claimed = false
			t := &w.Trial
			if t.Attempts > 0 {
				t.retry()
			} else {
				t.Now, t.Due = attempt{}, 0
			}
			t.Attempts++
			p.workersChanged = p.workersChanged || t.Experiment != experiment
			t.Experiment = experiment
		}
		return ok
	}
	return true
}

// take notes that a worker has moved on to a crate.
func (m *stream) take(p *parser, name, crate string, line int) {
	delete(m.Unsure, name)
	if old := m.byName(name); old != nil {
		old.suspectDownload()
		m.close(p, old)
		if was := old.Trial.Crate; was != "" && was != crate && m.byCrate(was) == nil {
			p.finished(was)
		}
	}
	for _, w := range slices.Clone(m.Slots) {
		if w.Name == "" && p.now().Sub(w.Since) > namelessTime {
			m.close(p, w)
		}
	}
	m.open(p, name, crate, line)
}

func (m *stream) task(p *parser, s *sighting, text []byte) *slot {
	crate, toolchain, ok := taskCrate(text)
	if !ok {
		return nil
	}
	return m.job(p, crate, toolchain, s.Line)
}

// job returns the slot of a crate on a toolchain, ending its job on another.
func (m *stream) job(p *parser, crate, toolchain string, line int) *slot {
	w := m.byCrate(crate)
	if w == nil {
		w = m.open(p, "", crate, line)
	}
	if w.Download = nil; w.Name == "" {
		w.Since = p.now()
	}
	bare := func(toolchain string) string { return toolchain[strings.IndexByte(toolchain, '#')+1:] }
	t := &w.Trial
	if t.Toolchain != "" && toolchain != "" && bare(t.Toolchain) != bare(toolchain) {
		m.settle(p, w)
		*w = slot{Name: w.Name, Since: w.Since, Trial: trial{Crate: t.Crate, Experiment: t.Experiment, Worker: w.Name, Line: line}}
	}
	if t.Toolchain == "" {
		t.Toolchain, p.workersChanged = toolchain, true
	}
	return w
}

// fail starts listening for a task's error chain. When tasks fail so close
// together that their chains may mix, they all hear them.
func (m *stream) fail(p *parser, w *slot, s *sighting) {
	for _, other := range m.Slots {
		if other.Listening && other.Heard {
			m.endChain(other)
		}
	}
	w.Listening, w.Heard = true, false
	s.marks |= markFailed
	w.add(p, s)
}

func (m *stream) endChain(w *slot) {
	if w.Listening {
		w.Listening = false
		m.claim(w)
	}
}

// forgiveFetch takes back the failure of a fetch that the agent tries again.
func (m *stream) forgiveFetch() {
	// A fetch writes to the workspace, and from no sandbox.
	n := len(m.Strays)
	for n > 0 && m.Strays[n-1].sandboxed() {
		n--
	}
	if n > 0 && m.Strays[n-1].Trial.Now.Seen&markSandbox == 0 {
		y := m.Strays[n-1]
		c := y.Trial.verdict()
		y.Explained = y.Explained || c.Area != AreaDocker && c.Cause != CauseDocker && c.Cause != CauseOutOfMemory
	}
	for _, w := range m.Slots {
		if w.Trial.Toolchain == "" {
			w.Trial.Due = 0
		}
	}
}

func (m *stream) byName(name string) *slot {
	return m.find(func(w *slot) bool { return w.Name == name })
}

func (m *stream) byCrate(crate string) *slot {
	if w := m.find(func(w *slot) bool { return crate != "" && w.Trial.Crate == crate }); w != nil {
		return w
	}
	return m.find(func(w *slot) bool { return crate != "" && sameCrate(w.Trial.Crate, crate) })
}

func (m *stream) find(is func(*slot) bool) *slot {
	if i := slices.IndexFunc(m.Slots, is); i >= 0 {
		return m.Slots[i]
	}
	return nil
}

func (m *stream) open(p *parser, name, crate string, line int) *slot {
	if len(m.Slots) >= maxInFlight {
		m.overflowed = true
		m.close(p, m.Slots[max(0, slices.IndexFunc(m.Slots, func(w *slot) bool { return w.Name == "" }))])
	}
	w := &slot{Name: name, Since: p.now(), Trial: trial{Crate: crate, Worker: name, Line: line}}
	m.Slots = append(m.Slots, w)
	p.workersChanged = p.workersChanged || name != "" && crate != ""
	return w
}

func (m *stream) close(p *parser, w *slot) {
	m.settle(p, w)
	m.Slots = slices.DeleteFunc(m.Slots, func(other *slot) bool { return other == w })
	p.workersChanged = p.workersChanged || w.Name != "" && w.Trial.Crate != ""
}

// settle reports the slot's job as it stands.
func (m *stream) settle(p *parser, w *slot) {
	m.endChain(w)
	t := &w.Trial
	if !t.Now.failed() {
		// The agent logs no success, but it does log every task that it gives up.
		t.Earlier = nil
		t.Now.dropWarnings()
		if t.Crate == "" {
			return
		}
	} else if c := t.verdict(); c.Cause.probed() && !c.Guessed {
		m.claim(w)
	}
	p.report(t, nil, w.Replaces)
}

// end reports everything in flight, and forgets it.
func (m *stream) end(p *parser) {
	for len(m.Slots) > 0 {
		m.close(p, m.Slots[0])
	}
	for _, y := range m.Strays {
		y.report(p)
	}
	m.Strays, m.Unsure, m.Chained = nil, nil, false
}

func (m *stream) tick(p *parser) {
	for _, w := range m.Slots {
		if t := &w.Trial; t.Due > 0 {
			if t.Due--; t.Due == 0 && t.Now.failed() {
				// The chain of a failed task may yet arrive.
				listening := w.Listening && !w.Heard
				m.settle(p, w)
				w.Listening = listening
			}
		}
	}
	for _, y := range m.Strays {
		if y.Trial.Due > 0 {
			if y.Trial.Due--; y.Trial.Due == 0 {
				y.Closed = true
				y.report(p)
			}
		}
	}
}

func (m *stream) pending() bool {
	return slices.ContainsFunc(m.Slots, func(w *slot) bool { return w.Trial.Due > 0 }) ||
		slices.ContainsFunc(m.Strays, func(y *stray) bool { return y.Trial.Due > 0 })
}

// lastSeen returns the crate that each worker was last known to have.
func (m *stream) lastSeen() map[string]string {
	crates := map[string]string{}
	if len(m.Unsure) < maxInFlight {
		maps.Copy(crates, m.Unsure)
	}
	for _, w := range m.workers() {
		crates[w.Name] = w.Crate
	}
	return crates
}

// workers lists those whose crate is known, and is never nil.
func (m *stream) workers() []Worker {
	list := []Worker{}
	for _, w := range m.Slots {
		if t := &w.Trial; w.Name != "" && t.Crate != "" {
			list = append(list, Worker{Name: w.Name, Crate: t.Crate, Toolchain: t.Toolchain, Experiment: t.Experiment, Since: w.Since})
		}
	}
	slices.SortFunc(list, func(a, b Worker) int { return strings.Compare(a.Name, b.Name) })
	return list
}
