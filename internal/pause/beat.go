package pause

import "time"

// beat spaces the moments at which periodic work is done.
const beat = 500 * time.Millisecond

var firstBeat = time.Now()

// OnBeat shortens a wait of a beat or more so that it ends on one. Tasks then share
// their wake-ups, which cost an idle process more than its work does.
func OnBeat(wait time.Duration) time.Duration { return onBeat(time.Since(firstBeat), wait) }

func onBeat(now, wait time.Duration) time.Duration {
	if wait < beat {
		return wait
	}
	return wait - (now+wait)%beat
}
