package ledger

import (
	"errors"
	"math"
)

const (
	// failingRoom bounds the backlog while writes fail, and burstRoom while
	// they succeed and it is short-lived.
	failingRoom = 8 << 20
	burstRoom   = 48 << 20
	// overhead is roughly what a statement costs in memory beside its body.
	overhead = 128
)

var errOverflow = errors.New("the backlog is full")

// share is a part of the backlog's room. Jobs and actions have their own, so that a flood of
// them cannot push out an alert or an incident's count.
type share int

const (
	historyShare share = iota
	stateShare
	archiveShare
)

// backlog is the statements that wait, without those that a later one has made needless.
// Its zero value is empty.
type backlog struct {
	statements []statement
	// index finds a statement by its table and key.
	index map[[2]string]int
	// used is in bytes.
	used [archiveShare + 1]int
}

// add appends statements, and returns how many records found no room. A statement that
// replaces another always does.
func (b *backlog) add(statements []statement, room int) (dropped int) {
	if b.index == nil {
		b.index = map[[2]string]int{}
	}
	limits := [...]int{historyShare: room / 4 * 3, stateShare: room / 4, archiveShare: room}
	for _, s := range statements {
		op := ops[s.Op]
		row := [2]string{op.table, s.Key}
		i, replaces := b.index[row]
		switch {
		case replaces:
			b.used[op.share] += s.size() - b.statements[i].size()
			b.statements[i] = s
		case b.used[op.share]+s.size() <= limits[op.share] || s.Op == putRecord:
			if op.table != "" {
				b.index[row] = len(b.statements)
			}
			b.used[op.share] += s.size()
			b.statements = append(b.statements, s)
		case s.Op != deleteRecord: // losing that only sends a record twice
			dropped++
		}
	}
	return dropped
}

// size leaves out an archive record's line, which the archive's outbox holds and bounds.
func (s statement) size() int {
	if s.Op == putRecord {
		return overhead
	}
	return overhead + len(s.Body)
}

// join returns a new list that has the effect of running the lists in order.
func join(lists ...[]statement) []statement {
	var all backlog
	for _, list := range lists {
		all.add(list, math.MaxInt)
	}
	return all.statements
}
