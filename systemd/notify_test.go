package systemd

import (
	"net"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

// manage stands in for systemd, and returns what play told it, joined by spaces.
func manage(t *testing.T, watchdogMicros string, play func(*Notifier)) string {
	scratch, err := rig.NewScratch()
	rigtest.Check(t, err)
	defer scratch.Close()
	socket, err := net.ListenPacket("unixgram", scratch.Path("notify"))
	rigtest.Check(t, err)
	defer socket.Close()
	t.Setenv("NOTIFY_SOCKET", scratch.Path("notify"))
	t.Setenv("WATCHDOG_USEC", watchdogMicros)
	t.Setenv("WATCHDOG_PID", "")

	// Reading goes on beside play, since the kernel queues only a few messages.
	const end = "END=1"
	heard := make(chan string, 1)
	go func() {
		var messages []string
		for buf := make([]byte, 256); ; {
			n, _, err := socket.ReadFrom(buf)
			if err != nil || string(buf[:n]) == end {
				heard <- strings.Join(messages, " ")
				return
			}
			messages = append(messages, string(buf[:n]))
		}
	}()
	synctest.Test(t, func(*testing.T) { play(NewNotifier()) })
	send(end)
	return <-heard
}

func TestNotifierTellsOfEachState(t *testing.T) {
	got := manage(t, "", func(n *Notifier) {
		n.Ready()
		n.Reloading()
		n.Ready()
		n.Stopping()
	})
	if !regexp.MustCompile(`^READY=1 RELOADING=1\nMONOTONIC_USEC=[1-9]\d* READY=1 STOPPING=1$`).MatchString(got) {
		t.Errorf("got %q", got)
	}
}

func TestWatchdogIsFedFourTimesAPeriod(t *testing.T) {
	for period, want := range map[string]int{"20000000": 4, "": 0, "soon": 0} {
		got := manage(t, period, func(n *Notifier) {
			for range 20 {
				n.Alive()
				time.Sleep(time.Second)
			}
		})
		if strings.Count(got, "WATCHDOG=1") != want {
			t.Errorf("with the period %q: got %q, want %d", period, got, want)
		}
	}
}
