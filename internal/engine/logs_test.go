package engine_test

import (
	"errors"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/engine"
	"github.com/crater-sidecar/crater-sidecar/internal/jsonlog"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

func TestFrozenEngineEndsALogRead(t *testing.T) {
	t.Parallel()
	e := rigtest.Engine(t, rig.EngineOptions{})
	client, err := engine.New(e.Host)
	rigtest.Check(t, err)
	defer client.Close()
	target, err := client.FindLogTarget(t.Context(), rigtest.Agent(t, e, rig.AgentOptions{}).Name)
	rigtest.Check(t, err)
	rigtest.Check(t, e.Freeze())
	rigtest.Eventually(t, "a read to time out", func() bool { // the signal takes a moment
		query := engine.LogQuery{Last: 1, IdleTimeout: 100 * time.Millisecond}
		return errors.Is(client.ReadLog(t.Context(), target, query, func(jsonlog.Entry) bool { return true }), engine.ErrHung)
	})
	rigtest.Check(t, e.Thaw())
}
