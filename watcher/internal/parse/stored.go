package parse

// The stored form of a parser is the JSON of its state. See package position before changing a key.

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"

	"github.com/crater-sidecar/crater-sidecar/watcher/internal/position"
)

// Save returns all that the parser knows.
func (p *Parser) Save() position.Parser {
	text, _ := json.Marshal(&p.parserState) // plain data
	return text
}

// Restore makes a new live parser carry on from s. If s is damaged it reports a gap, and
// carries on with no job in progress.
func (p *Parser) Restore(s position.Parser) {
	origin := p.Origin
	p.parserState = parserState{}
	decoder := json.NewDecoder(bytes.NewReader(s))
	decoder.DisallowUnknownFields()
	if decoder.Decode(&p.parserState) != nil || p.Origin == "" || !p.JobLog.Job.Valid() || !p.Stream.valid() {
		p.Origin, p.JobLog, p.Stream = cmp.Or(p.Origin, origin), jobLog{}, stream{Partial: true}
		p.listener.Gap(p.Stamped, position.ErrDamaged.Error()+", so the jobs in progress are lost")
	}
	p.Reader.Live, p.workersChanged = true, len(p.Stream.Assignments) > 0
	p.publish()
}

func (m *stream) valid() bool {
	badAssignment := func(w *assignment) bool { return w == nil || w.Job.Line < 1 || !w.Job.Valid() || !w.Download.Valid() }
	badFailure := func(u *unattributedFailure) bool { return u == nil || !u.Job.Valid() }
	return !slices.ContainsFunc(m.Assignments, badAssignment) && !slices.ContainsFunc(m.Unattributed, badFailure) &&
		!slices.Contains(m.Boxes, nil) && (m.Shared == nil || m.Shared.Job.Valid())
}
