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
	// TookFailure reports that this attempt has taken an unattributed failure for its own.
	TookFailure bool `json:"attributed,omitempty"`
	// FailureKnown reports that its sandbox or its package has shown which failure is this job's,
	// so that it takes no other.
	FailureKnown bool `json:"settled,omitempty"`
	// CrateError reports that this attempt has printed an error of its crate's own.
	CrateError bool `json:"own_error,omitempty"`
	// Replaces is the ID of a failure that was reported before it was tied to this job.
	Replaces string `json:"replaces,omitempty"`
	// Download is what to suspect if no task follows the crate's download.
	Download *classify.Explanation `json:"download,omitempty"`
}

// assign notes that a worker has moved on to a crate.
func (s *stream) assign(p *Parser, name, crate string, lineNumber int) {
	delete(s.BeforeGap, name)
	if old := s.byName(name); old != nil {
		s.leaveSandbox(old)
		old.guessDownloadFailed()
		if old.Job.Crate != "" && old.Job.Toolchain == "" { // no task followed its download
			p.sendFailure(&old.Job)
		}
		s.close(p, old)
		if was := old.Job.Crate; was != "" && was != crate && s.byCrate(was) == nil && p.trusted() {
			p.listener.Finish(was)
		}
	}
	for _, w := range slices.Clone(s.Assignments) {
		if w.Name == "" && p.now().Sub(w.Since) > namelessTime {
			s.close(p, w)
		}
	}
	s.open(p, name, crate, lineNumber)
}

func (s *stream) assignmentOfTask(p *Parser, line *classify.Line, text []byte) *assignment {
	crate, toolchain, ok := taskCrate(text)
	if !ok {
		return nil
	}
	return s.assignmentOf(p, crate, toolchain, line.Line)
}

// assignmentOf returns a crate's assignment. If that was on another toolchain, it reports that
// job and starts the next.
func (s *stream) assignmentOf(p *Parser, crate, toolchain string, lineNumber int) *assignment {
	w := s.byCrate(crate)
	if w == nil {
		w = s.open(p, "", crate, lineNumber)
	}
	s.leaveSandbox(w)
	w.Download = nil
	if w.Name == "" {
		w.Since = p.now()
	}
	bare := func(toolchain string) string { return toolchain[strings.IndexByte(toolchain, '#')+1:] }
	job := &w.Job
	if job.Toolchain != "" && toolchain != "" && bare(job.Toolchain) != bare(toolchain) {
		s.reportJob(p, w)
		*w = assignment{Name: w.Name, Since: w.Since, Job: jobState{Crate: job.Crate, Experiment: job.Experiment, Worker: w.Name, Line: lineNumber}}
	}
	if job.Toolchain == "" {
		job.Toolchain, p.workersChanged = toolchain, true
	}
	return w
}

func (s *stream) byName(name string) *assignment {
	return s.find(func(w *assignment) bool { return w.Name == name })
}

func (s *stream) byCrate(crate string) *assignment {
	if w := s.find(func(w *assignment) bool { return crate != "" && w.Job.Crate == crate }); w != nil {
		return w
	}
	return s.find(func(w *assignment) bool { return crate != "" && sameCrate(w.Job.Crate, crate) })
}

func (s *stream) find(is func(*assignment) bool) *assignment {
	if i := slices.IndexFunc(s.Assignments, is); i >= 0 {
		return s.Assignments[i]
	}
	return nil
}

func (s *stream) open(p *Parser, name, crate string, lineNumber int) *assignment {
	if len(s.Assignments) >= MaxInFlight {
		s.overflowed = true
		s.close(p, s.Assignments[max(0, slices.IndexFunc(s.Assignments, func(w *assignment) bool { return w.Name == "" }))])
	}
	w := &assignment{Name: name, Since: p.now(), Job: jobState{Crate: crate, Worker: name, Line: lineNumber}}
	s.Assignments = append(s.Assignments, w)
	p.workersChanged = p.workersChanged || name != "" && crate != ""
	return w
}

func (s *stream) close(p *Parser, w *assignment) {
	s.reportJob(p, w)
	s.Assignments = slices.DeleteFunc(s.Assignments, func(other *assignment) bool { return other == w })
	p.workersChanged = p.workersChanged || w.Name != "" && w.Job.Crate != ""
}

// lastSeen returns the crate that each worker was last known to have.
func (s *stream) lastSeen() map[string]string {
	crates := map[string]string{}
	if len(s.BeforeGap) < MaxInFlight {
		maps.Copy(crates, s.BeforeGap)
	}
	for _, w := range s.workers() {
		crates[w.Name] = w.Crate
	}
	return crates
}

// workers lists those whose crate is known, and is never nil.
func (s *stream) workers() []crater.Worker {
	list := []crater.Worker{}
	for _, w := range s.Assignments {
		if job := &w.Job; w.Name != "" && job.Crate != "" {
			list = append(list, crater.Worker{Name: w.Name, Crate: job.Crate, Toolchain: job.Toolchain, Experiment: job.Experiment, Since: w.Since})
		}
	}
	slices.SortFunc(list, func(a, b crater.Worker) int { return strings.Compare(a.Name, b.Name) })
	return list
}
