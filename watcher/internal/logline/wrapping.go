package logline

import (
	"bytes"
	"encoding/json"
	"regexp"
)

var (
	// The time that CI services, "docker logs -t", syslog and old crater put first.
	timeWrapper = regexp.MustCompile(`^(?:\d{4}-\d\d-\d\d[T ]|[A-Z][a-z]{2} [ \d]\d |[A-Z][a-z]{2} \d{4}-\d\d-\d\d )` +
		`\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d| UTC)?(?: |$)`)
	// What the journal and a container runtime put after the time.
	senderWrapper = regexp.MustCompile(`^(?:[\w.-]+ [\w.@/-]+\[\d+\]:|[\w.-]+ kernel:|std(?:out|err) [FP])(?: |$)`)
	// A clock, a BuildKit step, a Compose service, or the columns of "gh run view".
	columnWrapper = regexp.MustCompile(`^(?:\[\d\d:\d\d:\d\d\]|\[ *\d+\.\d+\](?: [\w.-]+ [\w.@/-]+\[\d+\]:)?|` +
		`#\d+ \d+\.\d+|[a-z][\w.-]*[_-][\w.-]+ +\||[^\t]+\t[^\t]+\t\x{feff}?\d{4}-\S+Z)(?: |$)`)
)

// unwrap removes one layer of what a collector put in front of a line.
func unwrap(text []byte) ([]byte, bool) {
	if n := utcStamp(text); n > 0 {
		return dropSender(text[n:]), true
	}
	// Regular expressions are slow, so each has a cheap test in front of it.
	head := text[:min(len(text), 160)]
	if len(head) > 14 && (head[12] == ':' || head[13] == ':' || head[3] == ' ' && head[8] == '-') {
		if m := timeWrapper.Find(head); m != nil {
			return dropSender(text[len(m):]), true
		}
	}
	if len(head) > 4 && (head[0] == '[' && head[1] <= '9' || head[0] == '#' || bytes.IndexByte(head, '\t') > 0 ||
		head[0] >= 'a' && bytes.Contains(head[:min(len(head), 48)], []byte(" |"))) {
		if m := columnWrapper.Find(head); m != nil {
			return text[len(m):], true
		}
	}
	return text, false
}

// utcStamp returns the length of a leading "2026-08-20T10:00:00.123Z ", or 0.
func utcStamp(text []byte) int {
	if len(text) < 20 || text[4] != '-' || text[10] != 'T' || text[13] != ':' || !isDigit(text[0]) {
		return 0
	}
	n := 19
	for n < len(text)-1 && (isDigit(text[n]) || text[n] == '.') {
		n++
	}
	if text[n] != 'Z' {
		return 0
	}
	return min(n+2, len(text))
}

func dropSender(text []byte) []byte {
	head := text[:min(len(text), 160)]
	if !HasPrefix(head, "std") && !bytes.Contains(head, []byte("]:")) && !bytes.Contains(head, []byte(" kernel:")) {
		return text
	}
	return text[len(senderWrapper.Find(head)):]
}

// dropMargin removes indentation and the ">" of quoted mail or Markdown.
func dropMargin(text []byte) []byte {
	for len(text) > 0 {
		switch c := text[0]; {
		case c <= ' ' || c == '>':
			text = text[1:]
		case HasPrefix(text, hardSpace):
			text = text[2:]
		case HasPrefix(text, "\ufeff"):
			text = text[3:]
		default:
			return text
		}
	}
	return text
}

// Entry is a line of Docker's json-file log or of "journalctl -o json".
type Entry struct {
	Log       *string     `json:"log"`
	Message   journalText `json:"MESSAGE"`
	LineBreak string      `json:"_LINE_BREAK"`
	Partial   string      `json:"CONTAINER_PARTIAL_MESSAGE"`
	Cursor    string      `json:"__CURSOR"`
	Micros    int64       `json:"__REALTIME_TIMESTAMP,string"`
}

// Text returns the entry's text, with a newline unless the next entry
// continues its line.
func (e *Entry) Text() []byte {
	switch {
	case e.Log != nil:
		return []byte(*e.Log)
	case e.LineBreak == "line-max" || e.LineBreak == "nul" || e.Partial == "true":
		return e.Message
	}
	return append(e.Message, '\n')
}

// journalText is a string, or an array of bytes where that does not print.
type journalText []byte

func (t *journalText) UnmarshalJSON(data []byte) error {
	if HasPrefix(data, "[") {
		return json.Unmarshal(data, (*[]byte)(t))
	}
	var text string
	err := json.Unmarshal(data, &text)
	*t = []byte(text)
	return err
}

func parseEntry(line []byte) (*Entry, bool) {
	if !bytes.Contains(line, []byte(`"log"`)) && !bytes.Contains(line, []byte(`"MESSAGE"`)) {
		return nil, false
	}
	var e Entry
	if json.Unmarshal(line, &e) != nil || e.Log == nil && e.Message == nil {
		return nil, false
	}
	return &e, true
}
