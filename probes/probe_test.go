package probes

import (
	"context"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

func TestAHungReadIsReportedAndNotRepeated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int32
		thaw := make(chan struct{})
		probe := newProbe(time.Second, func(context.Context) (int, error) {
			calls.Add(1)
			<-thaw
			return 7, nil
		})
		for range 3 {
			if r := probe.Sample(t.Context()); r.State != StateHung {
				t.Fatalf("got %+v, want hung", r)
			}
		}
		if calls.Load() != 1 {
			t.Errorf("%d reads are stuck, want 1", calls.Load())
		}
		close(thaw)
		synctest.Wait()
		if r := probe.Sample(t.Context()); !r.OK() || r.Value != 7 {
			t.Errorf("got %+v after the thaw", r)
		}
	})
}

func TestHistoryIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		probe := newProbe(time.Second, func(context.Context) (int, error) { return 1, nil })
		for range 1000 {
			time.Sleep(time.Second)
			probe.Sample(t.Context())
		}
		if n := len(probe.Since(time.Time{})); n != int(History.Seconds())+1 {
			t.Errorf("%d readings are kept", n)
		}
	})
}

func TestDiskSeesRealFilesystemsFill(t *testing.T) {
	for _, fs := range []rig.FS{rig.Ext4, rig.XFS, rig.Tmpfs} {
		t.Run(string(fs), func(t *testing.T) {
			disk := rigtest.Disk(t, rig.DiskOptions{FS: fs, Inodes: 2000})
			probe := NewDisk(disk.Dir)
			for name, fill := range map[string]func() error{"bytes": disk.Fill, "inodes": disk.FillInodes} {
				rigtest.Eventually(t, "an empty disk", func() bool { return probe.Sample(t.Context()).Value.Used() < 0.5 })
				rigtest.Check(t, fill())
				if r := probe.Sample(t.Context()); !r.Value.Full() || r.Value.Used() < 0.99 {
					t.Errorf("out of %s, it reads %+v", name, r)
				}
				rigtest.Check(t, disk.Unfill())
			}
		})
	}
	if r := NewDisk(filepath.Join(t.TempDir(), "absent")).Sample(t.Context()); r.State != StateMissing {
		t.Errorf("a missing folder reads %+v", r)
	}
}
