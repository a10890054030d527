package watcher

import (
	"strings"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/classify"
)

func TestATestThatMissesAnEntryIsAMissAndNoFinding(t *testing.T) {
	rules, err := classify.NewRules("", nil)
	rigtest.Check(t, err)
	for output, want := range map[string]string{
		"error: failed to download `depy v1.0.5`": "depy-1.0.5",
		"  failed to make directory '/opt/rustwide/cargo-home/git/checkouts/g-95/731442b': Read-only file system; class=Os (2)": "g-95/731442b",
		"  failed to create directory `/opt/rustwide/cargo-home/git/checkouts/g-95`":                                            "g-95",
		"  can't checkout from 'https://example.org/g': you are in the offline mode (--offline)":                                "g.git",
	} {
		b := &updateBuffer{rules: rules}
		log := b.Begin("log", "origin", nil, false)
		for line := range strings.Lines(agentLine("INFO", "crater::runner::worker", "worker-0 processing crate a-1.0.0") + runsTask + prints("stderr", output) + prints("stdout", "test t ... FAILED")) {
			log.Line(time.Now(), []byte(strings.TrimSuffix(line, "\n")))
		}
		if len(b.Misses) != 1 || b.Misses[0].Entry != want || len(b.Misses[0].Workers) != 1 || len(b.Findings) > 0 {
			t.Errorf("%s: got %+v", output, b.Update)
		}
	}
}
