package agent

// This file is what a prune by hand and a running daemon say to each other.

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune/workspace"
	"github.com/crater-sidecar/crater-sidecar/internal/config"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
)

// useQuestion asks what the daemon has seen jobs use of a workspace.
type useQuestion struct {
	Workspace string `json:"workspace"`
	// Removed is what has gone since the last question, for the daemon to know should a job fail on it.
	Removed []string `json:"removed"`
}

// daemonLink is the end that a prune by hand has.
type daemonLink struct {
	cfg     config.Config
	removed []string
	// noDaemon is set while there is nobody to keep removed for.
	noDaemon bool
}

func (l *daemonLink) add(action incident.Action) {
	if action.TookEffect() && !l.noDaemon {
		l.removed = append(l.removed, action.What)
	}
}

func (l *daemonLink) exchange(ctx context.Context) (use workspace.Use, err error) {
	ctx, cancel := context.WithTimeout(ctx, status.AnswerLimit)
	defer cancel()
	err = status.Command(ctx, socketDir(l.cfg), "use", useQuestion{config.WorkspacePath(l.cfg), l.removed}, &use)
	l.removed, l.noDaemon = nil, errors.Is(err, status.ErrNotRunning)
	return use, err
}

func (l *daemonLink) close(ctx context.Context) {
	if len(l.removed) > 0 {
		_, _ = l.exchange(context.WithoutCancel(ctx)) // no daemon need be running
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
		select {
		case d.tasks.inbox <- func() {
			for _, path := range q.Removed {
				d.judge.Removed(time.Now(), path)
			}
		}:
		case <-r.Context().Done():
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
