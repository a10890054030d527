package main

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/crater-sidecar/crater-sidecar/agent"
	"github.com/crater-sidecar/crater-sidecar/internal/config"
	"github.com/crater-sidecar/crater-sidecar/systemd"
)

func newRun(g *globals) *cobra.Command {
	var asJSON, verbose bool
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run the daemon",
		Long: `Follow the agent's log, watch the disks, memory and engines, prune before a
disk fills, and alert. SIGHUP reloads the configuration; SIGTERM stops cleanly.`,
		Example: `  crater-sidecar run
  crater-sidecar run --dry-run --webhook https://alerts.example.org/crater
  crater-sidecar run --workspace /srv/work --log '/srv/logs/*.txt' --docker-host none --containerd none`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			hangups := make(chan os.Signal, 1)
			signal.Notify(hangups, syscall.SIGHUP)
			defer signal.Stop(hangups)
			// A log reader that has gone must not take the daemon with it.
			signal.Ignore(syscall.SIGPIPE)
			cfg, err := g.config(cmd)
			if err != nil {
				return err
			}
			level := slog.LevelInfo
			if verbose {
				level = slog.LevelDebug
			}
			spareMemory()
			log, notifier := slog.New(systemd.NewLogHandler(level, asJSON)), systemd.NewNotifier()
			if err := stayResident(); err != nil {
				log.Debug("the daemon's code is not locked in memory, so it may stall when the host runs out", "error", err)
			}
			ctx, cancel := context.WithCancel(cmd.Context())
			defer cancel()
			reloads, dryRuns := make(chan config.Config), make(chan struct{})
			// A flag beats the file as it was at the start, but not a brake that is pulled later.
			overridden := config.AsksForDryRun(g.configPath()) && !cfg.DryRun
			go func() {
				for {
					select {
					case <-ctx.Done():
						return
					case <-hangups:
					}
					asks := config.AsksForDryRun(g.configPath())
					overridden = overridden && asks
					next, err := g.config(cmd)
					next.DryRun = next.DryRun || asks && !overridden
					if err != nil {
						log.Error("keeping the old configuration", "error", err)
						if next.DryRun {
							select {
							case dryRuns <- struct{}{}:
							case <-ctx.Done():
							}
						}
						continue
					}
					notifier.Reloading()
					select {
					case reloads <- next:
					case <-ctx.Done():
					}
				}
			}()
			return agent.Run(ctx, cfg, agent.RunOptions{Log: log, Supervisor: notifier, Reload: reloads, DryRun: dryRuns, Version: release})
		},
	}
	g.daemonFlags(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "log in JSON, one object a line")
	cmd.Flags().BoolVarP(&verbose, "verbose", "v", false, "log each removal too")
	return cmd
}
