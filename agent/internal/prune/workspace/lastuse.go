package workspace

import (
	"database/sql"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"time"

	_ "modernc.org/sqlite" // the driver

	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
)

// lastUseQuery gives each row as kind, parent folder, name and Unix seconds.
const lastUseQuery = `
SELECT 'git-db', 'db', name, timestamp FROM git_db
UNION ALL SELECT 'git-checkout', d.name, c.name, c.timestamp FROM git_checkout c JOIN git_db d ON d.id = c.git_id
UNION ALL SELECT 'crate-file', i.name, c.name, c.timestamp FROM registry_crate c JOIN registry_index i ON i.id = c.registry_id
UNION ALL SELECT 'registry-source', i.name, s.name, s.timestamp FROM registry_src s JOIN registry_index i ON i.id = s.registry_id`

// readLastUse replaces file times, which do not track use, with cargo's own
// record. It only ranks, so whatever cannot be read keeps its file time.
//
// The database is opened as immutable: that takes no lock that could stall
// cargo, and needs no room for a copy.
func readLastUse(workspace string, entries []*entry) {
	file := filepath.Join(workspace, cargoHome, ".global-cache")
	if info, err := os.Lstat(file); err != nil || !info.Mode().IsRegular() || len(entries) == 0 {
		return
	}
	db, err := sql.Open("sqlite", "file:"+(&url.URL{Path: file}).EscapedPath()+"?mode=ro&immutable=1")
	if err != nil {
		return
	}
	defer db.Close()

	type key struct {
		kind         incident.Kind
		parent, name string
	}
	byKey := make(map[key]*entry, len(entries))
	for _, e := range entries {
		byKey[key{e.kind, path.Base(e.dir), e.name}] = e
	}
	read := func() error {
		rows, err := db.Query(lastUseQuery)
		if err != nil {
			return err
		}
		defer rows.Close()
		for rows.Next() {
			var k key
			var seconds int64
			if rows.Scan(&k.kind, &k.parent, &k.name, &seconds) == nil && byKey[k] != nil {
				byKey[k].used = seconds * int64(time.Second)
			}
		}
		return rows.Err()
	}
	if read() != nil { // cargo may have been writing
		_ = read()
	}
}
