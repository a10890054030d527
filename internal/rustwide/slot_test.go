package rustwide

import "testing"

func TestSlot(t *testing.T) {
	for _, c := range []struct {
		slot   Slot
		worker string
		other  Slot
	}{
		{"worker-2-tc1", "worker-2", "worker-2-tc2"},
		{"worker-12-tc2", "worker-12", "worker-12-tc1"},
		{"worker-2", "worker-2", ""},
		{"serde-1.0.0", "serde-1.0.0", ""},
		{"", "", ""},
	} {
		if worker, other := c.slot.Worker(), c.slot.Other(); worker != c.worker || other != c.other {
			t.Errorf("%q has the worker %q and the other slot %q, want %q and %q", c.slot, worker, other, c.worker, c.other)
		}
	}
}
