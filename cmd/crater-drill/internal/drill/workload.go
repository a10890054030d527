package drill

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
)

const (
	workers = 8
	// libraries is how many popular dependencies there are. They start in the cache.
	libraries = 6
	// Every gitEvery-th crate is a repository.
	gitEvery = 3
)

// load describes a workload.
type load struct {
	work work
	// crates is how many pass. Each is two jobs.
	crates int
	// build is how long a job builds for, on average.
	build time.Duration
	// equal has every job write for just that long, and linger is how long each then keeps its space.
	equal  bool
	linger time.Duration
	// rate and logRate are the bytes a second that all workers together add to
	// their targets and to the agent's log, while all of them build.
	rate, logRate int64
	// download, if set, gives each crate a dependency of its own that takes this
	// long to fetch. Cargo's lock then sets the pace, and rate is the average.
	download time.Duration
	// slowDownload, if set, adds a crate whose dependency takes this long, and
	// whose fetch begins once all others build. Those all take the same time.
	slowDownload time.Duration
	// flawed adds crates that do not compile, have a bad manifest, and need a
	// yanked dependency.
	flawed bool
	// flawedEvery, if set, adds one such crate for so many that pass. Half are yanked.
	flawedEvery int
	// flawedInARow adds so many such crates, after the workers' first.
	flawedInARow int
	// compilerCrashes has the second toolchain crash on every crate.
	compilerCrashes bool
	// runaways adds a crate for each, which fits on no host with one toolchain. They take
	// turns, the second first, so a wrong result shows as a regression or a fix.
	runaways []runaway
	// inTmp has the crates that pass write to their sandbox's /tmp, and not to their target.
	inTmp bool
	// updateAfter, if set, is when the host finds new images.
	updateAfter time.Duration
	// large, if set, adds a crate with this build, which fits.
	large rig.Build
	// checkout, if set, adds a repository whose files take this many bytes. It is taken
	// once all the other workers build.
	checkout int64
	// written has builds really write their bytes.
	written bool
	upset   upset
}

// bytesWritten is the most that its builds write to the disk behind the sparse ones.
func (l load) bytesWritten() int64 {
	if !l.written {
		return 0
	}
	return int64(2 * float64(l.crates) * l.build.Seconds() / workers * float64(l.rate))
}

// work is what the experiment does with each crate.
type work int

const (
	checking work = iota
	documenting
	buildingAndTesting
)

func (w work) mode() rig.Mode {
	return map[work]rig.Mode{checking: rig.ModeCheck, documenting: rig.ModeRustdoc, buildingAndTesting: rig.ModeTest}[w]
}

// runaway is a build that takes rate bytes a second and does not stop.
type runaway struct {
	rate  int64
	inTmp bool
	// tmpRate is taken in /tmp as well.
	tmpRate int64
	// inTest has the crate's test take the space, and not its build.
	inTest bool
}

// runawayFor is far longer than any runaway needs to fill its disk, and under crater's limit for silence.
const runawayFor = 4 * time.Minute

// task is a crate to test.
type task struct {
	rig.Package
	git bool
	// library is the index of its popular dependency, and own another that no
	// other crate has.
	library int
	own     *rig.Package
	// deserves is what crater records for it on a healthy host.
	deserves rig.Recorded
	// logRate is the bytes a second that it adds to the agent's log as it builds.
	logRate int64
	// after is how many jobs must have reached their build, or failed, before a
	// worker takes it.
	after int

	crate rig.Crate // set by publish
}

