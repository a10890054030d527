package watcher

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/crater-sidecar/crater-sidecar/watcher/internal/phrase"
)

// rule gives some phrases a meaning: a cause, marks, or both. Phrases match
// anywhere in a line, in either case.
type rule struct {
	phrases []string
	cause   Cause
	area    Area  // used when no path nearby names a disk
	blame   Blame // in place of the usual one for the cause
	rank    rank  // in place of the usual one for the cause
	marks   mark
	// killed says that a process was killed, not refused memory.
	killed bool
	// compiler marks rustc's own words, which can follow a failed build script's.
	compiler bool
	// everyday phrases also turn up in prose, so they count only in a line
	// that reports an error and does not guess.
	everyday bool
	// with and without are lower-case words, of which one must, or none may,
	// be near the phrase.
	with, without []string
	// operator marks a rule from the configuration.
	operator bool
}

// mark is something that a line shows about a job, other than a cause.
type mark uint16

const (
	markFailed      mark = 1 << iota // the job cannot succeed any more
	markBuilt                        // cargo finished building
	markTesting                      // a test binary started
	markTestsPassed                  // and ended well
	markTestsFailed
	markProgress    // cargo went on to compile something
	markSandbox     // a path that only exists in a sandbox
	markRustwide    // a path in a rustwide workspace
	markWorker      // a worker's name
	markRepoCache   // a crate's repository in rustwide's cache
	markGitSource   // a git dependency's URL
	markBuildScript // a build script failed
	markNotDisk     // ENOSPC nearby is about something other than a disk
	markHarmless    // the next lines explain a warning that stops nothing
	markReplay      // cargo is showing what a failed build script printed
)

// rank orders the clues in one log: a root cause outranks its symptoms.
type rank uint8

const (
	rankSymptom  rank = iota + 1 // "could not compile", which anything can cause
	rankNetwork                  // may be the noise of a crate that fails anyway
	rankOverflow                 // hides the end of the log
	rankCrate                    // a compiler's verdict on the code
	rankTest
	rankGuess // usually, but not always, a fault of the host
	rankCrash
	rankTimeout
	rankCache
	rankDocker
	rankMemory
	rankDisk
)

// usual returns the rank and blame that a cause has unless a rule says otherwise.
func (c Cause) usual() (rank, Blame) {
	switch c {
	case CauseDiskFull:
		return rankDisk, BlameHost
	case CauseOutOfMemory:
		return rankMemory, BlameUnknown
	case CauseDocker:
		return rankDocker, BlameHost
	case CauseCacheDamaged:
		return rankCache, BlameHost
	case CauseNetwork:
		return rankNetwork, BlameNetwork
	case CauseTimeout:
		return rankTimeout, BlameSandboxLimit
	case CauseLogOverflow:
		return rankOverflow, BlameSandboxLimit
	case CauseCompilerCrash:
		return rankCrash, BlameCompiler
	case CauseBuildError:
		return rankSymptom, BlameCrate
	case CauseTestFailure:
		return rankTest, BlameCrate
	case CauseNone:
		return 0, BlameNone
	}
	return 0, BlameUnknown
}

// probed reports whether the probes can confirm or refute c.
func (c Cause) probed() bool {
	return c == CauseDiskFull || c == CauseOutOfMemory || c == CauseDocker || c == CauseCacheDamaged
}

// rulebook is the signature table, ready for matching. It is immutable.
type rulebook struct {
	phrases   *phrase.Set
	rules     []*rule // by phrase
	workspace string  // with a final slash, or empty
}

func newRulebook(workspace string, extra []Signature) (*rulebook, error) {
	var own []rule
	for _, s := range extra {
		if err := s.Validate(); err != nil {
			return nil, fmt.Errorf("signature: %w", err)
		}
		r := rule{phrases: []string{strings.TrimSpace(s.Phrase)}, cause: s.Cause, area: s.Area, blame: s.Blame, operator: true}
		// An operator who names a wording knows better than the symptoms after it.
		usual, _ := s.Cause.usual()
		r.rank = max(usual, rankGuess)
		own = append(own, r)
	}
	b := &rulebook{}
	if workspace != "" {
		b.workspace = filepath.Clean(workspace) + "/"
	}
	var phrases []string
	for _, r := range slices.Concat(own, signatures, landmarks) {
		if r.rank == 0 {
			r.rank, _ = r.cause.usual()
		}
		for _, p := range r.phrases {
			phrases, b.rules = append(phrases, p), append(b.rules, &r)
		}
	}
	var err error
	b.phrases, err = phrase.NewSet(phrases)
	return b, err
}
