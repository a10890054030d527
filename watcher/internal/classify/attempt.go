package classify

import (
	"bytes"
	"cmp"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/logline"
)

const (
	maxEvidence = 3
	maxExcerpt  = 300
	// shortExcerpt shows which command a line runs.
	shortExcerpt = 60
	// maxField bounds a name or a path taken from a log.
	maxField = 256
)

// Field returns a name or a path from a log, short and safe to print.
func Field(text []byte) string { return logline.Excerpt(text, 0, maxField) }

// Evidence returns the start of the line.
func (line *Line) Evidence() crater.Evidence {
	return crater.Evidence{Line: line.Line, Text: logline.Excerpt(line.Text, 0, maxExcerpt)}
}

// absurdAllocation matches a terabyte or more, which no limit is to blame for.
var absurdAllocation = regexp.MustCompile(`allocation of \d{13,} bytes`)

// Explanation gathers the lines of an attempt that show one cause with the same rank.
type Explanation struct {
	Cause    crater.Cause `json:"cause"`
	Rank     Rank         `json:"rank,omitempty"`
	Area     crater.Area  `json:"area,omitempty"`
	Blame    crater.Blame `json:"blame,omitempty"`
	Warning  bool         `json:"warning,omitempty"`
	Harmless bool         `json:"harmless,omitempty"`
	Killed   bool         `json:"killed,omitempty"`
	// Late reports that it came on stderr after the tests had passed, as what they
	// wrote there may. It counts only if the job goes on to fail.
	Late     bool              `json:"late,omitempty"`
	Guessed  bool              `json:"guessed,omitempty"`
	Path     string            `json:"path,omitempty"`
	Git      string            `json:"git,omitempty"`
	At       time.Time         `json:"at,omitzero"`
	Evidence []crater.Evidence `json:"evidence,omitempty"`

	// These are not stored. crateMayPrint and ofCompiler report that the rules of all its lines
	// have crateMayPrint, and compiler, set.
	speaker                   speaker
	crateMayPrint, ofCompiler bool
	// lastLine is the number of its latest line, and earlierSpeaker is who printed those before.
	lastLine       int
	earlierSpeaker speaker
}

// Attempt collects the lines of one try at a job.
type Attempt struct {
	Explanations []Explanation `json:"explanations,omitempty"`
	// Signals holds those that are still in force.
	Signals Signal `json:"signals,omitempty"`
	// Error is the first error line since the last success.
	Error     *crater.Evidence `json:"error,omitempty"`
	Succeeded bool             `json:"succeeded,omitempty"`
	// Git is the git dependency that cargo is fetching.
	Git      string   `json:"git,omitempty"`
	Command  Command  `json:"command,omitzero"`
	Packages Packages `json:"-"`
	Speakers Speakers `json:"-"`
}

// neverRan matches cargo's own words for a build script that it could not start, in either layout of a target.
var neverRan = regexp.MustCompile("build[-_]script[-_]build` \\(never executed\\)$")

// Add takes in a line that was logged at the given time.
func (a *Attempt) Add(line *Line, now func() time.Time) {
	if line.Style != logline.Bare {
		a.Signals |= SignalRustwide
	}
	if line.Voice == logline.Harness || a.Signals&SignalReplay != 0 && neverRan.Match(line.Text) {
		a.Signals &^= SignalReplay
	}
	if a.AwaitsCargo() {
		a.noteClientOutput(line)
	}
	if line.Plain() {
		return
	}
	a.Packages.add(line)
	who := a.Speakers.follow(a, line)
	// A test may print anything, and may run a compiler that is meant to fail.
	testing := a.Signals&SignalTesting != 0 && line.Voice != logline.Harness
	signals := line.Signals
	if line.Warning || testing && signals&SignalTestsFailed == 0 && line.rule != nil && (line.rule.rank < RankTimeout || a.printedByCrate(line, testing)) {
		signals &^= SignalFailed
	}
	a.Signals |= signals
	if line.Signals&SignalWaiting != 0 {
		a.Signals &^= SignalDownloading
	}
	a.dropOutdated(line, testing)
	if a.Error == nil && (line.IsError || signals&SignalFailed != 0) || a.improvesError(line) {
		a.Error = new(line.Evidence())
	}
	if line.fromCrate && line.rule != nil && line.rule.cause == crater.CauseNetwork && a.Signals&(SignalRustwide|SignalReplay) == 0 {
		line.rule = rulePanic // in a fragment, nothing else shows that there is no network to blame
	}
	if line.rule == nil || !line.rule.operator && a.printedByCrate(line, testing) {
		return
	}
	if line.rule.cause == crater.CauseNetwork && line.Voice == logline.Stdout {
		a.Signals |= SignalSandbox // cargo and git, which run outside it, use stderr
	}
	a.addCause(line, who, now)
}

