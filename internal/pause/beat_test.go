package pause

import (
	"testing"
	"time"
)

func TestLongWaitsEndOnABeatAndNoneGrows(t *testing.T) {
	const ms = time.Millisecond
	for _, c := range []struct{ now, wait, want time.Duration }{
		{1003 * ms, 100 * ms, 100 * ms},
		{1003 * ms, 500 * ms, 497 * ms},
		{1000 * ms, 500 * ms, 500 * ms},
		{1499 * ms, 500 * ms, ms},
		{1200 * ms, 2000 * ms, 1800 * ms},
	} {
		if got := onBeat(c.now, c.wait); got != c.want {
			t.Errorf("at %s a wait of %s takes %s, want %s", c.now, c.wait, got, c.want)
		}
	}
}
