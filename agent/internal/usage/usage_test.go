package usage

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

// host is a disk with a workspace as deep in it as on a boot disk.
type host struct {
	Survey
	t    *testing.T
	disk *rig.Disk
	ws   *rig.Workspace
}

func newHost(t *testing.T) *host {
	t.Helper()
	h := &host{t: t, disk: rigtest.Disk(t, rig.DiskOptions{Size: 256 * rig.MiB})}
	var err error
	h.ws, err = rig.NewWorkspace(h.disk.Path("var/lib/crater/workspace"))
	rigtest.Check(t, err)
	h.Path, h.Workspace = h.ws.Dir, h.ws.Dir
	h.Workers = []crater.Worker{{Name: "worker-0", Crate: "ok-1.0.0"}, {Name: "worker-1", Crate: "hog-1.0.0"}}
	return h
}

func (h *host) allocate(path string, mib int64) {
	h.t.Helper()
	rigtest.Check(h.t, os.MkdirAll(filepath.Dir(path), 0o755))
	f, err := os.Create(path)
	rigtest.Check(h.t, err)
	defer f.Close()
	rigtest.Check(h.t, unix.Fallocate(int(f.Fd()), 0, 0, mib*rig.MiB))
}

func (h *host) target(slot string, mib int64) {
	h.allocate(h.ws.Path(rustwide.Builds, slot, "target/debug/deps/big"), mib)
}

// survey returns the final answer, and checks that none exceeds the disk's use.
func (h *host) survey(ctx context.Context) (last incident.Survey) {
	h.t.Helper()
	var err error
	h.Disk, err = probes.ReadDisk(h.Path)
	rigtest.Check(h.t, err)
	h.Run(ctx, func(s incident.Survey) {
		var sum uint64
		for _, u := range s.Largest() {
			sum += u.Bytes
		}
		if used := inUse(h.Disk).Bytes; sum > used {
			h.t.Errorf("%d bytes are named, and %d in use: %+v", sum, used, s.Largest())
		}
		last = s
	})
	if last.Interim {
		h.t.Error("the last answer is an interim one")
	}
	return last
}

// describe lists the entries of 2 MiB or more, with their whole MiB.
func describe(s incident.Survey) (lines []string) {
	for _, u := range s.Largest() {
		if u.Bytes >= 2*rig.MiB {
			lines = append(lines, fmt.Sprint(u.What, map[bool]string{false: " = ", true: " >= "}[u.AtLeast], u.Bytes/rig.MiB))
		}
	}
	return lines
}

func want(t *testing.T, s incident.Survey, partial bool, lines ...string) {
	t.Helper()
	if got := describe(s); !slices.Equal(got, lines) || s.Partial != partial {
		t.Errorf("got  %q, partial: %t\nwant %q, partial: %t", got, s.Partial, lines, partial)
	}
}

func TestOwnersAreNamedAndAHardLinkCountsOnce(t *testing.T) {
	h := newHost(t)
	h.target("worker-1-tc2", 40)
	repo := rigtest.Plant(t, h.ws.PlantGit, rig.Plant{Name: "big-repo", Size: rig.KiB})
	h.allocate(repo.Store+"/pack", 30)
	for i := range 9 {
		checkout := fmt.Sprint(filepath.Dir(repo.Dir), "/", i)
		rigtest.Check(t, os.Mkdir(checkout, 0o755))
		rigtest.Check(t, os.Link(repo.Store+"/pack", checkout+"/pack"))
	}
	rigtest.Plant(t, h.ws.PlantRegistry, rig.Plant{Name: "ring", Size: 8 * rig.MiB})
	h.allocate(h.ws.Path(rustwide.GitRepos, "https%3A%2F%2Fgithub.com%2Forg%2Frepo/pack"), 7)
	h.allocate(h.ws.Path(rustwide.Builds, "worker-0-tc1/source/data"), 6)
	for i := range 5 {
		h.allocate(h.ws.Path(rustwide.GitDBs, fmt.Sprint("small-", i), "pack"), 1)
	}
	h.allocate(h.disk.Path("home/a"), 8)
	rigtest.Check(t, os.Link(h.disk.Path("home/a"), h.disk.Path("b")))

	s := h.survey(t.Context())
	got := describe(s)
	slices.Sort(got[min(6, len(got)):])
	if all := []string{
		"the target of worker-1-tc2 = 40", "the git repository big-repo = 30", "the crate ring-1.0.0 = 8",
		"the clone of org/repo = 7", "the source of worker-0-tc1 (ok-1.0.0) = 6", "other git repositories = 5",
		h.disk.Path("b") + " = 4", h.disk.Path("home/a") + " = 4",
	}; !slices.Equal(got, all) || s.Partial || s.Largest()[0].Worker != "worker-1-tc2" {
		t.Errorf("got %q in %+v", got, s)
	}
}

func TestSpaceIsChargedOnlyToTheJobThatWroteIt(t *testing.T) {
	h := newHost(t)
	for slot, mib := range map[string]int64{"worker-0-tc1": 50, "worker-0-tc2": 40, "worker-1-tc1": 30, "worker-1-tc2": 20} {
		h.target(slot, mib)
	}
	h.allocate(h.ws.Path(rustwide.Builds, "worker-1-tc1/source/data"), 10)
	h.Workers[1].Since = time.Now().Add(time.Second)
	wrote := func(crate, slot string, mib uint64) Writer {
		return Writer{Crate: crate, Path: h.ws.Path(rustwide.Builds, slot, rustwide.Target), Bytes: mib << 20}
	}
	h.Writers = []Writer{wrote("earlier", "worker-0-tc1", 50), wrote("some", "worker-0-tc2", 8), wrote("purged", "worker-1-tc1", 90)}
	want(t, h.survey(t.Context()), false, "the target of worker-0-tc1 (earlier) = 50", "the target of worker-0-tc2 (some wrote 8.0 MiB of it) = 40",
		"the target of worker-1-tc1 = 30", "the target of worker-1-tc2 = 20", "the source of worker-1-tc1 = 10")
}