// improvesError reports whether the line is a tool's own error, which says more than the harness's
// word that the tool failed.
func (a *Attempt) improvesError(line *Line) bool {
	return line.IsError && line.Style == logline.Bare && a.Error != nil && !isToolError(a.Error.Text) && isToolError(string(line.Text))
}

// printedByCrate reports whether the line's cause is to be ignored because a test or a build
// script printed it. Those have no network, no engine and a read-only cargo-home.
func (a *Attempt) printedByCrate(line *Line, testing bool) bool {
	replayed := a.Signals&SignalReplay != 0 && line.Voice != logline.Stdout // which is the compiler's
	if line.onHostOnly && !a.Command.Step.onHost() || line.rule.testMayPrint && testing {
		return true
	}
	if line.rule.crateMayPrint && (testing || replayed || line.fromCrate || a.Signals&SignalTestsFailed != 0 && line.Voice != logline.Harness) {
		return true
	}
	switch line.rule.cause {
	case crater.CauseHostFault: // any error of the docker client counts as Docker's
		return a.AwaitsCargo() && line.Voice == logline.Stderr
	case crater.CauseBuildError, crater.CauseNetwork:
		return testing
	case crater.CauseCacheDamaged:
		return testing || replayed && !line.rule.compiler
	case crater.CauseDocker: // the client's own errors come on stderr
		return replayed || testing && (line.Voice == logline.Stdout || line.Voice != logline.Stderr && !line.IsError)
	case crater.CauseTimeout:
		return testing && line.Voice != logline.Unknown
	default:
		return false
	}
}

// dropOutdated forgets the errors and warnings that the job has since got past.
func (a *Attempt) dropOutdated(line *Line, testing bool) {
	switch {
	case line.Signals&SignalGitSource != 0:
		if url := gitURL(line.Text[line.gitAt:]); url != "" && (a.Git == "" || !bytes.Contains(line.Text, []byte("nable to update"))) {
			a.Git = url
		}
	case line.Signals&SignalTestsFailed != 0:
		if line.Signals&SignalFailed != 0 {
			a.Signals &^= SignalTesting
		}
	case a.Signals&(SignalTestsFailed|SignalReplay) != 0:
		// With --no-fail-fast, later binaries still pass, and a build script may run a cargo of its own.
	case line.Signals&SignalTestsPassed != 0, line.Signals&SignalBuilt != 0 && !testing:
		a.Explanations, a.Error, a.Git, a.Succeeded = a.Explanations[:0], nil, "", true
		a.Signals = a.Signals&(SignalSandbox|SignalRustwide) | line.Signals&SignalTestsPassed
	case line.Signals&SignalTesting != 0:
		a.Succeeded = false
	case line.Signals&SignalProgress != 0 && !testing:
		a.Succeeded = false
		a.DropWarnings()
	}
}

// DropWarnings forgets the warnings, and the fetch, that the job has got past.
func (a *Attempt) DropWarnings() {
	a.Git = ""
	if len(a.Explanations) > 0 { // nearly always false, and this runs for each line of progress
		a.Explanations = slices.DeleteFunc(a.Explanations, func(c Explanation) bool { return c.Warning })
	}
}

func (a *Attempt) addCause(line *Line, who speaker, now func() time.Time) {
	r := a.refine(line)
	if r == ruleSpan && !rustwide.InToolHome(string(line.Text)) {
		a.markAsQuoted(line.Line - 1)
	}
	// rustwide's notice of truncation is a warning by level only.
	warning := line.Warning && r.cause != crater.CauseLogOverflow
	i := slices.IndexFunc(a.Explanations, func(c Explanation) bool { return c.Cause == r.cause && c.Rank == r.rank && c.Warning == warning })
	late := r.cause == crater.CauseDiskFull && a.Signals&SignalTestsPassed != 0 && a.Succeeded && a.Error == nil && line.Voice == logline.Stderr
	if i < 0 {
		i = len(a.Explanations)
		a.Explanations = append(a.Explanations, Explanation{
			Cause: r.cause, Rank: r.rank, Warning: warning, Harmless: line.Harmless, Late: late, At: now(), speaker: byAnyTest, crateMayPrint: true, ofCompiler: true,
		})
	}
	c := &a.Explanations[i]
	c.Killed, c.Late = c.Killed || r.killed, c.Late && late
	c.lastLine, c.earlierSpeaker = line.Line, c.speaker
	c.speaker, c.crateMayPrint, c.ofCompiler = min(c.speaker, who), c.crateMayPrint && r.crateMayPrint, c.ofCompiler && r.compiler && r != ruleZeroed
	if c.Blame == "" {
		c.Blame = a.blameFor(r, line, len(c.Evidence) == 0)
	}
	if r.cause == crater.CauseDiskFull {
		a.addPlace(c, line)
	}
	if r == ruleSpan && len(c.Evidence) == 0 && a.Error != nil {
		c.Evidence = append(c.Evidence, *a.Error)
	}
	if len(c.Evidence) < maxEvidence {
		text := logline.Excerpt(line.Text, line.at, maxExcerpt)
		if !slices.ContainsFunc(c.Evidence, func(e crater.Evidence) bool { return e.Text == text }) {
			c.Evidence = append(c.Evidence, crater.Evidence{Line: line.Line, Text: text})
		}
	}
}

