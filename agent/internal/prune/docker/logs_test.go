package docker

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

func readTails(t *testing.T, dir string) (tails []string) {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join(dir, "*.gz"))
	for _, path := range paths {
		f, err := os.Open(path)
		rigtest.Check(t, err)
		r, err := gzip.NewReader(f)
		rigtest.Check(t, err)
		text, err := io.ReadAll(r)
		rigtest.Check(t, err)
		f.Close()
		tails = append(tails, string(text))
	}
	return tails
}

// follow runs `docker logs --follow` until the test ends.
func (h *host) follow(agent *rig.Agent) *rig.Buffer {
	var heard rig.Buffer
	follower := h.Command(h.t.Context(), "logs", "--follow", "--tail", "0", agent.Name)
	follower.Stderr = &heard
	rigtest.Check(h.t, follower.Start())
	h.t.Cleanup(func() { _ = follower.Wait() }) // it is killed
	return &heard
}

func (h *host) hear(agent *rig.Agent, follower *rig.Buffer, line string) {
	h.t.Helper()
	rigtest.Eventually(h.t, "the follower to get "+line, func() bool {
		return agent.Log(line) == nil && strings.Contains(follower.String(), line)
	})
}

func TestTrimSparesStrangersAndFollowers(t *testing.T) {
	h := newHost(t, rig.EngineOptions{})
	h.pull(rig.SandboxImage, 0)
	agent := h.agent()
	h.chatter(agent, 4*rig.MiB)
	const noisy = "yes $(seq 200) | head -n 5000"
	h.docker("wait", h.docker("run", "--detach", "--network", "none", rig.SandboxImage, "sh", "-c", noisy))
	h.docker("wait", h.docker("start", h.create("worker-0-tc0", rig.SandboxImage, "sh", "-c", noisy)))
	h.opts.MinAge = time.Hour

	follower := h.follow(agent)
	h.hear(agent, follower, "before")

	h.opts.TrimLogs = false
	if o := h.pruneAll(h.pruner(nil)); len(o.actions) > 0 || !o.kept("trim_logs") {
		t.Error("want no trim while it is off")
	}
	h.opts.TrimLogs = true
	if o := h.pruneAll(h.pruner(nil)); o.count(incident.ContainerLog) != 2 || o.actions[0].What != "the agent's log" {
		t.Error("want the agent's log trimmed, then the sandbox's, and no other")
	}
	h.hear(agent, follower, "after")
	want := "after\n"
	if out, err := h.Command(t.Context(), "logs", "--tail", "1", agent.Name).CombinedOutput(); err != nil || string(out) != want {
		t.Errorf("docker logs --tail: %v: %.200q", err, out)
	}
	if followsByOffset(h.docker("version", "--format", "{{.Server.Version}}")) {
		want = "docker logs --tail"
	}
	if out, _ := h.Command(t.Context(), "logs", agent.Name).CombinedOutput(); !strings.Contains(string(out), want) {
		t.Errorf("docker logs: %.200q", out)
	}
	if o := h.pruneAll(h.pruner(nil)); len(o.actions) > 0 {
		t.Error("a small log was trimmed")
	}
}

func TestTrimKeepsOffsetsForNewerEngines(t *testing.T) {
	disk := rigtest.Disk(t, rig.DiskOptions{})
	line := `{"log":"` + strings.Repeat("x", 90) + `"}` + "\n"
	text := strings.Repeat(line, 8*rig.MiB/len(line))
	trim := func(path, version string) outcome {
		p := newPruner(t, "unix://"+disk.Path("absent.sock"), Options{TrimLogs: true, TailDir: disk.Path(version), Agent: "agent"}, nil)
		p.memo.noteEngine(version)
		p.memo.noteAgent(agentFacts{LogPath: path})
		o, _ := runPass(t, p, &prune.Pass{Path: disk.Dir, All: true}) // fails for want of an engine
		return o
	}
	rigtest.Check(t, os.Mkdir(disk.Path("id"), 0o700))
	path := disk.Path("id", "id-json.log")
	for version, size := range map[string]int{"20.10.24+dfsg1": 1, "23.0.0": len(text), "29.7.2": len(text), "dev": len(text)} {
		rigtest.Check(t, os.WriteFile(path, []byte(text), 0o600))
		o := trim(path, version)
		left, err := os.ReadFile(path)
		rigtest.Check(t, err)
		if len(o.actions) != 1 || o.actions[0].Bytes < 6*rig.MiB || len(left) != size {
			t.Errorf("%s: actions %+v left a log of length %d, want %d", version, o.actions, len(left), size)
		}
		var first struct{ Log string }
		if _ = json.NewDecoder(bytes.NewReader(left)).Decode(&first); size > 1 && (!strings.Contains(first.Log, "--tail") || !bytes.HasSuffix(left, []byte(line))) {
			t.Errorf("%s: the log starts with %q, or has lost its end", version, first.Log)
		}
		if tails := readTails(t, disk.Path(version)); len(tails) != 1 || tails[0] != strings.Repeat(line, tailSize/len(line)) {
			t.Errorf("%s: want one tail of whole lines", version)
		}
		if o := trim(path, version); len(o.actions) > 0 {
			t.Errorf("%s: trimmed again: %+v", version, o.actions)
		}
	}

	other := disk.Path("id", "data")
	rigtest.Check(t, os.WriteFile(other, []byte(text), 0o600))
	rigtest.Check(t, os.Remove(path))
	rigtest.Check(t, os.Symlink(other, path))
	for _, path := range []string{other, path} {
		if o := trim(path, "20"); len(o.actions) > 0 {
			t.Errorf("%s is not a log, and was trimmed", path)
		}
	}
}

func TestTailsAreBounded(t *testing.T) {
	dir := t.TempDir()
	rigtest.Check(t, os.WriteFile(filepath.Join(dir, "0-notes"), nil, 0o600))
	const holed = "\x00\x00\x00tial\nwhole\n"
	end := readTail(strings.NewReader(holed), int64(len(holed)))
	var last string
	for i := range maxTails + 3 {
		var err error
		last, err = end.save(dir, "../worker", time.Unix(int64(i), 0))
		rigtest.Check(t, err)
	}
	if tails := readTails(t, dir); len(tails) != maxTails || tails[0] != "whole\n" || !rig.Exists(last) || !rig.Exists(filepath.Join(dir, "0-notes")) {
		t.Errorf("got %q, want the newest %d and the other file left alone", tails, maxTails)
	}
}
