package parse

// This file converts a parser's state to and from its stored form.

import (
	"maps"
	"slices"

	"github.com/crater-sidecar/crater-sidecar/watcher/internal/classify"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/logline"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/position"
)

// Save returns a copy of all that the parser knows.
func (p *Parser) Save() *position.Parser {
	c, l, m := &p.Classifier, &p.JobLog, &p.Stream
	s := &position.Parser{
		Origin: p.Origin, InStream: p.InStream, Untrusted: p.Untrusted, Stamped: p.Stamped, Sent: slices.Clone(p.Sent),
		Reader:     position.Reader{Lines: p.Reader.Lines, Prefixed: p.Reader.Prefixed, Continued: p.Reader.Continued},
		Classifier: position.Classifier{Chain: c.Chain, NotDisk: c.NotDisk, Harmless: c.Harmless, OwnPanic: c.OwnPanic, CachedSpan: c.CachedSpan, ChainPath: c.ChainPath},
		JobLog:     position.JobLog{Job: l.Job.save(), Open: l.Open, Prefixed: l.Prefixed, Cleanup: l.Cleanup, Created: string(l.Created)},
		Stream:     position.AgentStream{Partial: m.Partial, BeforeGap: maps.Clone(m.BeforeGap), InChain: m.InChain},
	}
	for _, w := range m.Assignments {
		s.Stream.Assignments = append(s.Stream.Assignments, position.Assignment{
			Name: w.Name, Since: w.Since, Job: w.Job.save(), Replaces: w.Replaces, Download: w.Download.Save(),
			OwnsChain: w.OwnsChain, ChainStarted: w.ChainStarted, Attributed: w.Attributed, Settled: w.Settled, OwnError: w.OwnError,
		})
	}
	for _, u := range m.Unattributed {
		s.Stream.Unattributed = append(s.Stream.Unattributed, *u.save())
	}
	m.saveSandboxes(&s.Stream)
	return s
}

// Restore makes a new live parser carry on from s, which it takes over. If s is
// damaged it reports a gap, and carries on with no job in progress.
func (p *Parser) Restore(s *position.Parser) {
	var r classify.Restorer
	c, l, m := s.Classifier, s.JobLog, s.Stream
	p.parserState = parserState{
		Origin: s.Origin, InStream: s.InStream, Untrusted: s.Untrusted, Stamped: s.Stamped, Sent: s.Sent,
		Reader:     logline.Reader{Live: true, Lines: s.Reader.Lines, Prefixed: s.Reader.Prefixed, Continued: s.Reader.Continued},
		Classifier: classify.LineClassifier{Chain: c.Chain, NotDisk: c.NotDisk, Harmless: c.Harmless, OwnPanic: c.OwnPanic, CachedSpan: c.CachedSpan, ChainPath: c.ChainPath},
		JobLog:     jobLog{Job: restoreJob(&r, l.Job), Open: l.Open, Prefixed: l.Prefixed, Cleanup: l.Cleanup, Created: classify.Step(l.Created)},
		Stream:     stream{Partial: m.Partial, BeforeGap: m.BeforeGap, InChain: m.InChain},
	}
	for _, w := range m.Assignments {
		p.Stream.Assignments = append(p.Stream.Assignments, &assignment{
			Name: w.Name, Since: w.Since, Job: restoreJob(&r, w.Job), Replaces: w.Replaces, Download: r.Explanation(w.Download),
			OwnsChain: w.OwnsChain, ChainStarted: w.ChainStarted, Attributed: w.Attributed, Settled: w.Settled, OwnError: w.OwnError,
		})
		r.Damaged = r.Damaged || w.Job.Line < 1
	}
	for _, u := range m.Unattributed {
		p.Stream.Unattributed = append(p.Stream.Unattributed, restoreUnattributed(&r, &u))
	}
	p.Stream.restoreSandboxes(&r, m)
	if r.Damaged || s.Origin == "" {
		p.JobLog, p.Stream = jobLog{}, stream{Partial: true}
		p.listener.Gap(s.Stamped, position.ErrDamaged.Error()+", so the jobs in progress are lost")
	}
	p.workersChanged = len(p.Stream.Assignments) > 0
	p.publish()
}

