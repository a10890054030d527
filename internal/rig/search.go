package rig

import (
	"encoding/json"
	"slices"
	"strings"
)

// diagnostic is what crater reads of a compiler's message.
type diagnostic struct {
	Level, Rendered string
	Code            struct{ Code string }
}

// parseMessage reports whether line is one of cargo's JSON messages, and returns its
// diagnostic if it has one.
func parseMessage(line string) (d *diagnostic, isMessage bool) {
	var m struct {
		Reason  string
		Message diagnostic
	}
	if !strings.HasPrefix(line, "{") || json.Unmarshal([]byte(line), &m) != nil || m.Reason == "" {
		return nil, false
	}
	if m.Reason != "compiler-message" {
		return nil, true
	}
	return &m.Message, true
}

// rendered replaces one of cargo's JSON messages with its diagnostic, if it has
// one, as crater does.
func rendered(line string) []string {
	switch d, isMessage := parseMessage(line); {
	case !isMessage:
		return []string{line}
	case d == nil:
		return nil
	default:
		return strings.Split(d.Rendered, "\n")
	}
}

// searchOutput is the reason that crater finds in the raw lines of a failed command, if any. It
// outranks the way the command ended, be that a kill, a time-out or any exit code. Unlike
// crater, it takes a dependency's compiler error for the crate's own.
func searchOutput(lines []string) reason {
	var ice, noSpace, network bool
	var codes []string
	for _, line := range lines {
		has := func(text string) bool { return strings.Contains(line, text) }
		noSpace = noSpace || strings.Contains(strings.ToLower(line), "no space left on device") ||
			has("collect2: fatal error: ld terminated with signal 7 [Bus error]")
		network = network || has("Address already in use") || has("code: 111") && has("Connection refused") ||
			has("urlopen error") && has("Temporary failure in name resolution")
		switch d, _ := parseMessage(line); {
		case d == nil:
		case d.Level == "error: internal compiler error":
			ice = true
		case d.Level == "error" && d.Code.Code != "":
			codes = append(codes, d.Code.Code)
		}
	}
	slices.Sort(codes)
	switch {
	case ice:
		return reasonICE
	case noSpace:
		return reasonNoSpace
	case len(codes) > 0:
		return reason("compiler-error(" + strings.Join(slices.Compact(codes), ", ") + ")")
	case network:
		return reasonNetwork
	}
	return ""
}
