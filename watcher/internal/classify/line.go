package classify

import (
	"bytes"
	"regexp"
	"slices"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/logline"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/phrase"
)

const (
	// nearby is how many bytes around a phrase can change its meaning.
	nearby = 240
	// shortLine is a line that has room for little but a phrase.
	shortLine = 24
	// maxMatches bounds the work on one line.
	maxMatches = 4096
	// chainLines is how far an error's path may be from its errno, and
	// noteLines how far a signal's effect reaches.
	chainLines = 24
	noteLines  = 7
	// panicLines is how far a panic's message may be from its place.
	panicLines = 3
)

// Rules that go by a line's shape, not by a phrase.
var (
	ruleDiagnostic = &rule{cause: crater.CauseBuildError, rank: RankCrate}
	ruleSpan       = &rule{cause: crater.CauseBuildError, rank: RankCrate} // an error that points into the source
	ruleKilled     = &rule{cause: crater.CauseOutOfMemory, rank: RankMemory, killed: true}
	ruleRustcDied  = &rule{cause: crater.CauseCompilerCrash, rank: RankCrash}
	ruleZeroed     = &rule{cause: crater.CauseCacheDamaged, rank: RankCache, compiler: true} // a file of NULs in cargo-home
	ruleBadIndex   = &rule{cause: crater.CauseCacheDamaged, rank: RankCache}                 // an object that a registry's index lacks
	ruleNotCached  = &rule{cause: crater.CauseCacheDamaged, rank: RankGuess}                 // a download in a sandbox, of what the host had fetched
	ruleErrnoName  = &rule{cause: crater.CauseDiskFull, rank: RankDisk}
	ruleScriptDied = &rule{cause: crater.CauseBuildError, rank: RankSymptom}
	rulePanic      = &rule{cause: crater.CauseTestFailure, rank: RankSymptom}
	ruleTestFailed = &rule{cause: crater.CauseTestFailure, rank: RankTest}
)

var (
	// What a shell or make says of a child that died of SIGKILL.
	killedLine = regexp.MustCompile(`^(?:Killed$|\S+: line \d+: +\d+ Killed|g?make(?:\[\d+\])?: \*\*\* .* Killed$)`)
	rustcDied  = regexp.MustCompile("^process didn't exit successfully: `\\S*(?:rustc|rustdoc|clippy-driver)(?:\\.exe)? ")
	scriptDied = regexp.MustCompile("^process didn't exit successfully: `\\S*/build[-_]script[-_]\\S+` \\(exit ")
	// An errno's name, where it is no part of a path in the code.
	fullDiskErrno = regexp.MustCompile("(?:^|[^\\w`:])(?:ENOSPC|EDQUOT|StorageFull|NoSpace|NOSPC)(?:$|[^\\w`])|Errno::ENOSPC")
	// How cargo passes on a build script's own warning or error, such as a line of its C compiler.
	scriptWarning = regexp.MustCompile(`^(?:warning|error): [\w-]+@\S+: +`)
	// The headings of a build's page on docs.rs, which a copy joins to the text below them.
	pageHeadings = []string{"# error kind", "# pre-build errors", "# build log", "# build error", "# rustc version", "# docs.rs version"}
	crashWords   = []string{"sigsegv", "sigill", "sigabrt", "sigbus", "signal: 11", "status_access_violation", "status_stack_overflow"}
)

// Line is a record, and what it shows.
type Line struct {
	*logline.Record
	Signals Signal
	rule    *rule // of the highest-ranking cause, or nil
	at      int   // where its phrase starts
	IsError bool
	Warning bool
	// Harmless reports a warning that is known to stop nothing.
	Harmless bool
	// own reports words of the crate's own code, and onHostOnly a cause that holds only
	// outside a sandbox.
	own, onHostOnly bool
	// ofTool reports a cause in the form in which cargo, the compiler or git gives one.
	ofTool bool
	// For a full disk: the disk, and the path that showed it.
	area crater.Area
	Path string
	// The offsets of a worker's name and a git dependency's phrase.
	workerAt, gitAt int
}

