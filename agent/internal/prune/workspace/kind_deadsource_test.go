package workspace

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

// overfill has git check out org/huge, which is small in the cache and larger than the disk.
func overfill(t *testing.T, ws *rig.Workspace, slot string) rig.Planted {
	t.Helper()
	rigtest.Need(t, "git")
	source := ws.Path("builds", slot, "source")
	git := exec.CommandContext(t.Context(), "sh", "-ec", `git init -q; yes | head -c 1M >0; for i in $(seq 100); do ln 0 $i; done
		git add .; git -c user.name=a -c user.email=a@example.invalid commit -qm a
		git clone -q --bare . "$0"; git clone "$0" "$1"`, ws.Path("cache/git-repos/https%3A%2F%2Fgithub.com%2Forg%2Fhuge"), source)
	git.Dir, git.Env = t.TempDir(), append(os.Environ(), "GIT_CONFIG_GLOBAL=/dev/null", "LC_ALL=C")
	if out, _ := git.CombinedOutput(); !strings.Contains(string(out), "unable to") || !rig.Exists(source) {
		t.Fatalf("the checkout did not fail as it should: %.500s", out)
	}
	return rig.Planted{Dir: source}
}

func TestACheckoutThatOverfillsTheDiskGoesOnceItsCrateIsFinished(t *testing.T) {
	disk := rigtest.Disk(t, rig.DiskOptions{Size: 64 * rig.MiB})
	ws := rigtest.Workspace(t, disk)
	w := New(ws.Dir, time.Hour)
	everything(t, w)
	source := overfill(t, ws, "worker-0-tc1")
	rigtest.Check(t, rig.FillDir(source.Dir))
	if os.MkdirAll(ws.Path("builds/worker-0-tc2/source"), 0o755) == nil {
		t.Fatal("the next attempt could begin")
	}
	onNext := []crater.Worker{{Name: "worker-0", Crate: "next-1.0.0"}}
	kept := func(when string) {
		t.Helper()
		if toLowMark(t, w); !rig.Exists(source.Dir) {
			t.Fatal("it went " + when)
		}
	}

	w.Log.Finished([]string{"org/other"})
	w.Log.SetWorkers(onNext)
	kept("on the word of a log that may lag")

	w.Log.SetWorkers([]crater.Worker{{Name: "worker-0", Crate: "org/huge"}})
	w.Log.Finished([]string{"org/huge"})
	kept("while the log shows a worker on its crate")

	w.Log.SetWorkers(onNext)
	time.Sleep(1100 * time.Millisecond)
	rigtest.Check(t, os.Remove(filepath.Join(source.Dir, "0")))
	kept("though it has changed since its crate was finished")

	w.Log.Finished([]string{"org/huge"})
	stop := occupy(t, source.Dir)
	kept("while a process uses it")

	stop()
	rigtest.Check(t, disk.Fill())
	pass := toLowMark(t, w)
	wantGone(t, source)
	if i := pass.order("source"); i < 0 || !strings.HasSuffix(pass.actions[i].Why, "its crate is finished") || rigtest.Usage(t, disk).Share() > 0.5 {
		t.Errorf("got %+v", pass.actions)
	}
}
