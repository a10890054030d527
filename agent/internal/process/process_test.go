package process

import (
	"os"
	"strings"
	"testing"
)

func TestAPIDThatIsNoLongerTheContainersGetsNoSignal(t *testing.T) {
	stale := Container{ID: strings.Repeat("ab", 32), PID: os.Getpid()}
	if err := stale.Kill(); err != nil || stale.Alive() || (Container{PID: os.Getpid()}).Alive() {
		t.Errorf("got %v", err)
	}
}
