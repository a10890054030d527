package drill

import (
	"context"
	"database/sql"
	"errors"
	"time"

	_ "modernc.org/sqlite" // cargo's .global-cache

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
)

// recordUse marks deps as used now in cargo's database. Cargo does that itself,
// but only for a record over 300 s old: one second on the drill's clock, and
// longer than a whole run on the real one. Left alone, the most popular
// dependency would look like the stalest to cargo's gc and to the daemon.
func recordUse(ctx context.Context, w *rig.Workspace, deps []rig.Crate) error {
	now := time.Now().Unix()
	return withLastUse(ctx, w, func(tx *sql.Tx) (err error) {
		_, err = tx.ExecContext(ctx, "UPDATE registry_index SET timestamp = ?", now)
		for _, d := range deps {
			statements := `UPDATE registry_crate SET timestamp = ?1 WHERE name = ?2 || '.crate';
				UPDATE registry_src SET timestamp = ?1 WHERE name = ?2`
			name := d.String()
			if d.IsGit() {
				statements = `UPDATE git_db SET timestamp = ?1 WHERE name GLOB ?2;
					UPDATE git_checkout SET timestamp = ?1 WHERE git_id IN (SELECT id FROM git_db WHERE name GLOB ?2)`
				name = d.Name + "-*"
			}
			_, execErr := tx.ExecContext(ctx, statements, now, name)
			err = errors.Join(err, execErr)
		}
		return err
	})
}

// ageUse moves every record of last use back by d.
func ageUse(ctx context.Context, w *rig.Workspace, d time.Duration) error {
	return withLastUse(ctx, w, func(tx *sql.Tx) (err error) {
		for _, table := range []string{"registry_index", "registry_crate", "registry_src", "git_db", "git_checkout"} {
			_, execErr := tx.ExecContext(ctx, "UPDATE "+table+" SET timestamp = timestamp - ?", int64(d.Seconds()))
			err = errors.Join(err, execErr)
		}
		return err
	})
}

func withLastUse(ctx context.Context, w *rig.Workspace, change func(*sql.Tx) error) error {
	db, err := sql.Open("sqlite", "file:"+w.Path("cargo-home/.global-cache")+
		"?mode=rw&_txlock=immediate&_pragma=busy_timeout(1000)&_pragma=synchronous(0)")
	if err != nil {
		return err
	}
	defer db.Close()
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	if err := change(tx); err != nil {
		return errors.Join(err, tx.Rollback())
	}
	return tx.Commit()
}
