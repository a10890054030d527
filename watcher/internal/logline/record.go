package logline

import (
	"bytes"
	"time"
)

// Style is the kind of prefix that a line has.
type Style uint8

// The styles.
const (
	// Bare lines have no prefix: raw tool output, or the rest of a message.
	Bare Style = iota
	// Job lines start like "[INFO] ", as in a report's logs.
	Job
	// Agent lines start like "[2026-08-20T10:00:00Z INFO  crater::x] ".
	Agent
)

// Voice says who wrote a record's text.
type Voice uint8

// The voices.
const (
	Unknown Voice = iota
	Harness       // crater or rustwide
	Stdout
	Stderr
)

// Level is a record's log level; Info also stands for none.
type Level uint8

// The levels.
const (
	Info Level = iota
	Warn
	Error
)

// Record is one line without its wrapping. Its slices are only valid during
// the call that delivers it.
type Record struct {
	Text   []byte // without white space at either end
	Stamp  []byte // an Agent line's time
	Target []byte // an Agent line's module
	Line   int
	Style  Style
	Voice  Voice
	Level  Level
	// Exact reports that the prefix stood where only the harness can write it.
	Exact bool
}

// Time returns the record's own time, or zero.
func (r *Record) Time() time.Time {
	if len(r.Stamp) == 0 {
		return time.Time{}
	}
	at, err := time.Parse(time.RFC3339Nano, string(r.Stamp))
	if _, offset := at.Zone(); err != nil || max(offset, -offset) >= 24*60*60 { // which JSON could not store
		return time.Time{}
	}
	return at
}

// parse fills r from text, and reports whether text starts with a prefix.
func (r *Record) parse(text []byte) bool {
	rest, ok := r.header(text)
	if !ok {
		return false
	}
	if r.Style == Bare { // another program's logger
		r.Text = trim(rest)
		return true
	}
	r.Voice = Harness
	r.voice(rest)
	return true
}

// voice takes the stream's name off the front of text.
func (r *Record) voice(text []byte) {
	switch {
	case HasPrefix(text, "[stderr]"):
		r.Voice, text = Stderr, text[len("[stderr]"):]
	case HasPrefix(text, "[stdout]"):
		r.Voice, text = Stdout, text[len("[stdout]"):]
	case HasPrefix(text, "kablam!"): // crater until 2018
		r.Voice, text = Stderr, text[len("kablam!"):]
	case HasPrefix(text, "blam!"):
		r.Voice, text = Stdout, text[len("blam!"):]
	}
	r.Text = trim(text)
}

func (r *Record) header(text []byte) (rest []byte, ok bool) {
	if len(text) < len("[INFO]") {
		return nil, false
	}
	switch c := text[0]; {
	case c == '[' && isDigit(text[1]):
		return r.agentHeader(text)
	case c == '[':
		level, n := levelAt(text[1:])
		if n == 0 || len(text) < n+2 || text[n+1] != ']' {
			return nil, false
		}
		r.Style, r.Level = Job, level
		return bytes.TrimPrefix(text[n+2:], []byte(" ")), true
	case c == 'I' || c == 'W' || c == 'E' || c == 'D':
		return r.plainHeader(text)
	}
	return nil, false
}

// agentHeader reads env_logger's "[TIME LEVEL TARGET] ".
func (r *Record) agentHeader(text []byte) ([]byte, bool) {
	const longest = 120
	end := bytes.IndexByte(text[:min(len(text), longest)], ']')
	if end < 0 {
		return nil, false
	}
	stamp, inner, _ := bytes.Cut(text[1:end], []byte(" "))
	level, n := levelAt(inner)
	if n == 0 {
		return nil, false
	}
	r.Level = level
	if target := trim(inner[n:]); isHarness(target) {
		r.Style, r.Stamp, r.Target = Agent, stamp, target
	}
	return bytes.TrimPrefix(text[end+1:], []byte(" ")), true
}

// plainHeader reads what follows the time in older loggers' and tracing's
// lines: "INFO kablam! ", "INFO rustwide::cmd: ", "INFO testing ".
func (r *Record) plainHeader(text []byte) ([]byte, bool) {
	level, n := levelAt(text)
	if n == 0 || len(text) <= n || text[n] != ' ' {
		return nil, false
	}
	rest := text[n+1:]
	if module, after, ok := bytes.Cut(rest, []byte(": ")); ok && isHarness(module) && bytes.IndexByte(module, ' ') < 0 {
		rest = after
	} else if !HasPrefix(rest, "kablam!") && !HasPrefix(rest, "blam!") && !HasPrefix(rest, "[std") && !HasPrefix(rest, "running `") &&
		!bytes.Contains(rest, []byte(" against ")) {
		if level == Error {
			return nil, false
		}
		r.Level = level
		return rest, true
	}
	r.Style, r.Level = Job, level
	return rest, true
}

func isHarness(target []byte) bool {
	return HasPrefix(target, "rustwide") || HasPrefix(target, "crater") || HasPrefix(target, "docs_rs")
}

// levelAt returns the level that text starts with and its length, or 0.
func levelAt(text []byte) (Level, int) {
	switch {
	case HasPrefix(text, "INFO"):
		return Info, 4
	case HasPrefix(text, "WARN"):
		return Warn, 4
	case HasPrefix(text, "ERROR"):
		return Error, 5
	case HasPrefix(text, "ERRO"):
		return Error, 4
	case HasPrefix(text, "DEBUG"), HasPrefix(text, "TRACE"):
		return Info, 5
	}
	return Info, 0
}

// HasPrefix reports whether text starts with prefix, in the same case.
func HasPrefix(text []byte, prefix string) bool {
	return len(text) >= len(prefix) && string(text[:len(prefix)]) == prefix
}

func isDigit(c byte) bool { return c-'0' < 10 }

func trim(text []byte) []byte {
	for len(text) > 0 && text[0] <= ' ' {
		text = text[1:]
	}
	for len(text) > 0 && text[len(text)-1] <= ' ' {
		text = text[:len(text)-1]
	}
	return text
}
