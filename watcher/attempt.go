package watcher

import (
	"bytes"
	"cmp"
	"regexp"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/watcher/internal/logline"
)

const (
	maxEvidence = 3
	maxExcerpt  = 300
	// maxField bounds a name or a path taken from a log.
	maxField = 256
)

// absurdAllocation matches a terabyte or more, which no limit is to blame for.
var absurdAllocation = regexp.MustCompile(`allocation of \d{13,} bytes`)

// clue gathers the lines of an attempt that point to one cause equally well.
type clue struct {
	Cause    Cause `json:"cause"`
	Rank     rank  `json:"rank,omitempty"`
	Area     Area  `json:"area,omitempty"`
	Blame    Blame `json:"blame,omitempty"`
	Warning  bool  `json:"warning,omitempty"`
	Harmless bool  `json:"harmless,omitempty"`
	Killed   bool  `json:"killed,omitempty"`
	// Late reports that it came on stderr after the tests had passed, as what they
	// wrote there may. It counts only if the job goes on to fail.
	Late     bool       `json:"late,omitempty"`
	Guessed  bool       `json:"guessed,omitempty"`
	Path     string     `json:"path,omitempty"`
	Git      string     `json:"git,omitempty"`
	At       time.Time  `json:"at,omitzero"`
	Evidence []Evidence `json:"evidence,omitempty"`
}

// attempt weighs the lines of one try at a job.
type attempt struct {
	Clues []clue `json:"clues,omitempty"`
	// Seen holds the marks that are still in force.
	Seen mark `json:"seen,omitempty"`
	// Error is the first error line since the last success.
	Error     *Evidence `json:"error,omitempty"`
	Succeeded bool      `json:"succeeded,omitempty"`
	// Git is the git dependency that cargo is fetching.
	Git string `json:"git,omitempty"`
}

// add takes in a line that was logged at the given time.
func (a *attempt) add(s *sighting, now func() time.Time) {
	if s.Style != logline.Bare {
		a.Seen |= markRustwide
	}
	if s.Voice == logline.Harness {
		a.Seen &^= markReplay
	}
	if s.plain() {
		return
	}
	// A test may print anything, and may run a compiler that is meant to fail.
	testing := a.Seen&markTesting != 0 && s.Voice != logline.Harness
	marks := s.marks
	if s.warning || testing && marks&markTestsFailed == 0 && s.rule != nil && (s.rule.rank < rankTimeout || a.cratesOwn(s, testing)) {
		marks &^= markFailed
	}
	a.Seen |= marks
	a.advance(s, testing)
	if a.Error == nil && (s.isError || marks&markFailed != 0) {
		a.Error = &Evidence{s.Line, logline.Excerpt(s.Text, 0, maxExcerpt)}
	}
	if s.rule == nil || !s.rule.operator && a.cratesOwn(s, testing) {
		return
	}
	if s.rule.cause == CauseNetwork && s.Voice == logline.Stdout {
		a.Seen |= markSandbox // cargo and git, which run outside it, use stderr
	}
	a.note(s, now)
}

// cratesOwn reports a cause that says nothing of the job when a test or a build
// script prints it: they have no network, no engine and a read-only cargo-home.
func (a *attempt) cratesOwn(s *sighting, testing bool) bool {
	replayed := a.Seen&markReplay != 0 && s.Voice != logline.Stdout // which is the compiler's
	switch s.rule.cause {
	case CauseBuildError, CauseNetwork:
		return testing
	case CauseCacheDamaged:
		return testing || replayed && !s.rule.compiler
	case CauseDocker: // the client's own errors come on stderr
		return replayed || testing && (s.Voice == logline.Stdout || s.Voice != logline.Stderr && !s.isError)
	case CauseTimeout:
		return testing && s.Voice != logline.Unknown
	default:
		return false
	}
}

// advance forgets whatever the job has shown that it got past.
func (a *attempt) advance(s *sighting, testing bool) {
	switch {
	case s.marks&markGitSource != 0:
		if url := gitURL(s.Text[s.gitAt:]); url != "" && (a.Git == "" || !bytes.Contains(s.Text, []byte("nable to update"))) {
			a.Git = url
		}
	case s.marks&markTestsFailed != 0:
		if s.marks&markFailed != 0 {
			a.Seen &^= markTesting
		}
	case a.Seen&(markTestsFailed|markReplay) != 0:
		// With --no-fail-fast, later binaries still pass, and a build script may run a cargo of its own.
	case s.marks&markTestsPassed != 0, s.marks&markBuilt != 0 && !testing:
		a.Clues, a.Error, a.Git, a.Succeeded = a.Clues[:0], nil, "", true
		a.Seen = a.Seen&(markSandbox|markRustwide) | s.marks&markTestsPassed
	case s.marks&markTesting != 0:
		a.Succeeded = false
	case s.marks&markProgress != 0 && !testing:
		a.Succeeded = false
		a.dropWarnings()
	}
}

func (a *attempt) dropWarnings() {
	a.Git = ""
	if len(a.Clues) > 0 {
		a.Clues = slices.DeleteFunc(a.Clues, func(c clue) bool { return c.Warning })
	}
}

