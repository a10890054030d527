package watcher

import (
	"bytes"
	"regexp"
)

// ownOutputs are the starts of what crater-sidecar itself writes. Read as a log, they would
// show no job, or one made of the lines that they quote.
var ownOutputs = []struct {
	start *regexp.Regexp
	what  string
}{
	{startsWith(`"version":\s*\d+,\s*"type":`), "a file of a fleet's archive: name its folder with --from"},
	{startsWith(`"id":\s*"[^"]*",\s*"host":`), "the output of `incidents --json`: run retry-list on that host, or with --from on its archive"},
	{startsWith(`"type":\s*"incident\.`), "an alert of the json webhook, which lists only an incident's first jobs: run retry-list on that host, or with --from"},
	{startsWith(`"crate":\s*"[^"]*",\s*"comparison":`), "the output of `triage --json`: its --retry-list writes the list"},
	{startsWith(`"crate":\s*"[^"]*",\s*"cause":`), "the output of `retry-list --json`: leave out --json for crater's format"},
	{startsWith(`"source":\s*"(?:[^"\\]|\\.)*",\s*"(?:crate|toolchain|experiment|worker|attempts|cause)":`), "the output of `diagnose --json`: give the logs that it was made from"},
	{startsWith(`"host":\s*"[^"]*",\s*"(?:version|failed)":`), "the output of `status --json` or `fleet --json`, which lists no failed crates"},
}

// startsWith matches an object whose first keys are these, also in an array or indented.
func startsWith(keys string) *regexp.Regexp { return regexp.MustCompile(`^[\s\[]*\{\s*` + keys) }

// ownOutput says what a text is, given its start, or nothing if it is not crater-sidecar's JSON.
func ownOutput(head []byte) string {
	if trimmed := bytes.TrimLeft(head, " \t\r\n["); len(trimmed) == 0 || trimmed[0] != '{' {
		return ""
	}
	for _, o := range ownOutputs {
		if o.start.Match(head) {
			return "it is not a log, but " + o.what
		}
	}
	return ""
}
