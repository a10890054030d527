package pause

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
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

func TestLoopRunsWhenDueOrWoken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		began, wake := time.Now(), make(chan struct{}, 1)
		time.AfterFunc(time.Minute, func() { Wake(wake) })
		var ran []time.Duration
		Loop(ctx, wake, func() time.Duration {
			if ran = append(ran, time.Since(began)); len(ran) == 1 {
				return time.Second
			}
			return Forever
		})
		if want := []time.Duration{0, time.Second, time.Minute}; !slices.Equal(ran, want) {
			t.Errorf("ran at %v, want %v", ran, want)
		}
	})
}
