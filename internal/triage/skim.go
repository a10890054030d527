package triage

import (
	"bytes"
	"regexp"
	"slices"
	"strings"

	"github.com/crater-sidecar/crater-sidecar/internal/page"
	"github.com/crater-sidecar/crater-sidecar/internal/plaintext"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// This file reads from a job's log what its diagnosis leaves out: the text of its errors, and what it built.
// The watcher keeps neither, since the daemon has no use for them.

const (
	// A block keeps so many of its first lines and of its last, each cut to maxLine bytes.
	headLines, tailLines = 24, 16
	maxLine              = 240
	// maxBlocks bounds the errors of one log, and maxPackages the bytes of its packages' names.
	maxBlocks   = 8
	maxPackages = 64 << 10
)

// outline is what a log shows beside its cause. It is set aside as JSON.
type outline struct {
	// Failures are in the order of the log. CapLints is the experiment's.
	Failures []failure `json:",omitempty"`
	CapLints string    `json:",omitempty"`
	// Packages has a line like "serde v1.0.0" for each that cargo began to build.
	Packages string `json:",omitempty"`
}

// failure is one package that did not build, or the tests.
type failure struct {
	// Cause is the same for all failures that one issue would cover.
	Cause string
	// Dependency is like "serde 1.0.0", and empty for the crate itself. Script reports its build script.
	Dependency string `json:",omitempty"`
	Script     bool   `json:",omitempty"`
	Test       bool   `json:",omitempty"`
	Excerpt    []string
}

// block is the text of one error.
type block struct {
	head, tail []string
	skipped    int
	// origin is the package's folder, if the error points into cargo-home.
	origin string
	// matched reports that a package's failure has it, and ofFailedTest that it is such a test's report.
	matched, ofFailedTest bool
}

func (b *block) add(text []byte) {
	line := logText(text)
	switch {
	case len(b.head) < headLines:
		b.head = append(b.head, line)
	case len(b.tail) < tailLines:
		b.tail = append(b.tail, line)
	default:
		b.tail, b.skipped = append(b.tail[1:], line), b.skipped+1
	}
}

func (b *block) lines() []string {
	var gap []string
	if b.skipped > 0 {
		gap = []string{"… " + page.Count(b.skipped, "line") + " left out"}
	}
	all := slices.Concat(b.head, gap, b.tail)
	for len(all) > 0 && strings.TrimSpace(all[len(all)-1]) == "" {
		all = all[:len(all)-1]
	}
	return all
}

// logText keeps the end of a long line too, where a command's result is.
func logText(text []byte) string {
	line := plaintext.Line(plaintext.HideSecrets(string(text)))
	if len(line) > maxLine {
		line = strings.ToValidUTF8(line[:maxLine/2]+" … "+line[len(line)-maxLine/2:], "")
	}
	return line
}

// Skimmer is a watcher.Skimmer for one log.
type Skimmer struct {
	triage *Triage
	outline
	packages, locals []byte

	// diagnostics are the first of each package. open is the block that takes the next lines of its stream.
	diagnostics []*block
	open        *block
	openOnErr   bool
	// script is the failure whose output is being shown.
	script *failure
	// testing is set from the first test binary on. panicked is the first failed test's report, and ending how cargo says that it died.
	testing, inBacktrace bool
	panicked             *block
	ending               []string
}

var (
	capLints    = regexp.MustCompile(`RUSTFLAGS=--cap-lints=(\w+)`)
	cachedPath  = regexp.MustCompile(`(?:` + rustwide.RegistrySources + `/[^/]+|` + rustwide.GitCheckouts + `)/([^/]+)/`)
	failedBuild = regexp.MustCompile("^error: (?:could not (?:compile|document)|(failed to run custom build command) for) `([\\w-]+)(?: v([^ `]+))?( \\(/)?")
	backtrace   = regexp.MustCompile(`^\s*(?:\d+: |at /|at \./|note: run with|note: Some details)`)
)

// Line takes the log's next line.
func (k *Skimmer) Line(line []byte) {
	const stdout, stderr = "[INFO] [stdout]", "[INFO] [stderr]"
	line = bytes.TrimRight(line, "\r\n")
	onErr := starts(line, stderr)
	if !onErr && !starts(line, stdout) {
		k.harness(line)
		return
	}
	text := line[min(len(stdout)+1, len(line)):]
	if k.testing {
		k.testLine(text, onErr)
	} else {
		k.buildLine(text, onErr)
	}
}

func (k *Skimmer) harness(line []byte) {
	k.closeBlock()
	switch {
	case starts(line, "[INFO] running `"):
		if at := bytes.Index(line, []byte("RUSTFLAGS=")); at >= 0 && k.CapLints == "" {
			if m := capLints.FindSubmatch(line[at:min(len(line), at+40)]); m != nil {
				k.CapLints = string(m[1])
			}
		}
	case bytes.Contains(line, []byte(" against ")): // another attempt
		*k = Skimmer{triage: k.triage, outline: outline{CapLints: k.CapLints}}
	}
}

func (k *Skimmer) closeBlock() {
	if k.script != nil {
		k.script.Excerpt = k.open.lines()
		k.script.Cause = scriptCause(k.script.Dependency, k.script.Excerpt)
		k.Failures = append(k.Failures, *k.script)
	}
	k.open, k.script, k.inBacktrace = nil, nil, false
}

func (k *Skimmer) buildLine(text []byte, onErr bool) {
	trimmed := bytes.TrimLeft(text, " ")
	atMargin := len(trimmed) == len(text) && len(text) > 0
	switch {
	case k.script != nil && onErr && (!atMargin || starts(text, "Caused by")):
		if k.inBacktrace = starts(trimmed, "stack backtrace:") || k.inBacktrace && backtrace.Match(text); !k.inBacktrace && !starts(trimmed, "cargo:r") {
			k.open.add(text)
		}
	case atMargin && starts(text, "error"):
		k.beginError(text, onErr)
	case startsTests(text, onErr):
		k.closeBlock()
		k.testing = true
	case onErr && starts(trimmed, "Compiling ", "Checking ", "Documenting "):
		k.notePackage(trimmed[bytes.IndexByte(trimmed, ' ')+1:])
	case k.open == nil || k.openOnErr != onErr:
	case atMargin && starts(text, "warning"), len(text) == 0 && !onErr && !isLinkError(k.open.head[0]):
		k.closeBlock()
	default:
		k.open.add(text)
		if m := cachedPath.FindSubmatch(text); m != nil && k.script == nil && len(k.open.head) == 2 && starts(trimmed, "--> ") {
			k.setOrigin(string(m[1]))
		}
	}
}

// startsTests reports the line of a test binary, or of cargo, that comes before the first test.
func startsTests(text []byte, onErr bool) bool {
	if !onErr {
		return starts(text, "running ")
	}
	trimmed := bytes.TrimLeft(text, " ")
	return len(trimmed) < len(text) && starts(trimmed, "Running ") && !starts(trimmed, "Running `")
}

// endsTests reports a line in which cargo or the runtime says how a test binary died.
func endsTests(text []byte) bool {
	return starts(bytes.TrimLeft(text, " "), "process didn't exit") || bytes.HasSuffix(text, []byte("has overflowed its stack")) ||
		starts(text, "error: test failed", "error: doctest failed", "fatal runtime error")
}

func starts(text []byte, prefixes ...string) bool {
	for _, prefix := range prefixes {
		if len(text) >= len(prefix) && string(text[:len(prefix)]) == prefix {
			return true
		}
	}
	return false
}

func (k *Skimmer) notePackage(text []byte) {
	name, place, _ := bytes.Cut(text, []byte(" ("))
	list := &k.packages
	if starts(place, "/") {
		list = &k.locals
	}
	if len(*list)+len(name) < maxPackages {
		*list = append(append(*list, name...), '\n')
	}
}

func (k *Skimmer) setOrigin(folder string) {
	if slices.ContainsFunc(k.diagnostics, func(b *block) bool { return b.origin == folder }) {
		k.diagnostics, k.open = k.diagnostics[:len(k.diagnostics)-1], nil
	} else {
		k.open.origin = folder
	}
}

func (k *Skimmer) beginError(text []byte, onErr bool) {
	k.closeBlock()
	m := failedBuild.FindSubmatch(text)
	if m == nil {
		// A package's later errors make way for another package's first.
		if n := len(k.diagnostics); n > 2 && k.diagnostics[n-1].origin == "" && k.diagnostics[n-2].origin == "" {
			k.diagnostics = k.diagnostics[:n-1]
		}
		if len(k.diagnostics) < 2*maxBlocks && !starts(text, "error: aborting due to") {
			k.open, k.openOnErr = &block{}, onErr
			k.open.add(text)
			k.diagnostics = append(k.diagnostics, k.open)
		}
		return
	}
	name := string(m[2])
	f := failure{Dependency: k.dependency(name, string(m[3]), len(m[4]) > 0), Script: len(m[1]) > 0}
	if len(k.Failures) == maxBlocks || slices.ContainsFunc(k.Failures, func(have failure) bool { return have.Dependency == f.Dependency }) {
		return
	}
	if f.Script {
		k.script, k.open, k.openOnErr = &f, &block{}, true
		k.open.add(text)
		return
	}
	f.Excerpt = []string{logText(text)}
	if b := k.diagnosticOf(name); b != nil {
		b.matched, f.Excerpt = true, b.lines()
		if version, ok := strings.CutPrefix(b.origin, name+"-"); ok && strings.Contains(version, ".") {
			f.Dependency = name + " " + version // of several that were built
		}
	}
	f.Cause = buildCause(f.Excerpt)
	k.Failures = append(k.Failures, f)
}

// dependency names a package with its version, or is empty for one of the crate's own.
func (k *Skimmer) dependency(name, version string, local bool) string {
	find := func(list []byte) (string, bool) {
		text := "\n" + string(list)
		at := strings.LastIndex(text, "\n"+name+" v")
		found, _, _ := strings.Cut(text[max(at, 0)+min(len(name)+3, len(text)):], "\n")
		return found, at >= 0
	}
	if _, own := find(k.locals); own || local {
		return ""
	}
	if built, ok := find(k.packages); ok && version == "" {
		version = built
	}
	return plaintext.Line(strings.TrimSpace(name + " " + version))
}

// diagnosticOf goes by where an error points, since the errors of several packages interleave.
func (k *Skimmer) diagnosticOf(name string) *block {
	for _, fits := range []func(*block) bool{
		func(b *block) bool { return strings.HasPrefix(b.origin, name+"-") },
		func(b *block) bool { return b.origin == "" },
		func(*block) bool { return true },
	} {
		if i := slices.IndexFunc(k.diagnostics, func(b *block) bool { return !b.matched && fits(b) }); i >= 0 {
			return k.diagnostics[i]
		}
	}
	return nil
}

func (k *Skimmer) testLine(text []byte, onErr bool) {
	heading := starts(text, "---- ") && bytes.HasSuffix(text, []byte(" stdout ----"))
	switch {
	case onErr && len(k.ending) < maxBlocks && endsTests(text):
		k.ending = append(k.ending, logText(text))
	case !onErr && starts(text, "test result: ok") && len(k.ending) == 0:
		k.panicked, k.open = nil, nil
	case heading && (k.panicked == nil || !k.panicked.ofFailedTest), k.panicked == nil && starts(text, "thread '") && bytes.Contains(text, []byte(" panicked at ")):
		k.panicked = &block{ofFailedTest: heading} // a failed test's report says more than any panic
		k.open, k.openOnErr = k.panicked, onErr
		k.open.add(text)
	case k.open == nil || k.openOnErr != onErr:
	case heading, starts(text, "stack backtrace:", "note: run with"), bytes.Equal(text, []byte("failures:")):
		k.open = nil
	default:
		k.open.add(text)
	}
}

// End finishes the outline, beside the reading of other logs.
func (k *Skimmer) End() {
	k.closeBlock()
	var report []string
	if k.panicked != nil {
		report = k.panicked.lines()
	}
	switch {
	case len(report)+len(k.ending) > 0:
		k.Failures = append(k.Failures, failure{Cause: testCause(report, k.ending), Test: true, Excerpt: slices.Concat(report, k.ending)})
	case len(k.Failures) == 0 && len(k.diagnostics) > 0:
		lines := k.diagnostics[0].lines()
		k.Failures = []failure{{Cause: buildCause(lines), Excerpt: lines}}
	}
	k.Packages = string(k.packages)
}

// Deliver hands the outline to the log's job, which has just been added.
func (k *Skimmer) Deliver(source string) {
	if last := k.triage.pairs.lastFrom(source); last != nil {
		last.outline = k.outline
	}
}
