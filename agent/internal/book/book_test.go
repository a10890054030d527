package book

import (
	"slices"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/probes"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

var full = incident.Incident{
	Resource: incident.WorkspaceDisk, Cause: watcher.CauseDiskFull, Verdict: incident.Confirmed,
	Severity: incident.Critical, Summary: "workspace disk is 100% full",
}

// clerk steps a book once a second, and keeps what a ledger and a receiver would.
type clerk struct {
	*Book
	now    time.Time
	events []incident.Event
	jobs   int
	latest incident.Incident
	memory []byte
}

func newClerk() *clerk {
	now := time.Unix(1e9, 0)
	return &clerk{Book: New(now, "host", nil, nil), now: now}
}

func (c *clerk) run(seconds int, each func()) {
	for range seconds {
		if c.now = c.now.Add(time.Second); each != nil {
			each()
		}
		changes := c.Step(c.now, false)
		c.events, c.jobs = append(c.events, changes.Events...), c.jobs+len(changes.Jobs)
		if n := len(changes.Incidents); n > 0 {
			c.latest = changes.Incidents[n-1]
		}
		if changes.Memory != nil {
			c.memory = changes.Memory
		}
	}
}

func (c *clerk) types() []incident.EventType {
	var types []incident.EventType
	for _, e := range c.events {
		types = append(types, e.Type)
	}
	return types
}

func TestAThousandJobsMakeOneIncidentAndAHandfulOfMessages(t *testing.T) {
	c := newClerk()
	c.run(1000, func() { c.Trouble(c.now, full).AddJob(incident.Job{}) })
	c.run(60, nil)
	first, last := c.events[0], c.events[len(c.events)-1]
	if len(c.events) > 6 || first.Type != incident.EventOpened || last.Type != incident.EventResolved || first.Data.ID != last.Data.ID {
		t.Errorf("got %v", c.types())
	}
	if last.Data.JobCount != 1000 || len(last.Data.Jobs) != maxListed || c.jobs != 1000 || last.Data.Summary != "workspace disk was 100% full" {
		t.Errorf("%d jobs stored; the last message has %d of %d and says %q", c.jobs, len(last.Data.Jobs), last.Data.JobCount, last.Data.Summary)
	}
}

func TestAFlappingDiskDoesNotFlood(t *testing.T) {
	for _, period := range []int{5, 15, 60, 300} {
		c := newClerk()
		for range 6 * 3600 / period {
			c.run(1, func() { c.Trouble(c.now, full) })
			c.run(period-1, nil)
		}
		if len(c.events) > 12 {
			t.Errorf("full every %d s for six hours: %d messages", period, len(c.events))
		}
	}
}

func TestRoutineIncidentsDoNotDelayTheEndOfASeriousOne(t *testing.T) {
	c, routine := newClerk(), full
	routine.Severity = incident.Info
	for range 5 {
		c.run(1, func() { c.Trouble(c.now, routine) })
		c.run(200, nil)
	}
	c.run(1, func() { c.Trouble(c.now, full) })
	if c.run(int(leastQuiet.Seconds()), nil); c.Open(full.Resource) != nil {
		t.Error("it is still open")
	}
}

func TestARestartNeitherRepeatsNorLosesAMessage(t *testing.T) {
	for name, seconds := range map[string]int{"before the first message": 1, "after it": 5} {
		c := newClerk()
		c.run(seconds, func() { c.Trouble(c.now, full) })
		c.Book = New(c.now, "host", []incident.Incident{c.latest}, c.memory)
		c.run(60, nil)
		if want := []incident.EventType{incident.EventOpened, incident.EventResolved}; !slices.Equal(c.types(), want) {
			t.Errorf("%s: got %v, want %v", name, c.types(), want)
		}
	}
}

func TestNewsIsToldOnce(t *testing.T) {
	c := newClerk()
	c.run(5, func() { c.Trouble(c.now, full) })
	for i := range 20 {
		c.run(5, func() { c.Trouble(c.now, full).Stuck = i%2 == 0 })
	}
	if want := []incident.EventType{incident.EventOpened, incident.EventUpdated}; !slices.Equal(c.types(), want) {
		t.Errorf("got %v, want %v", c.types(), want)
	}
}

func TestALateJobCanMakeAResolvedIncidentSerious(t *testing.T) {
	c, routine := newClerk(), full
	routine.Severity = incident.Info
	c.run(1, func() { c.Trouble(c.now, routine) })
	c.run(30, nil)
	c.run(1, func() { c.Latest(full.Resource, c.now.Add(-time.Minute)).Raise(incident.Critical) })
	if last := c.events[len(c.events)-1]; last.Data.Severity != incident.Critical || last.Before != incident.Info {
		t.Errorf("the last message is %s after %s", last.Data.Severity, last.Before)
	}
}

func TestReadingsKeepTheWorstAndTheLatest(t *testing.T) {
	c := newClerk()
	page := c.Trouble(c.now, full)
	for i, used := range []float64{80, 100, 90, 60} {
		page.Observe(incident.Reading{Resource: full.Resource, At: c.now.Add(time.Duration(i)), State: probes.StateOK, UsedPercent: used})
	}
	if r := page.Readings; len(r) != 2 || r[0].UsedPercent != 100 || r[1].UsedPercent != 60 {
		t.Errorf("got %+v", r)
	}
}
