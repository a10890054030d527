//go:build vm

package guest

import (
	"context"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

// patience is long because an emulated Docker can hang for a minute on a full disk. It only matters to a test that fails.
const patience = 5 * time.Minute

// needGuest skips the test outside the guest.
func needGuest(t *testing.T) {
	t.Helper()
	flags, _ := os.ReadFile("/proc/cmdline") // the guest has one
	if !slices.Contains(strings.Fields(string(flags)), "crater-sidecar-vm") {
		rigtest.Skip(t, "this is not the guest of `make test-vm`")
	}
}

// try runs a program, also during clean-up, and returns all that it printed.
func try(program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	out, err := exec.CommandContext(ctx, program, args...).CombinedOutput()
	return strings.TrimSpace(string(out)), err
}

func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	out, err := try(program, args...)
	if err != nil {
		t.Fatalf("%s %s: %v\n%s", program, strings.Join(args, " "), err, out)
	}
	return out
}

func sh(t *testing.T, script string) string {
	t.Helper()
	return run(t, "sh", "-ec", script)
}

// await looks only twice a second, since it shares one slow CPU with what it waits for.
func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	for !done() {
		if rig.Sleep(ctx, 500*time.Millisecond) != nil {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func wantText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%s", part, text)
		}
	}
}
