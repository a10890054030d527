// Package classify says what a log's lines and a job's attempts show: the cause
// of a failure, and who is to blame. It does not know which job a line is from.
//
// A LineClassifier matches each line against the Rules, and gives a Line: at most one cause,
// and any signals. An Attempt gathers its lines into one Explanation for each cause, and
// Explain picks the one of the highest Rank. A History does the same over a job's retries.
package classify

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/phrase"
)

// rule gives some phrases a meaning: a cause, signals, or both. Phrases match
// anywhere in a line, in either case.
type rule struct {
	phrases []string
	cause   crater.Cause
	area    crater.Area  // used when no path nearby names a disk
	blame   crater.Blame // in place of the usual one for the cause
	rank    Rank         // in place of the usual one for the cause
	signals Signal
	// killed says that a process was killed, not refused memory.
	killed bool
	// compiler is set for rustc's own words, which can follow a failed build script's.
	compiler bool
	// crateMayPrint is set for words that say nothing about the host when a test or a build
	// script prints them.
	crateMayPrint bool
	// testMayPrint is the same, but only when a test prints them.
	testMayPrint bool
	// place is where the path that the phrase is about must be.
	place place
	// alsoInProse is set for phrases that turn up in ordinary text. They count only in a line
	// that reports an error and does not guess.
	alsoInProse bool
	// with and without are lower-case words, of which one must, or none may,
	// be near the phrase.
	with, without []string
	// operator is set for a rule from the configuration.
	operator bool
	// linker marks a failure that follows a list of inputs, whose paths say nothing of the output.
	linker bool
}

// Signal is a set of things that a line shows about a job, other than a cause.
type Signal uint32

// The signals. Each needs a name in signalNames.
const (
	SignalFailed      Signal = 1 << iota // the job cannot succeed any more
	SignalBuilt                          // cargo finished building
	SignalTesting                        // a test binary started
	SignalTestsPassed                    // and ended well
	SignalTestsFailed
	SignalProgress    // cargo went on to compile something
	SignalSandbox     // a path that only exists in a sandbox
	SignalRustwide    // a path in a rustwide workspace
	SignalWorker      // a worker's name
	SignalRepoCache   // a crate's repository in rustwide's cache
	SignalGitSource   // a git dependency's URL
	SignalBuildScript // a build script failed
	SignalNotDisk     // ENOSPC nearby is about something other than a disk
	SignalHarmless    // the next lines explain a warning that stops nothing
	SignalDownloading // cargo's last word was that it uses the network
	SignalWaiting     // or that it waits for its lock
	SignalFetchFailed // cargo could not get a dependency
	SignalRegistry    // cargo could not update a registry's index
	SignalExit        // the harness gave a command's exit code
	SignalCargoExit   // and it was cargo's
	SignalPanic       // a thread panicked
	SignalDraining    // cargo has failed, and waits for its other compilers
	SignalReplay      // cargo is showing what a failed build script printed
)

// Rank orders the explanations of one attempt: a root cause outranks its symptoms.
type Rank uint8

// The ranks, the weakest first. Each needs a name in rankNames.
const (
	RankSymptom  Rank = iota + 1 // "could not compile", which anything can cause
	RankLabel                    // rustwide's word for any failure of a step
	RankNetwork                  // may be the noise of a crate that fails anyway
	RankOverflow                 // hides the end of the log
	RankCrate                    // a compiler's error in the code
	RankTest
	RankGuess // usually, but not always, a fault of the host
	RankCrash
	RankTimeout
	RankCache
	RankFault
	RankDocker
	RankMemory
	RankDisk
)

// Rules is the signature table, ready for matching. It is immutable.
type Rules struct {
	phrases   *phrase.Set
	byPhrase  []*rule
	workspace string // with a final slash, or empty
}

// NewRules adds an operator's signatures to the built-in ones. workspace is the
// workspace's path on the host, or empty.
func NewRules(workspace string, extra []crater.Signature) (*Rules, error) {
	var own []rule
	for _, sig := range extra {
		if err := sig.Validate(); err != nil {
			return nil, fmt.Errorf("signature: %w", err)
		}
		r := rule{phrases: []string{strings.TrimSpace(sig.Phrase)}, cause: sig.Cause, area: sig.Area, blame: sig.Blame, operator: true}
		// An operator who names a wording knows better than the symptoms after it.
		r.rank = max(usual[sig.Cause].rank, RankGuess)
		own = append(own, r)
	}
	rules := &Rules{}
	if workspace != "" {
		rules.workspace = filepath.Clean(workspace) + "/"
	}
	var phrases []string
	for _, r := range slices.Concat(own, signatures, signalRules) {
		if r.rank == 0 {
			r.rank = usual[r.cause].rank
		}
		for _, p := range r.phrases {
			phrases, rules.byPhrase = append(phrases, p), append(rules.byPhrase, &r)
		}
	}
	var err error
	rules.phrases, err = phrase.NewSet(phrases)
	return rules, err
}

// usual gives the rank and blame that a cause has unless a rule says otherwise.
var usual = map[crater.Cause]struct {
	rank  Rank
	blame crater.Blame
}{
	crater.CauseDiskFull:      {RankDisk, crater.BlameHost},
	crater.CauseOutOfMemory:   {RankMemory, crater.BlameUnknown},
	crater.CauseDocker:        {RankDocker, crater.BlameHost},
	crater.CauseHostFault:     {RankFault, crater.BlameHost},
	crater.CauseCacheDamaged:  {RankCache, crater.BlameHost},
	crater.CauseNetwork:       {RankNetwork, crater.BlameNetwork},
	crater.CauseTimeout:       {RankTimeout, crater.BlameSandboxLimit},
	crater.CauseLogOverflow:   {RankOverflow, crater.BlameSandboxLimit},
	crater.CauseCompilerCrash: {RankCrash, crater.BlameCompiler},
	crater.CauseBuildError:    {RankSymptom, crater.BlameCrate},
	crater.CauseTestFailure:   {RankTest, crater.BlameCrate},
	crater.CauseNone:          {0, crater.BlameNone},
	crater.CauseUnknown:       {0, crater.BlameUnknown},
}

// Probed reports whether the probes can confirm or refute c.
func Probed(c crater.Cause) bool {
	return c == crater.CauseDiskFull || c == crater.CauseOutOfMemory || c == crater.CauseDocker || c == crater.CauseCacheDamaged || c == crater.CauseHostFault
}
