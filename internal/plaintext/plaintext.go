// Package plaintext makes untrusted text safe to show.
package plaintext

import (
	"strings"
	"unicode"
)

// Line returns s as one line of valid UTF-8 that a terminal only prints. Each
// kind of white space becomes a space, and anything invisible becomes U+FFFD.
func Line(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) {
			return ' '
		}
		if !unicode.IsGraphic(r) {
			return unicode.ReplacementChar
		}
		return r
	}, s)
}
