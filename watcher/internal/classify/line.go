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
	// fromCrate reports that the crate's own code printed the line.
	fromCrate bool
	// onHostOnly reports that the cause counts only outside a sandbox.
	onHostOnly bool
	// wordedByTool reports that the cause is worded as cargo, the compiler or git would word it.
	wordedByTool bool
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
	// CratePanic follows a panic in the crate's code, or the failure of its build script.
	CratePanic int `json:"own_panic,omitempty"`
	// CachedSpan follows an error that points into cargo-home.
	CachedSpan int `json:"cached_span,omitempty"`
	// ChainPath is the last path in the current chain of errors.
	ChainPath string `json:"chain_path,omitempty"`

	matches []phrase.Match
}

// Classify sets line to what rec shows.
func (l *LineClassifier) Classify(rules *Rules, rec *logline.Record, line *Line) {
	*line = Line{Record: rec}
	l.Chain, l.NotDisk, l.Harmless = max(l.Chain-1, 0), max(l.NotDisk-1, 0), max(l.Harmless-1, 0)
	l.CratePanic, l.CachedSpan = max(l.CratePanic-1, 0), max(l.CachedSpan-1, 0)
	text := rec.Text
	if len(text) == 0 {
		return
	}
	onlyQuotes := line.shape()
	if l.Chain == chainLines-1 && logline.HasPrefix(text, "--> ") {
		if line.rule = ruleSpan; rustwide.InToolHome(string(text)) {
			l.CachedSpan = noteLines
		}
	}
	if l.CachedSpan > 0 && bytes.Contains(text, []byte(zeroed)) {
		line.rule = ruleZeroed
	}
	if onlyQuotes && rec.Voice != logline.Harness && (line.Signals == 0 || text[len(text)-1] != ')') {
		return // it has no path either, as "Compiling a v1 (/opt/rustwide/workdir)" has
	}
	l.matchPhrases(rules, line, onlyQuotes)
	l.markFromCrate(line)
	if line.rule == nil && !onlyQuotes && l.NotDisk == 0 && (line.fromCrate || logline.HasPrefix(text, "Error: ")) { // too short for a phrase
		if at := fullDiskErrno.FindIndex(text); at != nil && ruleErrnoName.fits(text, at[0]) && !bytes.Contains(text, []byte("assert")) {
			line.rule, line.at = ruleErrnoName, at[0]
		}
	}
	if line.rule != nil && line.rule.crateMayPrint {
		line.wordedByTool = isToolError(string(text)) || l.Chain > 0 && !line.fromCrate && rustwide.HasWorkspaceFolder(l.ChainPath)
	}
	if l.Chain+l.Harmless > 0 || !line.Plain() || logline.HasPrefix(text, "Caused by") {
		l.applyContext(rules, line)
	}
}

// markFromCrate marks the lines that follow a panic in the crate's code, or its build script's failure.
func (l *LineClassifier) markFromCrate(line *Line) {
	if line.Signals&SignalPanic != 0 && isCratePanic(line.Text) {
		l.CratePanic = panicLines
	}
	if logline.HasPrefix(line.Text, "error: ") { // cargo's or the compiler's, and in a stream another job's
		l.CratePanic = 0
	}
	line.fromCrate = line.fromCrate || l.CratePanic > 0 && line.Voice != logline.Harness
	if line.rule == ruleScriptDied {
		l.CratePanic = chainLines
	}
}

// matchPhrases adds the signals of the line's phrases, and the highest-ranking of their causes.
func (l *LineClassifier) matchPhrases(rules *Rules, line *Line, onlyQuotes bool) {
	l.matches = rules.phrases.Find(l.matches[:0], line.Text, maxMatches)
	for _, m := range l.matches {
		r := rules.byPhrase[m.Phrase]
		if r == line.rule && line.Signals&r.signals == r.signals || onlyQuotes && (r.cause != "" || r.signals&SignalRustwide == 0) || !r.fits(line.Text, m.At) {
			continue
		}
		line.Signals |= r.signals
		switch {
		case r.signals&SignalWorker != 0:
			line.workerAt = m.At
		case r.signals&SignalGitSource != 0:
			line.gitAt = m.At
		case r.cause == "" || r.cause == crater.CauseDiskFull && l.NotDisk > 0 && !rules.namesAgentsDisk(line.Record, m.At):
		case line.rule == nil || r.rank > line.rule.rank || r.rank == line.rule.rank && r.operator:
			if fits, onHostOnly := l.pathFits(rules, r, line, m.At); fits {
				line.rule, line.at, line.onHostOnly = r, m.At, onHostOnly
			}
		}
	}
}

