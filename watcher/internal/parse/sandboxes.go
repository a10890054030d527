package parse

// This file ties each container in an agent's stream to its worker. `docker create`
// names the worker by its mounts, and the next commands name only the container. When
// two workers create at once, the order of the answers proves nothing.

import (
	"slices"

	"github.com/crater-sidecar/crater-sidecar/watcher/internal/classify"
)

// sandbox is a container that has been started.
type sandbox struct {
	ID string `json:"id"`
	// Workers are those that may have made it.
	Workers []string `json:"workers"`
	// Step is that of the command that runs in it, or empty. Line is where that began.
	Step classify.Step `json:"step,omitempty"`
	Line int           `json:"line,omitempty"`
	// StepUnknown reports that Step is a guess: the command may be one that logs no output.
	StepUnknown bool `json:"step_unknown,omitempty"`
	Removed     bool `json:"removed,omitempty"`
}

// creation is a `docker create`, and the step that its container runs when started.
type creation struct {
	Worker string        `json:"worker"`
	Step   classify.Step `json:"step,omitempty"`
}

// sandboxState is what is known of a stream's containers.
type sandboxState struct {
	Sandboxes []*sandbox `json:"sandboxes,omitempty"`
	// Creating are the creations that overlap, and Started counts their containers so far.
	Creating []creation `json:"creating,omitempty"`
	Started  int        `json:"started,omitempty"`
}

func (b *sandboxState) byID(id string) *sandbox {
	if i := slices.IndexFunc(b.Sandboxes, func(box *sandbox) bool { return box.ID == id }); i >= 0 {
		return b.Sandboxes[i]
	}
	return nil
}

// dockerCommand follows a line of the harness's that runs docker.
func (s *stream) dockerCommand(p *Parser, line *classify.Line) {
	c := commandOf(line.Text)
	verb, _ := c.dockerVerb()
	if string(verb) == "create" {
		if w := s.byName(line.Slot().Worker()); w != nil && w.Name != "" {
			s.leaveSandbox(w)
			s.Creating = append(s.Creating, creation{w.Name, c.sandboxStep()})
			w.Job.Current.Command = classify.Command{Step: classify.StepCreate}
		}
		return
	}
	if verb == nil {
		return
	}
	box := s.byID(c.container())
	switch {
	case string(verb) == "start" && box == nil:
		s.startSandbox(c, line.Line)
	case box == nil:
	case string(verb) == "exec" && c.sandboxStep() != "":
		s.beginCommand(box, c.sandboxStep(), line.Line)
	case string(verb) == "inspect":
		s.endCommand(p, box, line.Line)
	case string(verb) == "rm":
		if w := s.ownerOf(box); w != nil && box.Step == classify.StepStart { // rustwide inspects one that has started
			w.Job.Current.Command = classify.Command{Step: classify.StepStart, Ended: true, Evidence: line.Evidence()}
		}
		s.endCommand(p, box, line.Line)
		box.Removed = true
	}
}

func (s *stream) startSandbox(c command, lineNumber int) {
	if len(s.Creating) == 0 || c.container() == "" {
		return
	}
	box, step := &sandbox{ID: c.container()}, s.Creating[0].Step
	for _, made := range s.Creating {
		box.Workers, box.StepUnknown = append(box.Workers, made.Worker), box.StepUnknown || made.Step != step
	}
	switch {
	case !c.has("-a"):
		step, box.StepUnknown = classify.StepStart, false
	case box.StepUnknown || step == "":
		step, box.StepUnknown = classify.StepBuild, len(s.Creating) > 1
	}
	s.Sandboxes = append(s.Sandboxes[max(len(s.Sandboxes)-MaxInFlight+1, 0):], box)
	s.beginCommand(box, step, lineNumber)
	s.Started++
	s.closeCreations()
}

// closeCreations forgets the creations once each has its container, so that no later one can be theirs.
func (b *sandboxState) closeCreations() {
	if b.Started >= len(b.Creating) {
		b.Creating, b.Started = nil, 0
	}
}

func (s *stream) beginCommand(box *sandbox, step classify.Step, lineNumber int) {
	box.Step, box.Line = step, lineNumber
	if step == classify.StepTest {
		s.TestsBuilding++
	}
	for _, name := range box.Workers {
		if w := s.byName(name); w != nil {
			w.Job.Current.Command = classify.Command{Step: classify.StepQuiet, CargoPrinted: step == classify.StepBuild || step == classify.StepTest}
		}
	}
}

// ownerOf is nil while several workers may have made the sandbox.
func (s *stream) ownerOf(box *sandbox) *assignment {
	if len(box.Workers) != 1 {
		return nil
	}
	return s.byName(box.Workers[0])
}

// leaveSandbox notes that a worker has moved on, and so has removed its sandbox. If only one
// of its possible sandboxes has been removed, that one was its own.
func (s *stream) leaveSandbox(w *assignment) {
	mayOwn := func(box *sandbox) bool { return slices.Contains(box.Workers, w.Name) }
	var removed []*sandbox
	for _, box := range s.Sandboxes {
		if mayOwn(box) && box.Removed {
			removed = append(removed, box)
		}
	}
	open := slices.IndexFunc(s.Creating, func(c creation) bool { return c.Worker == w.Name })
	if open >= 0 {
		s.Creating = slices.Delete(s.Creating, open, open+1)
		if len(removed) > 0 {
			s.Started = max(s.Started-1, 0)
		} else {
			s.failedToCreate(w)
		}
		s.closeCreations()
	}
	if len(removed) > 1 {
		removed = s.pickIfAllFailed(removed)
	}
	switch {
	case len(removed) == 1 && open < 0:
		s.takeFailureOf(removed[0], w)
		s.Sandboxes = slices.DeleteFunc(s.Sandboxes, func(box *sandbox) bool { return box == removed[0] })
	case len(removed) > 0: // the others must not pass for another worker's by elimination
		s.Sandboxes = slices.DeleteFunc(s.Sandboxes, func(box *sandbox) bool { return slices.Contains(removed, box) })
	}
	for _, box := range s.Sandboxes {
		if mayOwn(box) {
			box.Workers = slices.DeleteFunc(box.Workers, func(name string) bool { return name == w.Name })
		}
	}
	s.Sandboxes = slices.DeleteFunc(s.Sandboxes, func(box *sandbox) bool { return len(box.Workers) == 0 })
}
