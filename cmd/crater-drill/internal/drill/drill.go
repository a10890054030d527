package drill

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
)

// scale is how many times faster than a real host's every policy's clock runs.
const scale = 300

func scaled(d time.Duration) time.Duration { return d / scale }

// Scenario says which disks can fill, and what else goes wrong.
type Scenario string

// The scenarios.
const (
	BothDisks     Scenario = "both"
	WorkspaceOnly Scenario = "workspace"
	BootOnly      Scenario = "boot"
	WithFaults    Scenario = "faults"
)

// A tight disk holds about half of what a workload writes; a roomy one never fills.
const (
	tightDisk = 128 * rig.MiB
	roomyDisk = rig.GiB
)

type scenario struct {
	name            Scenario
	workspace, boot int64
	faults          bool
	policies        []Policy
}

var scenarios = []scenario{
	{name: BothDisks, workspace: tightDisk, boot: tightDisk, policies: Policies()},
	{name: WorkspaceOnly, workspace: tightDisk, boot: roomyDisk, policies: Policies()},
	{name: BootOnly, workspace: roomyDisk, boot: tightDisk, policies: Rivals()},
	{name: WithFaults, workspace: tightDisk, boot: tightDisk, faults: true, policies: []Policy{Sidecar}},
}

// Scenarios lists the scenarios in the order of the report.
func Scenarios() []Scenario {
	var names []Scenario
	for _, s := range scenarios {
		names = append(names, s.name)
	}
	return names
}

// Options says what to run.
type Options struct {
	Seeds     int
	FirstSeed uint64
	Scenarios []Scenario
	Policies  []Policy
	// Sidecar is the daemon's binary.
	Sidecar string
	// Keep, if set, is a folder for each run's logs.
	Keep string
	// Progress gets a line for each run.
	Progress io.Writer
}

// Validate says how to fix options that describe no drill.
func (o Options) Validate() error {
	if err := errors.Join(known("scenario", o.Scenarios, Scenarios()), known("policy", o.Policies, Policies())); err != nil {
		return err
	}
	if o.Seeds < 1 {
		return errors.New("--seeds must be at least 1")
	}
	if len(o.trials(0)) == 0 {
		return fmt.Errorf("nothing to run: name a scenario and a policy; %s runs only under %s, and %s only in %s and %s",
			WithFaults, Sidecar, DryRun, BothDisks, WorkspaceOnly)
	}
	return nil
}

func known[T ~string](kind string, names, all []T) error {
	for _, name := range names {
		if !slices.Contains(all, name) {
			return fmt.Errorf("%q is not a %s: choose from %v", name, kind, all)
		}
	}
	return nil
}

// NeedsDaemon reports whether any policy runs the daemon.
func (o Options) NeedsDaemon() bool { return slices.ContainsFunc(o.Policies, Policy.runsDaemon) }

type trial struct {
	scenario scenario
	policy   Policy
}

// trials lists one seed's runs. The order of the policies turns with the seed,
// so that none always runs on a colder or busier machine.
func (o Options) trials(turn int) []trial {
	var trials []trial
	for _, s := range scenarios {
		for i := range s.policies {
			policy := s.policies[(i+turn)%len(s.policies)]
			if slices.Contains(o.Scenarios, s.name) && slices.Contains(o.Policies, policy) {
				trials = append(trials, trial{s, policy})
			}
		}
	}
	return trials
}

// Need reports what this machine lacks for a drill, as far as that is quick to see.
func Need() error { return errors.Join(rig.NeedRoot(), rig.NeedCargo()) }

// Do runs the drill, one run at a time. With an error it returns the runs that
// had finished.
func Do(ctx context.Context, o Options) ([]Run, error) {
	var runs []Run
	total := o.Seeds * len(o.trials(0))
	for i := range o.Seeds {
		w, err := publish(ctx, design(o.FirstSeed+uint64(i)))
		if err != nil {
			return runs, err
		}
		for _, t := range o.trials(i) {
			run, err := o.run(ctx, w, t)
			if err != nil {
				return runs, errors.Join(fmt.Errorf("%s: %w", run.name(), err), w.upstream.Close())
			}
			runs = append(runs, run)
			row := Sum([]Run{run})[0]
			fmt.Fprintf(o.Progress, "[%d/%d] %s: %d jobs, %d lost, %d broken, %.0f s\n",
				len(runs), total, run.name(), row.Jobs, row.Lost, row.Broken, row.Seconds)
		}
		if err := w.upstream.Close(); err != nil {
			return runs, err
		}
	}
	return runs, nil
}
