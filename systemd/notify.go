// Package systemd lets the daemon speak to its service manager: readiness, the
// watchdog and the journal's priorities. The unit and the packaging are beside it.
package systemd

import (
	"fmt"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sys/unix"
)

// Notifier sends a service's state. Outside systemd it does nothing.
type Notifier struct {
	every time.Duration // 0 without a watchdog
	fed   time.Time
}

// NewNotifier reads the watchdog's period from the environment.
func NewNotifier() *Notifier {
	period, _ := daemon.SdWatchdogEnabled(false) // a bad value means no watchdog
	return &Notifier{every: period / 4}
}

// A message that is lost shows as a timeout in systemd, which is its to report.
func send(state string) { _, _ = daemon.SdNotify(false, state) }

// Ready says that a start or a reload is complete.
func (*Notifier) Ready() { send(daemon.SdNotifyReady) }

// Reloading says that a reload has begun. Ready must follow.
func (*Notifier) Reloading() {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // it cannot fail for this clock
	send(fmt.Sprintf("%s\nMONOTONIC_USEC=%d", daemon.SdNotifyReloading, now.Nano()/1000))
}

// Stopping says that a clean stop has begun.
func (*Notifier) Stopping() { send(daemon.SdNotifyStopping) }

// Alive feeds the watchdog, a few times in each period. Call it from the one
// goroutine whose progress it should prove.
func (n *Notifier) Alive() {
	if n.every > 0 && time.Since(n.fed) >= n.every {
		n.fed = time.Now()
		send(daemon.SdNotifyWatchdog)
	}
}
