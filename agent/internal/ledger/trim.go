package ledger

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"
)

const (
	// spareSize is the free space kept inside the file. With the persistent
	// journal, it lets the alert about a full disk be stored on that disk.
	spareSize = 128 << 10
	// maxStep bounds the rows or pages of one transaction, and so its journal
	// and how long other writers wait.
	maxStep = 500
)

// A step does a little in one transaction, and reports whether more is left.
type step func(*sql.Tx) (more bool, err error)

// trim applies the limits. It never removes an open incident, a position, a
// value or an undelivered message.
func (l *Ledger) trim(ctx context.Context) {
	l.mu.Lock()
	limits, failing := l.limits, l.err != nil
	l.trimAt = time.Now().Add(trimEvery)
	l.mu.Unlock()

	var steps []step
	if limits.MaxAge > 0 {
		steps = append(steps, expire(time.Now().Add(-limits.MaxAge)))
	}
	if limits.MaxSize > 0 && diskSize(l.path) > limits.MaxSize {
		// The margin keeps the next write from starting another trim.
		steps = append(steps, evict(int64(limits.MaxSize/10*9)-journalSize-spareSize))
	}
	err := l.runSteps(ctx, append(steps, shrink))
	if err == nil {
		_ = l.runSteps(ctx, []step{pad()}) // a full disk has nothing to spare
	}
	if err != nil && !failing && !l.trimFailing {
		l.log.Warn("cannot trim the ledger: it may outgrow its limits", "path", l.path, "error", err)
	}
	l.trimFailing = err != nil
}

func (l *Ledger) runSteps(ctx context.Context, steps []step) error {
	for _, next := range steps {
		for more := true; more && ctx.Err() == nil; {
			l.fileMu.Lock()
			err := l.update(func(tx *sql.Tx) (err error) {
				more, err = next(tx)
				return err
			})
			l.fileMu.Unlock()
			if err != nil {
				return err
			}
			l.writeIfDue() // a long trim must not keep an alert unstored
		}
	}
	return nil
}

// remove runs deletions that each take a time and a row limit.
func remove(tx *sql.Tx, at int64, limit int, deletions ...string) (removed bool, err error) {
	for _, deletion := range deletions {
		result, err := tx.Exec(deletion, at, limit)
		if err != nil {
			return false, err
		}
		n, err := result.RowsAffected()
		if err != nil {
			return false, err
		}
		removed = removed || n > 0
	}
	return removed, nil
}

const removeResolved = `DELETE FROM incidents WHERE seq IN
	(SELECT seq FROM incidents WHERE open = 0 AND updated <= ? ORDER BY updated LIMIT ?)`

// expire removes what ended before cutoff. Jobs and actions stay as long as
// their incident does.
func expire(cutoff time.Time) step {
	const orphans = `DELETE FROM %[1]s WHERE seq IN
		(SELECT seq FROM %[1]s WHERE at <= ? AND incident NOT IN (SELECT id FROM incidents) LIMIT ?)`
	return func(tx *sql.Tx) (bool, error) {
		return remove(tx, cutoff.UnixMicro(), maxStep, removeResolved, fmt.Sprintf(orphans, "jobs"), fmt.Sprintf(orphans, "actions"))
	}
}

// evict removes the oldest history until the pages in use fit in target bytes.
func evict(target int64) step {
	const oldest = `DELETE FROM %[1]s WHERE seq IN (SELECT seq FROM %[1]s WHERE at <= ? ORDER BY at, seq LIMIT ?)`
	return func(tx *sql.Tx) (bool, error) {
		p, err := countPages(tx)
		if err != nil || (p.total-p.free)*p.size <= target {
			return false, err
		}
		// A row is seldom over a page, so this many will not overshoot.
		rows := int(min(max(p.total-p.free-target/p.size, 16), maxStep))
		var cutoff sql.NullInt64
		err = tx.QueryRow(`SELECT max(at) FROM (SELECT at FROM jobs UNION ALL SELECT at FROM actions
			UNION ALL SELECT updated FROM incidents WHERE open = 0 ORDER BY 1 LIMIT ?)`, rows).Scan(&cutoff)
		if err != nil || !cutoff.Valid {
			return false, err
		}
		return remove(tx, cutoff.Int64, rows, removeResolved, fmt.Sprintf(oldest, "jobs"), fmt.Sprintf(oldest, "actions"))
	}
}

// shrink gives free pages back to the filesystem, all but the spare ones.
// Unlike VACUUM, it needs no room for a second copy.
func shrink(tx *sql.Tx) (bool, error) {
	before, err := countPages(tx)
	if err != nil {
		return false, err
	}
	excess := min(before.free-spareSize/before.size, maxStep)
	if excess <= 0 {
		return false, nil
	}
	// Each row read frees one page.
	err = query(tx, fmt.Sprintf("PRAGMA incremental_vacuum(%d)", excess)).each(nil, func() error { return nil })
	after, countErr := countPages(tx)
	return after.free < before.free, errors.Join(err, countErr)
}

// pad restores the spare pages. Filler that is written, rewritten and deleted,
// in three transactions, leaves real blocks in both the file and the journal.
func pad() step {
	stage := 0
	return func(tx *sql.Tx) (bool, error) {
		stage++
		switch stage {
		case 1:
			p, err := countPages(tx)
			if err != nil || p.free*p.size >= spareSize/2 {
				return false, err
			}
			_, err = tx.Exec("DELETE FROM padding; INSERT INTO padding VALUES (zeroblob(?))", spareSize-p.size)
			return true, err
		case 2:
			_, err := tx.Exec("UPDATE padding SET filler = randomblob(length(filler))")
			return true, err
		default:
			_, err := tx.Exec("DELETE FROM padding")
			return false, err
		}
	}
}

type pages struct{ total, free, size int64 }

func countPages(tx *sql.Tx) (p pages, err error) {
	err = tx.QueryRow(`SELECT page_count, freelist_count, page_size
		FROM pragma_page_count, pragma_freelist_count, pragma_page_size`).Scan(&p.total, &p.free, &p.size)
	return p, err
}
