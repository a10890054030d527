package classify

// This file stores signals and ranks by name, so that their numbers can change.

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
)

var (
	signalNames = map[string]Signal{
		"failed": SignalFailed, "built": SignalBuilt, "testing": SignalTesting, "tests-passed": SignalTestsPassed,
		"tests-failed": SignalTestsFailed, "progress": SignalProgress, "sandbox": SignalSandbox, "rustwide": SignalRustwide,
		"worker": SignalWorker, "repo-cache": SignalRepoCache, "git-source": SignalGitSource, "build-script": SignalBuildScript,
		"not-disk": SignalNotDisk, "harmless": SignalHarmless, "replay": SignalReplay,
		"downloading": SignalDownloading, "waiting": SignalWaiting, "fetch-failed": SignalFetchFailed, "registry": SignalRegistry,
		"exit": SignalExit, "cargo-exit": SignalCargoExit, "panic": SignalPanic, "draining": SignalDraining,
	}
	rankNames = []string{
		RankSymptom: "symptom", RankLabel: "label", RankFault: "fault",
		RankNetwork: "network", RankOverflow: "overflow", RankCrate: "crate", RankTest: "test", RankGuess: "guess",
		RankCrash: "crash", RankTimeout: "timeout", RankCache: "cache", RankDocker: "docker", RankMemory: "memory", RankDisk: "disk",
	}
)

var errUnknownName = errors.New("a stored name means nothing")

// MarshalJSON gives the names in order.
func (s Signal) MarshalJSON() ([]byte, error) {
	names := slices.Sorted(maps.Keys(signalNames))
	return json.Marshal(slices.DeleteFunc(names, func(name string) bool { return s&signalNames[name] == 0 }))
}

// UnmarshalJSON refuses a name that it does not know.
func (s *Signal) UnmarshalJSON(text []byte) error {
	var names []string
	err := json.Unmarshal(text, &names)
	for _, name := range names {
		if signalNames[name] == 0 {
			return errUnknownName
		}
		*s |= signalNames[name]
	}
	return err
}

// MarshalText gives the rank's name.
func (r Rank) MarshalText() ([]byte, error) { return []byte(rankNames[r]), nil }

// UnmarshalText refuses a name that it does not know.
func (r *Rank) UnmarshalText(text []byte) error {
	i := slices.Index(rankNames, string(text))
	if i < 0 {
		return errUnknownName
	}
	*r = Rank(i)
	return nil
}

// Valid reports that every name in a history that was stored means something.
func (h *History) Valid() bool {
	damaged := func(e Explanation) bool { return !e.Valid() }
	return slices.Contains(steps, h.Current.Command.Step) && h.Earlier.Valid() && !slices.ContainsFunc(h.Current.Explanations, damaged)
}

// Valid is the same for one explanation, which may be nil.
func (e *Explanation) Valid() bool {
	return e == nil || slices.Contains(crater.Causes(), e.Cause) && (e.Blame == "" || slices.Contains(crater.Blames(), e.Blame)) &&
		slices.Contains([]crater.Area{"", crater.AreaWorkspace, crater.AreaDocker, crater.AreaUnknown, areaScratch}, e.Area)
}
