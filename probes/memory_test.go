package probes

import "testing"

func TestReadMemory(t *testing.T) {
	proc := t.TempDir()
	if _, err := readMemory(t.Context(), proc); stateOf(err) != StateMissing {
		t.Errorf("with no meminfo: %v", err)
	}
	writeTree(t, proc, map[string]string{"meminfo": "MemTotal:        1000 kB\nMemFree:          10 kB\nMemAvailable:     250 kB\n"})
	want := Memory{TotalBytes: 1000 << 10, AvailableBytes: 250 << 10, Uncounted: true}
	if got, err := readMemory(t.Context(), proc); got != want {
		t.Errorf("on a bare kernel: got %+v, %v", got, err)
	}
	writeTree(t, proc, map[string]string{
		"vmstat":          "drop_slab 0\noom_kill 7\nnuma_pte_updates 0\n",
		"pressure/memory": "some avg10=50.00 avg60=1.00 avg300=0.00 total=70602\nfull avg10=9.00 avg60=0.00 avg300=0.00 total=37784\n",
	})
	want.Uncounted, want.OOMKills, want.Pressure = false, 7, 0.5
	if got, err := readMemory(t.Context(), proc); got != want {
		t.Errorf("got %+v, %v", got, err)
	}
	if r := NewMemory().Sample(t.Context()); !r.OK() || r.Value.AvailableBytes > r.Value.TotalBytes {
		t.Errorf("on this host: %+v", r)
	}
}
