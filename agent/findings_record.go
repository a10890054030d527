package agent

import (
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/book"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/verdict"
	"github.com/crater-sidecar/crater-sidecar/probes"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

var accusations = map[incident.Resource]struct{ summary, next string }{
	incident.AnyDisk:       {"a log says that a disk was full", "Nothing was removed on the log's word. If this goes on, look for a quota or a disk that is not watched."},
	incident.HostMemory:    {"a job was killed or refused memory", "Nothing is pruned for memory. If this goes on, look for a person or a program that kills processes."},
	incident.SandboxMemory: {"a job passed its sandbox's memory limit", "This is the crate's doing, and routine."},
	incident.DockerEngine:  {"docker failed a job", "If this goes on, read Docker's journal."},
	incident.Containerd:    {"containerd failed a job", "If this goes on, read containerd's journal."},
	incident.CargoCache:    {"a job found cargo's cache damaged", "If this goes on, remove the entry that the log names while the agent is stopped."},
}

// record adds a judged job to its incident.
func (d *daemon) record(now time.Time, f watcher.Finding, r verdict.Ruling) {
	job := incident.Job{Job: f.Job, ID: f.ID, At: f.At, Verdict: r.Verdict, Victim: r.Victim, LimitBytes: r.LimitBytes}
	job.Blame = r.Blame

	var page *book.Page
	disks := d.filesystems()
	if i := slices.IndexFunc(disks, func(disk filesystem) bool { return disk.resource == r.Resource }); i >= 0 {
		if !disks[i].has(job.Area) {
			job.Area = disks[i].area
		}
		job.Cause = watcher.CauseDiskFull
		page = d.jobHitDisk(now, disks[i], job.Area, r)
	} else {
		page = d.accuse(now, f.Cause, f.Area, r)
	}
	page.AddJob(job)
	if f.Cause == watcher.CauseCacheDamaged {
		d.repair.due, d.repair.afresh = true, true
	}
}

// accuse returns the incident of a ruling that is not about a full disk. The
// strongest verdict so far speaks for it.
func (d *daemon) accuse(now time.Time, cause watcher.Cause, area watcher.Area, r verdict.Ruling) *book.Page {
	page := d.book.Trouble(now, incident.Incident{Resource: r.Resource, Cause: cause})
	if r.Verdict.Stronger(page.Verdict) {
		words := accusations[r.Resource]
		if r.Resource == incident.HostMemory && r.Verdict == incident.Confirmed {
			words.summary, words.next = "the host ran out of memory", "Look at what else runs on the host, or lower the agent's workers."
		}
		page.Verdict, page.Blame, page.Reason, page.Area = r.Verdict, r.Blame, r.Reason, area
		page.Summary, page.Next = words.summary, words.next
	}
	for _, reading := range r.Readings {
		page.Observe(reading)
	}
	page.Raise(r.Severity)
	page.Touch()
	return page
}

// jobHitDisk returns the incident of a disk that the probes saw full. A job
// can report long after the disk has recovered, and opens no new one then.
func (d *daemon) jobHitDisk(now time.Time, f filesystem, area watcher.Area, r verdict.Ruling) *book.Page {
	page := d.book.Latest(f.resource, now.Add(-probes.History))
	if page == nil || page.State == incident.Open {
		page = d.diskTrouble(now, f, "")
		d.guardOf(f.resource).asked = plan.JobFailed
	}
	if page.JobCount == 0 {
		page.Area = area
	}
	if page.Observe(r.Readings[0]) {
		page.Summary = diskSummary(f, "full")
	}
	d.diskFull(page, r.Reason)
	page.Raise(r.Severity)
	d.repair.due = true
	return page
}
