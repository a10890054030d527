package kmsg

import (
	"os"
	"testing"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

func TestOnlyTheKernelsRecordsCount(t *testing.T) {
	if got, ok := Parse("2,901,17,-;EXT4-fs (sdb): Remounting filesystem read-only\n DEVICE=b8:16\n"); !ok ||
		got != (Record{2, "EXT4-fs (sdb): Remounting filesystem read-only"}) {
		t.Errorf("got %+v, %v", got, ok)
	}
	for _, raw := range []string{"10,902,18,-;written by a program\n", " DEVICE=b8:16\n", ""} {
		if got, ok := Parse(raw); ok {
			t.Errorf("%q gave %+v", raw, got)
		}
	}
}

func TestAFilesystemThatDiesRaisesAnAlarm(t *testing.T) {
	log, err := os.Open(Path)
	if err != nil {
		rigtest.Skip(t, "the kernel's log cannot be read: "+err.Error())
	}
	log.Close()
	alarms := make(chan struct{}, 1)
	go SignalErrors(t.Context(), alarms)
	// The first disk may die before the log is open.
	rigtest.Eventually(t, "an alarm", func() bool {
		rigtest.Check(t, rigtest.Disk(t, rig.DiskOptions{}).Abort())
		return len(alarms) > 0
	})
}
