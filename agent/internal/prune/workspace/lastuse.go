package workspace

import (
	"database/sql"
	"net/url"
	"os"
	"path/filepath"
	"time"

	_ "modernc.org/sqlite" // the driver

	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// readLastUse replaces file times, which do not track use, with cargo's own
// record. It only ranks, so whatever cannot be read keeps its file time.
//
// The database is opened as immutable: that takes no lock that could stall
// cargo, and needs no room for a copy.
func readLastUse(workspace string, found scanned) {
	file := filepath.Join(workspace, rustwide.CargoLastUse)
	if info, err := os.Lstat(file); err != nil || !info.Mode().IsRegular() {
		return
	}
	db, err := sql.Open("sqlite", "file:"+(&url.URL{Path: file}).EscapedPath()+"?mode=ro&immutable=1")
	if err != nil {
		return
	}
	defer db.Close()
	for _, k := range kinds {
		t := k.traits()
		if entries := found[t.Kind]; t.lastUse != "" && len(entries) > 0 && queryLastUse(db, t.lastUse, entries) != nil {
			_ = queryLastUse(db, t.lastUse, entries) // cargo may have been writing
		}
	}
}

func queryLastUse(db *sql.DB, query string, entries []*entry) error {
	rows, err := db.Query(query)
	if err != nil {
		return err
	}
	defer rows.Close()
	index := byName(entries)
	for rows.Next() {
		var key [2]string
		var seconds int64
		if rows.Scan(&key[0], &key[1], &seconds) == nil && index[key] != nil {
			index[key].used, index[key].byCargo = seconds*int64(time.Second), true
		}
	}
	return rows.Err()
}
