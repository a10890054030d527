package cargolock

import (
	"fmt"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// frozenLimit is how long a process that does not run may keep the lock.
	frozenLimit = 15 * time.Second
	// lockLimit is how long any process may. It is above the longest hold
	// and below the two minutes that a job may wait.
	lockLimit = 112 * time.Second
)

// sigevent is the kernel's struct of that name.
type sigevent struct {
	value  uintptr
	signal int32
	notify int32 // 0 is SIGEV_SIGNAL
	_      [48]byte
}

// startKillTimer has the kernel kill this process if it keeps the lock too long, even
// while it is stopped or stuck. Merely letting go would be unsafe: a prune that
// woke up later would act on what it read under the lock. stop returns once the timer is gone.
func startKillTimer() (stop func(), err error) {
	event := sigevent{signal: int32(unix.SIGKILL)}
	var timer int32
	if _, _, errno := unix.Syscall(unix.SYS_TIMER_CREATE, unix.CLOCK_MONOTONIC,
		uintptr(unsafe.Pointer(&event)), uintptr(unsafe.Pointer(&timer))); errno != 0 {
		return nil, fmt.Errorf("start the timer that bounds cargo's lock: %w", errno)
	}
	end := time.Now().Add(lockLimit)
	renew := func() {
		spec := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(max(min(frozenLimit, time.Until(end)), 1)))}
		// It cannot fail with a valid timer and time.
		_, _, _ = unix.Syscall6(unix.SYS_TIMER_SETTIME, uintptr(timer), 0, uintptr(unsafe.Pointer(&spec)), 0, 0, 0)
	}
	renew()
	stopping := make(chan struct{})
	go func() {
		for tick := time.Tick(time.Second); ; {
			select {
			case <-tick:
				renew()
			case <-stopping:
				return
			}
		}
	}()
	return func() {
		stopping <- struct{}{} // no renewal can follow, and set a later timer that has this one's ID
		_, _, _ = unix.Syscall(unix.SYS_TIMER_DELETE, uintptr(timer), 0, 0)
	}, nil
}
