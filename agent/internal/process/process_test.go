package process

import (
	"os"
	"strings"
	"testing"
)

func TestWhichCommandsRunTests(t *testing.T) {
	const cargo = "/opt/rustwide/cargo-home/bin/cargo +beta "
	for line, want := range map[string]bool{
		cargo + "test --frozen":          true,
		cargo + "bench":                  true,
		cargo + "test --frozen --no-run": false,
		cargo + "build --frozen":         false,
		"rustc --crate-name test --test": false,
	} {
		if runsTests(strings.Fields(line)) != want {
			t.Errorf("%s: want %t", line, want)
		}
	}
}

func TestAPIDThatIsNoLongerTheContainersGetsNoSignal(t *testing.T) {
	stale := Container{ID: strings.Repeat("ab", 32), PID: os.Getpid()}
	if err := stale.Kill(); err != nil || stale.Alive() || (Container{PID: os.Getpid()}).Alive() {
		t.Errorf("got %v", err)
	}
}
