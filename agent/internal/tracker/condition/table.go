package condition

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

// The conditions of a disk.
var (
	DiskPressure = &Condition{Cause: incident.DiskPressure, Severity: incident.Info, Replace: WithWorstReading, Text: diskText}
	// Df calls such a disk 100% full.
	OnlyRootCanWrite = &Condition{Cause: incident.DiskPressure, Severity: incident.Info, Replace: UnlessMilder, Text: says("", "")}
	// A disk that refuses writes is full whether or not a job says so: Docker's
	// loses the very lines that would.
	DiskFull = &Condition{Cause: crater.CauseDiskFull, Severity: incident.Warning, Replace: WithWorstReading, Text: diskText}
	// A job can report long after the disk has recovered.
	DiskFailedJob = &Condition{Cause: crater.CauseDiskFull, Severity: incident.Warning, Late: probes.History, Replace: WithWorstReading,
		Text: func(r incident.Resource, f Facts) Text { return is(diskName(r, f), "full", "") }}
	JobsHeld = &Condition{Cause: incident.DiskPressure, Severity: incident.Warning, Grace: 3 * time.Second, Text: says("", "")}

	CraterPurged = &Condition{Cause: incident.DiskPressure, Severity: incident.Info, Replace: Always,
		Text: func(incident.Resource, Facts) Text {
			return Text{Reason: "crater purged the workspace, and deleted every cache and build"}
		}}
	JobContained = &Condition{Cause: incident.DiskPressure, Severity: incident.Warning, Replace: Always, Text: containedText}

	DiskDead = &Condition{Cause: crater.CauseHostFault, Severity: incident.Critical, Text: deadText}
	// Jobs wait on a hung disk, and fail only after minutes.
	DiskHung = &Condition{Cause: crater.CauseHostFault, Severity: incident.Critical, Grace: 90 * time.Second, Text: deadText}

	DiskStuck        = stuck(stuckAdvice)
	DiskStuckWaiting = stuck("Look for a stalled cargo with `pgrep -a cargo`. The disk stays over its high mark while the prune waits, most likely for cargo's lock.")
	DiskStuckFailing = stuck("Fix the prune's error, or free space by hand. " + cannotPrune + ": {problem}.")
	DiskNotPruned    = stuck("Correct workspace.path, or free space by hand. The workspace is not pruned, since {problem}.")
	CommandFailed    = stuck("Free space by hand, or replace the host: stuck.command failed ({problem}).")
	DiskStuckFull    = &Condition{Cause: crater.CauseDiskFull, Severity: incident.Critical, Text: says("", "")}
)

// The conditions of Docker and containerd.
var (
	// A shorter failure is no outage.
	EngineDown = &Condition{Cause: crater.CauseDocker, Severity: incident.Warning, Grace: time.Second, Text: engineText}
	// The probe has waited already.
	EngineHung   = &Condition{Cause: crater.CauseDocker, Severity: incident.Warning, Text: engineText}
	EngineBroken = &Condition{Cause: crater.CauseDocker, Severity: incident.Warning,
		Text: func(r incident.Resource, f Facts) Text {
			return is(fmt.Sprintf("%s (%s)", r.Name(), f.Readings[0].Path), "unable to make containers",
				fmt.Sprintf("Read `journalctl -u %s`, then run `systemctl restart %[1]s`.", r.Name()))
		}}
	// Restarting an engine that only waits for memory would fail every running job.
	EngineStarved = &Condition{Cause: crater.CauseDocker, Severity: incident.Warning, Replace: UnlessMilder,
		Text: func(r incident.Resource, f Facts) Text {
			return is(fmt.Sprintf("%s (%s)", r.Name(), f.Readings[0].Path), "hung, as the host is short of memory",
				"Find what uses the host's memory, or give the agent fewer workers. Restarting "+r.Name()+" will not help.")
		}}
	// An engine may start well after the daemon.
	EngineNeverSeen = &Condition{Cause: crater.CauseDocker, Severity: incident.Warning, Grace: 2 * time.Minute, Text: engineText}
)

