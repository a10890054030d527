package describe

import (
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

func TestLargestSaysWhenItIsPartial(t *testing.T) {
	onset := time.Unix(1e9, 0)
	target := incident.Usage{What: "a target", Bytes: 12 << 30, AtLeast: true, MeasuredAt: onset}
	old := incident.Usage{What: "a target", Bytes: 12 << 30, AtLeast: true, MeasuredAt: onset.Add(-90 * time.Second)}
	gap := func(gib uint64) incident.Usage {
		return incident.Usage{What: "a gap", Bytes: gib << 30, Unaccounted: true}
	}
	for want, list := range map[string][]incident.Usage{
		"Largest (a partial list): a target, at least 12 GiB (measured 1m30s ago).":                     {old},
		"Largest (a partial list; 10 GiB is unaccounted for): a target, at least 12 GiB.":               {target, gap(10)},
		"Largest: not known, as 100 GiB is unaccounted for. A partial list: a target, at least 12 GiB.": {gap(100), target},
		"Largest: not known, as 100 GiB is unaccounted for. A partial list: nothing large.":             {gap(100)},
	} {
		if got := Largest(incident.Incident{UpdatedAt: onset, Largest: list, LargestPartial: true}); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}
