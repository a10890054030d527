// Package watcher turns crater's logs into jobs and findings, offline and live.
//
// Crates write most of the text that it reads, so nothing it reports is proof:
// the probes have to confirm a finding.
package watcher

import (
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/classify"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/parse"
)

type (
	// Job is one crate on one toolchain, with all its attempts.
	Job = parse.Job
	// Finding is a failed Job seen in a live log.
	Finding = parse.Finding
	// Worker is what the agent's stream shows of one worker.
	Worker = parse.Worker
	// Cause says why a job failed.
	Cause = classify.Cause
	// Area says which of a host's disks was full.
	Area = classify.Area
	// Blame says whose fault a failure is.
	Blame = classify.Blame
	// Evidence is one line that supports a diagnosis.
	Evidence = classify.Evidence
	// Signature is an operator's own failure wording, matched as a literal phrase.
	Signature = classify.Signature
)

// The causes that a log can show.
const (
	CauseDiskFull      = classify.CauseDiskFull
	CauseOutOfMemory   = classify.CauseOutOfMemory
	CauseDocker        = classify.CauseDocker
	CauseCacheDamaged  = classify.CauseCacheDamaged
	CauseHostFault     = classify.CauseHostFault
	CauseNetwork       = classify.CauseNetwork
	CauseTimeout       = classify.CauseTimeout
	CauseLogOverflow   = classify.CauseLogOverflow
	CauseCompilerCrash = classify.CauseCompilerCrash
	CauseBuildError    = classify.CauseBuildError
	CauseTestFailure   = classify.CauseTestFailure
	CauseNone          = classify.CauseNone
	CauseUnknown       = classify.CauseUnknown
)

// The areas of a disk-full failure.
const (
	AreaWorkspace = classify.AreaWorkspace
	AreaDocker    = classify.AreaDocker
	AreaUnknown   = classify.AreaUnknown
)

// The parties that can be blamed.
const (
	BlameHost         = classify.BlameHost
	BlameSandboxLimit = classify.BlameSandboxLimit
	BlameNetwork      = classify.BlameNetwork
	BlameCompiler     = classify.BlameCompiler
	BlameCrate        = classify.BlameCrate
	BlameNone         = classify.BlameNone
	BlameUnknown      = classify.BlameUnknown
)

// Causes lists every cause, root causes before their symptoms.
func Causes() []Cause { return classify.Causes() }

// Blames lists every party that can be blamed.
func Blames() []Blame { return classify.Blames() }