// The conditions that a trial job shows.
var (
	TrialFailed = &Condition{Cause: crater.CauseHostFault, Severity: incident.Warning, Replace: UnlessMilder,
		Text: func(_ incident.Resource, f Facts) Text {
			return Text{Summary: f.Trial.Failure(), Next: f.Trial.Step.Advice()}
		}}
	TrialUnlikeJobs = &Condition{Cause: incident.Blind, Severity: incident.Warning, Replace: UnlessMilder,
		Text: func(_ incident.Resource, f Facts) Text {
			return Text{
				Summary: f.Trial.Failure() + ", though jobs pass",
				Next:    "Run `crater-sidecar doctor`, and fix what it shows. Real jobs pass, so the daemon does not stop the agent for this failure.",
			}
		}}
)

// The conditions in which the daemon cannot see.
var (
	EngineDiskUnread = &Condition{Cause: incident.Blind, Severity: incident.Warning, Grace: 30 * time.Second,
		Text: func(_ incident.Resource, f Facts) Text {
			return is(f.Subject, "not watched", "Run `crater-sidecar doctor`: the daemon cannot measure this disk, so it cannot prune it.")
		}}
	WorkspaceLost = &Condition{Cause: incident.Blind, Severity: incident.Warning, Grace: 30 * time.Second, Text: workspaceText}
	// A host that boots has no workspace yet.
	WorkspaceNeverSeen = &Condition{Cause: incident.Blind, Severity: incident.Warning, Grace: 10 * time.Minute, Text: workspaceText}
	// The grace outlasts an update of the agent, in which its container is gone.
	LogUnread = &Condition{Cause: incident.Blind, Severity: incident.Warning, Grace: 5 * time.Minute,
		Text: func(_ incident.Resource, f Facts) Text {
			return Text{Summary: f.Subject + " cannot be read", Next: "Start the agent, or correct `logs` in the configuration. The disks are still protected, but failed jobs are not recorded."}
		}}
	LinesLost = &Condition{Cause: incident.Blind, Severity: incident.Info, Replace: UnlessMilder, Text: gapsText}
)

// The conditions that a failed job or a kill shows. The verdict sets their severity.
var (
	DiskAccused = accusation(crater.CauseDiskFull, "a log says that a disk was full",
		"If this goes on, look for a quota or a disk that is not watched. The daemon did not see a full disk, so it removed nothing.")
	JobKilled = accusation(crater.CauseOutOfMemory, "a job was killed or refused memory",
		"If this goes on, look for a person or a program that kills processes.")
	HostOutOfMemory = accusation(crater.CauseOutOfMemory, "the host ran out of memory",
		"Find what else uses the host's memory, or give the agent fewer workers.")
	SandboxOutOfMemory = accusation(crater.CauseOutOfMemory, "a job passed its sandbox's memory limit",
		"Nothing to do: the crate needs more memory than crater allows, which is routine.")
	DockerFailedJob     = accusation(crater.CauseDocker, "docker failed a job", "If this goes on, read `journalctl -u docker`.")
	ContainerdFailedJob = accusation(crater.CauseDocker, "containerd failed a job", "If this goes on, read `journalctl -u containerd`.")
	CacheAccused        = accusation(crater.CauseCacheDamaged, "a job found cargo's cache damaged",
		"If this goes on, stop the agent, and remove the cache entry that the log names.")
	HostAccused = accusation(crater.CauseHostFault, "a job hit an I/O error, or the host ran out of threads or file descriptors",
		"Read `dmesg`. If this goes on, replace the host.")
	CauseUnchecked = accusation(crater.CauseUnknown, "a job failed for a reason that the daemon cannot check",
		"Read the job's log. Nothing was removed.")

	PrunedInUse = &Condition{Cause: crater.CauseCacheDamaged, Severity: incident.Warning, Replace: Always,
		Text: func(_ incident.Resource, f Facts) Text {
			return Text{
				Summary: "a job failed on " + f.Subject + ", which crater-sidecar had pruned",
				Next:    "Run the crate again: the daemon caused this failure. `crater-sidecar retry-list` names it.",
			}
		}}
	CrateTruncated = &Condition{Cause: crater.CauseCacheDamaged, Severity: incident.Info, Replace: Always,
		Text: func(_ incident.Resource, f Facts) Text {
			text := is("cargo's cache", "damaged", "")
			if f.Problem == "" && !f.DryRun {
				text.Next = "Nothing to do: the next job that needs it will download it again."
			}
			return text
		}}
)

// HostFenced is the condition of a host that a fault of the given cause has taken out
// of service. It joins that fault's incident.
func HostFenced(cause crater.Cause) *Condition {
	return &Condition{Cause: cause, Severity: incident.Critical, Replace: Always, Text: fencedText}
}

