package triage

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// This file words a failure's cause, without the names and numbers that differ from crate to crate.

var (
	quotedName   = regexp.MustCompile("`[^`]*(`|…$)|\"[^\"]*\"")
	numberOrPath = regexp.MustCompile(`(^|[ (])(?:/[^ :]+|\d[\d.]*\b)`)
	// A path of the compiler's own tells one crash from another.
	compilerPlace = regexp.MustCompile(`(?:compiler|src/tools)/[\w/.-]+\.rs:\d+`)

	lintNote = regexp.MustCompile("= note: (?:.*requested on the command line with )?`(?:#\\[(?:deny|forbid)\\(|-[DF] )([\\w:-]+)|rust-clippy/\\w+/index.html#(\\w+)")
	// A linker's line may start with its own name, a file and a section.
	linkerSays = regexp.MustCompile(`(?:undefined|multiple definition|duplicate symbol|cannot find|unable to find|relocation|unrecognized|unknown|cannot open|version script).*|error: .*`)
	objectFile = regexp.MustCompile(`\S*/\S+|::h[0-9a-f]{16}|0x[0-9a-f]+`)

	panicPlace  = regexp.MustCompile(`panicked at (?:'(.*)', )?([^ :']+):(\d+)`)
	sharedPlace = regexp.MustCompile(`library/.*|` + rustwide.RegistrySources + `/[^/]+/(.*)`)
	signalName  = regexp.MustCompile(`signal: \d+,? \(?(SIG\w+)`)
)

func withoutNames(text string) string {
	text, _, _ = strings.Cut(strings.TrimSpace(text), " due to ")
	return numberOrPath.ReplaceAllString(quotedName.ReplaceAllString(text, "`_`"), "${1}_")
}

func isLinkError(header string) bool { return strings.HasPrefix(header, "error: linking with") }

// buildCause takes the lines of one error.
func buildCause(lines []string) string {
	if isLinkError(lines[0]) {
		for _, line := range lines[1:] {
			isCommand := strings.Contains(line, `" "`) || strings.Contains(line, "collect2")
			if said := linkerSays.FindString(line); said != "" && !isCommand {
				return "linking failed: " + objectFile.ReplaceAllString(strings.TrimPrefix(said, "error: "), "_")
			}
		}
	}
	if lint := lintOf(lines); lint != "" {
		return "the lint " + lint
	}
	return withoutNames(lines[0])
}

// lintOf reads the note that names a lint, or else the attribute that the error points to.
func lintOf(lines []string) string {
	for _, line := range lines {
		if m := lintNote.FindStringSubmatch(line); m != nil {
			if m[2] != "" {
				return "clippy::" + m[2]
			}
			return strings.ReplaceAll(m[1], "-", "_")
		}
	}
	for i := slices.Index(lines, "note: the lint level is defined here"); i >= 0 && i+1 < len(lines); i++ {
		if from, to := strings.IndexByte(lines[i+1], '^'), strings.LastIndexByte(lines[i+1], '^'); from >= 0 && to < len(lines[i]) {
			return strings.ToValidUTF8(lines[i][from:to+1], "")
		}
	}
	return ""
}

func scriptCause(dependency string, lines []string) string {
	if name, _, _ := strings.Cut(dependency, " "); name != "" {
		return "the build script of " + name + " failed"
	}
	return "its build script " + cmp.Or(deathOf(lines), panicOf(lines), "failed")
}

// testCause takes the report of the first test that failed, and what cargo and the runtime said at the end.
func testCause(report, ending []string) string {
	if death := deathOf(ending); death != "" {
		return "a test " + death
	}
	if len(report) == 0 || !strings.Contains(report[0], " (line ") {
		return "a test " + cmp.Or(panicOf(report), refusalOf(report), "failed")
	}
	if i := slices.IndexFunc(report, func(line string) bool { return strings.HasPrefix(line, "error") }); i >= 0 {
		return "a doctest does not compile: " + buildCause(report[i:])
	}
	return "a doctest " + cmp.Or(deathOf(report), "failed")
}

// refusalOf is for a test that failed with no panic.
func refusalOf(report []string) string {
	for _, line := range report {
		switch {
		case strings.HasPrefix(line, "note: test did not panic"):
			return "did not panic as it should"
		case strings.HasPrefix(line, "Error: "):
			return "returned an error"
		}
	}
	return ""
}

func deathOf(lines []string) string {
	text := strings.Join(lines, "\n")
	if strings.Contains(text, "has overflowed its stack") {
		return "overflowed its stack"
	}
	if m := signalName.FindStringSubmatch(text); m != nil {
		return "died of " + m[1]
	}
	return ""
}

// panicOf gives the place in the standard library or a dependency. In the crate's own code
// the line tells nothing of other crates, and the message does.
func panicOf(lines []string) string {
	for i, line := range lines {
		m := panicPlace.FindStringSubmatch(line)
		if m == nil {
			continue
		}
		if shared := sharedPlace.FindStringSubmatch(m[2]); shared != nil {
			return "panicked at " + cmp.Or(shared[1], shared[0]) + ":" + m[3]
		}
		message := m[1]
		if message == "" && i+1 < len(lines) {
			message = lines[i+1]
		}
		// What follows a colon is the failure's own data, unless too little comes before it.
		const fewest = 16
		message = strings.TrimSpace(message)
		if at := strings.Index(message[min(len(message), fewest):], ": "); at >= 0 {
			message = message[:fewest+at]
		}
		return "panicked in " + m[2] + ": " + numberOrPath.ReplaceAllString(message, "${1}_")
	}
	return ""
}

// failures returns what a side failed of, and at least one.
func (s *side) failures() []failure {
	job := s.Job
	var evidence []string
	for _, line := range job.Evidence {
		evidence = append(evidence, line.Text)
	}
	all := slices.Clone(s.Failures)
	if len(all) == 0 {
		all = []failure{{Cause: string(job.Cause), Dependency: job.FailedDependency, Excerpt: evidence}}
		if job.Cause == crater.CauseTestFailure {
			all[0].Cause = "a test failed"
		} else if len(evidence) > 0 {
			all[0].Cause = withoutNames(evidence[0])
		}
	}
	if job.Cause == crater.CauseCompilerCrash {
		crash := &all[0]
		if !slices.ContainsFunc(evidence, func(line string) bool { return slices.Contains(crash.Excerpt, line) }) {
			crash.Excerpt = slices.Concat(evidence, crash.Excerpt)
		}
		text := strings.Join(slices.Concat(evidence, crash.Excerpt), "\n")
		if crash.Cause = "the compiler " + cmp.Or(deathOf([]string{text}), "crashed"); compilerPlace.MatchString(text) {
			crash.Cause = "the compiler crashed at " + compilerPlace.FindString(text)
		}
	}
	// Cargo does not name the crate's own path where its output is cut.
	for i, f := range all {
		if name, _, _ := strings.Cut(f.Dependency, " "); name == job.RetryName() && !strings.Contains(f.Dependency, " ") {
			all[i].Dependency = ""
		}
	}
	return all
}
