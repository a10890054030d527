package main

import (
	"runtime/debug"
	"testing"
)

func TestStampedCommit(t *testing.T) {
	revision := debug.BuildSetting{Key: "vcs.revision", Value: "0adc9c4"}
	for want, settings := range map[string][]debug.BuildSetting{
		"":              {{Key: "GOOS", Value: "linux"}},
		"0adc9c4":       {revision, {Key: "vcs.modified", Value: "false"}},
		"0adc9c4-dirty": {revision, {Key: "vcs.modified", Value: "true"}},
	} {
		if got := stampedCommit(&debug.BuildInfo{Main: debug.Module{Version: "(devel)"}, Settings: settings}); got != want {
			t.Errorf("%v: got %q, want %q", settings, got, want)
		}
	}
	for version, want := range map[string]string{"v0.3.0": "v0.3.0", "v0.3.1-0.20260820100000-0adc9c4f1e2d": "0adc9c4f1e2d"} {
		if got := stampedCommit(&debug.BuildInfo{Main: debug.Module{Version: version}}); got != want {
			t.Errorf("installed at %s: got %q", version, got)
		}
	}
}
