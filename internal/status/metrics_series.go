package status

import (
	"maps"
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

// Every label's values come from a set of constants or from the configuration,
// never from a log, a path or an error. docs/reference.md lists each series.
var (
	metricJobCauses      = []crater.Cause{crater.CauseDiskFull, crater.CauseOutOfMemory, crater.CauseDocker, crater.CauseCacheDamaged, crater.CauseHostFault}
	metricIncidentCauses = append([]crater.Cause{incident.DiskPressure, incident.Blind}, metricJobCauses...)
	metricBlames         = []crater.Blame{crater.BlameHost, crater.BlameSandboxLimit, crater.BlameCrate, crater.BlameUnknown}
)

func (m metricSink) daemon(s Status) {
	m.gauge("info", "The daemon's version, and its host's name in alerts.", 1, prometheus.Labels{"version": s.Version, "host": s.Host})
	m.gauge("start_time_seconds", "When the counters started from zero.", float64(s.StartedAt.Unix()), nil)
	m.flag("dry_run", "Whether removals are only planned.", s.DryRun, nil)
	if slices.ContainsFunc(s.Disks, func(d DiskStatus) bool { return d.Resource == incident.WorkspaceDisk }) {
		m.flag("workspace_protected", "Whether the workspace is there and can be pruned.", s.WorkspaceProblem == "", nil)
	}
	m.flag("hold_active", "Whether new jobs wait now.", s.Hold.On, nil)
	m.gauge("hold_waiting_jobs", "Fetches queued behind the hold.", float64(s.Hold.Waiting), nil)
	m.counter("held_seconds_total", "Time for which new jobs were made to wait.", s.Counts.HeldSeconds, nil)
	paused := 0
	for _, job := range s.Contain.Jobs {
		if job.State == incident.Paused {
			paused++
		}
	}
	m.gauge("jobs_paused", "Jobs that are paused for filling a disk.", float64(paused), nil)
	m.counter("jobs_contained_total", "Times that a job was paused for filling a disk.", float64(s.Counts.Contained), nil)
	m.flag("fenced", "Whether the daemon has stopped the agent, and none has run since.", s.Fence.Stage.OutOfService(), nil)
	m.counter("fences_total", "Times that the daemon stopped the agent.", float64(s.Counts.Fences), nil)
	for _, outcome := range incident.TrialOutcomes() {
		m.counter("trials_total", "Trial jobs that the daemon ran.", float64(s.Counts.Trials[outcome]), prometheus.Labels{"outcome": string(outcome)})
	}
	m.counter("trial_seconds_total", "The time that they took.", s.Counts.TrialSeconds, nil)
	m.flag("crater_purge_active", "Whether crater waits to purge the workspace, or is purging it.", s.CraterPurge != "", nil)
	m.counter("crater_purges_total", "Times that crater deleted all caches and builds for lack of space.", float64(s.Counts.CraterPurges), nil)
	m.work(s)
}

// work is what the host has done, and what the daemon has saved and cost.
func (m metricSink) work(s Status) {
	c := s.Counts
	m.counter("jobs_run_total", "Jobs that the logs show, failed or not.", float64(c.JobsRun), nil)
	m.counter("jobs_given_up_total", "Jobs that were ended for filling a disk.", float64(c.GivenUp), nil)
	m.counter("worker_seconds_total", "The time that all workers had together.", c.WorkerSeconds, nil)
	for wait, seconds := range map[string]float64{"hold": c.Waits.Hold, "pause": c.Waits.Pause, "suspension": c.Waits.Suspension, "purge": c.Waits.Purge} {
		m.counter("worker_wait_seconds_total", "The part of it that they waited.", seconds, prometheus.Labels{"for": wait})
	}
	for _, remedy := range incident.Remedies() {
		m.counter("jobs_would_save_total", "An estimate of a dry run's failed jobs that a live daemon would have saved.", float64(c.WouldSave[remedy]), prometheus.Labels{"by": string(remedy)})
	}
	for _, total := range c.Planned {
		of := prometheus.Labels{"kind": string(total.Kind)}
		m.counter("planned_total", "Steps that were only reported.", float64(total.Count), of)
		m.counter("planned_bytes_total", "What they would have freed.", float64(total.Bytes), of)
	}
	for _, peak := range c.Peaks {
		m.gauge("disk_peak_ratio", "The greatest share in use since the start.", peak.UsedPercent/100, prometheus.Labels{"resource": string(peak.Disk)})
	}
	if s.Fence.Early != "" {
		m.gauge("fenced_early", "The Unix time at which the agent started, if its fence came within 15 minutes.", float64(s.Fence.AgentStarted.Unix()),
			prometheus.Labels{"resource": string(s.Fence.Early)})
	}
}

// disk gives a shared filesystem's readings once, so that it alerts once.
func (m metricSink) disk(d DiskStatus) {
	on := prometheus.Labels{"resource": string(d.Resource)}
	m.flag("disk_up", "Whether the disk could be measured.", d.State == probes.StateOK, on)
	if d.Write != "" {
		m.flag("disk_write_fault", "Whether the disk is read-only, gives I/O errors or hangs on a write.", d.Write.Unwritable(), on)
	}
	if d.State != probes.StateOK || d.SameAs != "" {
		return
	}
	m.gauge("disk_size_bytes", "Bytes in use plus bytes free.", float64(d.TotalBytes), on)
	m.gauge("disk_free_bytes", "Bytes free, without the blocks kept for root.", float64(d.FreeBytes), on)
	m.gauge("disk_writable_bytes", "Bytes that a job can still write.", float64(d.Writable().FreeBytes), on)
	m.gauge("disk_inodes", "Inodes in all, or 0 where there is no limit.", float64(d.TotalInodes), on)
	m.gauge("disk_free_inodes", "Inodes not in use.", float64(d.FreeInodes), on)
	m.gauge("disk_used_ratio", "The greater of the shares of bytes and inodes in use.", d.Used(), on)
	m.gauge("disk_reserve_bytes", "The size of the reserve file.", float64(d.ReserveBytes), on)
	m.flag("disk_full", "Whether the writes of jobs fail now.", d.Writable().Full(), on)
	m.flag("disk_stuck", "Whether pruning cannot bring the disk under its high mark.", d.Stuck, on)
	for mark, at := range map[string]float64{"low": d.LowPercent, "high": d.HighPercent, "hold": d.HoldPercent} {
		m.gauge("disk_mark_ratio", "The share in use at each mark.", at/100, prometheus.Labels{"resource": string(d.Resource), "mark": mark})
	}
	if d.PurgePercent > 0 {
		m.gauge("disk_purge_ratio", "The share in use at which crater purges the workspace.", d.PurgePercent/100, on)
	}
	if d.SecondsToFull > 0 {
		m.gauge("disk_time_to_full_seconds", "When the disk would be full at its present rate.", d.SecondsToFull, on)
	}
}

func (m metricSink) host(s Status) {
	if memory := s.Memory.Value; s.Memory.OK() {
		m.gauge("memory_size_bytes", "The host's memory.", float64(memory.TotalBytes), nil)
		m.gauge("memory_available_bytes", "Memory that can be had without swapping.", float64(memory.AvailableBytes), nil)
		m.gauge("memory_pressure_ratio", "The share of the last ten seconds in which some task waited for memory.", memory.Pressure, nil)
		if !memory.Uncounted {
			m.counter("oom_kills_total", "The kernel's kills for memory since boot, whichever limit was hit.", float64(memory.OOMKills), nil)
		}
	}
	for _, e := range s.Engines {
		m.flag("engine_up", "Whether the engine answers, and no trial write has found it full.", e.State == probes.StateOK, prometheus.Labels{"engine": string(e.Resource)})
	}
	failing, gaps := 0, 0
	for _, source := range s.Sources {
		gaps += source.Gaps
		if source.Problem != "" {
			failing++
		}
	}
	m.gauge("workers", "Workers that the agent's log shows with a crate.", float64(len(s.Workers)), nil)
	m.gauge("log_sources", "Logs to follow.", float64(len(s.Sources)), nil)
	m.gauge("log_sources_failing", "Logs that cannot be read now.", float64(failing), nil)
	m.counter("log_gaps_total", "Periods in which lines may have been lost.", float64(gaps), nil)
}

func (m metricSink) incidents(s Status) {
	open := map[incident.Severity]int{}
	for _, in := range s.Incidents {
		open[in.Severity]++
	}
	for _, severity := range incident.Severities() {
		m.gauge("incidents_open", "Incidents that have not resolved.", float64(open[severity]), prometheus.Labels{"severity": string(severity)})
	}
	for _, cause := range labelValues(metricIncidentCauses, maps.Keys(s.Counts.Incidents)) {
		m.counter("incidents_total", "Incidents, counted again when their cause changes.", float64(s.Counts.Incidents[cause]), prometheus.Labels{"cause": string(cause)})
	}
	for _, cause := range labelValues(metricJobCauses, maps.Keys(s.Counts.Jobs)) {
		jobs := s.Counts.Jobs[cause]
		for _, blame := range labelValues(metricBlames, maps.Keys(jobs)) {
			m.counter("jobs_hit_total", "Jobs that incidents hit.", float64(jobs[blame]), prometheus.Labels{"cause": string(cause), "blame": string(blame)})
		}
	}
}

func (m metricSink) prunes(s Status, kinds []incident.Kind) {
	for _, d := range s.Disks {
		on := prometheus.Labels{"resource": string(d.Resource)}
		m.counter("prunes_total", "Passes over the disk.", float64(s.Counts.Prunes[d.Resource]), on)
		m.counter("prune_failures_total", "Passes that ended with an error.", float64(s.Counts.FailedPrunes[d.Resource]), on)
		m.counter("freed_bytes_total", "Bytes that passes freed.", float64(s.Counts.FreedBytes[d.Resource]), on)
	}
	removed := map[incident.Kind]incident.Total{}
	for _, total := range s.Counts.Removed {
		if total.Kind != incident.Command {
			removed[total.Kind] = total
		}
	}
	for _, kind := range labelValues(kinds, maps.Keys(removed)) {
		of := prometheus.Labels{"kind": string(kind)}
		m.counter("removed_total", "Things removed or trimmed.", float64(removed[kind].Count), of)
		m.counter("removed_bytes_total", "The size of what was removed or trimmed.", float64(removed[kind].Bytes), of)
	}
}

func (m metricSink) outlets(s Status) {
	for _, r := range s.Receivers {
		to := prometheus.Labels{"receiver": r.Name}
		m.flag("receiver_up", "Whether the latest try, if any, succeeded.", r.LastError == "", to)
		m.gauge("alerts_queued", "Messages that wait for delivery.", float64(r.Queued), to)
		m.counter("alerts_sent_total", "Messages delivered.", float64(r.Sent), to)
		m.counter("alert_failures_total", "Tries that failed.", float64(r.Failed), to)
		m.counter("alerts_dropped_total", "Messages given up.", float64(r.Dropped), to)
	}
	if a := s.Archive; a.URL != "" {
		m.flag("archive_up", "Whether the latest write to the archive, if any, succeeded.", a.LastError == "", nil)
		m.gauge("archive_queued_records", "Records that wait for the archive.", float64(a.Queued), nil)
		m.counter("archive_dropped_records_total", "Records that the archive will never get.", float64(a.Dropped), nil)
	}
	m.flag("ledger_up", "Whether the latest write to the ledger succeeded.", s.Ledger.Error == "", nil)
	m.gauge("ledger_backlog_records", "Records kept in memory until the ledger can be written.", float64(s.Ledger.Backlog), nil)
	m.counter("ledger_dropped_records_total", "Records lost because the backlog was full.", float64(s.Ledger.Dropped), nil)
}
