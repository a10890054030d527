package plaintext

import (
	"regexp"
	"strings"
)

const hidden = "(hidden)"

// These classes stop at a quote or a backslash, and pass over an escape such as \u0026, so
// that the patterns work on encoded JSON too.
const (
	inURL       = `(?:[^\s"\\]|\\u[0-9a-f]{4})`
	inAuthority = `(?:[^\s"\\/]|\\u[0-9a-f]{4})`
	user        = `[^\s"\\/:\[]*`
)

var (
	// A password may hold a slash. It is told from a port by not being a number.
	userinfo = regexp.MustCompile(`://(?:` + user + `:\d*[^\d\s"\\/]` + inURL + `*|` + inAuthority + `+)@`)
	// What a cut has left of a userinfo, which may have lost its end or its start.
	userinfoHead = regexp.MustCompile(`://(?:[^\s"\\/@]+(…)|` + user + `:\d*[A-Za-z][^\s"\\@…]*(…|$))`)
	userinfoTail = regexp.MustCompile(`… ` + inAuthority + `+@`)
	// The value leaves out the punctuation that a sentence puts after a URL.
	secretParam = regexp.MustCompile(`(?i)((?:[?&#]|\\u0026)(?:amp;)?[\w.-]*` +
		`(?:token|key|secret|sig|signature|hmac|jwt|pass|password|passwd|pwd|credentials?|auth|authorization|session|code)_*=)` +
		`(?:\(hidden\)|[^\s"\\&` + "`" + `]*[^\s"\\&` + "`" + `'),.:;…])`)
)

// HideSecrets replaces the secrets of each URL in s with "(hidden)": all that stands before
// the host, and the value of a parameter such as token or X-Amz-Signature. Call it before a
// text is cut; of a text that was cut with "…", it hides what may be part of a password.
// s may be encoded JSON, which stays valid. A second call changes nothing.
func HideSecrets(s string) string {
	// The patterns are slow, so each has a cheap test in front of it.
	hasURL := strings.Contains(s, "://")
	if strings.Contains(s, "@") {
		s = userinfoTail.ReplaceAllLiteralString(s, "… "+hidden+"@")
		s = userinfo.ReplaceAllLiteralString(s, "://"+hidden+"@")
	}
	if lastWord := s[strings.LastIndexByte(s, ' ')+1:]; hasURL && (strings.Contains(s, "…") || strings.Contains(lastWord, "://")) {
		s = userinfoHead.ReplaceAllString(s, "://"+hidden+"$1$2")
	}
	if strings.Contains(s, "=") && (hasURL || strings.ContainsAny(s, "?…")) {
		s = secretParam.ReplaceAllString(s, "${1}"+hidden)
	}
	return s
}
