// Package classify says what a log's lines and a job's attempts show: the cause
// of a failure, and who is to blame. It does not know which job a line is from.
package classify

import "github.com/crater-sidecar/crater-sidecar/internal/crater"

// usual gives the rank and blame that a cause has unless a rule says otherwise.
var usual = map[crater.Cause]struct {
	rank  Rank
	blame crater.Blame
}{
	crater.CauseDiskFull:      {RankDisk, crater.BlameHost},
	crater.CauseOutOfMemory:   {RankMemory, crater.BlameUnknown},
	crater.CauseDocker:        {RankDocker, crater.BlameHost},
	crater.CauseHostFault:     {RankFault, crater.BlameHost},
	crater.CauseCacheDamaged:  {RankCache, crater.BlameHost},
	crater.CauseNetwork:       {RankNetwork, crater.BlameNetwork},
	crater.CauseTimeout:       {RankTimeout, crater.BlameSandboxLimit},
	crater.CauseLogOverflow:   {RankOverflow, crater.BlameSandboxLimit},
	crater.CauseCompilerCrash: {RankCrash, crater.BlameCompiler},
	crater.CauseBuildError:    {RankSymptom, crater.BlameCrate},
	crater.CauseTestFailure:   {RankTest, crater.BlameCrate},
	crater.CauseNone:          {0, crater.BlameNone},
	crater.CauseUnknown:       {0, crater.BlameUnknown},
}

// Probed reports whether the probes can confirm or refute c.
func Probed(c crater.Cause) bool {
	return c == crater.CauseDiskFull || c == crater.CauseOutOfMemory || c == crater.CauseDocker || c == crater.CauseCacheDamaged || c == crater.CauseHostFault
}
