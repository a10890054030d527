package ledger

import (
	"context"
	"database/sql"
	"errors"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

// Removals visits what has been acted on since a time, oldest first, whether that is stored
// or still waits. It leaves out what failed or was only planned.
func (l *Ledger) Removals(ctx context.Context, since time.Time, visit func(at time.Time, what string)) error {
	l.mu.Lock()
	waiting := l.unstored()
	l.mu.Unlock()
	r, err := OpenReader(filepath.Dir(l.path))
	if err == nil {
		defer r.Close()
		err = r.read(ctx, func(tx *sql.Tx) error {
			return rowsOf(tx.Query(`SELECT at, body ->> 'what' FROM actions
				WHERE at >= ? AND body ->> 'dry_run' IS NULL AND body ->> 'error' IS NULL ORDER BY at`, since.UnixMicro())).each(func(rows *sql.Rows) error {
				var at int64
				var what string
				err := rows.Scan(&at, &what)
				visit(time.UnixMicro(at), what)
				return err
			})
		})
	}
	for _, s := range waiting {
		var a incident.Action
		if s.Op == putAction && decode(s.Body, &a) == nil && a.TookEffect() && !a.At.Before(since) {
			visit(a.At, a.What)
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
