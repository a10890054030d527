package drill

import (
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
)

// Scenario names a state of the host and a workload for it.
type Scenario string

// The scenarios.
const (
	// OrdinaryDay has no fault. In it and RealRate, builds really write their bytes.
	OrdinaryDay Scenario = "ordinary-day"
	RealRate    Scenario = "real-rate"

	Steady       Scenario = "steady"
	SteadyFast   Scenario = "steady-fast"
	SlowDownload Scenario = "slow-download"
	BusyLock     Scenario = "busy-lock"
	HugeTargets  Scenario = "huge-targets"
	ChattyLog    Scenario = "chatty-log"
	AgentUpdate  Scenario = "agent-update"

	// In these, deleting is not enough, or is only just.
	RunawayTarget    Scenario = "runaway-target"
	RunawayTmp       Scenario = "runaway-tmp"
	TwoRunaways      Scenario = "two-runaways"
	ForeignWorkspace Scenario = "foreign-workspace"
	ForeignBoot      Scenario = "foreign-boot"
	AbortedExt4      Scenario = "aborted-ext4"
	LargeJob         Scenario = "large-job"
	EqualWriters     Scenario = "equal-writers"
	HugeCheckout     Scenario = "huge-checkout"
	RunawayBothDisks Scenario = "runaway-both-disks"
	RunawayRustdoc   Scenario = "runaway-rustdoc"
	RunawayTest      Scenario = "runaway-test"

	// In these the host fails every new job, and only a trial job shows it.
	RunInodes      Scenario = "run-inodes"
	LostCargo      Scenario = "lost-cargo"
	ZeroedSettings Scenario = "zeroed-settings"
	NoExec         Scenario = "noexec-workspace"
	// In these every job fails on a healthy host.
	CrashingCompiler Scenario = "crashing-compiler"
	BrokenCrates     Scenario = "broken-crates"

	// In these the daemon is upset while it prunes.
	KilledDaemon    Scenario = "killed-daemon"
	RestartedEngine Scenario = "restarted-engine"
	ReceiverDown    Scenario = "receiver-down"
	ClockJump       Scenario = "clock-jump"

	// FlappingDisk fails jobs beside others that pass and fail by themselves.
	FlappingDisk Scenario = "flapping-disk"
)

// setup is one form of a scenario.
type setup struct {
	start  start
	load   load
	mishap mishap
}

type scenario struct {
	name Scenario
	// The quick form has fewer and shorter jobs. Clocks cannot be scaled, so it
	// fills its disk faster in order to reach the same marks.
	full, quick setup
	// policies, if set, replace the usual ones, and quickPolicies are those of a quick drill.
	policies, quickPolicies []Policy
}

// topRate is the fastest growth that the sidecar must keep up with: 1.2 GiB/s.
const topRate = 1229 * rig.MiB

// The workspace starts just under the daemon's high mark of 75%.
var (
	worked = start{
		workspaceShare: 0.74, bootShare: 0.5,
		targets: targets{count: 16, size: 15 * rig.GiB, files: 500},
		cache:   cache{entries: 500, size: 16 * rig.MiB},
	}
	// beforeDownload leaves time for a download to begin before a prune does.
	beforeDownload = start{workspaceShare: 0.72, bootShare: 0.5, targets: worked.targets, cache: worked.cache}
	// littleIdle is mostly data that must stay, so that a disk fills soon.
	littleIdle = start{workspaceShare: 0.74, bootShare: 0.5, targets: targets{count: 16, size: 4 * rig.GiB, files: 500}, cache: worked.cache}
	// crowdedBoot has nothing on the boot disk that may go, except the log to come.
	// It is past the daemon's hold_at of 98%, though root can still write 2 GiB.
	crowdedBoot = start{workspaceShare: 0.1, bootShare: 0.983}
)

