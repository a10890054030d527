package watcher

import (
	"bytes"
	"regexp"
	"slices"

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
	// noteLines how far a landmark's effect reaches.
	chainLines = 24
	noteLines  = 7
)

// Rules that go by a line's shape, not by a phrase.
var (
	ruleDiagnostic = &rule{cause: CauseBuildError, rank: rankCrate}
	ruleSpan       = &rule{cause: CauseBuildError, rank: rankCrate} // an error that points into the source
	ruleKilled     = &rule{cause: CauseOutOfMemory, rank: rankMemory, killed: true}
	ruleRustcDied  = &rule{cause: CauseCompilerCrash, rank: rankCrash}
	ruleTestFailed = &rule{cause: CauseTestFailure, rank: rankTest}
)

var (
	// What a shell or make says of a child that died of SIGKILL.
	killedLine = regexp.MustCompile(`^(?:Killed$|\S+: line \d+: +\d+ Killed|g?make(?:\[\d+\])?: \*\*\* .* Killed$)`)
	rustcDied  = regexp.MustCompile("^process didn't exit successfully: `\\S*(?:rustc|rustdoc|clippy-driver)(?:\\.exe)? ")
	// How cargo passes on a line of a build script's C compiler.
	scriptWarning = regexp.MustCompile(`^warning: [\w-]+@\S+: +`)
	crashWords    = []string{"sigsegv", "sigill", "sigabrt", "sigbus", "signal: 11", "status_access_violation", "status_stack_overflow"}
)

// sighting is what one record shows.
type sighting struct {
	*logline.Record
	marks   mark
	rule    *rule // of the highest-ranking cause, or nil
	at      int   // where its phrase starts
	isError bool
	warning bool
	// harmless reports a warning that is known to stop nothing.
	harmless bool
	// For a full disk: the disk, and the path that showed it.
	area Area
	path string
	// The offsets of a worker's name and a git dependency's landmark.
	workerAt, gitAt int
}

// lookout reads records in order, and remembers the little that a line needs
// from the lines just before it.
type lookout struct {
	// Each counts down the lines for which it still holds.
	Chain    int `json:"chain,omitempty"`
	NotDisk  int `json:"not_disk,omitempty"`
	Harmless int `json:"harmless,omitempty"`
	// ChainPath is the last path in the current chain of errors.
	ChainPath string `json:"chain_path,omitempty"`

	matches []phrase.Match
}

func (l *lookout) see(book *rulebook, rec *logline.Record, s *sighting) {
	*s = sighting{Record: rec}
	l.Chain, l.NotDisk, l.Harmless = max(l.Chain-1, 0), max(l.NotDisk-1, 0), max(l.Harmless-1, 0)
	text := rec.Text
	if len(text) == 0 {
		return
	}
	quotes := s.shape()
	if l.Chain == chainLines-1 && has(text, "--> ") {
		s.rule = ruleSpan
	}
	if quotes && rec.Voice != logline.Harness && (s.marks == 0 || text[len(text)-1] != ')') {
		return // it has no path either, as "Compiling a v1 (/opt/rustwide/workdir)" has
	}
	l.matches = book.phrases.Find(l.matches[:0], text, maxMatches)
	for _, m := range l.matches {
		r := book.rules[m.Phrase]
		if r == s.rule && s.marks&r.marks == r.marks || quotes && (r.cause != "" || r.marks&markRustwide == 0) || !r.fits(text, m.At) {
			continue
		}
		s.marks |= r.marks
		switch {
		case r.marks&markWorker != 0:
			s.workerAt = m.At
		case r.marks&markGitSource != 0:
			s.gitAt = m.At
		case r.cause == "" || r.cause == CauseDiskFull && l.NotDisk > 0 && !book.namesAgentsDisk(rec, m.At):
		case s.rule == nil || r.rank > s.rule.rank || r.rank == s.rule.rank && r.operator:
			s.rule, s.at = r, m.At
		}
	}
	if l.Chain+l.Harmless > 0 || !s.plain() || has(text, "Caused by") {
		l.follow(book, s)
	}
}

