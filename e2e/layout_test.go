package e2e

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

// eachProductNode visits the syntax of every file that is built into the daemon.
// dir is the file's folder, below the module.
func eachProductNode(t *testing.T, visit func(dir string, node ast.Node, at token.Position)) {
	t.Helper()
	const format = `{{if and .Module .Module.Main}}{{.ImportPath}} {{join .GoFiles " "}}{{end}}`
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "-f", format, module+"cmd/crater-sidecar").Output()
	rigtest.Check(t, err)
	files := token.NewFileSet()
	for line := range strings.Lines(string(out)) {
		fields := strings.Fields(line)
		dir := strings.TrimPrefix(fields[0], module)
		for _, name := range fields[1:] {
			file, err := parser.ParseFile(files, filepath.Join("..", dir, name), nil, parser.SkipObjectResolution)
			rigtest.Check(t, err)
			for node := range ast.Preorder(file) {
				visit(dir, node, files.Position(node.Pos()))
			}
		}
	}
}

func TestThePolicyDoesNoIOAndReadsNoClock(t *testing.T) {
	pure := []string{"plan", "snapshot", "effect", "guard", "judge", "tracker", "tracker/condition"}
	libraries := []string{
		"cmp", "encoding/json", "fmt", "hash/maphash", "log/slog", "maps", "math", "slices", "strconv", "strings", "time",
		"github.com/dustin/go-humanize",
	}
	impure := regexp.MustCompile(`^(time\.(Now|Since|Until|Sleep|After|AfterFunc|Tick|New\w+)|fmt\.F?[Pp]rint\w*|slog\.(Default|Debug|Info|Warn|Error|Log\w*)|probes\.(New\w+|ReadDisk)|watcher\.(Follow|Diagnose))$`)
	seen := map[string]bool{}
	eachProductNode(t, func(dir string, node ast.Node, at token.Position) {
		if !slices.Contains(pure, strings.TrimPrefix(dir, "agent/internal/")) {
			return
		}
		seen[dir] = true
		switch node := node.(type) {
		case *ast.ImportSpec:
			if path := strings.Trim(node.Path.Value, `"`); !strings.HasPrefix(path, module) && !slices.Contains(libraries, path) {
				t.Errorf("%s imports %s", at, path)
			}
		case *ast.GoStmt:
			t.Errorf("%s starts a goroutine", at)
		case *ast.SelectorExpr:
			if name := types.ExprString(node); impure.MatchString(name) {
				t.Errorf("%s uses %s", at, name)
			}
		}
	})
	if len(seen) != len(pure) {
		t.Errorf("only %v were checked", seen)
	}
}

func TestOnePackageKnowsTheWorkspacesLayout(t *testing.T) {
	layout, found := regexp.MustCompile(`-tc\d?\W*$|builds/|^"builds"$|cargo-home/|^"cargo-home"$|/opt/rustwide|^"/workspace/?"$`), 0
	eachProductNode(t, func(dir string, node ast.Node, at token.Position) {
		if text, ok := node.(*ast.BasicLit); ok && layout.MatchString(text.Value) {
			found++
			if dir != "internal/rustwide" {
				t.Errorf("%s spells out %s", at, text.Value)
			}
		}
	})
	if found == 0 {
		t.Error("the pattern matches nothing, even where it should")
	}
}
