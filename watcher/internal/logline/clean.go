package logline

import (
	"bytes"
	"strings"
	"unicode/utf8"

	"github.com/charmbracelet/x/ansi"

	"github.com/crater-sidecar/crater-sidecar/internal/plaintext"
)

// hardSpace is what a copy from a web page may have for a space.
const hardSpace = "\u00a0"

// isPlain reports that line has no escape sequence and no hard space.
func isPlain(line []byte) bool {
	return bytes.IndexByte(line, ansi.ESC) < 0 && bytes.IndexByte(line, hardSpace[0]) < 0
}

// clean returns line without its terminal escape sequences and hard spaces.
func clean(line []byte) []byte {
	if bytes.IndexByte(line, ansi.ESC) >= 0 {
		line = []byte(ansi.Strip(string(line)))
	}
	return bytes.ReplaceAll(line, []byte(hardSpace), []byte(" "))
}

// HideSecrets returns text without the secrets of its URLs, and where offset at has moved to.
// Take no part of a line before this: a part of a URL no longer shows what is secret.
func HideSecrets(text []byte, at int) ([]byte, int) {
	if !bytes.ContainsAny(text, "@=%") && !bytes.Contains(text, []byte("://")) && !bytes.Contains(text, []byte("hooks")) {
		return text, at
	}
	line := string(text)
	hidden := plaintext.HideSecrets(line)
	if hidden == line {
		return text, at
	}
	return []byte(hidden), min(len(plaintext.HideSecrets(line[:at])), len(hidden))
}

// Excerpt returns about limit printable bytes of text that include offset at,
// and its first words. Secrets are hidden.
func Excerpt(text []byte, at, limit int) string {
	text, at = HideSecrets(text, min(at, len(text)))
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
	out := strings.TrimSpace(plaintext.Line(string(text[start:end])))
	if end < len(text) {
		out += "…"
	}
	return out
}
