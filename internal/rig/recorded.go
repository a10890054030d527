package rig

import (
	"cmp"
	"slices"
)

// Recorded is a job's result in crater's words: one of the constants, or
// prepare-fail, build-fail or test-fail with a reason, like build-fail:timeout.
type Recorded string

// The results that have no reason, and those of broken crates.
const (
	RecordedPass        Recorded = "test-pass"
	RecordedSkipped     Recorded = "test-skipped" // a pass in ModeBuild
	RecordedError       Recorded = "error"
	RecordedBadManifest Recorded = "broken:cargo-toml"
	RecordedYanked      Recorded = "broken:yanked"
	RecordedMissingDeps Recorded = "broken:missing-deps"
)

// reason is the second half of a Recorded.
type reason string

const (
	reasonUnknown reason = "unknown"
	reasonTimeout reason = "timeout"
	reasonDocker  reason = "docker"
	reasonOOM     reason = "oom"
	reasonNoSpace reason = "no-space"
	reasonICE     reason = "ice"
	reasonNetwork reason = "network"
)

// overridden is the result that crater puts in front of an error's chain, if any.
func (f *failure) overridden() Recorded {
	switch {
	case f.override == RecordedError:
		return ""
	case f.override != "":
		return f.override
	case slices.Contains([]Stage{StageDownload, StageCopy, StageLockfile, StageFetch}, f.stage):
		return "prepare-fail:" + Recorded(cmp.Or(f.reason, reasonUnknown))
	}
	return ""
}

// recorded is what crater makes of a job that ended in f.
func (j *job) recorded(f *failure) Recorded {
	switch {
	case f == nil && j.Mode == ModeBuild:
		return RecordedSkipped
	case f == nil:
		return RecordedPass
	case f.isError():
		return cmp.Or(f.overridden(), RecordedError)
	}
	ended := cmp.Or(f.reason, reasonUnknown)
	if j.oom {
		ended = reasonOOM
	}
	if f.stage == StageTest {
		// Crater does not read the output of tests, so a full disk there is unknown.
		return "test-fail:" + Recorded(ended)
	}
	return "build-fail:" + Recorded(cmp.Or(f.reasonInOutput, ended))
}
