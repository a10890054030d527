package classify

import (
	"bytes"
	"strings"

	"github.com/crater-sidecar/crater-sidecar/watcher/internal/logline"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/phrase"
)

// This file reads what the start of a line shows. Each function that returns quotes reports
// whether the line only quotes or names things, so that no phrase in it is a failure.

func (s *Line) shape() (quotes bool) {
	text := s.Text
	s.Warning, s.IsError = s.Level == logline.Warn, s.Level == logline.Error
	switch text[0] {
	case 'C', 'D':
		return s.shapeOfProgress()
	case 'e', 'E', 'f', 'F':
		s.shapeOfEnding()
	case 'w', 'W', 'c':
		if text, quotes = s.shapeOfWarning(); quotes || len(text) == 0 {
			return quotes
		}
	case 'r':
		if logline.HasPrefix(text, "running ") && (bytes.HasSuffix(text, []byte(" tests")) || bytes.HasSuffix(text, []byte(" test"))) {
			s.Signals |= SignalTesting
		}
		return logline.HasPrefix(text, "running `") && s.Voice == logline.Harness || logline.HasPrefix(text, "right: ")
	case 't':
		return s.shapeOfTest()
	case 'p':
		s.shapeOfExit()
	case 'h', 'l', '=', '/', '-', '#':
		if quotes, isNote := s.shapeOfNote(); isNote {
			return quotes
		}
	}
	if strings.IndexByte("Kmg/.bs", text[0]) >= 0 && bytes.Contains(text, []byte("Killed")) && killedLine.Match(text) {
		s.rule = ruleKilled
	}
	return logline.IsQuotedSource(text)
}

func (s *Line) shapeOfProgress() (quotes bool) {
	text := s.Text
	building := logline.HasPrefix(text, "Compiling ") || logline.HasPrefix(text, "Checking ") || logline.HasPrefix(text, "Documenting ")
	if !building && !logline.HasPrefix(text, "Downloaded ") || !namesVersion(text) {
		return false
	}
	if building {
		s.Signals |= SignalProgress
	}
	return len(text) < nearby
}

func (s *Line) shapeOfEnding() {
	switch text := s.Text; {
	case logline.HasPrefix(text, "error[E"):
		s.IsError, s.rule = true, ruleDiagnostic
	case logline.HasPrefix(text, "Finished ") && bytes.Contains(text, []byte(" in ")) &&
		(bytes.Contains(text, []byte("target(s)")) || bytes.Contains(text, []byte("] "))):
		s.Signals |= SignalBuilt
	case phrase.HasPrefix(text, "error:"), phrase.HasPrefix(text, "fatal:"), logline.HasPrefix(text, "Error response"):
		s.IsError, s.own = true, scriptsPrefix(text) > 0
	}
}

// scriptsPrefix is the length of cargo's words before those of a build script, or 0.
func scriptsPrefix(text []byte) int {
	if head := text[:min(len(text), nearby)]; bytes.IndexByte(head, '@') > 0 {
		return len(scriptWarning.Find(head))
	}
	return 0
}

// shapeOfWarning returns what a build script said, without cargo's words before it.
func (s *Line) shapeOfWarning() (text []byte, quotes bool) {
	if said, ok := bytes.CutPrefix(s.Text, []byte("cargo:warning=")); ok {
		s.own = true
		return bytes.TrimLeft(said, " "), false
	}
	if !phrase.HasPrefix(s.Text, "warning") {
		return s.Text, false
	}
	s.Warning = true
	if logline.HasPrefix(s.Text, "warning: use of deprecated ") {
		return nil, true
	}
	n := scriptsPrefix(s.Text)
	s.own = n > 0
	return s.Text[n:], false
}

func (s *Line) shapeOfTest() (quotes bool) {
	switch text := s.Text; {
	case !logline.HasPrefix(text, "test ") || logline.HasPrefix(text, "test result"):
	case bytes.HasSuffix(text, []byte(" ... FAILED")):
		s.rule, s.Signals = ruleTestFailed, SignalTestsFailed
		return true
	default:
		return bytes.HasSuffix(text, []byte(" ... ok")) || bytes.Contains(text, []byte(" ... ignored"))
	}
	return false
}

// shapeOfExit reads cargo's word of how the compiler or a build script ended.
func (s *Line) shapeOfExit() {
	switch text := s.Text; {
	case !logline.HasPrefix(text, "process didn't"):
	case phrase.ContainsAny(text[max(0, len(text)-80):], crashWords) && rustcDied.Match(text[:min(len(text), nearby)]):
		s.rule, s.at = ruleRustcDied, len(text)
	case scriptDied.Match(text[:min(len(text), 2*nearby)]):
		s.rule, s.Signals = ruleScriptDied, SignalFailed|SignalBuildScript|SignalReplay
	}
}

// noteStarts begin the lines of a diagnostic or a script that only explain.
var noteStarts = []string{"help: ", "hint: ", "= help: ", "left: ", "//", "--> ", "# "}

func (s *Line) shapeOfNote() (quotes, isNote bool) {
	if logline.HasPrefix(s.Text, "= help: message: ") { // of a procedural macro's panic
		s.own = true
		return false, true
	}
	if s.Text[0] == '#' && s.isHeading() {
		return false, true
	}
	for _, start := range noteStarts {
		if logline.HasPrefix(s.Text, start) {
			return len(s.Text) < 2*nearby, true
		}
	}
	return false, false
}
