package classify

// This file converts to and from the stored forms, which hold names in place of numbers.

import (
	"slices"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/position"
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

// Save returns a copy in the stored form.
func (a *Attempt) Save() position.Attempt {
	s := position.Attempt{Succeeded: a.Succeeded, Git: a.Git}
	c := a.Command
	s.Command = position.Command{Step: string(c.Step), Ended: c.Ended, CargoSpoke: c.CargoSpoke, ClientSaid: c.ClientSaid, Said: position.Evidence(c.Said)}
	for _, e := range a.Explanations {
		s.Explanations = append(s.Explanations, *e.Save())
	}
	for name, signal := range signalNames {
		if a.Signals&signal != 0 {
			s.Signals = append(s.Signals, name)
		}
	}
	slices.Sort(s.Signals)
	if a.Error != nil {
		s.Error = new(position.Evidence(*a.Error))
	}
	return s
}

// Save returns a copy in the stored form, and nil for nil.
func (e *Explanation) Save() *position.Explanation {
	if e == nil {
		return nil
	}
	s := &position.Explanation{
		Cause: string(e.Cause), Rank: rankNames[e.Rank], Area: string(e.Area), Blame: string(e.Blame), Path: e.Path, Git: e.Git, At: e.At,
		Warning: e.Warning, Harmless: e.Harmless, Killed: e.Killed, Late: e.Late, Guessed: e.Guessed,
	}
	for _, line := range e.Evidence {
		s.Evidence = append(s.Evidence, position.Evidence(line))
	}
	return s
}

// Restorer undoes Save.
type Restorer struct {
	// Damaged reports a name that means nothing. All that was restored is then useless.
	Damaged bool
}

// Attempt restores an attempt.
func (r *Restorer) Attempt(s position.Attempt) Attempt {
	a := Attempt{Succeeded: s.Succeeded, Git: s.Git}
	c := s.Command
	a.Command = Command{Step: Step(c.Step), Ended: c.Ended, CargoSpoke: c.CargoSpoke, ClientSaid: c.ClientSaid, Said: crater.Evidence(c.Said)}
	r.Damaged = r.Damaged || !slices.Contains(steps, a.Command.Step)
	for _, e := range s.Explanations {
		a.Explanations = append(a.Explanations, *r.Explanation(&e))
	}
	for _, name := range s.Signals {
		a.Signals |= signalNames[name]
		r.Damaged = r.Damaged || signalNames[name] == 0
	}
	if s.Error != nil {
		a.Error = new(crater.Evidence(*s.Error))
	}
	return a
}

// Explanation restores an explanation, and returns nil for nil.
func (r *Restorer) Explanation(s *position.Explanation) *Explanation {
	if s == nil {
		return nil
	}
	rank := slices.Index(rankNames, s.Rank)
	e := &Explanation{
		Cause: crater.Cause(s.Cause), Rank: Rank(rank), Area: crater.Area(s.Area), Blame: crater.Blame(s.Blame), Path: s.Path, Git: s.Git, At: s.At,
		Warning: s.Warning, Harmless: s.Harmless, Killed: s.Killed, Late: s.Late, Guessed: s.Guessed,
	}
	for _, line := range s.Evidence {
		e.Evidence = append(e.Evidence, crater.Evidence(line))
	}
	r.Damaged = r.Damaged || rank < 0 || !slices.Contains(crater.Causes(), e.Cause) || e.Blame != "" && !slices.Contains(crater.Blames(), e.Blame) ||
		!slices.Contains([]crater.Area{"", crater.AreaWorkspace, crater.AreaDocker, crater.AreaUnknown, areaScratch}, e.Area)
	return e
}
