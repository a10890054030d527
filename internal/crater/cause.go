package crater

// Cause says why a job failed.
type Cause string

// The causes that a log can show.
const (
	CauseDiskFull      Cause = "disk-full"
	CauseOutOfMemory   Cause = "out-of-memory"
	CauseDocker        Cause = "docker"
	CauseCacheDamaged  Cause = "cache-damaged"
	CauseHostFault     Cause = "host-fault"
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

// Causes lists every cause, root causes before their symptoms.
func Causes() []Cause {
	return []Cause{
		CauseDiskFull, CauseOutOfMemory, CauseDocker, CauseHostFault, CauseCacheDamaged, CauseNetwork, CauseTimeout,
		CauseLogOverflow, CauseCompilerCrash, CauseBuildError, CauseTestFailure, CauseNone, CauseUnknown,
	}
}

// Blames lists every party that can be blamed.
func Blames() []Blame {
	return []Blame{BlameHost, BlameSandboxLimit, BlameNetwork, BlameCompiler, BlameCrate, BlameNone, BlameUnknown}
}
