package rustwide

import (
	"slices"
	"testing"
)

func TestALineNamesTheEntryThatItMisses(t *testing.T) {
	const home = SandboxMount + "/" + CargoHome
	for line, entry := range map[string]string{
		"error: failed to download `md-5 v1.0.5-rc.1`":                                                 RegistryFiles + "/r/md-5-1.0.5-rc.1.crate",
		"error: no matching package named `md-5` found":                                                RegistryFiles + "/r/md-5-1.0.5.crate",
		"error: failed to select a version for the requirement `md-5 = \"^1\"`":                        RegistryFiles + "/r/md-5-1.0.5.crate",
		"error: couldn't read `" + home + "/registry/src/r/a-1.0.0/lib.rs`: No such file or directory": RegistrySources + "/r/a-1.0.0",
		"failed to make directory '" + home + "/git/checkouts/g-9545/731442b': Read-only file system":  GitCheckouts + "/g-9545/731442b",
		"failed to create directory `" + home + "/git/checkouts/g-9545`":                               GitDBs + "/g-9545",
		"can't checkout from 'https://example.org/o/G.git': you are in the offline mode (--offline)":   GitDBs + "/g-9545",
	} {
		if name := MissingEntry([]byte(line)); !slices.Contains(EntryNames(entry), name) {
			t.Errorf("%q misses %q, and its entry is %q", line, name, EntryNames(entry))
		}
	}
	if name := MissingEntry([]byte("--> " + home + "/registry/src/r/a-1.0.0/lib.rs:1:1")); name != "" {
		t.Errorf("a diagnostic misses %q", name)
	}
}