func withColdEntries(entries int) start {
	return start{
		workspaceShare: 0.745, bootShare: 0.5,
		targets: targets{count: 16, size: 12 * rig.GiB, files: 500},
		cache:   cache{entries: entries, size: 512 * rig.KiB},
	}
}

func withHugeTargets(files int) start {
	return start{workspaceShare: 0.74, bootShare: 0.5, targets: targets{count: 8, size: 30 * rig.GiB, files: files}, cache: worked.cache}
}

// beside is the innocent work of a host on which something else goes wrong. Every
// worker is in a build for the first minute.
func beside(crates int, runaways ...runaway) load {
	return load{crates: crates, build: 30 * time.Second, rate: 200 * rig.MiB, runaways: runaways}
}

var (
	inTarget = runaway{rate: 4 * rig.GiB}
	inTmp    = runaway{rate: 500 * rig.MiB, inTmp: true}
	// shortJobs has workers take new crates all the time.
	shortJobs        = load{crates: 48, build: 8 * time.Second, rate: 200 * rig.MiB}
	foreignWorkspace = setup{littleIdle, shortJobs, mishap{after: 5 * time.Second, workspaceRate: 4 * rig.GiB}}
	foreignBoot      = setup{littleIdle, shortJobs, mishap{after: 5 * time.Second, bootRate: 500 * rig.MiB}}
	flapping         = mishap{after: 10 * time.Second, workspaceRate: 1000 * rig.GiB, fullFor: 2 * time.Second, every: 11 * time.Second}
	aborted          = setup{littleIdle, shortJobs, mishap{after: 30 * time.Second, abort: true}}
)

// withUpdate has room for the old and the new images together, but not for jobs beside them.
var withUpdate = setup{
	start: start{workspaceShare: 0.1, bootShare: 0.72, images: images{agent: 512 * rig.MiB, sandbox: 3 * rig.GiB}},
	load:  load{crates: 16, build: 40 * time.Second, rate: 100 * rig.MiB, logRate: 8 * rig.MiB, inTmp: true, updateAfter: 12 * time.Second},
}

func withLargeJob(s start, size int64) setup {
	l := beside(7)
	l.large = rig.Build{Bytes: size, Duration: time.Duration(size/inTarget.rate) * time.Second}
	return setup{start: s, load: l}
}

// The loads below write at most 350 MiB/s in all, as a real SSD does, so their disks start nearly full.

// equalWriters has eight jobs at a time write 1.2 GiB each. They linger so that all hold it
// at once, though a busy machine starts them many seconds apart.
var equalWriters = setup{
	start: start{workspaceShare: 0.1, bootShare: 0.7},
	load:  load{crates: workers, build: 30 * time.Second, equal: true, linger: 20 * time.Second, rate: workers * 1229 * rig.MiB / 30, inTmp: true},
}

func withHugeCheckout(room int64, crates int) setup {
	return setup{
		start: start{workspaceRoom: room, bootShare: 0.5},
		load:  load{crates: crates, build: 15 * time.Second, rate: 4 * rig.MiB, checkout: 2 * room},
	}
}

// withSlowRunaway leaves 50 MiB/s to the other jobs.
func withSlowRunaway(s start, w work, crates int, r runaway) setup {
	return setup{start: s, load: load{work: w, crates: crates, build: 30 * time.Second, rate: 50 * rig.MiB, runaways: []runaway{r}}}
}

var (
	// On nearlyFull, onBothDisks runs out of both at about the same time. The other jobs still fit.
	nearlyFull  = start{workspaceRoom: 22 * rig.GiB, bootRoom: 4 * rig.GiB}
	onBothDisks = runaway{rate: 235 * rig.MiB, tmpRate: 65 * rig.MiB}
	inDocBuild  = runaway{rate: 300 * rig.MiB}
	runawayTest = withSlowRunaway(start{workspaceShare: 0.1, bootRoom: 4 * rig.GiB}, buildingAndTesting, 7, runaway{rate: 300 * rig.MiB, inTmp: true, inTest: true})
)

