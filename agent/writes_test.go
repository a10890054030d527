package agent

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestAnAlarmHasWritesProbedAtOnceAndThenEverMoreSlowly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, alarms := time.Now(), make(chan struct{})
		probed := make(chan int64, 100)
		go repeatAfterAlarms(t.Context(), alarms, func() time.Duration {
			probed <- time.Since(began).Milliseconds()
			return writesEveryBuilding
		})
		time.Sleep(110 * time.Millisecond)
		alarms <- struct{}{}
		time.Sleep(340 * time.Millisecond)
		var got []int64
		for len(probed) > 0 {
			got = append(got, <-probed)
		}
		if want := []int64{0, 100, 110, 111, 113, 117, 125, 141, 173, 237, 337, 437}; !slices.Equal(got, want) {
			t.Errorf("probed at %v ms, want %v", got, want)
		}
	})
}
