package judge

// This file names the jobs that the log could not. The watcher names a job wherever the log
// proves whose failure it is. For the rest it gives a sandbox or a list of candidates, and
// only the engine and the kernel know whose sandbox failed.

import (
	"slices"
	"strings"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

// JobIn names the job that was in a slot at a time, as far as the logs have shown it.
func (j *Judge) JobIn(slot string, at time.Time) crater.Job {
	var on []crater.Worker // the worker's states on its latest crate, oldest first
	for _, s := range j.sources {
		for _, w := range slices.Concat(s.earlier, s.workers) {
			switch {
			case w.Name != rustwide.Slot(slot).Worker() || w.Since.After(at):
			case len(on) == 0 || w.Since.After(on[0].Since) || w.Since.Equal(on[0].Since) && w.Crate != on[0].Crate:
				on = []crater.Worker{w}
			case w.Since.Equal(on[0].Since):
				on = append(on, w)
			}
		}
	}
	job := crater.Job{Worker: slot}
	first := slot == string(rustwide.SlotsOf(rustwide.Slot(slot).Worker())[0])
	for _, w := range on {
		job.Crate, job.Experiment = w.Crate, w.Experiment
		if job.Toolchain == "" || !first {
			job.Toolchain = w.Toolchain
		}
	}
	return job
}

// named returns f as the failure of another job.
func named(f crater.Finding, job crater.Job) crater.Finding {
	f.Crate, f.Toolchain, f.Experiment, f.Worker, f.Candidates = job.Crate, job.Toolchain, job.Experiment, job.Worker, nil
	return f
}

// nameByExit asks the engine whose sandbox a finding's is, and whether its command
// failed. It reports false for a finding that the answer disproves.
func (j *Judge) nameByExit(now time.Time, f crater.Finding, exits []probes.Exit) (crater.Finding, bool) {
	i := slices.IndexFunc(exits, func(e probes.Exit) bool { return strings.HasPrefix(f.Sandbox, e.Container) })
	switch {
	case i < 0:
		return f, !f.Guessed
	case !exits[i].Failed: // the failure is another sandbox's, which may have been named
		return f, !f.Guessed && now.Sub(j.guessProvedAt) > sameFault
	}
	job := j.JobIn(exits[i].Worker, exits[i].Created)
	if job.Crate == "" {
		return f, !f.Guessed
	}
	if f.Guessed {
		j.guessProvedAt = now
	}
	f.Guessed = false
	return named(f, job), true
}

// nameVictim picks a finding's job among its candidates. A bare line of the
// stream names no worker, but the killed process's sandbox does.
func (j *Judge) nameVictim(f crater.Finding, kills []probes.Kill) crater.Finding {
	kill, ok := onlyKillFor(f, kills)
	if f.Crate != "" || !ok {
		return f
	}
	if job := j.JobIn(kill.Worker, kill.At); slices.Contains(f.Candidates, job.Crate) {
		return named(f, job)
	}
	return f
}

// onlyKillFor returns the kill that explains f, unless another worker's could too.
func onlyKillFor(f crater.Finding, kills []probes.Kill) (probes.Kill, bool) {
	kill, found := killFor(f, kills)
	worker := rustwide.Slot(kill.Worker).Worker()
	rival := slices.ContainsFunc(kills, func(k probes.Kill) bool { return rustwide.Slot(k.Worker).Worker() != worker && killFit(f, k) > 0 })
	return kill, found && worker != "" && !rival
}
