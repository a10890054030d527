//go:build vm

package guest

import (
	"context"
	"encoding/json"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

const (
	// agentName is that of both the container and its unit.
	agentName = "crater-agent"
	// agentFeed is a pipe that the agent copies to its log.
	agentFeed = "/run/agent-feed"
)

// startAgent runs a stand-in for the agent the way that crater's hosts run theirs.
func startAgent(t *testing.T) {
	t.Helper()
	if !rig.Exists(agentFeed) {
		rigtest.Check(t, unix.Mkfifo(agentFeed, 0o600))
	}
	run(t, "systemd-run", "--unit", agentName, "docker", "run", "--init", "--rm", "--name", agentName, "--network", "none",
		"-v", string(workspaceDisk)+":/workspace", "-v", agentFeed+":/feed", rig.AgentImage, "sh", "-c", "exec cat <>/feed >&2")
	awaitState(t, agentName, "running")
}

// logLines has the agent log each text as a record of one of crater's modules.
func logLines(t *testing.T, module string, texts ...string) {
	t.Helper()
	feed, err := os.OpenFile(agentFeed, os.O_RDWR, 0)
	rigtest.Check(t, err)
	defer feed.Close()
	rigtest.Check(t, feed.SetWriteDeadline(time.Now().Add(patience)))
	for _, text := range texts {
		_, err := feed.WriteString(rig.StreamLine(time.Now(), "INFO", module, text))
		rigtest.Check(t, err)
	}
}

// logBuildOutput has the agent log about this many bytes.
func logBuildOutput(t *testing.T, size int) {
	t.Helper()
	line := "[stdout] " + strings.Repeat("test output ", 1300)
	for ; size > 0; size -= len(line) {
		logLines(t, "rustwide::cmd", line)
	}
}

func inspect(t *testing.T, container, field string) string {
	t.Helper()
	return run(t, "docker", "inspect", "--format", "{{"+field+"}}", container)
}

// state is Docker's word for a container, or nothing. It is polled, so it starts no client.
func state(t *testing.T, container string) string {
	t.Helper()
	docker := http.Client{Timeout: patience, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", "/run/docker.sock") },
	}}
	reply, err := docker.Get("http://docker/containers/" + container + "/json")
	rigtest.Check(t, err)
	defer reply.Body.Close()
	var details struct{ State struct{ Status string } }
	rigtest.Check(t, json.NewDecoder(reply.Body).Decode(&details))
	return details.State.Status
}

func awaitState(t *testing.T, container, want string) {
	t.Helper()
	await(t, container+" to be "+want, func() bool { return state(t, container) == want })
}
