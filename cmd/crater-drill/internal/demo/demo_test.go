package demo

import (
	"errors"
	"strings"
	"testing"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

func TestDemo(t *testing.T) {
	sidecar, err := rig.BuildSidecar()
	rigtest.Check(t, err)
	tell := func(t *testing.T, d disk, wants ...string) {
		var out strings.Builder
		if err := runOn(t.Context(), d, sidecar, &out); err != nil {
			t.Fatalf("%v\n%s", err, &out)
		}
		for _, want := range append(wants, "FAILED", "freed", "opened", "jobs=1") {
			if !strings.Contains(out.String(), want) {
				t.Errorf("the demo did not say %q:\n%s", want, &out)
			}
		}
		if rig.Exists(d.dir) {
			t.Errorf("%s is left", d.dir)
		}
	}
	t.Run("real disk", func(t *testing.T) {
		rigtest.NeedRoot(t)
		d, err := newDisk()
		rigtest.Check(t, err)
		if !d.real() {
			rigtest.Check(t, d.Close())
			rigtest.Skip(t, d.about)
		}
		tell(t, d, "confirmed: ")
	})
	t.Run("folder", func(t *testing.T) {
		d, err := newFolder(errors.New("not wanted"))
		rigtest.Check(t, err)
		tell(t, d, "STAND-IN")
	})
}
