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
	if s := siteLog.FindStringSubmatch(path); s != nil {
		crate, toolchain = s[3], s[1]
		if s[2] == "gh" {
			crate = strings.Replace(crate, ".", "/", 1)
		}
	} else if s := archiveLog.FindStringSubmatch(path); s != nil {
		crate, toolchain = s[2]+"-"+s[3], s[4]
		if s[1] == "gh" {
			crate = s[2] + "/" + s[3]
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
