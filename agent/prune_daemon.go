package agent

// This file is what a prune by hand and a running daemon say to each other.

import (
	"context"
	"encoding/json"
	"net/http"
	"os"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune/workspace"
	"github.com/crater-sidecar/crater-sidecar/internal/config"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
)

// useQuestion asks what the daemon has seen jobs use of a workspace.
type useQuestion struct {
	Workspace string `json:"workspace"`
}

func (h *host) askDaemonForUse() {
	h.workspace.DaemonUse = func(ctx context.Context) (use workspace.Use, err error) {
		err = status.Command(ctx, socketDir(h.cfg), "use", useQuestion{config.WorkspacePath(h.cfg)}, &use)
		return use, err
	}
}

// commands answers beside the main loop, since the prune that asks holds cargo's lock.
func (d *daemon) commands(cfg config.Config) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/use", func(w http.ResponseWriter, r *http.Request) {
		var q useQuestion
		if json.NewDecoder(r.Body).Decode(&q) != nil || !sameFolder(q.Workspace, config.WorkspacePath(cfg)) {
			http.NotFound(w, r)
			return
		}
		_ = json.NewEncoder(w).Encode(d.workspace.Use()) // the client has gone
	})
	return mux
}

func sameFolder(a, b string) bool {
	first, _ := os.Stat(a) // one that is missing is the same as none
	second, _ := os.Stat(b)
	return os.SameFile(first, second)
}
