package parse

import (
	"net/url"
	"regexp"
	"strings"

	"github.com/crater-sidecar/crater-sidecar/internal/plaintext"
)

var (
	// Where a report keeps a log: on its site, and in its archives.
	siteLog    = regexp.MustCompile(`([^/:]+)/(reg|gh)/([^/]+)/log\.txt$`)
	archiveLog = regexp.MustCompile(`/(reg|gh)/([^/]+)/([^/]+)(?:/[0-9a-f]+)?/([^/]+)\.txt$`)
)

// ReportMember reads the crate and toolchain from a log's path in a report.
func ReportMember(path string) (crate, toolchain string) {
	if !strings.HasSuffix(path, ".txt") {
		return "", ""
	}
	if m := siteLog.FindStringSubmatch(path); m != nil {
		crate, toolchain = m[3], m[1]
		if m[2] == "gh" {
			crate = strings.Replace(crate, ".", "/", 1)
		}
	} else if m := archiveLog.FindStringSubmatch(path); m != nil {
		crate, toolchain = m[2]+"-"+m[3], m[4]
		if m[1] == "gh" {
			crate = m[2] + "/" + m[3]
		}
	}
	return unescapeName(crate), unescapeName(toolchain)
}

func unescapeName(name string) string {
	if plain, err := url.PathUnescape(name); err == nil {
		name = plain
	}
	return plaintext.Line(name)
}