func (a *attempt) note(s *sighting, now func() time.Time) {
	r := s.rule
	// rustwide's notice of truncation is a warning by level only.
	warning := s.warning && r.cause != CauseLogOverflow
	i := slices.IndexFunc(a.Clues, func(c clue) bool { return c.Cause == r.cause && c.Rank == r.rank && c.Warning == warning })
	late := r.cause == CauseDiskFull && a.Seen&markTestsPassed != 0 && a.Succeeded && a.Error == nil && s.Voice == logline.Stderr
	if i < 0 {
		i = len(a.Clues)
		a.Clues = append(a.Clues, clue{Cause: r.cause, Rank: r.rank, Warning: warning, Harmless: s.harmless, Late: late, At: now()})
	}
	c := &a.Clues[i]
	c.Killed, c.Late = c.Killed || r.killed, c.Late && late
	c.Blame = cmp.Or(c.Blame, r.blame)
	if r.cause == CauseOutOfMemory && c.Blame == "" && absurdAllocation.Match(s.Text) {
		c.Blame = BlameCrate
	}
	if r.cause == CauseOutOfMemory && c.Blame == "" && !r.killed && bytes.Contains(s.Text, []byte("response from daemon")) {
		c.Blame = BlameHost // the engine is in no sandbox
	}
	if r.cause == CauseDiskFull {
		area := s.area
		if area == "" && a.Seen&(markTesting|markTestsFailed) != 0 {
			area = AreaUnknown // a test writes where it likes
		}
		if c.Area == "" || c.Area == AreaUnknown && area != "" {
			c.Area = area
		}
		c.Path, c.Git = cmp.Or(c.Path, s.path), cmp.Or(c.Git, a.Git)
	}
	if r == ruleSpan && len(c.Evidence) == 0 && a.Error != nil {
		c.Evidence = append(c.Evidence, *a.Error)
	}
	if len(c.Evidence) < maxEvidence {
		text := logline.Excerpt(s.Text, s.at, maxExcerpt)
		if !slices.ContainsFunc(c.Evidence, func(e Evidence) bool { return e.Text == text }) {
			c.Evidence = append(c.Evidence, Evidence{s.Line, text})
		}
	}
}

// failed reports whether the attempt has shown that it cannot succeed, so that
// there is no need to wait for more of its log.
func (a *attempt) failed() bool {
	if a.Seen&(markFailed|markTestsFailed) != 0 {
		return true
	}
	return a.Seen&markTesting == 0 && slices.ContainsFunc(a.Clues, func(c clue) bool { return !c.Warning && !c.Late })
}

// verdict returns the best explanation of the attempt as it stands.
func (a *attempt) verdict() clue {
	// What a test wrote to stderr may be logged after its result.
	failed := a.failed() || a.Error != nil && (!a.Succeeded || a.Seen&markTestsPassed == 0)
	sandboxed := a.Seen&markSandbox != 0 || a.Seen&markRustwide != 0 && a.Seen&markBuildScript != 0
	convicted := slices.ContainsFunc(a.Clues, func(c clue) bool { return !c.Warning && (c.Rank == rankCrate || c.Rank == rankTest) })
	var best *clue
	harmless := false
	for i := range a.Clues {
		c := &a.Clues[i]
		switch {
		case c.Harmless && (!failed || c.Cause != CauseDiskFull):
			harmless = true
		case c.Late && !failed:
		case c.Warning && (convicted || a.Succeeded && !failed || c.Rank == rankSymptom):
		case c.Cause == CauseNetwork && c.Rank == rankNetwork && sandboxed:
		case best == nil || c.Rank > best.Rank || c.Rank == best.Rank && best.Warning:
			best = c
		}
	}
	switch {
	case best != nil:
		return a.complete(*best, sandboxed)
	case failed && a.Error != nil && sandboxed && len(a.Clues) > 0:
		return clue{Cause: CauseBuildError, Rank: rankSymptom, Blame: BlameCrate, Evidence: []Evidence{*a.Error}}
	case failed && a.Error != nil:
		return clue{Cause: CauseUnknown, Blame: BlameUnknown, Evidence: []Evidence{*a.Error}}
	case !failed && (a.Succeeded || harmless):
		return clue{Cause: CauseNone, Blame: BlameNone}
	}
	return clue{Cause: CauseUnknown, Blame: BlameUnknown}
}

// complete fills in what the clue's own lines left open.
func (a *attempt) complete(c clue, sandboxed bool) clue {
	c.Evidence = slices.Clone(c.Evidence)
	if c.Blame == "" {
		if _, c.Blame = c.Cause.usual(); c.Cause == CauseOutOfMemory && sandboxed {
			c.Blame = BlameSandboxLimit
		}
	}
	if c.Cause != CauseDiskFull {
		return c
	}
	for _, other := range a.Clues {
		if other.Cause == CauseDiskFull {
			c.Area, c.Path, c.Git = cmp.Or(c.Area, other.Area), cmp.Or(c.Path, other.Path), cmp.Or(c.Git, other.Git)
		}
	}
	rustwide := a.Seen&markRustwide != 0
	switch {
	case c.Area == areaScratch && rustwide:
		c.Area = AreaDocker
	case c.Area == "" && slices.ContainsFunc(a.Clues, func(c clue) bool { return c.Cause == CauseDocker && !c.Warning }):
		c.Area = AreaDocker
	case c.Area == "" && rustwide:
		c.Area = AreaWorkspace // where git, cargo and rustc write
	case c.Area == "" || c.Area == areaScratch:
		c.Area = AreaUnknown
	}
	return c
}

func gitURL(text []byte) string {
	at := bytes.Index(text, []byte("://"))
	if at < 0 {
		return ""
	}
	url := text[at+len("://"):]
	if end := bytes.IndexAny(url, " `'?#"); end >= 0 {
		url = url[:end]
	}
	// What stands before an @ may be a password.
	url = url[bytes.LastIndexByte(url, '@')+1:]
	return logline.Excerpt(bytes.TrimSuffix(bytes.TrimRight(url, "/"), []byte(".git")), 0, maxField)
}
