package archive

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

func openFolder(t *testing.T, path string) Store {
	t.Helper()
	store, err := Open(Location{URL: "file://" + path})
	if err != nil {
		t.Fatal(err)
	}
	return store
}

func TestOnlyRegularFilesAreRead(t *testing.T) {
	dir := t.TempDir()
	fifo := filepath.Join(dir, "fifo"+suffix)
	for _, err := range []error{
		unix.Mkfifo(fifo, 0o600), os.Symlink(fifo, filepath.Join(dir, "link"+suffix)),
		Put(t.Context(), openFolder(t, dir), incident.Incident{ID: "i", Host: "h"}),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	if hosts, skipped := read(t, openFolder(t, dir), Query{}); len(hosts) != 1 || len(skipped) != 2 || !strings.Contains(skipped[0], "not a regular file") {
		t.Errorf("got %+v, and skipped %q", hosts, skipped)
	}
	if _, skipped := read(t, openFolder(t, fifo), Query{}); len(skipped) != 1 {
		t.Errorf("of a FIFO for a folder, skipped %q", skipped)
	}
}

func TestNothingIsWrittenUnderAShareThatFstabLists(t *testing.T) {
	share, plain := t.TempDir(), t.TempDir()
	old := fstab
	t.Cleanup(func() { fstab = old })
	fstab = filepath.Join(t.TempDir(), "fstab")
	if err := os.WriteFile(fstab, []byte("/dev/a / ext4\n#b:/x "+plain+" nfs\nb:/y "+share+"/ nfs nofail\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	err := Put(t.Context(), openFolder(t, share+"/fleet"), incident.Incident{})
	if made, _ := os.ReadDir(share); err == nil || len(made) > 0 {
		t.Errorf("made %v under the mount point, with error %v", made, err)
	}
	if err := Put(t.Context(), openFolder(t, plain+"/fleet"), incident.Incident{}); err != nil {
		t.Error(err)
	}
}
