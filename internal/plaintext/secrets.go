package plaintext

import (
	"regexp"
	"strings"
)

const hidden = "(hidden)"

// A URL's punctuation may be plain, escaped as in JSON, or percent-encoded any number of times.
const (
	percent = `%(?:25)*`
	slash   = `(?:\\*/|` + percent + `2[Ff])`
	scheme  = `((?::|` + percent + `3[Aa])` + slash + slash + `)`
	atSign  = `(@|` + percent + `40)`
)

// These classes stop at a quote or a backslash, and pass over an escape such as \u0026, so
// that the patterns work on encoded JSON too.
const (
	inURL       = `(?:[^\s"\\]|\\u[0-9a-f]{4}|\\+/)`
	inAuthority = `(?:[^\s"\\/]|\\u[0-9a-f]{4})`
	user        = `[^\s"\\/:\[]*`
)

var (
	// A password may hold a slash. It is told from a port by not being a number.
	userinfo = regexp.MustCompile(scheme + `(?:` + user + `:\d*[^\d\s"\\/]` + inURL + `*|` + inAuthority + `+)` + atSign)
	// With no scheme, only a port or a path tells a host from an image's digest or a unit's name.
	bareUserinfo = regexp.MustCompile(`(^|\\u[0-9a-f]{4}|\\[nt]|[^\w.\\-])[\w.-]+:[^\s"\\/:]` + inAuthority + `*(@[\w-]+(?:(?:\.[\w-]+)*:\d{2,5}(?:[^\w:]|:\D|:?$)|(?:\.[\w-]+)+/))`)
	// What a cut has left of a userinfo, which may have lost its end or its start.
	userinfoHead = regexp.MustCompile(scheme + `(?:[^\s"\\/@]+(…)|` + user + `:\d*[A-Za-z][^\s"\\@…]*(…|$))`)
	userinfoTail = regexp.MustCompile(`… ` + inAuthority + `+@`)
	// The value leaves out the punctuation that a sentence puts after a URL.
	secretParam = regexp.MustCompile(`(?i)((?:[?&#;]|\\u0026|` + percent + `(?:3f|26|3b))[\w.-]*` +
		`(?:token|key|secret|sig|signature|hmac|jwt|pass|password|passwd|pwd|credentials?|auth|authorization|session|code)_*(?:=|` + percent + `3d))` +
		`(?:\(hidden\)|[^\s"\\&` + "`" + `]*[^\s"\\&` + "`" + `'),.:;…])`)
	// Nothing in a path's form shows that it is secret, so these go by the host.
	chatHook = regexp.MustCompile(`((?:hooks\.slack(?:-gov)?\.com|discord(?:app)?\.com` + slash + `api(?:` + slash + `v\d+)?` + slash + `webhooks)` + slash + `)(?:[\w-]|` + slash + `)+`)
)

// HideSecrets replaces the secrets of each address in s with "(hidden)": all that stands before
// the host, the value of a parameter such as token, and the path of a chat's webhook. Call it before a
// text is cut; of a text that was cut with "…", it hides what may be part of a password.
// s may be encoded JSON, which stays valid. A second call changes nothing.
func HideSecrets(s string) string {
	// The patterns are slow, so each has a cheap test in front of it.
	encoded := strings.Contains(s, "%2") || strings.Contains(s, "%3")
	hasAt, hasURL := strings.Contains(s, "@"), encoded || strings.Contains(s, "://") || strings.Contains(s, `\/`)
	if hasURL && (hasAt || encoded) {
		s = userinfo.ReplaceAllString(s, "${1}"+hidden+"$2")
	}
	if hasAt {
		s = userinfoTail.ReplaceAllLiteralString(s, "… "+hidden+"@")
		s = bareUserinfo.ReplaceAllString(s, "${1}"+hidden+"$2")
	}
	if lastWord := s[strings.LastIndexByte(s, ' ')+1:]; hasURL && (strings.Contains(s, "…") || strings.Contains(lastWord, "://")) {
		s = userinfoHead.ReplaceAllString(s, "${1}"+hidden+"$2$3")
	}
	if encoded || strings.Contains(s, "=") && (hasURL || strings.ContainsAny(s, "?;…")) {
		s = secretParam.ReplaceAllString(s, "${1}"+hidden)
	}
	if strings.Contains(s, "hooks") {
		s = chatHook.ReplaceAllString(s, "${1}"+hidden)
	}
	return s
}
