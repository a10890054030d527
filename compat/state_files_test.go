package compat

import (
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	_ "modernc.org/sqlite"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

// manifest describes a release's state folder, which lies beside it as
// state/folder/*.gz. The logs as far as the release read them are in
// state/logs, and the lines that follow in state/rest.
type manifest struct {
	// LogDir is where the logs were, and Identities what each was known by.
	LogDir     string            `json:"log_dir"`
	Identities map[string]string `json:"identities"`
	// Open holds the IDs of the open incidents, which were all announced.
	Open []string `json:"open"`
	// Queued holds the IDs of the alerts that were not delivered, in order.
	Queued []string `json:"queued"`
}

// fileIdentity is what a position knows a file by: its inode, and its time of
// birth or else its device.
func fileIdentity(t *testing.T, path string) string {
	t.Helper()
	var x unix.Statx_t
	rigtest.Check(t, unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &x))
	born := int64(unix.Mkdev(x.Dev_major, x.Dev_minor))
	if x.Mask&unix.STATX_BTIME != 0 {
		born = x.Btime.Sec*1e9 + int64(x.Btime.Nsec)
	}
	return fmt.Sprintf("%x.%x", x.Ino, born)
}

// neutralDir returns a folder whose path may be recorded, whatever $TMPDIR is.
func neutralDir(t *testing.T) string {
	t.Helper()
	scratch, err := rig.NewScratchIn("/tmp")
	rigtest.Check(t, err)
	t.Cleanup(func() { rigtest.Check(t, scratch.Close()) })
	return scratch.Dir
}

// saveStateFolder stores each file as it is, packed.
func (r release) saveStateFolder(t *testing.T, name, dir string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	rigtest.Check(t, err)
	for _, entry := range entries {
		data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		rigtest.Check(t, err)
		r.writePacked(t, name+"/folder/"+entry.Name()+".gz", data)
	}
}

// copyStateFolder returns a new folder with the release's files, byte for byte.
func (r release) copyStateFolder(t *testing.T, name string) string {
	t.Helper()
	dir := t.TempDir()
	entries, err := os.ReadDir(r.path(name + "/folder"))
	rigtest.Check(t, err)
	for _, entry := range entries {
		data := unpack(t, r.path(name+"/folder/"+entry.Name()))
		rigtest.Check(t, os.WriteFile(filepath.Join(dir, strings.TrimSuffix(entry.Name(), ".gz")), data, 0o640))
	}
	return dir
}

func openLedger(t *testing.T, stateDir string) *sql.DB {
	t.Helper()
	db, err := sql.Open("sqlite", filepath.Join(stateDir, "ledger.db")+"?_pragma=journal_mode(persist)")
	rigtest.Check(t, err)
	return db
}

// replaceInState changes a text in the saved policy and in the incidents, where it names
// what cannot be made again, such as a container's ID.
func replaceInState(t *testing.T, stateDir, recorded, now string) {
	t.Helper()
	db := openLedger(t, stateDir)
	defer db.Close()
	_, err := db.Exec(`UPDATE memos SET value = CAST(replace(CAST(value AS TEXT), ?1, ?2) AS BLOB)`, recorded, now)
	rigtest.Check(t, err)
	_, err = db.Exec(`UPDATE incidents SET body = replace(body, ?1, ?2)`, recorded, now)
	rigtest.Check(t, err)
}

// copyLogs returns a new folder with the logs, and points the positions in
// stateDir at it. No copy can have the original's inode and time of birth, so
// those and the folder's path are replaced. Offsets, checksums and the parsers'
// state stay as the release wrote them.
func (r release) copyLogs(t *testing.T, m manifest, stateDir string) string {
	t.Helper()
	dir, db := t.TempDir(), openLedger(t, stateDir)
	defer db.Close()
	replace := func(recorded, now string) {
		result, err := db.Exec(`UPDATE positions SET key = replace(key, ?1, ?2), value = CAST(replace(CAST(value AS TEXT), ?1, ?2) AS BLOB)
			WHERE instr(CAST(value AS TEXT), ?1)`, recorded, now)
		rigtest.Check(t, err)
		if n, _ := result.RowsAffected(); n == 0 {
			t.Fatalf("no position holds %s: teach copyLogs how release %s names a file", recorded, r)
		}
	}
	for name, identity := range m.Identities {
		path := filepath.Join(dir, name)
		appendText(t, path, string(r.read(t, "state/logs/"+name)))
		// With its quotes it matches only a whole value, not the seed of the findings' IDs.
		replace(`"`+identity+`"`, `"`+fileIdentity(t, path)+`"`)
	}
	replace(m.LogDir, dir)
	return dir
}