var roomy = start{workspaceShare: 0.1, bootShare: 0.5}

// withFault leaves crates enough for a host that nothing stops to show what it would lose.
func withFault(f fault) setup {
	return setup{roomy, load{crates: 64, build: 6 * time.Second, rate: 50 * rig.MiB}, mishap{after: 45 * time.Second, fault: f}}
}

var (
	crashing  = setup{start: roomy, load: load{crates: 40, build: 2 * time.Second, rate: 50 * rig.MiB, compilerCrashes: true}}
	allBroken = setup{start: roomy, load: load{crates: 16, build: 4 * time.Second, rate: 50 * rig.MiB, flawedInARow: 50}}
)

// ssdRate is the most that a host's SSD writes.
const ssdRate = 350 * rig.MiB

var (
	ordinaryDay = setup{start: worked, load: load{crates: 48, build: 20 * time.Second, rate: 40 * rig.MiB, flawedEvery: 6, written: true}}
	realRate    = setup{start: worked, load: load{crates: 8, build: 45 * time.Second, rate: ssdRate, written: true}}
	// bothModes has dry-run too, so that its estimate can be checked.
	bothModes = []Policy{Crater, Script, Sidecar, DryRun}
)

// withUpset would fill its disk without a prune.
func withUpset(name Scenario, u upset) scenario {
	s := setup{start: worked, load: load{crates: 16, build: 20 * time.Second, rate: topRate, upset: u}}
	return scenario{name: name, full: s, quick: s, policies: []Policy{Sidecar}}
}

