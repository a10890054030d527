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
		Classifier: position.Classifier{Chain: c.Chain, NotDisk: c.NotDisk, Harmless: c.Harmless, ChainPath: c.ChainPath},
		JobLog:     position.JobLog{Job: l.Job.save(), Open: l.Open, Prefixed: l.Prefixed, Cleanup: l.Cleanup},
		Stream:     position.AgentStream{Partial: m.Partial, BeforeGap: maps.Clone(m.BeforeGap), InChain: m.InChain},
	}
	for _, w := range m.Assignments {
		s.Stream.Assignments = append(s.Stream.Assignments, position.Assignment{
			Name: w.Name, Since: w.Since, Job: w.Job.save(), Replaces: w.Replaces, Download: w.Download.Save(),
			OwnsChain: w.OwnsChain, ChainStarted: w.ChainStarted, Attributed: w.Attributed,
		})
	}
	for _, u := range m.Unattributed {
		s.Stream.Unattributed = append(s.Stream.Unattributed, position.Unattributed{
			Job: u.Job.save(), Candidates: u.Candidates, Last: u.Last, Closed: u.Closed, Explained: u.Explained, StdoutOnly: u.StdoutOnly, ID: u.ID,
		})
	}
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
		Classifier: classify.LineClassifier{Chain: c.Chain, NotDisk: c.NotDisk, Harmless: c.Harmless, ChainPath: c.ChainPath},
		JobLog:     jobLog{Job: restoreJob(&r, l.Job), Open: l.Open, Prefixed: l.Prefixed, Cleanup: l.Cleanup},
		Stream:     stream{Partial: m.Partial, BeforeGap: m.BeforeGap, InChain: m.InChain},
	}
	for _, w := range m.Assignments {
		p.Stream.Assignments = append(p.Stream.Assignments, &assignment{
			Name: w.Name, Since: w.Since, Job: restoreJob(&r, w.Job), Replaces: w.Replaces, Download: r.Explanation(w.Download),
			OwnsChain: w.OwnsChain, ChainStarted: w.ChainStarted, Attributed: w.Attributed,
		})
		r.Damaged = r.Damaged || w.Job.Line < 1
	}
	for _, u := range m.Unattributed {
		p.Stream.Unattributed = append(p.Stream.Unattributed, &unattributedFailure{
			Job: restoreJob(&r, u.Job), Candidates: u.Candidates, Last: u.Last, Closed: u.Closed, Explained: u.Explained, StdoutOnly: u.StdoutOnly, ID: u.ID,
		})
	}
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
