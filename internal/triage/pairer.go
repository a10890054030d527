package triage

import (
	"cmp"
	"encoding/json"
	"fmt"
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

// Pairer takes a report's jobs in any order, and judges each crate once.
type Pairer struct {
	emit  func(Result) error
	dir   string
	order order
	seed  maphash.Seed

	// last is held back until it is known whether its log was read to the end.
	last *log
	// waiting and spilled hold the first log of each crate that has had only one, and done
	// the other crates, all by a hash of the crate.
	waiting map[uint64]*log
	spilled map[uint64]extent
	done    map[uint64]struct{}
	spill   *os.File
	size    int64
	count   int

	// Repeats counts the logs of crates that had both already, and Strays those that are not
	// at a report's path.
	Repeats, Strays int
	// Experiments holds the first two that the logs name.
	Experiments []string
	// Start and End are the first crate's toolchains, as the paths have them.
	Start, End string
}

// log is one side of a crate, with what its path says.
type log struct {
	side
	Comparison Comparison
	Crate      string
	Key        uint64
	// Number keeps the order of the crates that lack a side.
	Number int
}

type extent struct{ at, length int64 }

// NewPairer returns a Pairer that passes each crate to emit. Close it.
func NewPairer(emit func(Result) error) *Pairer {
	dir, _ := os.Getwd() // without it, only a path inside a category is not understood
	return &Pairer{
		emit: emit, dir: dir, order: order{ends: map[string]bool{}}, seed: maphash.MakeSeed(),
		waiting: map[uint64]*log{}, spilled: map[uint64]extent{}, done: map[uint64]struct{}{},
	}
}

// Add takes the next job.
func (p *Pairer) Add(job crater.Job) error {
	// A log is one job's. If what its crate printed passes for more, the first that shows an ending counts.
	if p.last != nil && p.last.Job.Source == job.Source {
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
			p.Strays++
		}
		return err
	}
	if p.count++; job.Experiment != "" && len(p.Experiments) < 2 && !slices.Contains(p.Experiments, job.Experiment) {
		p.Experiments = append(p.Experiments, job.Experiment)
	}
	p.last = &log{side: side{Job: job, Toolchain: m.toolchain}, Comparison: m.comparison, Crate: m.crate, Key: maphash.String(p.seed, m.id), Number: p.count}
	return err
}

// CutOff says that the log of the last job could not be read to its end, if source is that.
func (p *Pairer) CutOff(source string) {
	if p.last != nil && p.last.Job.Source == source {
		p.last.CutOff = true
	}
}

func (p *Pairer) pairLast() error {
	second := p.last
	if p.last = nil; second == nil {
		return nil
	}
	if _, done := p.done[second.Key]; done {
		p.Repeats++
		return nil
	}
	first, err := p.firstOf(second.Key)
	switch {
	case err != nil:
		return err
	case first == nil:
		return p.wait(second)
	case first.Toolchain == second.Toolchain:
		p.Repeats++
		return nil
	}
	delete(p.waiting, second.Key)
	delete(p.spilled, second.Key)
	p.done[second.Key] = struct{}{}
	return p.judge(first, &second.side)
}

func (p *Pairer) judge(first *log, second *side) error {
	start, end := p.order.sort(first.Comparison, &first.side, second)
	if start != nil && end != nil && p.Start == "" {
		p.Start, p.End = start.Toolchain, end.Toolchain
	}
	return p.emit(judge(first.Crate, first.Comparison, start, end))
}

func (p *Pairer) wait(l *log) (err error) {
	if len(p.waiting) < maxWaiting {
		p.waiting[l.Key] = l
		return nil
	}
	if p.spill == nil {
		if p.spill, err = os.CreateTemp("", "crater-sidecar-triage"); err != nil {
			return fmt.Errorf("set aside the logs that wait for their other side: %w", err)
		}
		_ = os.Remove(p.spill.Name()) // it then goes with the process
	}
	text, _ := json.Marshal(l) // plain data
	if _, err := p.spill.Write(text); err != nil {
		return fmt.Errorf("set aside the logs that wait for their other side: %w", err)
	}
	p.spilled[l.Key] = extent{p.size, int64(len(text))}
	p.size += int64(len(text))
	return nil
}

func (p *Pairer) firstOf(key uint64) (*log, error) {
	where, ok := p.spilled[key]
	if !ok {
		return p.waiting[key], nil
	}
	text, l := make([]byte, where.length), &log{}
	if _, err := p.spill.ReadAt(text, where.at); err != nil {
		return nil, err
	}
	return l, json.Unmarshal(text, l)
}

// Close judges the crates that lack a side.
func (p *Pairer) Close() error {
	err := p.pairLast()
	if p.spill != nil {
		defer p.spill.Close()
	}
	keys := slices.Concat(
		slices.SortedFunc(maps.Keys(p.waiting), func(a, b uint64) int { return cmp.Compare(p.waiting[a].Number, p.waiting[b].Number) }),
		slices.SortedFunc(maps.Keys(p.spilled), func(a, b uint64) int { return cmp.Compare(p.spilled[a].at, p.spilled[b].at) }),
	)
	for i := 0; i < len(keys) && err == nil; i++ {
		var only *log
		if only, err = p.firstOf(keys[i]); err == nil {
			err = p.judge(only, nil)
		}
	}
	return err
}
