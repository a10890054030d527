package main

import (
	"strings"
	"testing"
)

func TestAMistypedExperimentListsTheRealOnes(t *testing.T) {
	const log = "[INFO] checking a-1.0.0 against beta for pr-1000\n[ERROR] no output for 300 seconds\n"
	const archive = "../../compat/testdata/6bc0497/fenced/archive"
	for _, args := range [][]string{
		{"retry-list", "-"},
		{"retry-list", "--from", archive}, {"incidents", "--from", archive}, {"fleet", "--from", archive}, {"footprints", "--from", archive},
	} {
		for experiment, mistyped := range map[string]bool{"pr-100": true, "pr-1000": false} {
			_, stderr, err := runOnLogs(t, log, append(args, "--experiment", experiment)...)
			if err != nil || strings.Contains(stderr, "only for: pr-1000\n") != mistyped {
				t.Errorf("%v --experiment %s: %v, %q", args, experiment, err, stderr)
			}
		}
	}
}
