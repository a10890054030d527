package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
)

// nestedHost has a job under way, and two dependencies in cargo-home that its lockfile does not list.
type nestedHost struct {
	host
	daemon *rig.Sidecar
	git    rig.Crate
}

func newNestedHost(t *testing.T) nestedHost {
	t.Helper()
	h, up := nestedHost{host: newHost(t)}, rigtest.Upstream(t)
	h.git = rigtest.Repo(t, up, rig.Package{Name: "gitdep", Size: 3 * rig.MiB})
	warm := rigtest.Crate(t, up, rig.Package{Name: "warm", Deps: []rig.Crate{h.git, rigtest.Crate(t, up, rig.Package{Name: "depy", Version: "1.0.5"})}})
	worker := rigtest.Worker(t, rig.WorkerOptions{Workspace: h.ws, Upstream: up, Mode: rig.ModeCheck, Stream: h.log})
	rigtest.Check(t, worker.Process(t.Context(), warm)[1].Err())
	rigtest.Plant(t, h.ws.PlantGit, rig.Plant{Name: "cold", Size: rig.MiB, Age: day})
	h.daemon = rigtest.Daemon(t, h.options(""))
	awaitReserves(t, h.daemon)
	rigtest.Check(t, worker.Prepare(t.Context(), rigtest.Crate(t, up, rig.Package{Name: "ownlock"})).Err())
	awaitStatus(t, h.daemon, "the worker", func(s status.Status) bool { return len(s.Workers) == 1 && s.Workers[0].Crate == "ownlock-1.0.0" })
	return h
}

// cargo does what the job's test would: it checks a crate of its own with cargo-home
// read-only. Its output goes to the agent's stream.
func (h nestedHost) cargo(t *testing.T, dir, dependencies string) bool {
	t.Helper()
	manifest := "[package]\nname = \"nested\"\n[lib]\npath = \"/dev/null\"\n[dependencies]\n" + dependencies
	rigtest.Check(t, os.WriteFile(filepath.Join(dir, "Cargo.toml"), []byte(manifest), 0o644))
	cmd := exec.CommandContext(t.Context(), "unshare", "--mount", "sh", "-c", `mount --bind -o ro "$CARGO_HOME" "$CARGO_HOME" && "$CARGO_HOME/bin/cargo" check --offline`)
	cmd.Dir, cmd.Env = dir, h.ws.CargoEnv()
	out, err := cmd.CombinedOutput()
	for line := range strings.Lines(string(out)) {
		fmt.Fprint(h.log, rig.StreamLine(time.Now(), "INFO", "rustwide::cmd", "[stderr] "+strings.TrimSuffix(line, "\n")))
	}
	t.Log(string(out))
	return err == nil
}

func (h nestedHost) gitDependency() string {
	return fmt.Sprintf("gitdep = { git = %q, rev = %q }\n", h.git.URL, h.git.Commit)
}

func TestPruneByHandKeepsWhatTheDaemonSawAJobUse(t *testing.T) {
	h, dir := newNestedHost(t), t.TempDir()
	both := "depy = \"1\"\n" + h.gitDependency()
	if !h.cargo(t, dir, both) {
		t.Fatal("the nested cargo failed before any prune")
	}
	out := run(t, h.daemon, "prune", "--all")
	if !h.cargo(t, dir, both) {
		t.Fatalf("the nested cargo failed after:\n%s", out)
	}
	wantText(t, out, "removed git-checkout cargo-home/git/checkouts/cold", "a job opened it")

	rigtest.Check(t, h.daemon.Stop())
	wantText(t, run(t, h.daemon, "prune", "--all"), "no daemon has watched it")
}

func TestAJobThatFailsOnWhatWePrunedIsListed(t *testing.T) {
	for name, c := range map[string]struct {
		prune      func(*testing.T, nestedHost)
		dependency func(nestedHost) string
		entry      string
	}{
		"a crate, by hand": {
			func(t *testing.T, h nestedHost) { run(t, h.daemon, "prune", "--all") },
			func(nestedHost) string { return "depy = \"1\"\n" }, "depy-1.0.5",
		},
		"a repository, by the daemon": {
			func(t *testing.T, h nestedHost) {
				rigtest.Check(t, h.disk.Fill())
				rigtest.Eventually(t, "the prune", func() bool {
					left, _ := filepath.Glob(h.ws.Path("cargo-home/git/db/*"))
					return len(left) == 0
				})
				rigtest.Check(t, h.disk.Unfill())
			},
			nestedHost.gitDependency, "gitdep.git",
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := newNestedHost(t)
			if c.prune(t, h); h.cargo(t, t.TempDir(), c.dependency(h)) {
				t.Fatal("the nested cargo passed without its dependency")
			}
			in := awaitRecord(t, h.daemon, "the job", func(in incident.Incident) bool { return len(in.Jobs) > 0 && in.Jobs[0].Pruned != "" })
			if job := in.Jobs[0]; job.Crate != "ownlock-1.0.0" || job.Pruned != c.entry || job.Verdict != "confirmed" {
				t.Errorf("got %+v", job)
			}
			wantText(t, in.Summary, "crater-sidecar had pruned")
			wantText(t, run(t, h.daemon, "retry-list"), "ownlock")
		})
	}
}

func TestAJobThatFailsOnAnEarlierPruneIsListed(t *testing.T) {
	h := newNestedHost(t)
	run(t, h.daemon, "prune", "--all")
	rigtest.Check(t, h.daemon.Stop())
	if h.cargo(t, t.TempDir(), h.gitDependency()) {
		t.Fatal("the nested cargo passed without its dependency")
	}
	// The next daemon reads the failure together with the worker's next crate.
	fmt.Fprint(h.log, rig.StreamLine(time.Now(), "INFO", "crater::runner::worker", "worker-0 processing crate next-1.0.0"))
	rigtest.Check(t, h.daemon.Start(t.Context()))
	awaitRecord(t, h.daemon, "the job", func(in incident.Incident) bool { return len(in.Jobs) > 0 && in.Jobs[0].Pruned != "" })
	wantCrates(t, run(t, h.daemon, "retry-list"), []string{"ownlock"})
}
