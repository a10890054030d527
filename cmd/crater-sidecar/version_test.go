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
		if got := stampedCommit(settings); got != want {
			t.Errorf("%v: got %q, want %q", settings, got, want)
		}
	}
}
