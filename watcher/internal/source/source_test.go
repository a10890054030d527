package source

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

func TestValidate(t *testing.T) {
	for source, valid := range map[string]bool{
		"-": true, "logs/*.log": true, "docker:crater-agent": true, "journal:agent@1.service": true,
		"": false, "docker:": false, "docker:a/../b": false, "journal:--all": false, "logs/[": false, "https://example.org/log": false,
	} {
		if err := Validate(source); (err == nil) != valid {
			t.Errorf("Validate(%q) = %v", source, err)
		}
	}
}

func TestFolderIsStillWatchedAfterAnOverflow(t *testing.T) {
	limit, err := os.ReadFile("/proc/sys/fs/inotify/max_queued_events")
	rigtest.Check(t, err)
	queue, err := strconv.Atoi(strings.TrimSpace(string(limit)))
	rigtest.Check(t, err)
	dir := t.TempDir()
	written := make(chan struct{})
	w := newWatch(func(string) bool { <-written; return true }) // the kernel's queue fills meanwhile
	defer w.close()
	w.add(dir)
	// The kernel merges only equal events in a row, and fsnotify takes a bufferful.
	for i := range queue + 5000 {
		write(t, filepath.Join(dir, strconv.Itoa(i%2)), "x")
	}
	close(written)
	delivers := func(within time.Duration) bool {
		select {
		case <-w.wake:
			return true
		case <-time.After(within):
			return false
		}
	}
	for delivers(time.Second) {
		continue
	}
	write(t, filepath.Join(dir, "later"), "x")
	if !delivers(10 * time.Second) {
		t.Error("a change after the overflow was not delivered")
	}
}
