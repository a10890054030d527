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
	// StepUnknown reports that the command may be a quiet one instead.
	StepUnknown bool `json:"step_unknown,omitempty"`
	Removed     bool `json:"removed,omitempty"`
}

// creation is a `docker create`, and the step that its container runs when started.
type creation struct {
	Worker string        `json:"worker"`
	Step   classify.Step `json:"step,omitempty"`
}

// sandboxes is what is known of a stream's containers.
type sandboxes struct {
	Boxes []*sandbox `json:"sandboxes,omitempty"`
	// Creating are the creations that overlap, and Started counts their containers so far.
	Creating []creation `json:"creating,omitempty"`
	Started  int        `json:"started,omitempty"`
}

func (b *sandboxes) byID(id string) *sandbox {
	if i := slices.IndexFunc(b.Boxes, func(box *sandbox) bool { return box.ID == id }); i >= 0 {
		return b.Boxes[i]
	}
	return nil
}

// dockerCommand follows a line of the harness's that runs docker.
func (m *stream) dockerCommand(p *Parser, s *classify.Line) {
	c := commandOf(s.Text)
	verb, _ := c.dockerVerb()
	if string(verb) == "create" {
		if w := m.byName(s.Slot().Worker()); w != nil && w.Name != "" {
			m.leaveSandbox(w)
			m.Creating = append(m.Creating, creation{w.Name, c.sandboxStep()})
			w.Job.Current.Command = classify.Command{Step: classify.StepCreate}
		}
		return
	}
	if verb == nil {
		return
	}
	box := m.byID(c.container())
	switch {
	case string(verb) == "start" && box == nil:
		m.startSandbox(c, s.Line)
	case box == nil:
	case string(verb) == "exec" && c.sandboxStep() != "":
		m.beginCommand(box, c.sandboxStep(), s.Line)
	case string(verb) == "inspect":
		m.endCommand(p, box, s.Line)
	case string(verb) == "rm":
		if w := m.ownerOf(box); w != nil && box.Step == classify.StepStart { // rustwide inspects one that has started
			w.Job.Current.Command = classify.Command{Step: classify.StepStart, Ended: true, Said: s.Evidence()}
		}
		m.endCommand(p, box, s.Line)
		box.Removed = true
	}
}

func (m *stream) startSandbox(c command, line int) {
	if len(m.Creating) == 0 || c.container() == "" {
		return
	}
	box, step := &sandbox{ID: c.container()}, m.Creating[0].Step
	for _, made := range m.Creating {
		box.Workers, box.StepUnknown = append(box.Workers, made.Worker), box.StepUnknown || made.Step != step
	}
	switch {
	case !c.has("-a"):
		step, box.StepUnknown = classify.StepStart, false
	case box.StepUnknown || step == "":
		step, box.StepUnknown = classify.StepBuild, len(m.Creating) > 1
	}
	m.Boxes = append(m.Boxes[max(len(m.Boxes)-MaxInFlight+1, 0):], box)
	m.beginCommand(box, step, line)
	m.Started++
	m.closeCreations()
}

// closeCreations forgets the creations once each has its container, so that no later one can be theirs.
func (b *sandboxes) closeCreations() {
	if b.Started >= len(b.Creating) {
		b.Creating, b.Started = nil, 0
	}
}

func (m *stream) beginCommand(box *sandbox, step classify.Step, line int) {
	box.Step, box.Line = step, line
	if step == classify.StepTest {
		m.Tests++
	}
	for _, name := range box.Workers {
		if w := m.byName(name); w != nil {
			w.Job.Current.Command = classify.Command{Step: classify.StepQuiet, CargoSpoke: step == classify.StepBuild || step == classify.StepTest}
		}
	}
}

// ownerOf is nil while several workers may have made the sandbox.
func (m *stream) ownerOf(box *sandbox) *assignment {
	if len(box.Workers) != 1 {
		return nil
	}
	return m.byName(box.Workers[0])
}

// leaveSandbox is for a worker that has logged something new, and so has removed its
// sandbox. If only one that may be its own has been removed, that is the one.
func (m *stream) leaveSandbox(w *assignment) {
	mayOwn := func(box *sandbox) bool { return slices.Contains(box.Workers, w.Name) }
	var removed []*sandbox
	for _, box := range m.Boxes {
		if mayOwn(box) && box.Removed {
			removed = append(removed, box)
		}
	}
	open := slices.IndexFunc(m.Creating, func(c creation) bool { return c.Worker == w.Name })
	if open >= 0 {
		m.Creating = slices.Delete(m.Creating, open, open+1)
		if len(removed) > 0 {
			m.Started = max(m.Started-1, 0)
		} else {
			m.failedToCreate(w)
		}
		m.closeCreations()
	}
	if len(removed) > 1 {
		removed = m.narrowByFailure(removed)
	}
	switch {
	case len(removed) == 1 && open < 0:
		m.takeFailureOf(removed[0], w)
		m.Boxes = slices.DeleteFunc(m.Boxes, func(box *sandbox) bool { return box == removed[0] })
	case len(removed) > 0: // the others must not pass for another worker's by elimination
		m.Boxes = slices.DeleteFunc(m.Boxes, func(box *sandbox) bool { return slices.Contains(removed, box) })
	}
	for _, box := range m.Boxes {
		if mayOwn(box) {
			box.Workers = slices.DeleteFunc(box.Workers, func(name string) bool { return name == w.Name })
		}
	}
	m.Boxes = slices.DeleteFunc(m.Boxes, func(box *sandbox) bool { return len(box.Workers) == 0 })
}
