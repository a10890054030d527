// Package classify says what a log's lines and a job's attempts show: the cause
// of a failure, and who is to blame. It does not know which job a line is from.
package classify

import "github.com/crater-sidecar/crater-sidecar/internal/crater"

// usual returns the rank and blame that a cause has unless a rule says otherwise.
func usual(c crater.Cause) (Rank, crater.Blame) {
	switch c {
	case crater.CauseDiskFull:
		return RankDisk, crater.BlameHost
	case crater.CauseOutOfMemory:
		return RankMemory, crater.BlameUnknown
	case crater.CauseDocker:
		return RankDocker, crater.BlameHost
	case crater.CauseHostFault:
		return RankFault, crater.BlameHost
	case crater.CauseCacheDamaged:
		return RankCache, crater.BlameHost
	case crater.CauseNetwork:
		return RankNetwork, crater.BlameNetwork
	case crater.CauseTimeout:
		return RankTimeout, crater.BlameSandboxLimit
	case crater.CauseLogOverflow:
		return RankOverflow, crater.BlameSandboxLimit
	case crater.CauseCompilerCrash:
		return RankCrash, crater.BlameCompiler
	case crater.CauseBuildError:
		return RankSymptom, crater.BlameCrate
	case crater.CauseTestFailure:
		return RankTest, crater.BlameCrate
	case crater.CauseNone:
		return 0, crater.BlameNone
	}
	return 0, crater.BlameUnknown
}

// Probed reports whether the probes can confirm or refute c.
func Probed(c crater.Cause) bool {
	return c == crater.CauseDiskFull || c == crater.CauseOutOfMemory || c == crater.CauseDocker || c == crater.CauseCacheDamaged || c == crater.CauseHostFault
}