func TestWhatTheEngineOrABindMountShowsCountsOnce(t *testing.T) {
	h := newHost(t)
	log := h.disk.Path("var/lib/docker/containers/id")
	h.allocate(log+"/id-json.log", 50)
	h.Engine = func(context.Context, string) []incident.Usage {
		return []incident.Usage{{What: "the agent's log", Path: log, Bytes: 50 * rig.MiB}}
	}
	h.target("worker-0-tc1", 30)
	h.allocate(h.disk.Path("data/file"), 20)
	for view, origin := range map[string]string{"view": h.disk.Path("data"), "bound": h.ws.Dir} {
		rigtest.Check(t, os.Mkdir(h.disk.Path(view), 0o755))
		rigtest.Check(t, unix.Mount(origin, h.disk.Path(view), "", unix.MS_BIND, ""))
	}
	for _, h.Workspace = range []string{h.ws.Dir, h.disk.Path("bound")} {
		want(t, h.survey(t.Context()), false, "the agent's log = 50", "the target of worker-0-tc1 = 30", h.disk.Path("data/file")+" = 20")
	}
}

func TestKnownSizesAreUsedWhileTheDiskBearsThemOut(t *testing.T) {
	const hog, ok = "the target of worker-1-tc1", "the target of worker-0-tc1"
	for name, c := range map[string]struct {
		hog, ok uint64
		age     time.Duration
		partial bool
		want    []string
	}{
		"not walked":    {99, 21, 0, false, []string{hog + " = 99", ok + " = 21"}},
		"a little high": {101, 21, 0, true, []string{hog + " = 99", ok + " = 20"}},
		"old":           {90, 20, time.Minute, false, []string{hog + " = 100", ok + " = 20"}},
		"old and huge":  {90, 20, time.Hour, true, []string{hog + " >= 90", ok + " >= 20", "space that was not measured = 10"}},
		"leapt since":   {1, 20, 0, false, []string{hog + " = 100", ok + " = 20"}},
		"emptied since": {100, 120, 0, false, []string{hog + " = 100", ok + " = 20"}},
	} {
		t.Run(name, func(t *testing.T) {
			h, at := newHost(t), time.Now().Add(-c.age)
			h.target("worker-1-tc1", 100)
			h.target("worker-0-tc1", 20)
			known := incident.Usage{Bytes: c.hog * rig.MiB, MeasuredAt: at}
			if name == "old and huge" {
				known.Inodes = cheapWalk + 1
			}
			h.Targets = map[rustwide.Slot]incident.Usage{
				"worker-1-tc1": known,
				"worker-0-tc1": {Bytes: c.ok * rig.MiB, MeasuredAt: at},
				"worker-7-tc1": {Bytes: 200 * rig.MiB, MeasuredAt: at}, // removed since
			}
			want(t, h.survey(t.Context()), c.partial, c.want...)
		})
	}
}

func TestOutOfTimeTheUnexplainedSpaceComesBeforeAnInnocentWorker(t *testing.T) {
	h := newHost(t)
	h.target("worker-1-tc1", 100)
	h.target("worker-0-tc1", 20)
	h.Targets = map[rustwide.Slot]incident.Usage{"worker-0-tc1": {Bytes: 20 * rig.MiB, MeasuredAt: time.Now()}}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	want(t, h.survey(ctx), true, "space that was not measured = 100", "the target of worker-0-tc1 >= 20")
}

func TestHugeTreesLeaveTimeForTheOthers(t *testing.T) {
	h := newHost(t)
	// Whatever the order of names, a huge tree comes before a small one.
	for i, huge := range []string{h.ws.Path(rustwide.Builds, "worker-0-tc1/target"), h.ws.Path(rustwide.Builds, "worker-9-tc1/target"), h.disk.Path("huge")} {
		rigtest.Check(t, rig.WriteFile(huge+"/file", 0))
		for n := range 20_000 {
			rigtest.Check(t, os.Link(huge+"/file", fmt.Sprint(huge, "/", n)))
		}
		h.target(fmt.Sprintf("worker-%d-tc1", 2+i), 20)
		h.allocate(h.disk.Path(fmt.Sprint("small", i), "a/b/c/d/file"), 20)
	}
	rigtest.Eventually(t, "a survey with a quarter of the time it needs to see every small tree", func() bool {
		began := time.Now()
		h.survey(t.Context())
		ctx, cancel := context.WithTimeout(t.Context(), time.Since(began)/4)
		defer cancel()
		s := h.survey(ctx)
		whole := slices.DeleteFunc(s.Largest(), func(u incident.Usage) bool { return u.AtLeast || u.Unaccounted || u.Bytes/rig.MiB != 20 })
		return s.Partial && len(whole) == 6
	})
}

func TestTheDeepestFolderThatExplainsIsNamed(t *testing.T) {
	h := newHost(t)
	for path, mib := range map[string]int64{"var/lib/big/file": 4, "home/file": 3, "etc/small": 1} {
		h.allocate(h.disk.Path(path), mib)
	}
	want(t, h.survey(t.Context()), false, h.disk.Path("var/lib/big/file")+" = 4", h.disk.Path("home/file")+" = 3")
}
