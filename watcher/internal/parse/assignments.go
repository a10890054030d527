package parse

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/classify"
)

const (
	// MaxInFlight bounds the jobs that one stream has open.
	MaxInFlight = 256
	// namelessTime ends a job whose worker is not known, and so is never seen to
	// move on. It counts from the last attempt, whose commands get 15 minutes each.
	namelessTime = time.Hour
)

// assignment is a worker and its crate. A stream joined midway may show a crate
// without its worker, or a worker without its crate.
type assignment struct {
	Name  string    `json:"name,omitempty"` // like "worker-2"
	Since time.Time `json:"since,omitzero"`
	Job   jobState  `json:"job"`
	// OwnsChain reports that the error chain being logged is this task's, and
	// ChainStarted that a line of it has come.
	OwnsChain    bool `json:"owns_chain,omitempty"`
	ChainStarted bool `json:"chain_started,omitempty"`
	// Attributed reports that this attempt has taken an unattributed failure for its own.
	Attributed bool `json:"attributed,omitempty"`
	// Settled reports that its sandbox or its package has shown which failure is its own.
	Settled bool `json:"settled,omitempty"`
	// OwnError reports that this attempt has printed an error of its crate's own.
	OwnError bool `json:"own_error,omitempty"`
	// Replaces is the ID of a failure that was reported before it was tied to this job.
	Replaces string `json:"replaces,omitempty"`
	// Download is what to suspect if no task follows the crate's download.
	Download *classify.Explanation `json:"download,omitempty"`
}

// assign notes that a worker has moved on to a crate.
func (m *stream) assign(p *Parser, name, crate string, line int) {
	delete(m.BeforeGap, name)
	if old := m.byName(name); old != nil {
		m.leaveSandbox(old)
		old.guessDownloadFailed()
		if old.Job.Crate != "" && old.Job.Toolchain == "" { // no task followed its download
			p.failed(&old.Job)
		}
		m.close(p, old)
		if was := old.Job.Crate; was != "" && was != crate && m.byCrate(was) == nil && p.trusted() {
			p.listener.Finish(was)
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
func (m *stream) workers() []crater.Worker {
	list := []crater.Worker{}
	for _, w := range m.Assignments {
		if t := &w.Job; w.Name != "" && t.Crate != "" {
			list = append(list, crater.Worker{Name: w.Name, Crate: t.Crate, Toolchain: t.Toolchain, Experiment: t.Experiment, Since: w.Since})
		}
	}
	slices.SortFunc(list, func(a, b crater.Worker) int { return strings.Compare(a.Name, b.Name) })
	return list
}
