package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/ledger"
	"github.com/crater-sidecar/crater-sidecar/internal/archive"
	"github.com/crater-sidecar/crater-sidecar/internal/config"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
)

// recordEvery is how many actions are stored at a time, well within the
// ledger's backlog.
const recordEvery = 2000

// handRecord stores a pass by hand as an incident that is already resolved, so
// that `incidents` shows every removal. A pass that does nothing stores nothing.
type handRecord struct {
	cfg     config.Config
	in      incident.Incident
	actions []incident.Action
	store   *ledger.Ledger
	err     error
}

func (r *handRecord) add(action incident.Action) {
	if r.in.ID == "" {
		r.in = incident.Incident{
			ID: incident.NewID(action.At), Host: r.cfg.Host, Resource: incident.AnyDisk, Cause: incident.ByHand,
			Blame: crater.BlameNone, Verdict: incident.Confirmed, Severity: incident.Info, State: incident.Resolved,
			OpenedAt: action.At, Summary: "an operator ran prune", Readings: []incident.Reading{},
		}
	}
	action.Incident = r.in.ID
	r.in.ActionCount++
	r.in.Totals = action.AddTo(r.in.Totals)
	r.actions = append(r.actions, action)
	if len(r.actions) >= recordEvery {
		r.flush()
	}
}

// flush may fail on the very disk that is being freed. The ledger then keeps
// what it can for the next try.
func (r *handRecord) flush() {
	if r.store == nil {
		if r.store, _, r.err = ledger.Open(r.cfg.StateDir, ledgerLimits(r.cfg), nil, slog.New(slog.DiscardHandler)); r.err != nil {
			r.actions = nil
			return
		}
	}
	r.in.UpdatedAt, r.in.ResolvedAt = time.Now(), time.Now()
	r.store.Record(ledger.Batch{Incidents: []incident.Incident{r.in}, Actions: r.actions})
	r.actions, r.err = r.actions[:0], r.store.Flush(context.Background())
}

func (r *handRecord) close(ctx context.Context, summaries []status.PruneSummary) error {
	if r.in.ID == "" {
		return nil
	}
	for _, s := range summaries {
		r.in.FreedBytes, r.in.FreedInodes = r.in.FreedBytes+s.FreedBytes, r.in.FreedInodes+s.FreedInodes
	}
	r.flush()
	if r.store != nil {
		r.err = cmp.Or(r.store.Close(), r.err)
	}
	if s := config.ArchiveSettings(r.cfg); s.Store != nil {
		if err := archive.Put(context.WithoutCancel(ctx), s.Store, r.in); err != nil {
			return errors.Join(r.err, fmt.Errorf("write to the archive: %w", err))
		}
	}
	return r.err
}
