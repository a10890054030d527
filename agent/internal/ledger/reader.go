package ledger

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

// jobsPerRead is how many jobs a Reader holds in memory at once.
const jobsPerRead = 500

// Reader reads a ledger, whether or not a daemon is writing it. It holds no
// lock while a callback runs, so a stalled pager never stalls the daemon. An
// error from a callback ends the reading and is returned as it is.
type Reader struct {
	path string
	db   *sql.DB
}

// OpenReader creates nothing and needs no free space. Its error matches
// fs.ErrNotExist when dir holds no ledger yet.
func OpenReader(dir string) (*Reader, error) {
	path := filepath.Join(dir, fileName)
	if _, err := os.Stat(path); err != nil {
		return nil, fmt.Errorf("read ledger: %w", err)
	}
	// SQLite would not say why it cannot open the file.
	if err := unix.Faccessat(unix.AT_FDCWD, path, unix.R_OK, unix.AT_EACCESS); err != nil {
		return nil, fmt.Errorf("read ledger %s: %w", path, err)
	}
	db, err := connectReader(path)
	if err != nil {
		return nil, fmt.Errorf("read ledger %s: %w", path, err)
	}
	r := &Reader{path: path, db: db}
	err = r.read(context.Background(), func(tx *sql.Tx) error {
		version, err := formatVersion(tx, len(migrations))
		if err == nil && version == 0 {
			return fs.ErrNotExist // a full disk left only an empty file
		}
		return err
	})
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return r, nil
}

func (r *Reader) read(ctx context.Context, work func(*sql.Tx) error) error {
	err := transact(ctx, r.db, work)
	switch {
	case err == nil:
		return nil
	case damaged(err):
		return fmt.Errorf("read ledger %s: %w: the daemon sets a corrupt ledger aside when it starts", r.path, err)
	case resultCode(err) == sqlite3.SQLITE_READONLY:
		return fmt.Errorf("read ledger %s: %w: a crash cut off a write, which only a user who can write the file can undo", r.path, err)
	}
	return fmt.Errorf("read ledger %s: %w", r.path, err)
}

