package e2e

import (
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/internal/tally"
)

// hold is the body of a Rust test that uses so many MiB of memory, and writes so many to its target and to /tmp.
const hold = `let (memory, target, tmp) = (%d << 20, %d << 20, %d << 20);
	let used = std::hint::black_box(vec![1u8; memory]);
	for (dir, size) in [(std::env::var("CARGO_TARGET_DIR").unwrap(), target), ("/tmp".to_string(), tmp)] {
		let mut file = std::fs::File::create(format!("{dir}/{}", env!("CARGO_PKG_NAME"))).unwrap();
		for _ in 0..size >> 20 { std::io::Write::write_all(&mut file, &used[..1 << 20]).unwrap(); }
	}
	std::thread::sleep(std::time::Duration::from_millis(1200));`

func TestEachJobIsCountedAndChargedOnlyWhatItWrote(t *testing.T) {
	for name, style := range map[string]rig.Sandbox{"a sandbox for each command": rig.SandboxDocker, "exec": rig.SandboxDockerExec} {
		t.Run(name, func(t *testing.T) {
			h, upstream := newAgentHost(t), rigtest.Upstream(t)
			daemon := h.startDaemon(t, h.options(fmt.Sprintf("archive.url = %q", "file://"+t.TempDir())))
			worker := rigtest.Worker(t, rig.WorkerOptions{
				Workspace: h.ws, Upstream: upstream, Mode: rig.ModeTest, Sandbox: style, Engine: h.engine, Image: h.image, Stream: h.agent, LikeCrater: true,
				MemoryLimit: 1536 * rig.MiB,
			})
			worker.Process(t.Context(), rigtest.Crate(t, upstream, rig.Package{Name: "large", Test: fmt.Sprintf(hold, 400, 200, 100)}))
			worker.Process(t.Context(), rigtest.Crate(t, upstream, rig.Package{Name: "small", Flaw: rig.CompileError}))

			// The counts so far come back from the ledger.
			time.Sleep(3 * time.Second)
			daemon.Kill()
			rigtest.Check(t, daemon.Start(t.Context()))
			worker.Process(t.Context(), rigtest.Crate(t, upstream, rig.Package{Name: "broken", Flaw: rig.BadManifest}))
			rigtest.Check(t, daemon.Stop())

			wantText(t, run(t, daemon, "fleet", "--json"), `"jobs":6,`, `"failed":0,`)
			near := func(got uint64, mib float64) bool { return math.Abs(float64(got)/(1<<20)-mib) <= mib/10 }
			lines := strings.Split(run(t, daemon, "footprints", "--json"), "\n")
			if large := decode[tally.Footprint](t, []byte(lines[0])); large.Crate != "large-1.0.0" || !near(large.TargetBytes, 210) || !near(large.LayerBytes, 100) || !near(large.MemoryBytes, 415) {
				t.Errorf("the largest is %+v", large)
			}
			for _, line := range lines[1:] {
				if other := decode[tally.Footprint](t, []byte(line)); other.TargetBytes+other.LayerBytes > 20<<20 {
					t.Errorf("got %+v", other)
				}
			}
		})
	}
}

func TestAFenceIsOneChatMessage(t *testing.T) {
	h := newAgentHost(t, "--init", "--rm")
	var messages rig.Buffer
	chat := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintln(&messages, strings.TrimSpace(string(body)))
	}))
	defer chat.Close()
	o := h.options(fmt.Sprintf("[[alert]]\nformat = \"slack\"\nurl = %q", chat.URL))
	o.Webhook = ""
	daemon := h.startDaemon(t, o)
	rigtest.Check(t, h.boot.Grow(40*gib))
	awaitStatus(t, daemon, "the fence", fenceIs(incident.Fenced))
	rigtest.Check(t, daemon.Stop())
	if text := messages.String(); strings.Count(text, "\n") != 1 || !strings.Contains(text, "would mean a bad image") {
		t.Errorf("the chat got:\n%s", text)
	}
}
