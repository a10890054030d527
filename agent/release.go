package agent

import (
	"context"
	"errors"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune"
	"github.com/crater-sidecar/crater-sidecar/internal/config"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

// ReleaseReserves gives back every reserve, and returns what it removed. A
// running daemon makes them again.
func ReleaseReserves(ctx context.Context, cfg config.Config) ([]incident.Action, error) {
	return onHost(ctx, cfg, releaseReserves)
}

func releaseReserves(_ context.Context, h *host) ([]incident.Action, error) {
	var actions []incident.Action
	var errs []error
	for _, dir := range h.dirs {
		if err := dir.hung(); err != nil || dir.path == "" {
			errs = append(errs, err)
			continue
		}
		reserve := prune.ReserveIn(dir.path)
		size := reserve.Size()
		if err := reserve.Remove(); err != nil {
			errs = append(errs, err)
		} else if size > 0 {
			actions = append(actions, incident.Action{At: time.Now(), Kind: incident.Reserve, What: reserve.Path, Why: "asked by hand", Bytes: size})
		}
	}
	return actions, errors.Join(errs...)
}
