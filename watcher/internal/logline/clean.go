package logline

import (
	"bytes"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	escape = 0x1b
	// hardSpace is what a copy from a web page may have for a space.
	hardSpace = "\u00a0"
)

// isPlain reports that line has no escape sequence and no hard space.
func isPlain(line []byte) bool {
	return bytes.IndexByte(line, escape) < 0 && bytes.IndexByte(line, hardSpace[0]) < 0
}

// stripEscapes appends text to dst without its terminal escape sequences.
func stripEscapes(dst, text []byte) []byte {
	for {
		at := bytes.IndexByte(text, escape)
		if at < 0 {
			return append(dst, text...)
		}
		dst = append(dst, text[:at]...)
		text = text[at+escapeLength(text[at:]):]
	}
}

func escapeLength(text []byte) int {
	if len(text) < 2 {
		return 1
	}
	switch text[1] {
	case '[':
		n := 2
		for n < len(text) && text[n] >= 0x20 && text[n] < 0x40 {
			n++
		}
		return min(n+1, len(text))
	case ']': // a title or a hyperlink, ended by BEL or by another escape
		if end := bytes.IndexAny(text[2:], "\a\x1b"); end >= 0 {
			if text[2+end] == '\a' {
				end++
			}
			return 2 + end
		}
	case '(', ')':
		return min(3, len(text))
	}
	return 2
}

// Printable returns text as valid UTF-8 that is safe on a terminal: white
// space becomes a space, and whatever else does not print becomes U+FFFD.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case unicode.IsSpace(r):
			return ' '
		case !unicode.IsPrint(r):
			return utf8.RuneError
		}
		return r
	}, text)
}

// Excerpt returns about limit printable bytes of text that include offset at,
// and its first words.
func Excerpt(text []byte, at, limit int) string {
	if len(text) > limit && at > limit*2/3 {
		head := limit / 4
		return around(text, 0, head) + " " + around(text[head:], at-head, limit-head)
	}
	return around(text, at, limit)
}

func around(text []byte, at, limit int) string {
	start := max(0, min(at-limit*2/3, len(text)-limit))
	end := min(len(text), start+limit)
	for start > 0 && start < end && !utf8.RuneStart(text[start]) {
		start++
	}
	for end < len(text) && end > start && !utf8.RuneStart(text[end]) {
		end--
	}
	out := strings.TrimSpace(Printable(string(text[start:end])))
	if end < len(text) {
		out += "…"
	}
	return out
}
