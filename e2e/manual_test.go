package e2e

import (
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/crater-sidecar/crater-sidecar/internal/config"
	"github.com/crater-sidecar/crater-sidecar/internal/fleet"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
	"github.com/crater-sidecar/crater-sidecar/internal/triage"
)

func readPage(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	rigtest.Check(t, err)
	return string(text)
}

// addJSONFields adds the name of every field of a type, at any depth.
func addJSONFields(names map[string]bool, of reflect.Type) {
	for slices.Contains([]reflect.Kind{reflect.Slice, reflect.Pointer, reflect.Map}, of.Kind()) {
		of = of.Elem()
	}
	if of.Kind() != reflect.Struct {
		return
	}
	for _, field := range reflect.VisibleFields(of) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && name != "-" {
			names[name] = true
			addJSONFields(names, field.Type)
		}
	}
}

func TestTheReferenceHasEveryJSONField(t *testing.T) {
	inCode, listed := map[string]bool{}, map[string]bool{}
	for _, printed := range []reflect.Type{reflect.TypeFor[status.Status](), reflect.TypeFor[fleet.Host](), reflect.TypeFor[triage.Result]()} {
		addJSONFields(inCode, printed)
	}
	_, section, _ := strings.Cut(readPage(t, "../docs/reference.md"), "\n## JSON\n")
	section, _, _ = strings.Cut(section, "\n## ")
	// Each item of a list names its fields before the colon.
	for _, fields := range regexp.MustCompile(`(?m)^- [^:\n]*`).FindAllString(section, -1) {
		for _, name := range regexp.MustCompile("`(\\w+)`").FindAllStringSubmatch(fields, -1) {
			listed[name[1]] = true
		}
	}
	if diff := cmp.Diff(slices.Sorted(maps.Keys(inCode)), slices.Sorted(maps.Keys(listed))); diff != "" {
		t.Errorf("fields (-in the code +in the reference):\n%s", diff)
	}
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	pages, err := filepath.Glob("../docs/*.md")
	rigtest.Check(t, err)
	link, heading, punctuation := regexp.MustCompile(`\]\(([\w./-]*)(?:#([\w-]+))?\)`), regexp.MustCompile(`(?m)^#+ (.*)`), regexp.MustCompile(`[^\w -]`)
	for _, page := range append(pages, "../README.md", "../CHANGELOG.md") {
		for _, to := range link.FindAllStringSubmatch(readPage(t, page), -1) {
			target := page
			if to[1] != "" {
				target = filepath.Join(filepath.Dir(page), to[1])
			}
			isAnchor := func(h []string) bool {
				return strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == to[2]
			}
			if !rig.Exists(target) || to[2] != "" && !slices.ContainsFunc(heading.FindAllStringSubmatch(readPage(t, target), -1), isAnchor) {
				t.Errorf("%s links to %s", page, to[0])
			}
		}
	}
}

func TestTheManualsSettingsAreSound(t *testing.T) {
	pages, err := filepath.Glob("../docs/*.md")
	rigtest.Check(t, err)
	checked := 0
	for _, page := range pages {
		for _, block := range regexp.MustCompile("(?s)```toml\n(.*?)```").FindAllStringSubmatch(readPage(t, page), -1) {
			path := filepath.Join(t.TempDir(), "config.toml")
			rigtest.Check(t, os.WriteFile(path, []byte(block[1]), 0o600))
			if _, err := config.Load(path, config.Overrides{}); err != nil {
				t.Errorf("%s: %v", page, err)
			}
			checked++
		}
	}
	if checked == 0 {
		t.Error("the manual shows no settings")
	}
}
