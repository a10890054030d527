package drill

import (
	"database/sql"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

func TestCronKeepsWhatWasJustUsed(t *testing.T) {
	ctx, up, ws := t.Context(), rigtest.Upstream(t), rigtest.Workspace(t, nil)
	hot := []rig.Crate{rigtest.Crate(t, up, rig.Package{Name: "lib1"}), rigtest.Repo(t, up, rig.Package{Name: "fork1"})}
	cold := []rig.Crate{rigtest.Crate(t, up, rig.Package{Name: "lib10"}), rigtest.Repo(t, up, rig.Package{Name: "fork10"})}
	w := rigtest.Worker(t, rig.WorkerOptions{Workspace: ws, Upstream: up, Sandbox: rig.SandboxNone})
	rigtest.Check(t, w.Prepare(ctx, rigtest.Crate(t, up, rig.Package{Name: "app", Deps: append(cold, hot...)})).Err())

	rigtest.Check(t, ageUse(ctx, ws, 48*time.Hour))
	rigtest.Check(t, recordUse(ctx, ws, hot))
	rigtest.Check(t, collectCargo(ctx, ws, 24*time.Hour))

	var left string
	rigtest.Check(t, withLastUse(ctx, ws, func(tx *sql.Tx) error {
		return tx.QueryRow(`SELECT group_concat(name, ' ') FROM (SELECT name FROM registry_crate UNION ALL SELECT name FROM registry_src
			UNION ALL SELECT substr(db.name, 1, 6) FROM git_db db JOIN git_checkout ON git_id = id)`).Scan(&left)
	}))
	if want := "lib1-1.0.0.crate lib1-1.0.0 fork1-"; left != want {
		t.Errorf("left %q, want %q", left, want)
	}
}
