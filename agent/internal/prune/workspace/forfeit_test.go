package workspace

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

func TestAForfeitTargetIsEmptiedAndAlwaysHasItsDoc(t *testing.T) {
	for name, fill := range map[string]func(*rig.Disk) error{
		"room": func(*rig.Disk) error { return nil }, "no blocks": (*rig.Disk).Fill, "no inodes": (*rig.Disk).FillInodes,
	} {
		for _, hasDoc := range []bool{true, false} {
			t.Run(fmt.Sprintf("%s, doc %t", name, hasDoc), func(t *testing.T) {
				disk := rigtest.Disk(t, rig.DiskOptions{})
				ws := rigtest.Workspace(t, disk)
				plantSource(t, ws, "worker-0-tc1")
				target := rigtest.Plant(t, ws.PlantTarget, rig.Plant{Name: "worker-0-tc1", Size: rig.MiB}).Dir
				doc := filepath.Join(target, "doc")
				if hasDoc {
					rigtest.Check(t, rig.WriteFile(filepath.Join(doc, "large/index.html"), rig.MiB))
				}
				rigtest.Check(t, fill(disk))
				w := New(ws.Dir, time.Hour)
				// Each step is one rename or unlink, so a crash leaves what is seen here.
				w.beforeMove = func(e *entry) {
					if hasDoc && (!rig.Exists(doc) || ws.Path(e.path()) == doc || ws.Path(e.path()) == target) {
						t.Errorf("a crash as %s moves would leave no doc", e.path())
					}
				}
				w.Forfeit("worker-0-tc1")
				everything(t, w)
				inTarget, _ := os.ReadDir(target)
				if inDoc, err := os.ReadDir(doc); err != nil || len(inDoc) > 0 || len(inTarget) != 1 {
					t.Errorf("the target holds %v, and its doc %v (%v)", inTarget, inDoc, err)
				}
			})
		}
	}
}

func TestAForfeitEndsWithItsAttempt(t *testing.T) {
	ws := rigtest.Workspace(t, nil)
	end := beginAttempt(t, ws, "worker-0-tc1")
	target := rigtest.Plant(t, ws.PlantTarget, rig.Plant{Name: "worker-0-tc1", Size: 4096})
	w := New(ws.Dir, time.Hour)
	w.Forfeit("worker-0-tc1")
	w.beforeMove = func(*entry) {
		end()
		beginAttempt(t, ws, "worker-0-tc1")
	}
	if pass := everything(t, w); len(pass.actions) > 0 || !rig.Exists(target.Dir+"/debug") {
		t.Errorf("the pass did %+v", pass.actions)
	}
}

func TestADocThatCraterIsRemovingIsLeftToIt(t *testing.T) {
	ws := rigtest.Workspace(t, nil)
	plantSource(t, ws, "worker-0-tc1")
	page := ws.Path("builds/worker-0-tc1/target/doc/index.html")
	rigtest.Check(t, rig.WriteFile(page, 10))
	w := New(ws.Dir, time.Hour)
	w.Forfeit("worker-0-tc1")
	holdOpen(t, filepath.Dir(page))
	everything(t, w)
	wantKept(t, rig.Planted{Dir: page})
}

// An agent that is not root could neither remove root's doc nor write in it.
func TestAMadeDocBelongsToTheTargetsOwner(t *testing.T) {
	ws := rigtest.Workspace(t, rigtest.Disk(t, rig.DiskOptions{}))
	plantSource(t, ws, "worker-0-tc1")
	target := rigtest.Plant(t, ws.PlantTarget, rig.Plant{Name: "worker-0-tc1", Size: 4096}).Dir
	rigtest.Check(t, os.Chown(target, 1234, 4321))
	w := New(ws.Dir, time.Hour)
	w.Forfeit("worker-0-tc1")
	everything(t, w)
	var doc unix.Stat_t
	if err := unix.Stat(filepath.Join(target, "doc"), &doc); err != nil || doc.Uid != 1234 || doc.Gid != 4321 {
		t.Errorf("the doc belongs to %d:%d (%v)", doc.Uid, doc.Gid, err)
	}
}
