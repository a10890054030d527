package agent

import (
	"context"
	"errors"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune"
)

// ReleaseReserves gives back every reserve, and returns what it removed. A
// running daemon makes them again.
func ReleaseReserves(ctx context.Context, cfg Config) ([]Action, error) {
	h, err := lookAtHost(ctx, cfg)
	if err != nil {
		return nil, err
	}
	defer h.close()
	var actions []Action
	var errs []error
	for _, p := range h.places {
		if p.path == "" {
			continue
		}
		reserve := prune.ReserveIn(p.path)
		size := reserve.Size()
		if err := reserve.Remove(); err != nil {
			errs = append(errs, err)
		} else if size > 0 {
			actions = append(actions, Action{At: time.Now(), Kind: incident.Reserve, What: reserve.Path, Why: "asked by hand", Bytes: size})
		}
	}
	return actions, errors.Join(errs...)
}
