// Package drill runs workloads under several clean-up policies on a crater
// host of real size, with no clock scaled, and counts what each costs. The truth
// comes from the workload, exit codes and its own readings of the disks. The
// daemon is seen only through its binary.
package drill

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"

	"github.com/dustin/go-humanize"
	"golang.org/x/sync/errgroup"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
)

// Options says what to run.
type Options struct {
	// Quick picks each scenario's short form.
	Quick     bool
	Seeds     int
	FirstSeed uint64
	// Scenarios and Policies default to all, or with Quick to those that fit its time.
	Scenarios []Scenario
	Policies  []Policy
	// Sidecar is the daemon's binary.
	Sidecar string
	// Keep, if set, is a folder for each run's logs.
	Keep string
	// ContainerdStore runs Docker with the containerd image store.
	ContainerdStore bool
	// Parallel is how many runs go on at once. Most of a run is waiting.
	Parallel int
	// Progress gets a line for each run.
	Progress io.Writer
}

// Validate says how to fix options that describe no drill.
func (o Options) Validate() error {
	if o.Seeds < 1 {
		return errors.New("--seeds must be at least 1")
	}
	if o.Parallel < 1 {
		return errors.New("--parallel must be at least 1")
	}
	return errors.Join(known("scenario", o.Scenarios, Scenarios()), known("policy", o.Policies, Policies()))
}

func known[T ~string](kind string, names, all []T) error {
	for _, name := range names {
		if !slices.Contains(all, name) {
			return fmt.Errorf("%q is not a %s: choose from %v", name, kind, all)
		}
	}
	return nil
}

// NeedsDaemon reports whether any run has the daemon.
func (o Options) NeedsDaemon() bool {
	return slices.ContainsFunc(o.trials(), func(t trial) bool { return t.policy == Sidecar || t.policy == DryRun })
}

// trial describes one run.
type trial struct {
	scenario Scenario
	setup    setup
	policy   Policy
	seed     uint64
}

func (t trial) String() string { return fmt.Sprintf("%s-%s-seed%d", t.scenario, t.policy, t.seed) }

func (o Options) trials() (trials []trial) {
	for i := range o.Seeds {
		for _, s := range scenarios {
			setup := s.full
			if o.Quick {
				setup = s.quick
			}
			for _, policy := range o.policiesFor(s) {
				trials = append(trials, trial{s.name, setup, policy, o.FirstSeed + uint64(i)})
			}
		}
	}
	return trials
}

func (o Options) policiesFor(s scenario) []Policy {
	named := slices.Contains(o.Scenarios, s.name)
	switch {
	case !named && (len(o.Scenarios) > 0 || o.Quick && len(s.quickPolicies) == 0):
		return nil
	case len(o.Policies) > 0:
		return slices.DeleteFunc(Policies(), func(p Policy) bool { return !slices.Contains(o.Policies, p) })
	case o.Quick && !named:
		return s.quickPolicies
	}
	if len(s.policies) > 0 {
		return s.policies
	}
	return []Policy{Crater, Script, Sidecar}
}

// roomNeeded covers what the runs that go on at once really write: inodes, folders and the
// agent's log, the bytes of builds that write them, and each image in the registry, packed and
// unpacked, before and after an update.
func (o Options) roomNeeded() int64 {
	const base, copiesOfAnImage = 8 * rig.GiB, 6
	var sizes []int64
	for _, t := range o.trials() {
		sizes = append(sizes, copiesOfAnImage*(t.setup.start.images.agent+t.setup.start.images.sandbox)+t.setup.load.bytesWritten())
	}
	slices.Sort(sizes)
	room := int64(base)
	for _, size := range sizes[max(len(sizes)-o.Parallel, 0):] {
		room += size
	}
	return room
}

// Need reports what this machine lacks for a drill, as far as that is quick to see.
func (o Options) Need() error {
	roomNeeded := o.roomNeeded()
	u, err := rig.UsageOf(os.TempDir())
	if err == nil && u.Free < roomNeeded {
		err = fmt.Errorf("%w: %s has %s free, and the sparse disks need %s",
			rig.ErrUnavailable, os.TempDir(), humanize.IBytes(uint64(u.Free)), humanize.IBytes(uint64(roomNeeded)))
	}
	return errors.Join(err, rig.NeedRoot(), rig.NeedCargo(), rig.Need("cc", "nsenter", "rustup"))
}

// goesFirst picks the sidecar's longest runs. A runaway takes minutes and little CPU,
// which leaves the cores to the run that must delete millions of files.
func (t trial) goesFirst() bool {
	const manyFiles = 100_000
	return t.policy == Sidecar && (len(t.setup.load.runaways) > 0 || t.setup.start.targets.files >= manyFiles)
}

// Do runs the drill, and returns a Row for each scenario and policy. With an error
// it returns those of the runs that had finished.
func Do(parent context.Context, o Options) (rows []Row, err error) {
	trials := o.trials()
	finished, count := make([]Row, len(trials)), 0
	var mu sync.Mutex
	group, ctx := errgroup.WithContext(parent)
	group.SetLimit(o.Parallel)
	for _, first := range []bool{true, false} {
		for i, t := range trials {
			if first != t.goesFirst() || ctx.Err() != nil {
				continue
			}
			group.Go(func() error {
				row, err := o.run(ctx, t)
				if err != nil {
					return fmt.Errorf("%s: %w", t, err)
				}
				mu.Lock()
				defer mu.Unlock()
				finished[i], count = row, count+1
				fmt.Fprintf(o.Progress, "[%d/%d] %s: %d jobs, %d lost, %d broken, %d contained, %d fenced, %d purges, %d failed updates, "+
					"%d unrecorded, slowest result %.1f s, stalled %.0f s, took %.0f s\n",
					count, len(trials), t, row.Jobs, row.Lost, row.Broken, row.Contained, row.Fenced, row.Purges, row.FailedUpdates,
					row.Unrecorded, row.SlowestResultSeconds, row.StalledSeconds, row.Seconds)
				return nil
			})
		}
	}
	err = cmp.Or(group.Wait(), parent.Err())
	for _, row := range finished {
		if row.Seeds > 0 {
			rows = merge(rows, row)
		}
	}
	return rows, err
}
