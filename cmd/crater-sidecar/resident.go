package main

import (
	"os"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// lockOnFault is mlock2's MLOCK_ONFAULT: a page is locked once it is used, so this takes no more memory.
const lockOnFault = 1

// stayResident keeps the program's own pages in memory. A host that runs out evicts them
// first, and the daemon would then stall until its watchdog ends it, and miss the kills.
// The heap is left unlocked, so that Go can give it back.
func stayResident() error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	self, err := procfs.Self()
	if err != nil {
		return err
	}
	mappings, err := self.ProcMaps()
	for _, m := range mappings {
		if m.Pathname != program {
			continue
		}
		if _, _, errno := unix.Syscall(unix.SYS_MLOCK2, m.StartAddr, m.EndAddr-m.StartAddr, lockOnFault); errno != 0 {
			return errno
		}
	}
	return err
}
