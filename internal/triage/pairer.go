package triage

import (
	"cmp"
	"hash/maphash"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
)

// maxWaiting is how many logs wait in memory for their other side. In an archive one does.
// More, as in a folder sorted by toolchain, wait in a temporary file.
const maxWaiting = 4096

// pairer takes a report's jobs in any order, and passes on each crate of each experiment once.
type pairer struct {
	emit  func(pair) error
	dir   string
	order order
	seed  maphash.Seed

	// last is held back until all is known of its log.
	last *log
	// waiting and spilled hold the first log of each crate that has had only one, and done
	// the other crates, all by a hash of the crate.
	waiting map[uint64]*log
	spilled map[uint64]extent
	done    map[uint64]struct{}
	spill   spill[*log]
	count   int

	// repeats counts the logs of crates that had both already, and strays those that are not
	// at a report's path.
	repeats, strays int
}

// log is one side of a crate, with what its path says.
type log struct {
	side
	Member     member
	Input      int
	Experiment string
	Key        uint64
	// Number keeps the order of the crates that lack a side.
	Number int
}

func newPairer(emit func(pair) error) *pairer {
	dir, _ := os.Getwd() // without it, only a path inside a category is not understood
	return &pairer{
		emit: emit, dir: dir, order: order{ends: map[string]bool{}}, seed: maphash.MakeSeed(),
		waiting: map[uint64]*log{}, spilled: map[uint64]extent{}, done: map[uint64]struct{}{},
	}
}

// add takes the next job, which is of the given input and experiment.
func (p *pairer) add(job crater.Job, input int, experiment string) error {
	// A log is one job's. If what its crate printed passes for more, the first that shows an ending counts.
	if p.lastFrom(job.Source) != nil {
		if how, _ := p.last.ending(); how == notShown {
			job.Crate, job.Toolchain, job.Worker = p.last.Job.Crate, p.last.Job.Toolchain, p.last.Job.Worker
			p.last.Job = job
		}
		return nil
	}
	err := p.pairLast()
	m, ok := memberOf(p.dir, job.Source)
	if !ok {
		if name := strings.TrimSuffix(job.Source, ".gz"); strings.HasSuffix(name, ".txt") && !strings.HasSuffix(name, "-list.txt") || strings.HasSuffix(name, ".log") {
			p.strays++
		}
		return err
	}
	p.count++
	p.last = &log{
		side: side{Job: job, Toolchain: m.Toolchain}, Member: m, Input: input, Experiment: experiment,
		Key: maphash.Comparable(p.seed, [2]string{experiment, m.ID}), Number: p.count,
	}
	return err
}

// lastFrom returns the log of the last job if source is that, or else nil.
func (p *pairer) lastFrom(source string) *log {
	if p.last != nil && p.last.Job.Source == source {
		return p.last
	}
	return nil
}

func (p *pairer) pairLast() error {
	second := p.last
	if p.last = nil; second == nil {
		return nil
	}
	if _, done := p.done[second.Key]; done {
		p.repeats++
		return nil
	}
	first, err := p.firstOf(second.Key)
	switch {
	case err != nil:
		return err
	case first == nil && len(p.waiting) < maxWaiting:
		p.waiting[second.Key] = second
		return nil
	case first == nil:
		p.spilled[second.Key], err = p.spill.put(second)
		return err
	case first.Toolchain == second.Toolchain:
		p.repeats++
		return nil
	}
	delete(p.waiting, second.Key)
	delete(p.spilled, second.Key)
	p.done[second.Key] = struct{}{}
	return p.pass(first, &second.side)
}

func (p *pairer) pass(first *log, second *side) error {
	m := first.Member
	start, end := p.order.sort(m.Comparison, &first.side, second)
	return p.emit(pair{Crate: m.Crate, Comparison: m.Comparison, Page: m.Page, Input: first.Input, Experiment: first.Experiment, Start: start, End: end})
}

func (p *pairer) firstOf(key uint64) (*log, error) {
	if where, ok := p.spilled[key]; ok {
		return p.spill.get(where)
	}
	return p.waiting[key], nil
}

// close passes on the crates that lack a side.
func (p *pairer) close() error {
	err := p.pairLast()
	defer p.spill.close()
	keys := slices.Concat(
		slices.SortedFunc(maps.Keys(p.waiting), func(a, b uint64) int { return cmp.Compare(p.waiting[a].Number, p.waiting[b].Number) }),
		slices.SortedFunc(maps.Keys(p.spilled), func(a, b uint64) int { return cmp.Compare(p.spilled[a].at, p.spilled[b].at) }),
	)
	for i := 0; i < len(keys) && err == nil; i++ {
		var only *log
		if only, err = p.firstOf(keys[i]); err == nil {
			err = p.pass(only, nil)
		}
	}
	p.done = nil
	return err
}