const (
	cannotPrune = "Pruning cannot bring the disk under its high mark"
	stuckAdvice = "Delete what is listed as largest, if it can go, or replace the host. " + cannotPrune + "."
)

func stuck(advice string) *Condition {
	return &Condition{Cause: incident.DiskPressure, Severity: incident.Warning, Replace: Always, Text: says("", advice)}
}

func accusation(cause crater.Cause, summary, next string) *Condition {
	return &Condition{Cause: cause, Severity: incident.Info, Text: says(summary, next)}
}

// says gives fixed text. In next, {problem} stands for Facts.Problem.
func says(summary, next string) func(incident.Resource, Facts) Text {
	return func(_ incident.Resource, f Facts) Text {
		return Text{Summary: summary, Next: strings.Replace(next, "{problem}", f.Problem, 1)}
	}
}

// is words a state in both tenses.
func is(subject, state, next string) Text {
	return Text{Summary: subject + " is " + state, Past: subject + " was " + state, Next: next}
}

func diskName(r incident.Resource, f Facts) string {
	return fmt.Sprintf("%s (%s, %s)", r.Name(), f.Readings[0].Path, humanize.IBytes(f.Readings[0].TotalBytes))
}

func diskText(r incident.Resource, f Facts) Text {
	return is(diskName(r, f), incident.Fullness(f.Readings[0].Disk()), "")
}

func containedText(_ incident.Resource, f Facts) Text {
	switch {
	case f.Contained.State == incident.WouldPause:
		return Text{Next: "Watch this host: other jobs may fail for lack of space. The job was not paused, since dry_run is on or contain is off."}
	case f.Contained.State == incident.Paused && f.Contained.GivenUp:
		return Text{Next: "Nothing to do: crater times the paused job out within 5 minutes, and does not count that as a regression."}
	case f.StillPaused:
		return Text{Next: "Nothing to do yet: builds are paused while the daemon frees space. If under 2% stays free, it ends the job that wrote most."}
	}
	return Text{Next: "Nothing to do: no job is paused now."}
}

func deadText(r incident.Resource, f Facts) Text {
	state := string(f.Readings[0].State)
	if f.Readings[0].State == probes.StateBroken {
		state = "giving I/O errors"
	}
	return is(fmt.Sprintf("%s (%s)", r.Name(), f.Readings[0].Path), state, "Read `dmesg`, and replace the host: no job can run on it.")
}

func fencedText(_ incident.Resource, f Facts) Text {
	switch f.Fence.Stage {
	case incident.Lifted:
		return Text{Next: "Nothing to do: if the fault is still there, the daemon stops the agent again."}
	case incident.WouldFence:
		return Text{Next: strings.TrimSpace("Fix the fault, or replace the host: every new job fails until then. " + f.Advice)}
	}
	first := "Nothing to do if the VM is managed: it is replaced, and its crates go to other hosts."
	if f.Fence.Early() {
		first = fmt.Sprintf("Check whether other new hosts are fenced too: that would mean a bad image. This one's agent ran for only %s. A managed VM is replaced.",
			max(f.Fence.At.Sub(f.Fence.AgentStarted), time.Second).Round(time.Second))
	}
	return Text{Next: strings.TrimSpace(first + " To keep the VM, take it out of its group, fix the fault and run `crater-sidecar unfence`. " + f.Advice)}
}

func engineText(r incident.Resource, f Facts) Text {
	reading, next := f.Readings[0], "Run `systemctl restart "+r.Name()+"` if it does not come back."
	switch reading.State {
	case probes.StateMissing:
		next = "Start " + r.Name() + ", or correct its address in the configuration."
	case probes.StateDenied:
		next = "Run crater-sidecar as root."
	}
	return is(fmt.Sprintf("%s (%s)", r.Name(), reading.Path), string(reading.State), next+" The workspace is still protected.")
}

func workspaceText(incident.Resource, Facts) Text {
	return is("the workspace", "not protected", "Mount the workspace, or correct workspace.path.")
}

func gapsText(_ incident.Resource, f Facts) Text {
	g := f.Gaps
	return Text{
		Summary: fmt.Sprintf("lines of %s from %s to %s UTC may be lost", strings.Join(g.Sources, ", "),
			g.From.UTC().Format(time.DateTime), g.To.UTC().Format(time.DateTime)),
		Reason: strings.Join(g.Reasons, "; "),
		Next:   "Run `crater-sidecar retry-list` on the run's report: jobs that failed in that time may not be recorded. The disks were still protected.",
	}
}