// LineClassifier reads records in order, and remembers the little that a line needs
// from the lines just before it.
type LineClassifier struct {
	// Each counts down the lines for which it still holds.
	Chain    int `json:"chain,omitempty"`
	NotDisk  int `json:"not_disk,omitempty"`
	Harmless int `json:"harmless,omitempty"`
	// OwnPanic follows a panic of the crate's code or the end of its build script, and CachedSpan an error that points into cargo-home.
	OwnPanic   int `json:"own_panic,omitempty"`
	CachedSpan int `json:"cached_span,omitempty"`
	// ChainPath is the last path in the current chain of errors.
	ChainPath string `json:"chain_path,omitempty"`

	matches []phrase.Match
}

// Classify sets s to what rec shows.
func (l *LineClassifier) Classify(rules *Rules, rec *logline.Record, s *Line) {
	*s = Line{Record: rec}
	l.Chain, l.NotDisk, l.Harmless = max(l.Chain-1, 0), max(l.NotDisk-1, 0), max(l.Harmless-1, 0)
	l.OwnPanic, l.CachedSpan = max(l.OwnPanic-1, 0), max(l.CachedSpan-1, 0)
	text := rec.Text
	if len(text) == 0 {
		return
	}
	quotes := s.shape()
	if l.Chain == chainLines-1 && logline.HasPrefix(text, "--> ") {
		if s.rule = ruleSpan; rustwide.InToolHome(string(text)) {
			l.CachedSpan = noteLines
		}
	}
	if l.CachedSpan > 0 && bytes.Contains(text, []byte(zeroed)) {
		s.rule = ruleZeroed
	}
	if quotes && rec.Voice != logline.Harness && (s.Signals == 0 || text[len(text)-1] != ')') {
		return // it has no path either, as "Compiling a v1 (/opt/rustwide/workdir)" has
	}
	l.matchPhrases(rules, s, quotes)
	if s.Signals&SignalPanic != 0 {
		l.noteSpeaker(s)
	}
	if logline.HasPrefix(text, "error: ") { // cargo's or the compiler's, and in a stream another job's
		l.OwnPanic = 0
	}
	s.own = s.own || l.OwnPanic > 0 && s.Voice != logline.Harness
	if s.rule == ruleScriptDied {
		l.OwnPanic = chainLines
	}
	if s.rule == nil && !quotes && l.NotDisk == 0 && (s.own || logline.HasPrefix(text, "Error: ")) { // too short for a phrase
		if at := fullDiskErrno.FindIndex(text); at != nil && ruleErrnoName.fits(text, at[0]) && !bytes.Contains(text, []byte("assert")) {
			s.rule, s.at = ruleErrnoName, at[0]
		}
	}
	if s.rule != nil && s.rule.anyones {
		s.ofTool = isRefusal(string(text)) || l.Chain > 0 && !s.own && rustwide.HasWorkspaceFolder(l.ChainPath)
	}
	if l.Chain+l.Harmless > 0 || !s.Plain() || logline.HasPrefix(text, "Caused by") {
		l.applyContext(rules, s)
	}
}

// matchPhrases adds the signals of the line's phrases, and the highest-ranking of their causes.
func (l *LineClassifier) matchPhrases(rules *Rules, s *Line, quotes bool) {
	l.matches = rules.phrases.Find(l.matches[:0], s.Text, maxMatches)
	for _, m := range l.matches {
		r := rules.byPhrase[m.Phrase]
		if r == s.rule && s.Signals&r.signals == r.signals || quotes && (r.cause != "" || r.signals&SignalRustwide == 0) || !r.fits(s.Text, m.At) {
			continue
		}
		s.Signals |= r.signals
		switch {
		case r.signals&SignalWorker != 0:
			s.workerAt = m.At
		case r.signals&SignalGitSource != 0:
			s.gitAt = m.At
		case r.cause == "" || r.cause == crater.CauseDiskFull && l.NotDisk > 0 && !rules.namesAgentsDisk(s.Record, m.At):
		case s.rule == nil || r.rank > s.rule.rank || r.rank == s.rule.rank && r.operator:
			if fits, onHostOnly := l.placed(rules, r, s, m.At); fits {
				s.rule, s.at, s.onHostOnly = r, m.At, onHostOnly
			}
		}
	}
}

