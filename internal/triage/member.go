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

func (c Comparison) isChange() bool {
	return c == Regressed || c == Fixed || c == SpuriousRegressed || c == SpuriousFixed
}

// member is what a log's path in a report says.
type member struct {
	// comparison is empty for a log from a report's site, whose path has none.
	comparison Comparison
	// id is the same for a crate's two logs, and crate is its name as a log has it.
	id, crate string
	toolchain string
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
			m = member{id: site[2] + "/" + site[3], crate: unescape(site[3]), toolchain: unescape(site[1])}
			if site[2] == "gh" {
				m.crate = strings.Replace(m.crate, ".", "/", 1)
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
		m := member{comparison: Comparison(parts[kind-1]), id: strings.Join(parts[kind:len(parts)-1], "/"), toolchain: unescape(parts[len(parts)-1])}
		switch {
		case parts[kind] == "reg" && names == 2:
			m.crate = unescape(name[0] + "-" + name[1])
		case parts[kind] == "gh" && names >= 2:
			m.crate = unescape(name[0] + "/" + name[1])
		case parts[kind] == "git" && names <= 2, (parts[kind] == "local" || parts[kind] == "path") && names == 1:
			m.crate = unescape(name[0])
		default:
			continue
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