// WhileOpen is the advice for an open incident whose conditions give none.
func WhileOpen(in incident.Incident) string {
	switch {
	case in.Stuck:
		return stuckAdvice
	case incident.AboutSpace(in) && in.DryRun && in.JobCount > 0:
		return "Run `crater-sidecar prune --dry-run=false`, or more jobs may fail: in a dry run the daemon removes nothing."
	case incident.AboutSpace(in) && in.DryRun:
		return "Run `crater-sidecar prune --dry-run=false`, or jobs may fail: in a dry run the daemon removes nothing."
	case incident.AboutSpace(in) && needsRetry(in):
		return "Run the failed crates again once this is resolved: `crater-sidecar retry-list` names them. The daemon is freeing space."
	case incident.AboutSpace(in):
		return "Nothing to do yet: the daemon is freeing space."
	}
	return "Run `crater-sidecar status` on the host."
}

// AfterLostEnd is the advice for an incident whose end was not stored.
const AfterLostEnd = "Nothing to do: a later incident covers this fault."

const nothingLeft = "Nothing is left to do."

// AfterModeChange is the advice for an incident that is closed because dry_run has changed.
func AfterModeChange(in incident.Incident) string {
	reopens := " If the fault is still there, a new incident opens."
	if in.Cause == crater.CauseDiskFull {
		reopens = " If the disk is still full, a new incident opens."
	}
	if retry := AfterRecovery(in); retry != nothingLeft {
		return retry + " This incident ends because dry_run has changed." + reopens
	}
	return "Nothing to do: dry_run has changed." + reopens
}

// AfterRecovery is the advice for an incident whose fault has passed.
func AfterRecovery(in incident.Incident) string {
	const fromReport = "Run `crater-sidecar retry-list` on the run's report, to find all the failed crates: "
	switch {
	case in.Resource == incident.Logs && in.Cause == incident.Blind:
		return fromReport + "jobs that failed meanwhile may not be recorded."
	case in.Cause == crater.CauseDiskFull && in.Area == crater.AreaDocker && in.Resource.IsDisk():
		return fromReport + "Docker drops its logs on a full disk."
	case in.Uncounted:
		return fromReport + "failed jobs could not all be counted."
	case needsRetry(in):
		return "Run the failed crates again: `crater-sidecar retry-list` names them."
	}
	return nothingLeft
}

// needsRetry reports whether the host failed a job that another run could pass.
func needsRetry(in incident.Incident) bool {
	return in.JobCount > 0 && in.Blame == crater.BlameHost && !onlyRunawaysFailed(in)
}

// onlyRunawaysFailed reports whether every failed job filled the disk by itself, and was given up
// on both toolchains. Another run would end the same way.
func onlyRunawaysFailed(in incident.Incident) bool {
	isVictim := func(j incident.Job) bool { return !j.Contained || j.Blame == crater.BlameHost }
	return in.JobCount == len(in.Jobs) && !slices.ContainsFunc(in.Jobs, isVictim) && len(incident.StoppedOnce(in.Jobs)) == 0
}

// AfterStop is the advice for an incident that is open when the daemon stops. archive is the
// URL of the one that has its records, if any does.
func AfterStop(in incident.Incident, archive string) string {
	const stopped = " The daemon stopped before this incident was resolved."
	switch failed := in.JobCount > 0 && in.Blame == crater.BlameHost; {
	case !failed && !in.Uncounted:
		return "Nothing to do if the host is gone. If it is up, run `systemctl start crater-sidecar`." + stopped
	case archive == "" || in.Uncounted:
		return "Run the failed crates again: `crater-sidecar retry-list` finds them in the run's report." + stopped
	}
	command := "crater-sidecar retry-list --from " + archive
	if isSafeToPaste(in.Experiment) {
		command += " --experiment " + in.Experiment
	}
	return "Run the failed crates again: `" + command + "`." + stopped
}

// isSafeToPaste reports whether text from a log can go in a shell command without quotes.
func isSafeToPaste(text string) bool {
	return text != "" && strings.Trim(strings.ToLower(text), "abcdefghijklmnopqrstuvwxyz0123456789-_.") == ""
}
