// Package classify says what a log's lines and a job's attempts show: the cause
// of a failure, and who is to blame. It does not know which job a line is from.
package classify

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

// usual returns the rank and blame that a cause has unless a rule says otherwise.
func (c Cause) usual() (Rank, Blame) {
	switch c {
	case CauseDiskFull:
		return RankDisk, BlameHost
	case CauseOutOfMemory:
		return RankMemory, BlameUnknown
	case CauseDocker:
		return RankDocker, BlameHost
	case CauseHostFault:
		return RankFault, BlameHost
	case CauseCacheDamaged:
		return RankCache, BlameHost
	case CauseNetwork:
		return RankNetwork, BlameNetwork
	case CauseTimeout:
		return RankTimeout, BlameSandboxLimit
	case CauseLogOverflow:
		return RankOverflow, BlameSandboxLimit
	case CauseCompilerCrash:
		return RankCrash, BlameCompiler
	case CauseBuildError:
		return RankSymptom, BlameCrate
	case CauseTestFailure:
		return RankTest, BlameCrate
	case CauseNone:
		return 0, BlameNone
	}
	return 0, BlameUnknown
}

// Probed reports whether the probes can confirm or refute c.
func Probed(c Cause) bool {
	return c == CauseDiskFull || c == CauseOutOfMemory || c == CauseDocker || c == CauseCacheDamaged || c == CauseHostFault
}
