package compat

import (
	"bytes"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

const module = "github.com/crater-sidecar/crater-sidecar/"

func TestGoNames(t *testing.T) {
	t.Parallel()
	packages := importablePackages(t)
	eachRelease(t, func(t *testing.T, r release) {
		var released facts
		if !recording() {
			released = r.facts(t, "api.txt")
		}
		r.check(t, "api.txt", describeAPI(packages, released))
	})
}

// importablePackages loads the packages that another module can import.
func importablePackages(t *testing.T) []*types.Package {
	t.Helper()
	var paths []string
	for line := range strings.Lines(goList(t, "-f", `{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}`, module+"...")) {
		if path := strings.TrimSpace(line); !slices.Contains(strings.Split(path, "/"), "internal") {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	exportFiles := map[string]string{}
	for line := range strings.Lines(goList(t, append([]string{"-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}"}, paths...)...)) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		exportFiles[path] = file
	}
	loader := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(exportFiles[path]) })
	var packages []*types.Package
	for _, path := range paths {
		pkg, err := loader.Import(path)
		rigtest.Check(t, err)
		packages = append(packages, pkg)
	}
	return packages
}

func goList(t *testing.T, args ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), "go", append([]string{"list", "-buildvcs=false"}, args...)...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("go list: %v\n%s", err, &stderr)
	}
	return string(out)
}
