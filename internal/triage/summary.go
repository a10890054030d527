package triage

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/page"
)

const (
	// maxGroups bounds the groups. Later ones share one, otherGroups.
	maxGroups   = 20_000
	otherGroups = "(others)"
	// MaxListed is how many crates a list keeps.
	MaxListed = 200
)

// group is the real regressions that share a cause.
type group struct {
	cause string
	// excerpt is the first one's, which is from the log of excerptOf.
	excerpt   []string
	excerptOf string
	// crates holds them by the dependency that failed, and under "" those that failed themselves.
	crates map[string][]entry
	count  int
}

type entry struct {
	crate    string
	logs     []string
	standing Standing
}

// list is the first of the crates with one outcome.
type list struct {
	results []Result
	count   int
}

func (l *list) add(r Result) {
	if l.count++; len(l.results) < MaxListed {
		l.results = append(l.results, r)
	}
}

// tally counts the crates of one category.
type tally struct {
	// cleared counts those that were unclear until a re-run.
	all, cleared int
	outcomes     map[Outcome]int
	faults       map[Fault]int
}

// Summary sums up the results, in memory that grows only with the regressions and the list to run again.
type Summary struct {
	// Crates is how many were judged.
	Crates                 int
	unchanged, missingSide int
	// unfinished counts the unclear crates that lack a log, and are not to run again.
	unfinished int
	groups     map[string]*group
	// spurious leaves out what crater calls so itself, and each list what limits has.
	spurious, masked, unclear, flaky list
	limits                           []Result
	settings                         settings
	// runs counts the experiments.
	runs int

	tallies   map[Comparison]*tally
	masks     map[Fault]int
	standings map[Standing]int
	retry     map[string]struct{}
}

func newSummary() *Summary {
	return &Summary{groups: map[string]*group{}, tallies: map[Comparison]*tally{}, masks: map[Fault]int{}, standings: map[Standing]int{}, retry: map[string]struct{}{}}
}

// evidence returns the line that decided the outcome, or nothing.
func (r Result) evidence() string {
	jobs := []*crater.Job{r.End, r.Start}
	if r.Comparison.isChange() && !r.Comparison.isRegression() {
		slices.Reverse(jobs)
	}
	for _, job := range jobs {
		if job != nil && len(job.Evidence) > 0 && (r.Fault == "" || faultOf(job.Cause, job.Blame) == r.Fault) {
			return job.Evidence[0].Text
		}
	}
	return ""
}

func (s *Summary) add(r Result) {
	s.Crates++
	if r.Start == nil || r.End == nil {
		s.missingSide++
		if r.Outcome == Unclear && !r.Retry {
			s.unfinished++
		}
	}
	if r.Retry {
		s.AddRetry(crater.Job{Crate: r.Crate}.RetryName())
	}
	t := s.tallies[r.Comparison]
	if t == nil {
		t = &tally{outcomes: map[Outcome]int{}, faults: map[Fault]int{}}
		s.tallies[r.Comparison] = t
	}
	t.all++
	t.outcomes[r.Outcome]++
	s.standings[r.Standing]++
	switch r.Outcome {
	case Spurious:
		t.faults[r.Fault]++
		if r.Fault == "" && r.Standing == Cleared {
			t.cleared++
		}
	case Masked:
		s.masks[r.Fault]++
	case Unchanged:
		s.unchanged++
	default:
	}
	switch {
	case r.NewLimit && r.Standing != Cleared:
		s.limits = append(s.limits, Result{Crate: r.Crate, Fault: r.Fault, Standing: r.Standing, Logs: r.Logs})
	case r.Outcome == Real && r.Comparison == Regressed:
		s.addToGroups(r)
	case r.Outcome == Spurious && (r.Comparison == Regressed || r.Comparison == Fixed):
		s.spurious.add(r)
	case r.Outcome == Masked:
		s.masked.add(r)
	case r.Outcome == Unclear:
		s.unclear.add(r)
	case r.Outcome == Flaky:
		s.flaky.add(r)
	}
}

// addToGroups puts a crate in one group for each cause.
func (s *Summary) addToGroups(r Result) {
	for i, f := range r.failures {
		key := f.Cause
		if s.groups[key] == nil && len(s.groups) >= maxGroups {
			key = otherGroups
		}
		g := s.groups[key]
		if g == nil {
			g = &group{cause: key, excerpt: f.Excerpt, excerptOf: r.Crate, crates: map[string][]entry{}}
			s.groups[key] = g
		}
		g.crates[f.Dependency] = append(g.crates[f.Dependency], entry{r.Crate, r.Logs, r.Standing})
		if !slices.ContainsFunc(r.failures[:i], func(earlier failure) bool { return earlier.Cause == f.Cause }) {
			g.count++
		}
	}
}

// AddRetry puts a crate on the list to run again, as crater's lists name it.
func (s *Summary) AddRetry(name string) {
	if name != "" {
		s.retry[strings.Clone(name)] = struct{}{}
	}
}

// RetryList returns the crates to run again, sorted.
func (s *Summary) RetryList() []string { return slices.Sorted(maps.Keys(s.retry)) }

func number(n int) string { return humanize.Comma(int64(n)) }

func (s *Summary) tallyLine(c Comparison) string {
	t := s.tallies[c]
	if t == nil {
		return "0 " + string(c)
	}
	var parts []string
	add := func(n int, what string) {
		if n > 0 || what == "real" && (c == Regressed || c == Fixed) {
			parts = append(parts, number(n)+" "+what)
		}
	}
	add(t.outcomes[Real], "real")
	add(t.outcomes[Flaky], "flaky")
	add(t.faults[FullDisk]+t.faults[Host], "caused by the host")
	for _, f := range []Fault{MemoryLimit, TimeLimit, Network} {
		add(t.faults[f], "caused by "+faultWords[f])
	}
	add(t.cleared, "gone in a re-run")
	add(t.faults[""]-t.cleared, "with no cause shown")
	add(t.outcomes[Unclear], "unclear")
	return fmt.Sprintf("%s %s: %s", number(t.all), c, strings.Join(parts, ", "))
}

func (s *Summary) headline() string {
	line, first := s.tallyLine(Regressed), true
	for _, f := range []Fault{FullDisk, Host, Network, MemoryLimit, TimeLimit} {
		switch n := s.masks[f]; {
		case n > 0 && first:
			line, first = line+"; "+faultWords[f]+" may hide a regression in "+page.Count(n, "crate"), false
		case n > 0:
			line += ", " + faultWords[f] + " in " + number(n)
		}
	}
	return line
}