// Incidents visits the incidents that match, oldest first, each with all its
// stored jobs and actions.
func (r *Reader) Incidents(ctx context.Context, f incident.Filter, visit func(incident.Incident) error) error {
	var ids []string
	err := r.read(ctx, func(tx *sql.Tx) (err error) {
		ids, err = match(tx, f)
		return err
	})
	if err != nil {
		return err
	}
	for _, id := range ids {
		var found []incident.Incident // empty if it was trimmed meanwhile
		err := r.read(ctx, func(tx *sql.Tx) (err error) {
			found, err = bodies[incident.Incident](query(tx, "SELECT body FROM incidents WHERE id = ?", id))
			if err != nil || len(found) == 0 {
				return err
			}
			return readHistory(tx, &found[0], unlimited)
		})
		if err == nil && len(found) > 0 {
			err = visit(found[0])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// match returns the IDs of the incidents that f picks, oldest first.
func match(tx *sql.Tx, f incident.Filter) ([]string, error) {
	var ids []string
	var body []byte
	var hitExperiment bool
	err := query(tx, `SELECT body, ?2 != '' AND EXISTS (SELECT 1 FROM jobs WHERE incident = incidents.id AND jobs.body ->> 'experiment' = ?2)
		FROM incidents WHERE substr(id, 1, length(?1)) = ?1 ORDER BY opened DESC, seq DESC`, f.ID, f.Experiment).each([]any{&body, &hitExperiment}, func() error {
		var in incident.Incident
		if err := decode(body, &in); err != nil {
			return err
		}
		if hitExperiment {
			in.Experiment = f.Experiment
		}
		if f.Matches(in) && (f.Limit <= 0 || len(ids) < f.Limit) {
			ids = append(ids, in.ID)
		}
		return nil
	})
	slices.Reverse(ids)
	return ids, err
}

// Outlines returns every incident by its ID, without its jobs and actions.
func (r *Reader) Outlines(ctx context.Context) (map[string]incident.Incident, error) {
	outlines := map[string]incident.Incident{}
	return outlines, r.read(ctx, func(tx *sql.Tx) error {
		all, err := bodies[incident.Incident](query(tx, "SELECT body FROM incidents"))
		for _, in := range all {
			outlines[in.ID] = in
		}
		return err
	})
}

// Jobs visits the jobs that failed at or after since, in the order recorded.
func (r *Reader) Jobs(ctx context.Context, since time.Time, visit func(incident.Job) error) error {
	for after := int64(math.MinInt64); ; {
		var jobs []incident.Job
		var body []byte
		err := r.read(ctx, func(tx *sql.Tx) error {
			rows := query(tx, "SELECT seq, body FROM jobs WHERE seq > ? AND +at >= ? ORDER BY seq LIMIT ?", after, since.UnixMicro(), jobsPerRead)
			return rows.each([]any{&after, &body}, func() error {
				jobs = append(jobs, incident.Job{})
				return decode(body, &jobs[len(jobs)-1])
			})
		})
		if err != nil || len(jobs) == 0 {
			return err
		}
		for _, job := range jobs {
			if err := visit(job); err != nil {
				return err
			}
		}
	}
}

// JobCounts returns how many jobs are stored, by the ID of their incident.
func (r *Reader) JobCounts(ctx context.Context) (counts map[string]int, err error) {
	err = r.read(ctx, func(tx *sql.Tx) error {
		counts, err = pairs[int](query(tx, "SELECT incident, count(*) FROM jobs GROUP BY incident"))
		return err
	})
	return counts, err
}

// History stores what waits, and then visits every job, and every incident without its jobs and actions.
func (l *Ledger) History(ctx context.Context, visitIncident func(incident.Incident) error, visitJob func(incident.Job) error) error {
	if err := l.Flush(ctx); err != nil {
		return err
	}
	r, err := OpenReader(filepath.Dir(l.path))
	if err != nil {
		return err
	}
	defer r.Close()
	incidents, err := r.Outlines(ctx)
	for _, in := range incidents {
		if err == nil {
			err = visitIncident(in)
		}
	}
	if err != nil {
		return err
	}
	return r.Jobs(ctx, time.Time{}, visitJob)
}

// Values returns what Batch.Values has stored. Beside an error it returns what it could read.
func (r *Reader) Values(ctx context.Context) (values map[string][]byte, err error) {
	err = r.read(ctx, func(tx *sql.Tx) error {
		values, err = pairs[[]byte](query(tx, selectValues))
		return err
	})
	return values, err
}

// Position returns where the next daemon would resume a source, or nothing if that is not known.
func Position(ctx context.Context, dir string, handover *Handover, source string) (position watcher.Position) {
	left, _ := handover.read(filepath.Join(dir, fileName)) // the daemon reports a file that it cannot read
	if i := slices.IndexFunc(left, func(s statement) bool { return s.Op == putPosition && s.Key == source }); i >= 0 {
		return watcher.Position(left[i].Body)
	}
	if r, err := OpenReader(dir); err == nil {
		defer r.Close()
		_ = r.read(ctx, func(tx *sql.Tx) error {
			return tx.QueryRow("SELECT value FROM positions WHERE key = ?", source).Scan(&position)
		})
	}
	return position
}

// Close releases the file.
func (r *Reader) Close() error { return r.db.Close() }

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
			var at int64
			var what string
			return query(tx, `SELECT at, body ->> 'what' FROM actions
				WHERE at >= ? AND body ->> 'dry_run' IS NULL AND body ->> 'error' IS NULL ORDER BY at`, since.UnixMicro()).each([]any{&at, &what}, func() error {
				visit(time.UnixMicro(at), what)
				return nil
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