// applyContext applies the earlier lines to this one, and this one to the lines after it.
func (l *LineClassifier) applyContext(rules *Rules, line *Line) {
	switch {
	case line.Signals&SignalHarmless != 0:
		l.Harmless, line.IsError = noteLines, false
	case line.IsError && !logline.HasPrefix(line.Text, "Error code"):
		l.Harmless = 0
	}
	if l.Harmless > 0 && (line.rule == nil || !line.rule.killed) { // in a stream, that is another job's
		line.Warning, line.Harmless = true, true
	}
	if line.Signals&SignalNotDisk != 0 {
		l.NotDisk = noteLines
	}
	if line.IsError || l.Chain == 0 {
		l.ChainPath = ""
	}
	if line.IsError || logline.HasPrefix(line.Text, "Caused by") {
		l.Chain = chainLines
	}
	if l.Chain == 0 || line.Voice == logline.Harness && line.Level == logline.Info || line.rule == ruleDiagnostic {
		l.Chain, l.ChainPath = 0, ""
	}
	if line.rule != nil && line.rule.cause == crater.CauseDiskFull {
		line.area, line.Path = rules.locate(line, l.ChainPath)
	} else if l.Chain > 0 {
		if path := nearestPath(logline.HideSecrets(line.Text, len(line.Text))); path != nil {
			l.ChainPath = Field(path)
		}
	}
}

// fits reports whether the phrase still means its cause, given the words around it.
func (r *rule) fits(text []byte, at int) bool {
	if r.cause == "" {
		return true
	}
	near := text[max(0, at-nearby):min(len(text), at+nearby)]
	switch {
	case r.with != nil && !phrase.ContainsAnyFold(near, r.with), phrase.ContainsAnyFold(near, r.without):
		return false
	case r.operator || r.rank <= RankTest:
		return true
	case r.alsoInProse && (len(text) > shortLine && !phrase.ContainsAnyFold(near, errorWords) || phrase.ContainsAnyFold(near, guessWords)):
		return false
	case r.cause == crater.CauseDiskFull && aboutOtherLimit(near):
		return false
	}
	return !phrase.ContainsAnyFold(text[max(0, at-60):at], quotingWords)
}

// aboutOtherLimit reports whether ENOSPC in text is not about a disk.
func aboutOtherLimit(text []byte) bool {
	if !phrase.ContainsAnyFold(text, notDiskWords) {
		return phrase.ContainsAnyFold(text, notDiskPaths)
	}
	words := slices.DeleteFunc(bytes.Fields(text), func(word []byte) bool { return bytes.ContainsAny(word, "/`'") })
	return phrase.ContainsAnyFold(bytes.Join(words, []byte(" ")), notDiskWords) || phrase.ContainsAnyFold(text, notDiskPaths)
}

// isHeading reports whether a line that starts with # is a heading copied from a build's page
// on docs.rs, and not a comment in a script. The copy may have joined an error to it.
func (line *Line) isHeading() bool {
	reports := line.Style == logline.Bare && (phrase.ContainsAnyFold(line.Text, errorWords) || phrase.HasPrefixFold(line.Text, "# no space")) && !phrase.ContainsAnyFold(line.Text, guessWords)
	return reports || slices.ContainsFunc(pageHeadings, func(heading string) bool { return phrase.HasPrefixFold(line.Text, heading) })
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
func (line *Line) Plain() bool { return line.Signals == 0 && line.rule == nil && !line.IsError }

// Cause returns the highest-ranking cause that the line shows, or "" and 0.
func (line *Line) Cause() (crater.Cause, Rank) {
	if line.rule == nil {
		return "", 0
	}
	return line.rule.cause, line.rule.rank
}

// HasCause reports whether the line shows a cause.
func (line *Line) HasCause() bool { return line.rule != nil }

// MayBeFromCrate reports whether the line's cause could be the words of a test or a build
// script, and is not worded as cargo, the compiler or git would word it.
func (line *Line) MayBeFromCrate() bool {
	return line.rule != nil && line.rule.crateMayPrint && !line.rule.compiler && !line.wordedByTool
}

// DropCause makes the line show no cause.
func (line *Line) DropCause() { line.rule = nil }

// Slot returns the worker's folder that a path in the line leads through, or "".
func (line *Line) Slot() rustwide.Slot {
	if line.Signals&SignalWorker == 0 {
		return ""
	}
	return rustwide.SlotAt(line.Text[line.workerAt:])
}

func isCratePanic(text []byte) bool {
	_, place, _ := bytes.Cut(text, []byte(" panicked at "))
	return len(place) > 0 && !phrase.ContainsAnyFold(text, toolPanics)
}

// toolPanics show that it was cargo or the compiler that panicked, or may have been.
var toolPanics = []string{"thread 'rustc'", "thread 'rustdoc'", "compiler/", "/rustc/", "library/std/", "src/cargo/", "src/tools/cargo", "/rust/deps/"}

// zeroed is how cargo and rustc quote a file of NULs.
const zeroed = "␀␀␀␀"
