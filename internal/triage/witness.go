package triage

import (
	"cmp"
	"slices"
	"strings"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/plaintext"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// witness is what a host's daemon recorded of a job that failed.
type witness struct {
	cause crater.Cause
	fault Fault
	// slot is like "worker-2-tc1", where known.
	slot string
	// A record that is neither proved nor refuted is a job that was only possibly hit.
	proved, refuted bool
	// ended reports a job that the daemon gave up, and pruned one that failed on what it had removed.
	ended, pruned bool
	reading       string
}

// jobKey names a job. Its toolchain is empty for a crate that could not be downloaded.
type jobKey struct{ experiment, crate, toolchain string }

func keyOfJob(experiment, crate, toolchain string) jobKey {
	if parts := strings.Split(crate, "/"); len(parts) == 3 { // only some lines have a repository's commit
		crate = parts[0] + "/" + parts[1]
	}
	return jobKey{experiment, crate, toolchain[strings.IndexByte(toolchain, '#')+1:]}
}

// AddIncident takes one from a fleet's archive, before any log.
func (t *Triage) AddIncident(in incident.Incident) {
	for _, job := range in.Jobs {
		w := &witness{cause: job.Cause, fault: faultOf(job.Cause, job.Blame), ended: job.Contained, pruned: job.Pruned != "", refuted: job.Verdict == incident.Refuted}
		w.proved = job.Verdict == incident.Confirmed && !job.PossiblyHit && w.fault != "" && (job.Blame != crater.BlameCrate || job.Contained)
		if rustwide.Slot(job.Worker).Other() != "" {
			w.slot = job.Worker
		}
		switch {
		case job.Crate == "" || !w.proved && !w.refuted && !job.PossiblyHit:
			continue
		case w.ended:
			w.fault, w.reading = FullDisk, "the daemon on "+in.Host+" stopped it: "+in.Summary
		case w.pruned:
			w.reading = "the daemon on " + in.Host + " had pruned " + job.Pruned
		case w.refuted:
			w.reading = "the probes on " + in.Host + " refute its log: " + cmp.Or(in.Reason, in.Summary)
		case job.PossiblyHit:
			w.reading = "it ran during a fault on " + in.Host + ": " + in.Summary
		default:
			w.reading = "the probes on " + in.Host + " confirm a fault: " + in.Summary
		}
		w.reading = plaintext.Line(w.reading)
		key := keyOfJob(cmp.Or(job.Experiment, in.Experiment), job.Crate, job.Toolchain)
		if old := t.witnesses[key]; old == nil || !old.proved {
			t.witnesses[key] = w
		}
	}
}

// addWitnesses passes over a record of another worker's. A crate that a fenced host never reported runs again elsewhere.
func (t *Triage) addWitnesses(p pair) {
	for _, s := range []*side{p.Start, p.End} {
		if s == nil || len(t.witnesses) == 0 {
			continue
		}
		crate := cmp.Or(s.Job.Crate, p.Crate)
		w := t.witnesses[keyOfJob(p.Experiment, crate, cmp.Or(s.Job.Toolchain, s.Toolchain))]
		if unplaced := t.witnesses[keyOfJob(p.Experiment, crate, "")]; w == nil && unplaced != nil && (s.Job.Attempts == 0 || unplaced.slot != "") {
			w = unplaced
		}
		if w != nil && (w.slot == "" || s.Job.Worker == "" || w.slot == s.Job.Worker) {
			s.witness = w
		}
	}
}

// explains reports a record that is proved, and that the side's own log bears out. Otherwise it may be of an earlier try.
func (w *witness) explains(s *side) bool {
	if w == nil || !w.proved {
		return false
	}
	job := s.Job
	switch {
	case job.Cause == crater.CauseNone, s.showsOwnError():
		return false
	case job.Cause == w.cause, job.Cause == crater.CauseUnknown, slices.Contains(job.Mentions, w.cause), job.Blame == crater.BlameHost:
		return true
	case w.ended:
		return job.Cause == crater.CauseTimeout || job.Cause == crater.CauseOutOfMemory
	case w.pruned && job.Cause == crater.CauseTestFailure: // the daemon records only a job whose log names what it pruned
		return true
	}
	// A prune or a fault can look like the crate's failure, but never makes the compiler find an error in its code.
	return (w.pruned || w.cause == crater.CauseHostFault) && job.Cause == crater.CauseBuildError &&
		!slices.ContainsFunc(job.Evidence, func(e crater.Evidence) bool {
			return strings.HasPrefix(e.Text, "error[") || strings.HasPrefix(e.Text, "--> ")
		})
}