// design lists a load's crates in their order. A seed changes which crate gets
// which size and dependency, but no total.
func design(l load, seed uint64) []task {
	dice := rand.New(rand.NewPCG(seed, 0))
	var tasks []task
	for i, rank := range dice.Perm(l.crates) {
		tasks = append(tasks, l.passing(i, rank))
	}
	if l.flawed {
		for _, t := range flawedTasks() {
			tasks = slices.Insert(tasks, dice.IntN(len(tasks)+1), t)
		}
	}
	for i := 0; l.flawedEvery > 0 && i < l.crates/l.flawedEvery; i++ {
		tasks = slices.Insert(tasks, dice.IntN(len(tasks)+1), flawedTask(i))
	}
	for i := range l.flawedInARow {
		tasks = slices.Insert(tasks, workers, flawedTask(i))
	}
	for i, r := range l.runaways {
		seconds := int64(runawayFor.Seconds())
		build := rig.Build{Bytes: r.rate * seconds, TmpBytes: r.tmpRate * seconds, Duration: runawayFor, InTmp: r.inTmp, InTest: r.inTest, Only: 2 - i%2}
		tasks = slices.Insert(tasks, 0, task{Package: rig.Package{Name: fmt.Sprint("runaway", i), Build: build}, deserves: rig.RecordedPass})
	}
	if l.large != (rig.Build{}) {
		tasks = slices.Insert(tasks, 0, task{Package: rig.Package{Name: "large", Build: l.large}, deserves: rig.RecordedPass})
	}
	if l.checkout > 0 {
		const fileSize = 4 * rig.MiB
		huge, at := rig.Package{Name: "huge", Size: fileSize, Copies: int(l.checkout / fileSize)}, min(len(tasks), workers-1)
		tasks = slices.Insert(tasks, at, task{Package: huge, git: true, deserves: rig.RecordedPass, after: at})
	}
	if l.slowDownload > 0 {
		tasks = append(tasks, task{
			Package: rig.Package{Name: "waits-for-download"}, deserves: rig.RecordedPass, after: len(tasks),
			own: &rig.Package{Name: "slow-sys", Size: rig.MiB, Download: l.slowDownload},
		})
	}
	for i := range tasks {
		tasks[i].library = dice.IntN(libraries)
	}
	return tasks
}

// passing is the i-th crate. By rank, it builds for half to one and a half times
// the average.
func (l load) passing(i, rank int) task {
	length, builders := 0.5+(float64(rank)+0.5)/float64(l.crates), min(l.crates, workers)
	if l.equal || l.slowDownload > 0 {
		length = 1
	}
	t := task{git: i%gitEvery == gitEvery-1, deserves: rig.RecordedPass, logRate: l.logRate / int64(builders)}
	t.Package = rig.Package{Name: fmt.Sprint("crate", i), Size: 64 * rig.KiB, Lockfile: []rig.Lockfile{rig.FreshLock, rig.NoLock, rig.FreshLock, rig.StaleLock}[i%4]}
	share := l.build.Seconds() / float64(builders)
	if l.download > 0 {
		t.own = &rig.Package{Name: fmt.Sprint("dep", i), Size: 64 * rig.KiB, Download: l.download}
		share = l.download.Seconds() / 2 // two jobs for each download
	}
	t.Build = rig.Build{Bytes: int64(length * share * float64(l.rate)), Duration: time.Duration(length * float64(l.build)), Linger: l.linger, InTmp: l.inTmp, Written: l.written}
	return t
}

func flawedTask(i int) task {
	t := flawedTasks()[min(i%4, 2)]
	if t.Name += fmt.Sprint(i); t.own != nil {
		t.own.Name += fmt.Sprint(i)
	}
	return t
}

func flawedTasks() []task {
	return []task{
		{Package: rig.Package{Name: "type-error", Flaw: rig.CompileError}, deserves: "build-fail:compiler-error(E0308)"},
		{Package: rig.Package{Name: "bad-manifest", Flaw: rig.BadManifest}, deserves: rig.RecordedBadManifest},
		{Package: rig.Package{Name: "needs-yanked", Lockfile: rig.NoLock}, deserves: rig.RecordedYanked, own: &rig.Package{Name: "yanked", Yanked: true}},
	}
}

// publish serves the tasks, and returns a crate that needs every library.
func publish(ctx context.Context, up *rig.Upstream, tasks []task) (rig.Crate, error) {
	add := func(p rig.Package, git bool) (rig.Crate, error) {
		if git {
			return up.AddRepo(ctx, p)
		}
		return up.AddCrate(p)
	}
	var popular []rig.Crate
	for i := range libraries {
		c, err := add(rig.Package{Name: fmt.Sprint("lib", i), Size: 256 * rig.KiB, Files: 8}, i%gitEvery == 0)
		if err != nil {
			return rig.Crate{}, err
		}
		popular = append(popular, c)
	}
	for i := range tasks {
		t := &tasks[i]
		t.Deps = []rig.Crate{popular[t.library]}
		if t.own != nil {
			own, err := up.AddCrate(*t.own)
			if err != nil {
				return rig.Crate{}, err
			}
			t.Deps = append(t.Deps, own)
		}
		var err error
		if t.crate, err = add(t.Package, t.git); err != nil {
			return rig.Crate{}, err
		}
	}
	return up.AddCrate(rig.Package{Name: "earlier", Deps: popular})
}
