package agent

import (
	"context"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/account"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/cargolock"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/guard"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/judge"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/running"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/snapshot"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker"
	"github.com/crater-sidecar/crater-sidecar/internal/config"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/tally"
)

// runner carries out effects, and hands their results back to the policy. The
// main loop owns it. The longer effects are in the files effect_*.go.
type runner struct {
	*host
	tracker *tracker.Tracker
	policy  *guard.Policy
	judge   *judge.Judge
	log     *slog.Logger
	tasks   *tasks
	store   *store
	counter counter
	book    *account.Book
	hold    *cargolock.Hold
	// allowed is atomic, since an effect that has waited in a task checks it again there.
	allowed atomic.Pointer[permissions]

	// disks and seen are the filesystems and the host as the policy last saw them.
	disks []filesystem
	seen  snapshot.Host
	// meter measures the running jobs, and look is its latest result. It is nil without an engine.
	meter *running.Meter
	look  running.Look
	// These cut short the removal that is running.
	stopPrune                    map[incident.Resource]context.CancelFunc
	stopRepair, stopRemoveLeaked context.CancelFunc

	// afterCommit is called once the next commit has been handed to the store.
	afterCommit []func()
	// sendAtOnce has the next commit send the alerts that it would otherwise delay.
	sendAtOnce bool
	// policyChanged has the next commit store the policy's state.
	policyChanged bool
}

// permissions says, for each effect.Permission, whether the operator has given it.
type permissions [effect.ToFence + 1]bool

func permissionsOf(cfg config.Config) *permissions {
	live := !cfg.DryRun
	return &permissions{
		effect.Always: true, effect.ToChange: live,
		effect.ToHold: live && cfg.Hold.Enabled, effect.ToContain: live && cfg.Contain.Enabled, effect.ToFence: live && cfg.Fence.Enabled,
	}
}

func (r *runner) may(p effect.Permission) bool { return r.allowed.Load()[p] }

// run carries out the effects that are allowed, and tells the policy of those that are not. It is
// the one place that enforces dry_run, and a step that is turned off.
func (r *runner) run(effects []effect.Effect) {
	for _, e := range effects {
		if r.may(e.Needs()) {
			r.carryOut(e)
		} else if write, ok := e.(effect.TryWrite); ok {
			r.run(r.judge.WriteDone(time.Now(), write.Engine))
		} else {
			r.run(r.policy.Declined(time.Now(), e))
		}
	}
}

func (r *runner) carryOut(e effect.Effect) {
	now := time.Now()
	switch e := e.(type) {
	case effect.Prune:
		r.prune(e)
	case effect.StopPrune:
		r.stopPrune[e.Disk]()
	case effect.Repair:
		r.repair(e)
	case effect.StopRepair:
		r.stopRepair()
	case effect.ReleaseReserves:
		r.releaseReserves(e)
	case effect.MakeReserve:
		r.makeReserve(e)
	case effect.Survey:
		r.survey(e)
	case effect.TakeCensus:
		r.takeCensus(e)
	case effect.Hold:
		r.setHold(e)
	case effect.PauseJob:
		r.pauseJob(e)
	case effect.ResumeJob:
		r.resumeJob(e)
	case effect.EndJob:
		r.endJob(e)
	case effect.RemoveJob:
		r.removeJob(e)
	case effect.SuspendAgent:
		r.suspendAgent()
	case effect.ResumeAgent:
		r.resumeAgent(e)
	case effect.StopAgent:
		r.stopAgent(e)
	case effect.RunCommand:
		r.runCommand(e)
	case effect.TryWrite:
		r.tryWrite(e)
	case effect.RunTrial:
		r.runTrial(e)
	case effect.RemoveLeaked:
		r.removeLeaked(e)
	case effect.StopRemoveLeaked:
		r.stopRemoveLeaked()
	case effect.Mend:
		r.policy.Mend()
	case effect.ListTaken:
		r.listTaken(e)
	case effect.StorePosition:
		r.store.savePosition(e.Source, e.Position)
	case effect.Log:
		r.log.LogAttrs(context.Background(), e.Level, e.Message, e.Attrs...)
	case effect.PruneAfterFailure:
		r.run(r.policy.Of(e.Disk).JobFailed(e.At))
	case effect.RepairAfresh:
		r.policy.Of(incident.WorkspaceDisk).RepairAfresh()
	case effect.RetryWrites:
		r.run(r.judge.RetryWrites(now))
	case effect.ExpectFailure:
		r.judge.ExpectFailure(now, e)
	default:
		r.run(r.tracker.Record(e))
	}
}

// onceStored runs work beside the loop once the policy's state is in the ledger, or
// limit has passed. Work is not cut short by a stop, and returns its result for the loop.
func (r *runner) onceStored(limit time.Duration, work func(context.Context) func()) {
	r.policyChanged = true
	r.afterCommit = append(r.afterCommit, func() {
		r.tasks.group.Go(func() {
			ctx, cancel := context.WithTimeout(context.Background(), limit)
			defer cancel()
			_ = r.store.ledger.Flush(ctx) // no step depends on a write
			r.tasks.post(work(context.Background()))
		})
	})
}

// declineLate is the result of a step that was turned off while it waited.
func (r *runner) declineLate(e effect.Effect) func() {
	return func() { r.run(r.policy.Declined(time.Now(), e)) }
}

// disk returns the filesystem that an effect names.
func (r *runner) disk(resource incident.Resource) filesystem {
	return r.disks[slices.IndexFunc(r.disks, func(f filesystem) bool { return f.resource == resource })]
}

func (r *runner) setHold(e effect.Hold) {
	if e.Held > 0 {
		r.book.Add(tally.Counts{HeldSeconds: e.Held.Seconds()})
	}
	if e.On {
		r.hold.Renew()
	} else {
		r.hold.End()
	}
}

// tryWrite has an engine make something and remove it. The policy finds the result in the next snapshot.
func (r *runner) tryWrite(e effect.TryWrite) {
	s := r.services[slices.IndexFunc(r.services, func(s *service) bool { return s.resource == e.Engine })]
	r.tasks.start(func(ctx context.Context) {
		s.Write.Sample(ctx)
		r.tasks.post(func() { r.run(r.judge.WriteDone(time.Now(), e.Engine)) })
	})
}

func (r *runner) listTaken(e effect.ListTaken) {
	usable := r.workspaceDir().usable
	r.tasks.start(func(context.Context) {
		var crates []string
		if usable {
			crates = r.workspace.Taken(e.From, e.To)
		}
		r.tasks.post(func() { r.run(r.judge.Downloaded(time.Now(), crates)) })
	})
}
