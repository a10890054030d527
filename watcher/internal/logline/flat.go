package logline

import (
	"bytes"
	"regexp"
)

// nextPrefix returns the offset of the first prefix in text after its first
// byte, or -1.
func nextPrefix(text []byte, agent bool) int {
	for at := 1; at < len(text); at++ {
		n := bytes.IndexByte(text[at:], '[')
		if n < 0 {
			break
		}
		at += n
		var r Record
		if _, ok := r.header(text[at:]); ok && (r.Style == Job || agent && r.Style == Agent) {
			return at
		}
	}
	return -1
}

// hasPrefixes reports whether text has n or more prefixes after its start.
func hasPrefixes(text []byte, n int, agent bool) bool {
	for range n {
		at := nextPrefix(text, agent)
		if at < 0 {
			return false
		}
		text = text[at:]
	}
	return true
}

// toolLineStart matches the words that start a line of cargo's, rustc's or
// libtest's output. After a colon they continue another tool's line instead.
var toolLineStart = regexp.MustCompile(`(?:[^:\s]|Caused by:)\s+(error(?:\[E\d+\])?: |warning: |fatal: |Caused by:|--> |\d+ +\| |\d+ [-+~]   |= (?:note|help): |` +
	`(?:Compiling|Checking|Downloaded|Documenting) \S+ v\d|Finished |Running |running \d+ test|test result: |` +
	`test (?:\S+ ){1,8}?\.\.\. |left: |right: |process didn't exit|thread '|collect2: |Error response from daemon)`)

// nextToolLine returns where the second line of flattened tool output starts, or -1.
func nextToolLine(text []byte) int {
	for from := 0; ; {
		m := toolLineStart.FindSubmatchIndex(text[from:])
		if m == nil {
			return -1
		}
		from += m[2]
		if !HasPrefix(text[from:], "error") || !endsMidSentence(trim(text[:from])) {
			return from
		}
	}
}

// isFlatToolOutput reports whether text holds several lines of a tool's. One
// "error: " in the middle is more likely a part of the sentence.
func isFlatToolOutput(text []byte) bool {
	at := nextToolLine(text)
	return at >= 0 && (!HasPrefix(text[at:], "error: ") || HasPrefix(text, "Compiling ") || HasPrefix(text, "Finished ") ||
		HasPrefix(text, "warning: ") || nextToolLine(text[at:]) >= 0)
}

func endsMidSentence(text []byte) bool {
	for _, word := range []string{"fatal", "compiler", "internal", "network", "runtime", "write", "read", "IO", "I/O", "dns", "CUDA", "//", "|"} {
		if bytes.HasSuffix(text, []byte(word)) {
			return true
		}
	}
	return false
}

// IsQuotedSource reports whether text is in a compiler's gutter, like
// `12 | let x` or `12 + use y`.
func IsQuotedSource(text []byte) bool {
	n := 0
	for n < len(text) && isDigit(text[n]) {
		n++
	}
	if HasPrefix(text, "LL ") {
		n = 2
	}
	if n == 0 {
		return HasPrefix(text, "|")
	}
	rest := trim(text[n:])
	return len(rest) > 0 && len(rest) < len(text)-n && (rest[0] == '|' || rest[0] == '+' || rest[0] == '-' || rest[0] == '~')
}