// refine returns the line's rule, or another where the attempt so far changes its meaning.
func (a *Attempt) refine(line *Line) *rule {
	switch {
	case a.Signals&SignalRegistry != 0 && line.rule.cause == crater.CauseBuildError && bytes.Contains(line.Text, []byte("object not found")):
		return ruleBadIndex // in a git dependency, the same words are a commit that the crate has wrong
	case line.rule.cause == crater.CauseNetwork && a.Command.Step.InSandbox() && a.Signals&SignalReplay == 0 && logline.HasPrefix(line.Text, "error: failed to download"):
		return ruleNotCached
	}
	return line.rule
}

// blameFor is empty unless the line says more than its cause's usual blame.
func (a *Attempt) blameFor(r *rule, line *Line, first bool) crater.Blame {
	switch {
	case r.blame != "":
		return r.blame
	case r.cause == crater.CauseTimeout && first:
		return a.timeoutBlame()
	case r.cause != crater.CauseOutOfMemory:
	case absurdAllocation.Match(line.Text):
		return crater.BlameCrate
	case !r.killed && bytes.Contains(line.Text, []byte("response from daemon")):
		return crater.BlameHost // the engine is in no sandbox
	}
	return ""
}

// addPlace notes which disk a line says is full.
func (a *Attempt) addPlace(c *Explanation, line *Line) {
	area := line.area
	if area == "" && a.Signals&(SignalTesting|SignalTestsFailed) != 0 {
		area = crater.AreaUnknown // a test writes where it likes
	}
	if c.Area == "" || c.Area == crater.AreaUnknown && area != "" {
		c.Area = area
	}
	c.Path, c.Git = cmp.Or(c.Path, line.Path), cmp.Or(c.Git, a.Git)
}

// markAsQuoted notes that a line was the message of an error in the crate's source, as from
// compile_error!. Any fault in it is then the crate's own words. A host fault or a refused
// allocation is dropped altogether, unless it has the system's "os error".
func (a *Attempt) markAsQuoted(lineNumber int) {
	for i, c := range a.Explanations {
		if Probed(c.Cause) && !c.ofCompiler && c.lastLine == lineNumber {
			a.Explanations[i].speaker = min(c.earlierSpeaker, byFailure)
		}
	}
	a.Explanations = slices.DeleteFunc(a.Explanations, func(c Explanation) bool {
		return (c.Cause == crater.CauseHostFault || c.Cause == crater.CauseOutOfMemory && !c.Killed) &&
			len(c.Evidence) == 1 && c.Evidence[0].Line == lineNumber && !strings.Contains(c.Evidence[0].Text, "os error")
	})
}

// Failed reports whether the attempt has shown that it cannot succeed, so that
// there is no need to wait for more of its log.
func (a *Attempt) Failed() bool {
	if a.Signals&(SignalFailed|SignalTestsFailed) != 0 {
		return true
	}
	return a.Signals&SignalTesting == 0 && slices.ContainsFunc(a.Explanations, func(c Explanation) bool { return !c.Warning && !c.Late })
}