// follow applies the earlier lines to s, and s to the lines after it.
func (l *lookout) follow(book *rulebook, s *sighting) {
	switch {
	case s.marks&markHarmless != 0:
		l.Harmless, s.isError = noteLines, false
	case s.isError && !has(s.Text, "Error code"):
		l.Harmless = 0
	}
	if l.Harmless > 0 && (s.rule == nil || !s.rule.killed) { // in a stream, that is another job's
		s.warning, s.harmless = true, true
	}
	if s.marks&markNotDisk != 0 {
		l.NotDisk = noteLines
	}
	if s.isError || l.Chain == 0 {
		l.ChainPath = ""
	}
	if s.isError || has(s.Text, "Caused by") {
		l.Chain = chainLines
	}
	if l.Chain == 0 || s.Voice == logline.Harness && s.Level == logline.Info || s.rule == ruleDiagnostic {
		l.Chain, l.ChainPath = 0, ""
	}
	if s.rule != nil && s.rule.cause == CauseDiskFull {
		s.area, s.path = book.locate(s, l.ChainPath)
	} else if l.Chain > 0 {
		if path := nearestPath(s.Text, len(s.Text)); path != nil {
			l.ChainPath = logline.Excerpt(path, 0, maxField)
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
	case r.operator || r.rank <= rankTest:
		return true
	case r.everyday && (len(text) > shortLine && !phrase.ContainsAny(near, errorWords) || phrase.ContainsAny(near, guessWords)):
		return false
	case r.cause == CauseDiskFull && aboutOtherLimit(near):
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

// shape notes what the start of the line shows. It reports whether the line
// only quotes or names things, so that no phrase in it is a failure.
func (s *sighting) shape() (quotes bool) {
	text := s.Text
	s.warning = s.Level == logline.Warn
	s.isError = s.Level == logline.Error
	switch text[0] {
	case 'C', 'D':
		if has(text, "Compiling ") || has(text, "Checking ") || has(text, "Documenting ") {
			if namesVersion(text) {
				s.marks |= markProgress
			}
			return s.marks != 0 && len(text) < nearby
		}
		if has(text, "Downloaded ") {
			return namesVersion(text) && len(text) < nearby
		}
	case 'e', 'E', 'f', 'F':
		switch {
		case has(text, "error[E"):
			s.isError, s.rule = true, ruleDiagnostic
		case has(text, "Finished ") && bytes.Contains(text, []byte(" in ")) &&
			(bytes.Contains(text, []byte("target(s)")) || bytes.Contains(text, []byte("] "))):
			s.marks |= markBuilt
		case phrase.HasPrefix(text, "error:"), phrase.HasPrefix(text, "fatal:"), has(text, "Error response"):
			s.isError = true
		}
	case 'w', 'W':
		s.warning = s.warning || phrase.HasPrefix(text, "warning")
		if has(text, "warning: use of deprecated ") {
			return true
		}
		if head := text[:min(len(text), nearby)]; bytes.IndexByte(head, '@') > 0 {
			text = text[len(scriptWarning.Find(head)):]
		}
	case 'c':
		if has(text, "cargo:warning=") {
			text = bytes.TrimLeft(text[len("cargo:warning="):], " ")
		}
	case 'r':
		if has(text, "running ") && (bytes.HasSuffix(text, []byte(" tests")) || bytes.HasSuffix(text, []byte(" test"))) {
			s.marks |= markTesting
		}
		return has(text, "running `") && s.Voice == logline.Harness || has(text, "right: ")
	case 't':
		if has(text, "test ") && !has(text, "test result") {
			if bytes.HasSuffix(text, []byte(" ... FAILED")) {
				s.rule, s.marks = ruleTestFailed, markTestsFailed
				return true
			}
			return bytes.HasSuffix(text, []byte(" ... ok")) || bytes.Contains(text, []byte(" ... ignored"))
		}
	case 'p':
		if has(text, "process didn't") && phrase.ContainsAny(text[max(0, len(text)-80):], crashWords) &&
			rustcDied.Match(text[:min(len(text), nearby)]) {
			s.rule, s.at = ruleRustcDied, len(text)
		}
	case 'h', 'l', '=', '/', '-', '#':
		if has(text, "= help: message: ") { // of a procedural macro's panic
			return false
		}
		if has(text, "help: ") || has(text, "hint: ") || has(text, "= help: ") || has(text, "left: ") || has(text, "//") || has(text, "--> ") ||
			has(text, "# ") {
			return len(text) < 2*nearby
		}
	}
	if len(text) == 0 {
		return false
	}
	if c := text[0]; c == 'K' || c == 'm' || c == 'g' || c == '/' || c == '.' || c == 'b' || c == 's' {
		if bytes.Contains(text, []byte("Killed")) && killedLine.Match(text) {
			s.rule = ruleKilled
		}
	}
	return logline.IsQuotedSource(text)
}

// namesVersion reports whether a status line's third word is like "v1.2.3".
func namesVersion(text []byte) bool {
	for i, spaces := 0, 0; i < len(text)-2; i++ {
		if text[i] == ' ' {
			if spaces++; spaces == 2 {
				return text[i+1] == 'v' && text[i+2]-'0' < 10
			}
		}
	}
	return false
}

// plain reports whether the line shows nothing of how its job is doing.
func (s *sighting) plain() bool { return s.marks == 0 && s.rule == nil && !s.isError }

func has(text []byte, prefix string) bool {
	return len(text) >= len(prefix) && string(text[:len(prefix)]) == prefix
}
