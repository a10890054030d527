package status

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

// AnswerLimit is how long the main loop may take to give a snapshot.
const AnswerLimit = 5 * time.Second

// Ask gets a snapshot from the main loop.
type Ask func(context.Context) (Status, error)

func (ask Ask) handle(reply func(http.ResponseWriter, *http.Request, Status)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		status, err := ask(r.Context())
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		reply(w, r, status)
	}
}

// Server serves the status socket and the fleet's listener. One goroutine calls
// its methods.
type Server struct {
	Ask Ask
	Log *slog.Logger
	// Commands answers what the program's other commands ask on the socket, below /command/.
	Commands http.Handler

	running []*http.Server
	serving sync.WaitGroup
	socket  string // its path, once it listens
	// triedAbstract is set once the socket's file could not be made.
	triedAbstract bool
}

// ServeFleet serves what holds no log text: metrics, with a series for each of
// kinds, and a health check that passes for as long as the main loop turns.
func (s *Server) ServeFleet(address string, kinds []incident.Kind) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return fmt.Errorf("serve metrics: %w", err)
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", metricsHandler(s.Ask, kinds))
	mux.Handle("GET /healthz", s.Ask.handle(func(w http.ResponseWriter, _ *http.Request, _ Status) { fmt.Fprintln(w, "ok") }))
	s.serve(listener, mux)
	return nil
}

// ServeSocket opens the status socket in dir, unless it is open. While a full or
// read-only folder refuses it, a socket that needs no file stands in.
func (s *Server) ServeSocket(dir string) {
	if s.socket != "" {
		return
	}
	listener, err := listenIn(dir)
	switch {
	case err == nil:
		s.socket = filepath.Join(dir, socketName)
	case s.triedAbstract:
		return
	default:
		s.triedAbstract = true
		if listener, err = listenAbstract(dir); err != nil {
			s.Log.Warn("`status` cannot reach the daemon until its socket can be made", "folder", dir, "error", err)
			return
		}
	}
	mux := http.NewServeMux()
	mux.Handle("GET /status", s.Ask.handle(func(w http.ResponseWriter, _ *http.Request, status Status) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(status) // the client has gone
	}))
	if s.Commands != nil {
		mux.Handle("POST /command/", http.StripPrefix("/command", s.Commands))
	}
	s.serve(listener, mux)
}

func (s *Server) serve(listener net.Listener, handler http.Handler) {
	server := &http.Server{
		Handler: handler, ReadTimeout: AnswerLimit, WriteTimeout: 3 * AnswerLimit, IdleTimeout: 2 * time.Minute,
		MaxHeaderBytes: 16 << 10, ErrorLog: slog.NewLogLogger(s.Log.Handler(), slog.LevelDebug),
	}
	s.running = append(s.running, server)
	s.serving.Go(func() { _ = server.Serve(listener) }) // it ends only when closed
}

// Close returns once every address is free again.
func (s *Server) Close() {
	for _, server := range s.running {
		server.Close()
	}
	s.serving.Wait()
	if s.socket != "" {
		_ = os.Remove(s.socket) // a stale one reads as "not running" too
	}
}
