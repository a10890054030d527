package workspace

import (
	"bufio"
	"os/exec"
	"testing"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

func TestATargetThatAContainerHasMountedStays(t *testing.T) {
	for folder, want := range map[string]func(testing.TB, ...rig.Planted){
		"builds/worker-0-tc1/target": wantKept, "builds/worker-0-tc1/target/debug": wantKept, "builds/worker-0-tc1": wantKept,
		".": wantGone, // as the agent has it
	} {
		t.Run(folder, func(t *testing.T) {
			ws := rigtest.Workspace(t, nil)
			target := rigtest.Plant(t, ws.PlantTarget, rig.Plant{Name: "worker-0-tc1", Size: 4096, Age: day})
			other := rigtest.Plant(t, ws.PlantTarget, rig.Plant{Name: "worker-0-tc2", Size: 4096, Age: day})
			cmd := exec.Command("unshare", "--mount", "sh", "-c", `mount --bind "$0" "$1" && echo && exec sleep 600`, ws.Path(folder), t.TempDir())
			out, err := cmd.StdoutPipe()
			rigtest.Check(t, err)
			rigtest.Check(t, cmd.Start())
			defer func() { _, _ = cmd.Process.Kill(), cmd.Wait() }()
			_, err = bufio.NewReader(out).ReadByte()
			rigtest.Check(t, err)
			everything(t, New(ws.Dir, 0))
			want(t, target)
			wantGone(t, other)
		})
	}
}
