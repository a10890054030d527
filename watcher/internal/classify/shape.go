package classify

import (
	"bytes"
	"strings"

	"github.com/crater-sidecar/crater-sidecar/watcher/internal/logline"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/phrase"
)

// This file reads what the start of a line shows. A result named onlyQuotes reports that
// the line only quotes or names things, so that no phrase in it is a failure.

func (line *Line) shape() (onlyQuotes bool) {
	text := line.Text
	line.Warning, line.IsError = line.Level == logline.Warn, line.Level == logline.Error
	switch text[0] {
	case 'C', 'D':
		return line.shapeOfProgress()
	case 'e', 'E', 'f', 'F':
		line.shapeOfEnding()
	case 'w', 'W', 'c':
		if text, onlyQuotes = line.shapeOfWarning(); onlyQuotes || len(text) == 0 {
			return onlyQuotes
		}
	case 'r':
		if logline.HasPrefix(text, "running ") && (bytes.HasSuffix(text, []byte(" tests")) || bytes.HasSuffix(text, []byte(" test"))) {
			line.Signals |= SignalTesting
		}
		return logline.HasPrefix(text, "running `") && line.Voice == logline.Harness || logline.HasPrefix(text, "right: ")
	case 't':
		return line.shapeOfTest()
	case 'p':
		line.shapeOfExit()
	case 'h', 'l', '=', '/', '-', '#':
		if onlyQuotes, isNote := line.shapeOfNote(); isNote {
			return onlyQuotes
		}
	}
	if strings.IndexByte("Kmg/.bs", text[0]) >= 0 && bytes.Contains(text, []byte("Killed")) && killedLine.Match(text) {
		line.rule = ruleKilled
	}
	return logline.IsQuotedSource(text)
}

func (line *Line) shapeOfProgress() (onlyQuotes bool) {
	text := line.Text
	building := logline.HasPrefix(text, "Compiling ") || logline.HasPrefix(text, "Checking ") || logline.HasPrefix(text, "Documenting ")
	if !building && !logline.HasPrefix(text, "Downloaded ") || !namesVersion(text) {
		return false
	}
	if building {
		line.Signals |= SignalProgress
	}
	return len(text) < nearby
}

func (line *Line) shapeOfEnding() {
	switch text := line.Text; {
	case logline.HasPrefix(text, "error[E"):
		line.IsError, line.rule = true, ruleDiagnostic
	case logline.HasPrefix(text, "Finished ") && bytes.Contains(text, []byte(" in ")) &&
		(bytes.Contains(text, []byte("target(s)")) || bytes.Contains(text, []byte("] "))):
		line.Signals |= SignalBuilt
	case phrase.HasPrefixFold(text, "error:"), phrase.HasPrefixFold(text, "fatal:"), logline.HasPrefix(text, "Error response"):
		line.IsError, line.fromCrate = true, scriptsPrefix(text) > 0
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
func (line *Line) shapeOfWarning() (text []byte, onlyQuotes bool) {
	if said, ok := bytes.CutPrefix(line.Text, []byte("cargo:warning=")); ok {
		line.fromCrate = true
		return bytes.TrimLeft(said, " "), false
	}
	if !phrase.HasPrefixFold(line.Text, "warning") {
		return line.Text, false
	}
	line.Warning = true
	if logline.HasPrefix(line.Text, "warning: use of deprecated ") {
		return nil, true
	}
	n := scriptsPrefix(line.Text)
	line.fromCrate = n > 0
	return line.Text[n:], false
}

func (line *Line) shapeOfTest() (onlyQuotes bool) {
	switch text := line.Text; {
	case !logline.HasPrefix(text, "test ") || logline.HasPrefix(text, "test result"):
	case bytes.HasSuffix(text, []byte(" ... FAILED")):
		line.rule, line.Signals = ruleTestFailed, SignalTestsFailed
		return true
	default:
		return bytes.HasSuffix(text, []byte(" ... ok")) || bytes.Contains(text, []byte(" ... ignored"))
	}
	return false
}

// shapeOfExit reads cargo's word of how the compiler or a build script ended.
func (line *Line) shapeOfExit() {
	switch text := line.Text; {
	case !logline.HasPrefix(text, "process didn't"):
	case phrase.ContainsAnyFold(text[max(0, len(text)-80):], crashWords) && rustcDied.Match(text[:min(len(text), nearby)]):
		line.rule, line.at = ruleRustcDied, len(text)
	case scriptDied.Match(text[:min(len(text), 2*nearby)]):
		line.rule, line.Signals = ruleScriptDied, SignalFailed|SignalBuildScript|SignalReplay
	}
}

// noteStarts begin the lines of a diagnostic or a script that only explain.
var noteStarts = []string{"help: ", "hint: ", "= help: ", "left: ", "//", "--> ", "# "}

func (line *Line) shapeOfNote() (onlyQuotes, isNote bool) {
	if logline.HasPrefix(line.Text, "= help: message: ") { // of a procedural macro's panic
		line.fromCrate = true
		return false, true
	}
	if line.Text[0] == '#' && line.isHeading() {
		return false, true
	}
	for _, start := range noteStarts {
		if logline.HasPrefix(line.Text, start) {
			return len(line.Text) < 2*nearby, true
		}
	}
	return false, false
}
