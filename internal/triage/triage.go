package triage

import (
	"cmp"
	"hash/maphash"
	"slices"
	"strings"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
)

// Triage judges the crates of a run, and of the runs that tried some of them again. The first
// experiment that it is given is the run. One goroutine uses it, but for NewSkimmer.
type Triage struct {
	*Summary
	emit      func(Result) error
	pairs     *pairer
	witnesses map[jobKey]*witness
	builds    builds
	hasLogs   bool

	// inputs are the reports so far. The last is being read.
	inputs []*Report
	// experiments are in the order in which they were met.
	experiments []string
	// A crate that is unchanged in the run is judged at once. The others wait in later, for
	// the whole report and its re-runs: byName has where, and names their order.
	later  spill[pair]
	byName map[string][]extent
	names  []string
	// unchanged has a hash of the name of each crate that has been judged at once.
	unchanged []uint64
}

// New returns a Triage that passes each crate to emit once, and again if it is unchanged in the run
// but not in a re-run. Close it.
func New(emit func(Result) error) *Triage {
	t := &Triage{
		Summary: newSummary(), emit: emit, witnesses: map[jobKey]*witness{}, byName: map[string][]extent{},
		builds: builds{seed: maphash.MakeSeed(), built: map[uint64]int32{}, failed: map[uint64]int32{}},
	}
	t.pairs = newPairer(t.take)
	return t
}

// Begin says that the next jobs are from a report.
func (t *Triage) Begin(r *Report) { t.inputs = append(t.inputs, r) }

// NewSkimmer returns the reader of one log's lines.
func (t *Triage) NewSkimmer() *Skimmer { return &Skimmer{triage: t} }

// Add takes the next job. A log that ends before its first attempt names no experiment.
func (t *Triage) Add(job crater.Job) error {
	input := t.inputs[len(t.inputs)-1]
	input.experiment = cmp.Or(input.config.Name, job.Experiment, input.experiment)
	return t.pairs.add(job, len(t.inputs)-1, input.experiment)
}

// CutOff says that the log of the last job could not be read to its end, if source is that.
func (t *Triage) CutOff(source string) {
	if last := t.pairs.lastFrom(source); last != nil {
		last.CutOff = true
	}
}

// HasLogs reports whether any log was at a report's path.
func (t *Triage) HasLogs() bool { return t.hasLogs }

// OddLogs counts the logs that were read twice, and those that are not at a report's path.
func (t *Triage) OddLogs() (repeats, strays int) { return t.pairs.repeats, t.pairs.strays }

func (t *Triage) take(p pair) error {
	input := t.inputs[p.Input]
	input.results.complete(&p)
	if p.Experiment != "" && !slices.Contains(t.experiments, p.Experiment) {
		t.experiments = append(t.experiments, p.Experiment)
	}
	inRun := p.Experiment == "" && p.Input == 0 || len(t.experiments) > 0 && p.Experiment == t.experiments[0]
	if inRun {
		t.settings.note(p, input.config)
	}
	t.hasLogs = t.hasLogs || p.Start != nil || p.End != nil
	t.builds.add(p)
	t.addWitnesses(p)
	r := judge(p)
	name := cmp.Or(crater.Job{Crate: r.Crate}.RetryName(), r.Crate)
	if inRun && r.Outcome == Unchanged && !r.Retry {
		t.unchanged = append(t.unchanged, maphash.String(t.builds.seed, name))
		return t.pass(r)
	}
	where, err := t.later.put(p)
	if t.byName[name] == nil {
		name = strings.Clone(name)
		t.names = append(t.names, name)
	}
	t.byName[name] = append(t.byName[name], where)
	return err
}

func (t *Triage) pass(r Result) error {
	t.add(r)
	return t.emit(r)
}

// Close judges the crates that have waited.
func (t *Triage) Close() error {
	defer t.later.close()
	err := t.pairs.close()
	for i, input := range t.inputs {
		for _, m := range input.results.withoutLogs() {
			if t.byName[crater.Job{Crate: m.Crate}.RetryName()] != nil && slices.ContainsFunc(t.inputs[:i], func(r *Report) bool { return r.experiment == input.experiment }) {
				continue // the report was given twice
			}
			err = cmp.Or(err, t.take(pair{Crate: m.Crate, Comparison: Regressed, Page: m.Page, Input: i, Experiment: input.experiment}))
		}
		input.results = results{} // whose memory the summary now needs
	}
	slices.Sort(t.unchanged)
	t.runs = max(len(t.experiments), 1)
	for i := 0; i < len(t.names) && err == nil; i++ {
		err = t.judgeName(t.names[i])
	}
	for _, input := range t.inputs {
		for _, name := range input.retryList {
			if t.runs == 1 { // or else the re-runs have settled some
				t.AddRetry(name)
			}
		}
	}
	return err
}

// judgeName judges every version of a crate that waits. A re-run may have taken a later one.
func (t *Triage) judgeName(name string) error {
	var firsts, again []runResult
	for _, where := range t.byName[name] {
		p, err := t.later.get(where)
		if err != nil {
			return err
		}
		input := t.inputs[p.Input]
		t.addWitnesses(p)
		r := judge(p)
		if r.Logs = input.links(p); r.Outcome == Real {
			t.builds.question(p, &r)
		}
		a := runResult{r, cmp.Or(p.Experiment, input.experiment)}
		if t.runs == 1 || a.experiment == t.experiments[0] {
			firsts = append(firsts, a)
		} else {
			again = append(again, a)
		}
	}
	if _, passedOn := slices.BinarySearch(t.unchanged, maphash.String(t.builds.seed, name)); len(firsts) == 0 {
		if passedOn && !slices.ContainsFunc(again, func(a runResult) bool { return a.Outcome != Unchanged }) {
			return nil
		}
		if passedOn { // it is passed on again, and counted once
			t.Crates, t.Summary.unchanged = t.Crates-1, t.Summary.unchanged-1
		}
		firsts, again = again[:1], again[1:]
	}
	var err error
	for _, first := range firsts {
		if t.runs > 1 {
			first.Result = combine(append([]runResult{first}, again...))
		}
		err = cmp.Or(err, t.pass(first.Result))
	}
	return err
}
