package rustwide

import (
	"strings"
	"testing"
)

func TestOnlyCommandsWhoseOutputCraterReadsAreBuilds(t *testing.T) {
	const cargo = "/opt/rustwide/cargo-home/bin/cargo +beta "
	for line, want := range map[string]Command{
		cargo + "build --frozen --message-format=json":         Build,
		cargo + "test --frozen --no-run --message-format=json": Build,
		cargo + "doc --frozen --no-deps --message-format=json": Build,
		cargo + "test --frozen":                                Test,
		cargo + "test --frozen --message-format=json":          Test,
		cargo + "metadata --no-deps --format-version=1":        Test,
		"sleep infinity":                 NoCommand,
		"cat /sys/fs/cgroup/memory.peak": NoCommand,
		"":                               NoCommand,
	} {
		if got := CommandOf(strings.Fields(line)); got != want {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
}
