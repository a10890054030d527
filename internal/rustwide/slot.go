package rustwide

import (
	"os"
	"path"
	"path/filepath"
	"strings"
)

// Slot names a folder in Builds. Crater gives each worker one for each of the
// experiment's two toolchains, as in "worker-2-tc1". Other users of rustwide
// name theirs freely.
type Slot string

const toolchainInfix = "-tc"

// SlotsOf returns both slots of a worker, such as "worker-2".
func SlotsOf(worker string) [2]Slot {
	return [2]Slot{Slot(worker + toolchainInfix + "1"), Slot(worker + toolchainInfix + "2")}
}

// Worker returns "worker-2" for "worker-2-tc1". A name with no toolchain is
// returned as it is.
func (s Slot) Worker() string {
	worker, _, _ := strings.Cut(string(s), toolchainInfix)
	return worker
}

// Other returns the same worker's slot for the other toolchain. It is empty
// for a slot that crater did not name.
func (s Slot) Other() Slot {
	switch both := SlotsOf(s.Worker()); s {
	case both[0]:
		return both[1]
	case both[1]:
		return both[0]
	}
	return ""
}

// Dir returns the slot's folder, below the workspace.
func (s Slot) Dir() string { return path.Join(Builds, string(s)) }

// SourceDir returns the slot's Source, below the workspace.
func (s Slot) SourceDir() string { return path.Join(Builds, string(s), Source) }

// ForeignSlot returns a slot of the workspace that holds a build and that crater
// did not name, as on docs.rs. It is empty if there is none.
func ForeignSlot(workspace string) Slot {
	entries, _ := os.ReadDir(filepath.Join(workspace, Builds)) // what cannot be listed shows no layout
	for _, entry := range entries {
		slot := Slot(entry.Name())
		if slot.Other() != "" {
			continue
		}
		for _, folder := range []string{Source, Target} {
			if _, err := os.Lstat(filepath.Join(workspace, slot.Dir(), folder)); err == nil {
				return slot
			}
		}
	}
	return ""
}
