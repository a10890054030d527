package workspace

import (
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

func TestOldestGoFirstDownToTheLowMark(t *testing.T) {
	disk := rigtest.Disk(t, rig.DiskOptions{})
	ws := rigtest.Workspace(t, disk)
	var repos []rig.Planted
	for i := range 10 {
		repos = append(repos, rigtest.Plant(t, ws.PlantGit, rig.Plant{Name: fmt.Sprint("repo", i), Size: 3 * rig.MiB, Age: day << (10 - i)}))
	}
	target := rigtest.Plant(t, ws.PlantTarget, rig.Plant{Name: "worker-1-tc1", Size: 5 * rig.MiB})
	plantSource(t, ws, "worker-0-tc1", repos[0])
	rigtest.Check(t, disk.FillTo(0.85))
	before := rigtest.Usage(t, disk)

	pass := toLowMark(t, New(ws.Dir, time.Hour))
	after := rigtest.Usage(t, disk)
	if share := after.Share(); share > marks.Low || share < marks.Low-0.04 {
		t.Errorf("the disk is %.1f%% full, want just under the low mark", 100*share)
	}
	wantGone(t, repos[1:3]...)
	wantKept(t, append(repos[6:], repos[0], target)...)
	if bytes, _ := pass.Sum(); int64(bytes)-(after.Free-before.Free) > 64*rig.KiB || after.Free-before.Free-int64(bytes) > 64*rig.KiB {
		t.Errorf("the actions add up to %d bytes, and the disk gained %d", bytes, after.Free-before.Free)
	}
	if a := pass.actions[0]; a.Why == "" || time.Since(a.LastUsed) < 500*day || a.Bytes == 0 {
		t.Errorf("the first action is %+v", a)
	}
}

func TestCargosRecordOfUseBeatsFileTimes(t *testing.T) {
	ws := rigtest.Workspace(t, nil)
	hot := rigtest.Plant(t, ws.PlantRegistry, rig.Plant{Name: "hot", Size: rig.MiB, Age: 100 * day})
	rigtest.Plant(t, ws.PlantRegistry, rig.Plant{Name: "cold", Size: rig.MiB, Age: day})
	recordUse(t, ws, "INSERT INTO registry_index VALUES (1, ?1, 0); INSERT INTO registry_src VALUES (1, ?2, 0, unixepoch())", hot.Dir)
	if pass := everything(t, New(ws.Dir, time.Hour)); pass.order("cold-1.0.0.crate") > pass.order("hot") {
		t.Errorf("the entry in use went first: %+v", pass.actions)
	}
}

// recordUse makes cargo's database, and runs a statement with the names of an entry's folder and of the entry.
func recordUse(t *testing.T, ws *rig.Workspace, statement, entry string) {
	t.Helper()
	db, err := sql.Open("sqlite", filepath.Join(ws.CargoHome(), ".global-cache"))
	rigtest.Check(t, err)
	defer db.Close()
	_, err = db.Exec(`CREATE TABLE git_db(id, name, timestamp); CREATE TABLE git_checkout(git_id, name, size, timestamp);
		CREATE TABLE registry_index(id, name, timestamp); CREATE TABLE registry_crate(registry_id, name, size, timestamp);
		CREATE TABLE registry_src(registry_id, name, size, timestamp);`+statement, filepath.Base(filepath.Dir(entry)), filepath.Base(entry))
	rigtest.Check(t, err)
}

func TestHotDownloadsGoOnlyToClearTheHighMark(t *testing.T) {
	for share, stays := range map[float64]bool{0.74: true, 0.84: false} {
		disk := rigtest.Disk(t, rig.DiskOptions{})
		ws := rigtest.Workspace(t, disk)
		w, hot := New(ws.Dir, time.Hour), rigtest.Plant(t, ws.PlantGit, rig.Plant{Name: "hot", Size: 6 * rig.MiB})
		recordUse(t, ws, "INSERT INTO git_db VALUES (1, ?2, unixepoch())", hot.Store)
		rigtest.Check(t, disk.FillTo(share))
		if toLowMark(t, w); rig.Exists(hot.Dir) || rig.Exists(hot.Store) != stays {
			t.Errorf("at %.0f%%, the checkout is there: %t, and the db: %t", 100*share, rig.Exists(hot.Dir), rig.Exists(hot.Store))
		}
	}
}

func TestWarmCachesStayWhenTheyCannotMatter(t *testing.T) {
	disk := rigtest.Disk(t, rig.DiskOptions{})
	ws := rigtest.Workspace(t, disk)
	warm := rigtest.Plant(t, ws.PlantGit, rig.Plant{Name: "warm", Size: rig.MiB})
	cold := rigtest.Plant(t, ws.PlantGit, rig.Plant{Name: "cold", Size: rig.MiB, Age: day})
	plantSource(t, ws, "worker-0-tc1", rigtest.Plant(t, ws.PlantGit, rig.Plant{Name: "pinned", Size: 8 * rig.MiB}))
	rigtest.Check(t, disk.FillTo(0.88))
	pass := toLowMark(t, New(ws.Dir, time.Hour))
	wantKept(t, warm)
	wantGone(t, cold)
	var pinned uint64
	for _, k := range pass.Kept {
		if k.Why == string(inLockfile) {
			pinned += k.Bytes
		}
	}
	if !pass.keptFor("too small to help") || pinned == 0 {
		t.Errorf("the report lacks what was kept: %+v", pass.Kept)
	}
}

func TestDryRunChangesNothingAndForetellsTheRealOne(t *testing.T) {
	disk := rigtest.Disk(t, rig.DiskOptions{})
	ws := rigtest.Workspace(t, disk)
	for i := range 8 {
		rigtest.Plant(t, ws.PlantGit, rig.Plant{Name: fmt.Sprint("repo", i), Size: 2 * rig.MiB, Age: day << i})
		rigtest.Plant(t, ws.PlantRegistry, rig.Plant{Name: fmt.Sprint("crate", i), Size: rig.MiB, Age: day << i})
	}
	rigtest.Check(t, disk.FillTo(0.85))
	w, before := New(ws.Dir, time.Hour), listing(t, ws.Dir)
	dry := newPass(w)
	dry.DryRun = true
	if dry.run(t, w); listing(t, ws.Dir) != before {
		t.Error("the dry run changed the workspace")
	}
	wet := toLowMark(t, w)
	if len(wet.actions) != len(dry.actions) || len(dry.actions) == 0 {
		t.Fatalf("%d removals were foretold, and %d made", len(dry.actions), len(wet.actions))
	}
	for i, a := range wet.actions {
		if a.What != dry.actions[i].What || a.Bytes != dry.actions[i].Bytes {
			t.Errorf("foretold %+v, did %+v", dry.actions[i], a)
		}
	}
}

func TestRecoversEveryKindOfFullDisk(t *testing.T) {
	for _, fs := range []rig.FS{rig.Ext4, rig.XFS, rig.Tmpfs} {
		for _, lack := range []string{"blocks", "inodes"} {
			for _, reserve := range []uint64{0, rig.MiB} {
				t.Run(fmt.Sprintf("%s out of %s, reserve %d", fs, lack, reserve), func(t *testing.T) {
					disk := rigtest.Disk(t, rig.DiskOptions{FS: fs, Inodes: 6000})
					ws, room := rigtest.Workspace(t, disk), rigtest.Usage(t, disk)
					plant, fill := rig.Plant{Size: room.Total / 20}, disk.Fill
					if lack == "inodes" {
						plant, fill = rig.Plant{Size: 1, Files: int(room.Inodes / 20)}, disk.FillInodes
					}
					var entries []rig.Planted
					for i := range 12 {
						plant.Name, plant.Age = fmt.Sprint("dep", i), time.Duration(20-i)*day
						entries = append(entries, rigtest.Plant(t, []func(rig.Plant) (rig.Planted, error){ws.PlantGit, ws.PlantRegistry}[i%2], plant))
					}
					plantSource(t, ws, "worker-0-tc1", entries[0], entries[1])
					rigtest.Check(t, prune.ReserveIn(ws.Dir).Make(reserve))
					rigtest.Check(t, os.RemoveAll(filepath.Join(ws.CargoHome(), ".package-cache")))
					rigtest.Check(t, fill())

					w := New(ws.Dir, time.Hour)
					pass := newPass(w)
					pass.Reserves = []prune.Reserve{prune.ReserveIn(ws.Dir)}
					pass.run(t, w)
					if u := rigtest.Usage(t, disk); max(u.Share(), u.InodeShare()) > marks.Low+0.001 {
						t.Errorf("%.0f%% of bytes and %.0f%% of inodes are still in use", 100*u.Share(), 100*u.InodeShare())
					}
					wantKept(t, entries[0], entries[1])
					if !rig.Exists(entries[11].Store) {
						t.Error("the prune went past the low mark")
					}
				})
			}
		}
	}
}

func TestAFolderThatSeveralReadersShareIsScannedWhole(t *testing.T) {
	ws := rigtest.Workspace(t, rigtest.Disk(t, rig.DiskOptions{}))
	var planted []rig.Planted
	for i := range 2*scanChunk + 1 {
		entry, err := ws.AllocateRegistry(rig.Plant{Name: fmt.Sprint("cold", i), Size: 4 * rig.KiB, Age: day})
		rigtest.Check(t, err)
		planted = append(planted, entry)
	}
	everything(t, New(ws.Dir, time.Hour))
	wantGone(t, planted...)
}