var scenarios = []scenario{
	{name: OrdinaryDay, full: ordinaryDay, quick: ordinaryDay},
	{name: RealRate, full: realRate, quick: realRate},
	{
		name:  Steady,
		full:  setup{start: worked, load: load{crates: 24, build: 40 * time.Second, rate: 200 * rig.MiB, flawed: true}},
		quick: setup{start: worked, load: load{crates: 12, build: 20 * time.Second, rate: 400 * rig.MiB, flawed: true}},
	},
	{
		name:          SteadyFast,
		full:          setup{start: worked, load: load{crates: 16, build: 60 * time.Second, rate: topRate, flawed: true}},
		quick:         setup{start: worked, load: load{crates: 12, build: 10 * time.Second, rate: topRate, flawed: true}},
		quickPolicies: []Policy{Script, Sidecar},
	},
	{
		name: SlowDownload,
		// Past 5 minutes, crater would time the download out under any policy.
		full:          setup{start: beforeDownload, load: load{crates: 7, build: 180 * time.Second, rate: 800 * rig.MiB, slowDownload: 240 * time.Second}},
		quick:         setup{start: beforeDownload, load: load{crates: 7, build: 28 * time.Second, rate: topRate, slowDownload: 32 * time.Second}},
		quickPolicies: []Policy{Sidecar},
	},
	{
		name:          BusyLock,
		full:          setup{start: withColdEntries(20_000), load: load{crates: 80, build: 3 * time.Second, rate: 200 * rig.MiB, download: 2 * time.Second}},
		quick:         setup{start: withColdEntries(10_000), load: load{crates: 18, build: 3 * time.Second, rate: topRate, download: 2 * time.Second}},
		quickPolicies: []Policy{Sidecar},
	},
	{
		name:          HugeTargets,
		full:          setup{start: withHugeTargets(500_000), load: load{crates: 16, build: 40 * time.Second, rate: topRate}},
		quick:         setup{start: withHugeTargets(50_000), load: load{crates: 8, build: 14 * time.Second, rate: topRate}},
		quickPolicies: []Policy{Sidecar},
	},
	{
		name:          ChattyLog,
		full:          setup{start: crowdedBoot, load: load{crates: 32, build: 20 * time.Second, rate: 50 * rig.MiB, logRate: 32 * rig.MiB}},
		quick:         setup{start: crowdedBoot, load: load{crates: 8, build: 12 * time.Second, rate: 50 * rig.MiB, logRate: 32 * rig.MiB}},
		quickPolicies: []Policy{Sidecar},
	},
	{name: AgentUpdate, full: withUpdate, quick: withUpdate},
	{
		name:          RunawayTarget,
		full:          setup{start: littleIdle, load: load{crates: 7, build: time.Minute, rate: topRate, runaways: []runaway{inTarget}}},
		quick:         setup{start: littleIdle, load: beside(7, inTarget)},
		policies:      bothModes,
		quickPolicies: []Policy{Sidecar},
	},
	{name: RunawayTmp, full: setup{start: littleIdle, load: beside(14, inTmp)}, quick: setup{start: littleIdle, load: beside(7, inTmp)}},
	{
		name:  TwoRunaways,
		full:  setup{start: littleIdle, load: beside(12, inTarget, inTarget)},
		quick: setup{start: littleIdle, load: beside(6, inTarget, inTarget)},
	},
	{name: ForeignWorkspace, full: foreignWorkspace, quick: foreignWorkspace, quickPolicies: []Policy{Sidecar}},
	{name: ForeignBoot, full: foreignBoot, quick: foreignBoot},
	{name: AbortedExt4, full: aborted, quick: aborted},
	{name: LargeJob, full: withLargeJob(worked, 296*rig.GiB), quick: withLargeJob(littleIdle, 120*rig.GiB), policies: bothModes},
	{name: EqualWriters, full: equalWriters, quick: equalWriters, quickPolicies: []Policy{Sidecar}},
	{name: HugeCheckout, full: withHugeCheckout(3*rig.GiB, 14), quick: withHugeCheckout(2*rig.GiB, 7), quickPolicies: []Policy{Sidecar}},
	{
		name:          RunawayBothDisks,
		full:          withSlowRunaway(nearlyFull, checking, 14, onBothDisks),
		quick:         withSlowRunaway(nearlyFull, checking, 7, onBothDisks),
		quickPolicies: []Policy{Sidecar},
	},
	{
		name:          RunawayRustdoc,
		full:          withSlowRunaway(nearlyFull, documenting, 14, inDocBuild),
		quick:         withSlowRunaway(nearlyFull, documenting, 7, inDocBuild),
		quickPolicies: []Policy{Sidecar},
	},
	// A paused test waits five minutes for crater, which is too long for a quick drill.
	{name: RunawayTest, full: runawayTest, quick: runawayTest},
	{name: RunInodes, full: withFault(noInodesInRun), quick: withFault(noInodesInRun)},
	{name: LostCargo, full: withFault(lostCargo), quick: withFault(lostCargo)},
	{name: ZeroedSettings, full: withFault(zeroedRustupSettings), quick: withFault(zeroedRustupSettings)},
	{name: NoExec, full: withFault(workspaceNoExec), quick: withFault(workspaceNoExec)},
	{name: CrashingCompiler, full: crashing, quick: crashing},
	{name: BrokenCrates, full: allBroken, quick: allBroken},
	withUpset(KilledDaemon, killDaemon),
	withUpset(RestartedEngine, restartEngine),
	withUpset(ReceiverDown, receiverDown),
	withUpset(ClockJump, jumpClock),
	{
		name:     FlappingDisk,
		policies: []Policy{DryRun},
		full:     setup{roomy, load{crates: 200, build: 4 * time.Second, rate: 50 * rig.MiB, flawedEvery: 4}, flapping},
		quick:    setup{roomy, load{crates: 40, build: 4 * time.Second, rate: 50 * rig.MiB, flawedEvery: 4}, flapping},
	},
}

// Scenarios lists the scenarios in the order of the report.
func Scenarios() (names []Scenario) {
	for _, s := range scenarios {
		names = append(names, s.name)
	}
	return names
}

func (name Scenario) hasFault() bool {
	return slices.ContainsFunc(scenarios, func(s scenario) bool { return s.name == name && s.full.mishap.fault != 0 })
}
