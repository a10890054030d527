package triage

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
)

const (
	// maxGroups bounds the groups of one kind. Later ones share one, otherGroups.
	maxGroups   = 20_000
	otherGroups = "(others)"
	// MaxNamed is how many crates a group names.
	MaxNamed = 5
	// MaxListed is how many a list keeps.
	MaxListed = 200
)

// Group is the real regressions that share an error or a dependency.
type Group struct {
	Key    string
	Count  int
	Crates []string
	// Example is the first one's own error.
	Example string
}

// Groups holds groups by their key.
type Groups map[string]*Group

func (g Groups) add(key string, r Result) {
	if g[key] == nil && len(g) >= maxGroups {
		key = otherGroups
	}
	if g[key] == nil {
		g[key] = &Group{Key: key, Example: r.Evidence()}
	}
	if g[key].Count++; len(g[key].Crates) < MaxNamed {
		g[key].Crates = append(g[key].Crates, r.Crate)
	}
}

// Sorted returns the largest first.
func (g Groups) Sorted() []*Group {
	return slices.SortedFunc(maps.Values(g), func(a, b *Group) int { return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Key, b.Key)) })
}

// List is the first of the crates with one outcome.
type List struct {
	Results []Result
	Count   int
}

func (l *List) add(r Result) {
	if l.Count++; len(l.Results) < MaxListed {
		l.Results = append(l.Results, r)
	}
}

// tally counts the crates of one category.
type tally struct {
	all, real, unclear int
	faults             map[Fault]int
}

// Summary sums up a report's results, in memory that grows only with the list to run again.
type Summary struct {
	Crates, Unchanged, MissingSide int
	ByError, ByDependency          Groups
	// Spurious leaves out what crater calls so itself.
	Spurious, Masked, Unclear List
	// Mode and Experiment are those of the first log that shows them.
	Mode, Experiment string

	tallies map[Comparison]*tally
	masks   map[Fault]int
	retry   map[string]struct{}
}

// NewSummary returns an empty summary.
func NewSummary() *Summary {
	return &Summary{ByError: Groups{}, ByDependency: Groups{}, tallies: map[Comparison]*tally{}, masks: map[Fault]int{}, retry: map[string]struct{}{}}
}

// Evidence returns the line that decided the outcome, or nothing.
func (r Result) Evidence() string {
	jobs := []*crater.Job{r.End, r.Start}
	if r.Comparison == Fixed || r.Comparison == SpuriousFixed {
		slices.Reverse(jobs)
	}
	for _, job := range jobs {
		if job == nil || len(job.Evidence) == 0 {
			continue
		}
		if _, fault := (&side{Job: *job}).ending(); fault == r.Fault || r.Fault == "" {
			return job.Evidence[0].Text
		}
	}
	return ""
}

// Add counts a crate.
func (s *Summary) Add(r Result) {
	s.Crates++
	if job := cmp.Or(r.End, r.Start); s.Mode == "" {
		s.Mode, s.Experiment = job.Mode, job.Experiment
	}
	if r.Start == nil || r.End == nil {
		s.MissingSide++
	}
	if r.Retry {
		s.AddRetry(crater.Job{Crate: r.Crate}.RetryName())
	}
	t := s.tallies[r.Comparison]
	if t == nil {
		t = &tally{faults: map[Fault]int{}}
		s.tallies[r.Comparison] = t
	}
	t.all++
	switch r.Outcome {
	case Real:
		if t.real++; r.Comparison == Regressed {
			s.ByError.add(r.Error, r)
			if r.Dependency != "" {
				s.ByDependency.add(r.Dependency, r)
			}
		}
	case Spurious:
		if t.faults[r.Fault]++; r.Comparison == Regressed || r.Comparison == Fixed {
			s.Spurious.add(r)
		}
	case Masked:
		s.masks[r.Fault]++
		s.Masked.add(r)
	case Unclear:
		t.unclear++
		s.Unclear.add(r)
	case Unchanged:
		s.Unchanged++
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

// Headline returns the answer, and then a line for each other category that is a change.
func (s *Summary) Headline() []string {
	lines := []string{s.tallyLine(Regressed) + s.maskedClause()}
	for _, c := range []Comparison{Fixed, SpuriousRegressed, SpuriousFixed} {
		if s.tallies[c] != nil {
			lines = append(lines, s.tallyLine(c))
		}
	}
	return lines
}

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
	add(t.real, "real")
	add(t.faults[FullDisk]+t.faults[Host], string(Host))
	for _, f := range []Fault{MemoryLimit, TimeLimit, Network} {
		add(t.faults[f], string(f))
	}
	add(t.faults[""], "on crater's word")
	add(t.unclear, "unclear")
	return fmt.Sprintf("%s %s: %s", number(t.all), c, strings.Join(parts, ", "))
}

var hiddenBy = map[Fault]string{FullDisk: "a full disk", Host: "the host", Network: "the network", MemoryLimit: "the memory limit", TimeLimit: "the time limit"}

func (s *Summary) maskedClause() string {
	var parts []string
	for _, f := range []Fault{FullDisk, Host, Network, MemoryLimit, TimeLimit} {
		switch n := s.masks[f]; {
		case n > 0 && parts == nil:
			parts = append(parts, "; "+number(n)+" more may be hidden by "+hiddenBy[f])
		case n > 0:
			parts = append(parts, number(n)+" by "+hiddenBy[f])
		}
	}
	return strings.Join(parts, ", ")
}
