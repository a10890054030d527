// Package watcher turns crater's logs into jobs and findings, offline and live.
//
// Crates write most of the text that it reads, so nothing it reports is proof:
// a finding is an accusation for the probes to check.
package watcher

// Cause says why a job failed.
type Cause string

// The causes that a log can show.
const (
	CauseDiskFull      Cause = "disk-full"
	CauseOutOfMemory   Cause = "out-of-memory"
	CauseDocker        Cause = "docker"
	CauseCacheDamaged  Cause = "cache-damaged"
	CauseNetwork       Cause = "network"
	CauseTimeout       Cause = "timeout"
	CauseLogOverflow   Cause = "log-overflow"
	CauseCompilerCrash Cause = "compiler-crash"
	CauseBuildError    Cause = "build-error"
	CauseTestFailure   Cause = "test-failure"
	CauseNone          Cause = "none"
	CauseUnknown       Cause = "unknown"
)

// Area says which of a host's disks was full.
type Area string

// The areas of a disk-full failure.
const (
	AreaWorkspace Area = "workspace"
	AreaDocker    Area = "docker"
	AreaUnknown   Area = "unknown"
)

// Blame says whose fault a failure is.
type Blame string

// The parties that can be blamed.
const (
	BlameHost         Blame = "host"
	BlameSandboxLimit Blame = "sandbox-limit"
	BlameNetwork      Blame = "network"
	BlameCompiler     Blame = "compiler"
	BlameCrate        Blame = "crate"
	BlameNone         Blame = "none"
	BlameUnknown      Blame = "unknown"
)

// Evidence is one line that supports a diagnosis. Text is short, valid UTF-8
// without control characters, and still untrusted.
type Evidence struct {
	Line int    `json:"line"`
	Text string `json:"text"`
}

// Job is one crate on one toolchain, with all its attempts. Fields that the
// log does not give are empty.
type Job struct {
	Source     string     `json:"source,omitempty"`
	Crate      string     `json:"crate,omitempty"`
	Toolchain  string     `json:"toolchain,omitempty"`
	Experiment string     `json:"experiment,omitempty"`
	Worker     string     `json:"worker,omitempty"`
	Attempts   int        `json:"attempts,omitempty"`
	Cause      Cause      `json:"cause"`
	Area       Area       `json:"area,omitempty"`
	Blame      Blame      `json:"blame"`
	Evidence   []Evidence `json:"evidence,omitempty"`
	// Path is the file that a full disk refused, and GitDependency the
	// repository that cargo was fetching then, like "github.com/org/repo".
	Path          string `json:"path,omitempty"`
	GitDependency string `json:"git_dependency,omitempty"`
	// Candidates lists the crates in flight when an interleaved stream does
	// not show whose failure this is. Crate is then empty.
	Candidates []string `json:"candidates,omitempty"`
}

// Signature is an operator's own failure wording, matched as a literal phrase.
type Signature struct {
	Phrase string `toml:"phrase" json:"phrase"`
	Cause  Cause  `toml:"cause" json:"cause"`
	// Area and Blame default to what is usual for the cause.
	Area  Area  `toml:"area,omitempty" json:"area,omitempty"`
	Blame Blame `toml:"blame,omitempty" json:"blame,omitempty"`
}
