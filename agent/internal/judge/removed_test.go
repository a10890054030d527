package judge

import (
	"slices"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

func TestAMissIsOursOnlyIfWeRemovedItWhileTheCrateRan(t *testing.T) {
	for name, c := range map[string]struct {
		removed string
		ago     time.Duration
		exits   bool
		want    []string
	}{
		"the engine names the job": {"depy-1.0.5", 0, true, []string{"c1-1.0.0"}},
		"no command has failed":    {"depy-1.0.5", 0, false, []string{"c0-1.0.0?", "c1-1.0.0?", "c2-1.0.0?"}},
		"before the crate began":   {"depy-1.0.5", time.Minute, true, nil},
		"another version":          {"depy-1.0.0", 0, true, nil},
	} {
		h := newBusyHost()
		h.judge.Removed(h.Now.Add(-c.ago), "cargo-home/registry/cache/r/"+c.removed+".crate")
		miss := crater.Miss{Entry: "depy-1.0.5", At: h.Now, Workers: h.judge.Workers()}
		h.update(watcher.Update{Misses: []crater.Miss{miss, miss}})
		h.exit(0, false)
		h.exit(1, c.exits)
		h.run(time.Minute)
		if got := h.crates(); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q", name, got)
		}
	}
}