// Explain returns the best explanation of the attempt as it stands.
func (a *Attempt) Explain() Explanation {
	// What a test wrote to stderr may be logged after its result.
	failed := a.Failed() || a.Error != nil && (!a.Succeeded || a.Signals&SignalTestsPassed == 0)
	sandboxed := a.Signals&SignalSandbox != 0 || a.Signals&SignalRustwide != 0 && a.Signals&SignalBuildScript != 0
	best := a.best(failed, sandboxed)
	harmless := slices.ContainsFunc(a.Explanations, func(c Explanation) bool { return c.Harmless })
	switch {
	case best != nil:
		return a.complete(*best, sandboxed)
	case failed && a.Error != nil && sandboxed && len(a.Explanations) > 0:
		return Explanation{Cause: crater.CauseBuildError, Rank: RankSymptom, Blame: crater.BlameCrate, Evidence: []crater.Evidence{*a.Error}}
	case failed && a.Error != nil:
		return Explanation{Cause: crater.CauseUnknown, Blame: crater.BlameUnknown, Evidence: []crater.Evidence{*a.Error}}
	case !failed && (a.Succeeded || harmless && a.Command.Step == ""):
		return Explanation{Cause: crater.CauseNone, Blame: crater.BlameNone}
	}
	return Explanation{Cause: crater.CauseUnknown, Blame: crater.BlameUnknown}
}

// best returns the explanation of the highest rank that the rest of the attempt does not rule out, or nil.
func (a *Attempt) best(failed, sandboxed bool) (best *Explanation) {
	has := func(ranks ...Rank) bool {
		return slices.ContainsFunc(a.Explanations, func(c Explanation) bool { return !c.Warning && slices.Contains(ranks, c.Rank) })
	}
	for i := range a.Explanations {
		c := &a.Explanations[i]
		switch {
		case c.Harmless && (!failed || c.Cause != crater.CauseDiskFull):
		case c.Late && !failed:
		case c.Warning && (has(RankCrate, RankTest) || a.Succeeded && !failed || c.Rank == RankSymptom):
		case c.Cause == crater.CauseNetwork && c.Rank == RankNetwork && sandboxed:
		case c.Cause == crater.CauseOutOfMemory && c.Blame == crater.BlameCrate && has(RankCrash): // it was the compiler that asked for it
		case c.Cause == crater.CauseCompilerCrash && c.crateMayPrint && has(RankTest): // the compiler had finished
		case best == nil || c.Rank > best.Rank || c.Rank == best.Rank && best.Warning:
			best = c
		}
	}
	return best
}

// complete fills in what the explanation's own lines left open.
func (a *Attempt) complete(c Explanation, sandboxed bool) Explanation {
	c.Evidence = slices.Clone(c.Evidence)
	if c.Cause == crater.CauseTimeout && c.Blame == "" && a.Command.Step == "" && slices.ContainsFunc(a.Explanations, func(e Explanation) bool { return e.Rank == RankLabel }) {
		c.Blame = crater.BlameHost // rustwide labels only the steps on the host
	}
	if c.Blame == "" {
		c.Blame = usual[c.Cause].blame
		if c.Cause == crater.CauseOutOfMemory && sandboxed {
			c.Blame = crater.BlameSandboxLimit
		}
	}
	for _, other := range a.Explanations {
		if c.Cause == crater.CauseCompilerCrash && other.Cause == c.Cause && other.Rank < c.Rank && len(other.Evidence) > 0 { // the place of the panic
			c.Evidence = append(c.Evidence[:min(len(c.Evidence), maxEvidence-1)], other.Evidence[0])
		}
	}
	if c.Cause != crater.CauseDiskFull {
		return c
	}
	for _, other := range a.Explanations {
		if other.Cause == crater.CauseDiskFull {
			c.Area, c.Path, c.Git = cmp.Or(c.Area, other.Area), cmp.Or(c.Path, other.Path), cmp.Or(c.Git, other.Git)
		}
	}
	inRustwide := a.Signals&SignalRustwide != 0
	switch {
	case c.Area == areaScratch && inRustwide:
		c.Area = crater.AreaDocker
	case c.Area == "" && slices.ContainsFunc(a.Explanations, func(c Explanation) bool { return c.Cause == crater.CauseDocker && !c.Warning }):
		c.Area = crater.AreaDocker
	case c.Area == "" && inRustwide:
		c.Area = crater.AreaWorkspace // where git, cargo and rustc write
	case c.Area == "" || c.Area == areaScratch:
		c.Area = crater.AreaUnknown
	}
	return c
}

func gitURL(text []byte) string {
	text, _ = logline.HideSecrets(text, 0)
	at := bytes.Index(text, []byte("://"))
	if at < 0 {
		return ""
	}
	url := text[at+len("://"):]
	if end := bytes.IndexAny(url, " `'?#"); end >= 0 {
		url = url[:end]
	}
	url = url[bytes.LastIndexByte(url, '@')+1:]
	return Field(bytes.TrimSuffix(bytes.TrimRight(url, "/"), []byte(".git")))
}
