package triage

import (
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/crater-sidecar/crater-sidecar/internal/plaintext"
)

// Comparison is crater's category for a crate.
type Comparison string

// The categories that are treated apart. The others are no change, or an error.
const (
	Regressed         Comparison = "regressed"
	Fixed             Comparison = "fixed"
	SpuriousRegressed Comparison = "spurious-regressed"
	SpuriousFixed     Comparison = "spurious-fixed"
	PrepareFail       Comparison = "prepare-fail"
	TestPass          Comparison = "test-pass"
	TestSkipped       Comparison = "test-skipped"
	Skipped           Comparison = "skipped"
)

var comparisons = []Comparison{
	Regressed, Fixed, SpuriousRegressed, SpuriousFixed, PrepareFail, TestPass, TestSkipped, Skipped, "build-fail", "test-fail", "broken", "error", "unknown",
}

func (c Comparison) isRegression() bool { return c == Regressed || c == SpuriousRegressed }

func (c Comparison) isChange() bool { return c.isRegression() || c == Fixed || c == SpuriousFixed }

// member is what a log's path in a report says.
type member struct {
	// Comparison is empty for a log from a report's site, whose path has none.
	Comparison Comparison
	// ID is the same for a crate's two logs, and Crate is its name as a log has it.
	ID, Crate string
	// Page is the crate's part of a log's address on the site, like "gh/org.repo".
	Page      string
	Toolchain string
}

var siteLog = regexp.MustCompile(`([^/:]+)/(reg|gh|local|git|path)/([^/]+)/log\.txt$`)

// memberOf reads COMPARISON/KIND/NAME…/TOOLCHAIN.txt or TOOLCHAIN/KIND/NAME/log.txt. dir is
// the working folder, which may be inside the report.
func memberOf(dir, source string) (m member, ok bool) {
	path, isText := strings.CutSuffix(strings.TrimSuffix(source, ".gz"), ".txt")
	if !isText {
		return m, false
	}
	if strings.HasSuffix(path, "/log") {
		if site := siteLog.FindStringSubmatch(path + ".txt"); site != nil {
			m = member{ID: site[2] + "/" + site[3], Crate: unescape(site[3]), Toolchain: unescape(site[1])}
			if m.Page = site[2] + "/" + m.Crate; site[2] == "gh" {
				m.Crate = strings.Replace(m.Crate, ".", "/", 1)
			}
			return m, true
		}
	}
	if m, ok = archiveMember(path); !ok && !filepath.IsAbs(path) {
		m, ok = archiveMember(filepath.Join(dir, path))
	}
	return m, ok
}

func archiveMember(path string) (member, bool) {
	parts := strings.FieldsFunc(path, func(c rune) bool { return c == '/' || c == ':' })
	// A crate or an organisation may itself be called "reg" or "error", so the longest name is tried first.
	for _, names := range []int{3, 2, 1} {
		kind := len(parts) - 2 - names
		if kind < 1 || !slices.Contains(comparisons, Comparison(parts[kind-1])) {
			continue
		}
		name := parts[kind+1 : len(parts)-1]
		m := member{Comparison: Comparison(parts[kind-1]), ID: strings.Join(parts[kind:len(parts)-1], "/"), Toolchain: unescape(parts[len(parts)-1])}
		switch {
		case parts[kind] == "reg" && names == 2:
			m.Crate = unescape(name[0] + "-" + name[1])
		case parts[kind] == "gh" && names >= 2:
			m.Crate = unescape(name[0] + "/" + name[1])
		case parts[kind] == "git" && names <= 2, (parts[kind] == "local" || parts[kind] == "path") && names == 1:
			m.Crate = unescape(name[0])
		default:
			continue
		}
		if m.Page = parts[kind] + "/" + m.Crate; parts[kind] == "gh" {
			m.Page = "gh/" + strings.Replace(m.Crate, "/", ".", 1)
		}
		return m, true
	}
	return member{}, false
}

func unescape(name string) string {
	if !strings.Contains(name, "%") {
		return name
	}
	if plain, err := url.PathUnescape(name); err == nil {
		name = plain
	}
	return plaintext.Line(name)
}