// applyContext applies the earlier lines to s, and s to the lines after it.
func (l *LineClassifier) applyContext(rules *Rules, s *Line) {
	switch {
	case s.Signals&SignalHarmless != 0:
		l.Harmless, s.IsError = noteLines, false
	case s.IsError && !logline.HasPrefix(s.Text, "Error code"):
		l.Harmless = 0
	}
	if l.Harmless > 0 && (s.rule == nil || !s.rule.killed) { // in a stream, that is another job's
		s.Warning, s.Harmless = true, true
	}
	if s.Signals&SignalNotDisk != 0 {
		l.NotDisk = noteLines
	}
	if s.IsError || l.Chain == 0 {
		l.ChainPath = ""
	}
	if s.IsError || logline.HasPrefix(s.Text, "Caused by") {
		l.Chain = chainLines
	}
	if l.Chain == 0 || s.Voice == logline.Harness && s.Level == logline.Info || s.rule == ruleDiagnostic {
		l.Chain, l.ChainPath = 0, ""
	}
	if s.rule != nil && s.rule.cause == crater.CauseDiskFull {
		s.area, s.Path = rules.locate(s, l.ChainPath)
	} else if l.Chain > 0 {
		if path := nearestPath(logline.HideSecrets(s.Text, len(s.Text))); path != nil {
			l.ChainPath = Field(path)
		}
	}
}

// fits reports whether the words around a phrase leave it its meaning.
func (r *rule) fits(text []byte, at int) bool {
	if r.cause == "" {
		return true
	}
	near := text[max(0, at-nearby):min(len(text), at+nearby)]
	switch {
	case r.with != nil && !phrase.ContainsAny(near, r.with), phrase.ContainsAny(near, r.without):
		return false
	case r.operator || r.rank <= RankTest:
		return true
	case r.everyday && (len(text) > shortLine && !phrase.ContainsAny(near, errorWords) || phrase.ContainsAny(near, guessWords)):
		return false
	case r.cause == crater.CauseDiskFull && aboutOtherLimit(near):
		return false
	}
	return !phrase.ContainsAny(text[max(0, at-60):at], quotingWords)
}

// aboutOtherLimit reports whether ENOSPC in text is not about a disk.
func aboutOtherLimit(text []byte) bool {
	if !phrase.ContainsAny(text, notDiskWords) {
		return phrase.ContainsAny(text, notDiskPaths)
	}
	words := slices.DeleteFunc(bytes.Fields(text), func(word []byte) bool { return bytes.ContainsAny(word, "/`'") })
	return phrase.ContainsAny(bytes.Join(words, []byte(" ")), notDiskWords) || phrase.ContainsAny(text, notDiskPaths)
}

// isHeading tells a heading of a build's page on docs.rs, with the text that a copy has joined to
// it, from a comment in a script.
func (s *Line) isHeading() bool {
	reports := s.Style == logline.Bare && (phrase.ContainsAny(s.Text, errorWords) || phrase.HasPrefix(s.Text, "# no space")) && !phrase.ContainsAny(s.Text, guessWords)
	return reports || slices.ContainsFunc(pageHeadings, func(heading string) bool { return phrase.HasPrefix(s.Text, heading) })
}

// namesVersion reports whether a status line's third word is like "v1.2.3".
func namesVersion(text []byte) bool {
	for i, spaces := 0, 0; i < len(text)-2; i++ {
		if text[i] == ' ' {
			spaces++
			if spaces == 2 {
				return text[i+1] == 'v' && text[i+2]-'0' < 10
			}
		}
	}
	return false
}

// Plain reports whether the line shows nothing of how its job is doing.
func (s *Line) Plain() bool { return s.Signals == 0 && s.rule == nil && !s.IsError }

// Cause returns the highest-ranking cause that the line shows, or "" and 0.
func (s *Line) Cause() (crater.Cause, Rank) {
	if s.rule == nil {
		return "", 0
	}
	return s.rule.cause, s.rule.rank
}

// HasCause reports whether the line shows a cause.
func (s *Line) HasCause() bool { return s.rule != nil }

// MayBeOwn reports a cause that says nothing of the host if a test or a build script printed it.
// With toolsForm set, it is worded as cargo, the compiler or git would.
func (s *Line) MayBeOwn() (may, toolsForm bool) {
	return s.rule != nil && s.rule.anyones && !s.rule.compiler, s.ofTool
}

// DropCause makes the line show no cause.
func (s *Line) DropCause() { s.rule = nil }

// Slot returns the worker's folder that a path in the line leads through, or "".
func (s *Line) Slot() rustwide.Slot {
	if s.Signals&SignalWorker == 0 {
		return ""
	}
	return rustwide.SlotAt(s.Text[s.workerAt:])
}
