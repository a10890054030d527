package parse

import (
	"net/url"
	"regexp"
	"strings"

	"github.com/crater-sidecar/crater-sidecar/internal/plaintext"
)

var (
	registryCrate = regexp.MustCompile(`^([A-Za-z0-9_][\w-]*)-\d+\.\d+\.\d+[\w.+-]*$`)
	githubCrate   = regexp.MustCompile(`^(\w[\w.-]*/[\w.-]+)(?:/[0-9a-f]+)?$`)

	// Where a report keeps a log: on its site, and in its archives.
	siteLog    = regexp.MustCompile(`([^/:]+)/(reg|gh)/([^/]+)/log\.txt$`)
	archiveLog = regexp.MustCompile(`/(reg|gh)/([^/]+)/([^/]+)(?:/[0-9a-f]+)?/([^/]+)\.txt$`)
)

// RetryName returns the job's crate as a crater retry list names it: "name"
// without a version, or "org/repo". It is empty for any other kind of crate.
func (j Job) RetryName() string {
	for _, form := range []*regexp.Regexp{registryCrate, githubCrate} {
		if m := form.FindStringSubmatch(j.Crate); m != nil {
			return m[1]
		}
	}
	return ""
}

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