func (t *jobState) save() position.Job {
	return position.Job{
		Crate: t.Crate, Toolchain: t.Toolchain, Experiment: t.Experiment, Worker: t.Worker, Attempts: t.Attempts, Line: t.Line,
		TicksLeft: t.TicksLeft, Current: t.Current.Save(), Earlier: t.Earlier.Save(),
	}
}

func restoreJob(r *classify.Restorer, s position.Job) jobState {
	return jobState{
		Crate: s.Crate, Toolchain: s.Toolchain, Experiment: s.Experiment, Worker: s.Worker, Attempts: s.Attempts, Line: s.Line,
		TicksLeft: s.TicksLeft, History: classify.History{Current: r.Attempt(s.Current), Earlier: r.Explanation(s.Earlier)},
	}
}

func (u *unattributedFailure) save() *position.Unattributed {
	if u == nil {
		return nil
	}
	return &position.Unattributed{
		Job: u.Job.save(), Candidates: u.Candidates, Last: u.Last, Closed: u.Closed, Explained: u.Explained, StdoutOnly: u.StdoutOnly,
		Draining: u.Draining, Sandbox: u.Sandbox, BesidePass: u.BesidePass, BesideFailure: u.BesideFailure, ID: u.ID, Replaces: u.Replaces,
	}
}

func restoreUnattributed(r *classify.Restorer, u *position.Unattributed) *unattributedFailure {
	if u == nil {
		return nil
	}
	return &unattributedFailure{
		Job: restoreJob(r, u.Job), Candidates: u.Candidates, Last: u.Last, Closed: u.Closed, Explained: u.Explained, StdoutOnly: u.StdoutOnly,
		Draining: u.Draining, Sandbox: u.Sandbox, BesidePass: u.BesidePass, BesideFailure: u.BesideFailure, ID: u.ID, Replaces: u.Replaces,
	}
}

func (m *stream) saveSandboxes(s *position.AgentStream) {
	s.Started, s.Finished, s.Tests, s.OwnErrorAt = m.Started, slices.Clone(m.Finished), m.Tests, m.OwnErrorAt
	s.FinishedAt, s.FaultLast, s.OpenAt, s.OpenScript = m.FinishedAt, m.FaultLast, m.OpenAt, m.OpenScript
	s.Shared, s.Victims = m.Shared.save(), m.Victims
	for _, b := range m.Boxes {
		s.Boxes = append(s.Boxes, position.Sandbox{ID: b.ID, Workers: slices.Clone(b.Workers), Step: string(b.Step), Line: b.Line, StepUnknown: b.StepUnknown, Removed: b.Removed})
	}
	for _, c := range m.Creating {
		s.Creating = append(s.Creating, position.Creation{Worker: c.Worker, Step: string(c.Step)})
	}
}

func (m *stream) restoreSandboxes(r *classify.Restorer, s position.AgentStream) {
	m.Started, m.Finished, m.Tests, m.OwnErrorAt = s.Started, s.Finished, s.Tests, s.OwnErrorAt
	m.FinishedAt, m.FaultLast, m.OpenAt, m.OpenScript = s.FinishedAt, s.FaultLast, s.OpenAt, s.OpenScript
	m.Shared, m.Victims = restoreUnattributed(r, s.Shared), s.Victims
	for _, b := range s.Boxes {
		m.Boxes = append(m.Boxes, &sandbox{ID: b.ID, Workers: b.Workers, Step: classify.Step(b.Step), Line: b.Line, StepUnknown: b.StepUnknown, Removed: b.Removed})
	}
	for _, c := range s.Creating {
		m.Creating = append(m.Creating, creation{c.Worker, classify.Step(c.Step)})
	}
}
