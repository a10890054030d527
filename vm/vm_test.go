//go:build vm

package vm

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

const (
	guestTests = guestPayload + "/guest.test"
	// The guest reboots between two tests whose names differ only in these endings.
	beforeReboot, afterReboot = "BeforeReboot", "AfterReboot"
)

// TestGuest runs each test of package guest as a subtest, in one machine.
func TestGuest(t *testing.T) {
	rigtest.Need(t, qemu, "mkfs.ext4", "make")
	m := newMachine(t, buildImage(t), buildPayload(t))
	var list strings.Builder
	if !m.run(t, guestTests+" -test.list ^Test", &list) || list.Len() == 0 {
		t.Fatalf("cannot list the guest's tests: %s", &list)
	}
	for test := range strings.FieldsSeq(list.String()) {
		if strings.HasSuffix(test, afterReboot) {
			continue
		}
		name, reboots := strings.CutSuffix(test, beforeReboot)
		t.Run(strings.TrimPrefix(name, "Test"), func(t *testing.T) {
			m.runTest(t, test)
			if reboots {
				m.reboot(t)
				m.runTest(t, name+afterReboot)
			}
		})
	}
}

func (m *machine) runTest(t *testing.T, name string) {
	t.Helper()
	var out strings.Builder
	ok := m.run(t, fmt.Sprintf("%s -test.v -test.run '^%s$'", guestTests, name), io.MultiWriter(&out, t.Output()))
	if !ok || !strings.Contains(out.String(), "--- PASS: "+name+" ") {
		t.Fatalf("%s did not pass in the guest", name)
	}
}
