package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/crater-sidecar/crater-sidecar/internal/config"
)

func newRoot() *cobra.Command {
	g := &globals{}
	root := &cobra.Command{
		Use:   "crater-sidecar",
		Short: "Keep a full disk on a crater host from failing every later job",
		Long: `crater-sidecar runs beside a crater agent. It follows the agent's log, checks
failures against live readings of the host, frees disk space that no running
job needs, and alerts by webhook. When that is not enough, it pauses the job that
is filling a disk, or stops the agent of a host that can only fail jobs.

Flags beat the environment (CRATER_SIDECAR_WORKSPACE for --workspace, and so
on), which beats the configuration file.`,
		Version:       release,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	flags := root.PersistentFlags()
	flags.StringVar(&g.path, "config", "", "configuration `file` (default "+config.DefaultPath+", if it exists)")
	flags.StringVar(&g.over.Workspace, "workspace", "", "crater's workspace `folder`, or none")
	flags.StringVar(&g.over.StateDir, "state-dir", "", "`folder` for the ledger and the status socket")
	flags.StringVar(&g.over.DockerHost, "docker-host", "", "Docker's `address`, or none")
	flags.StringVar(&g.over.Containerd, "containerd", "", "containerd's `socket`, or none")
	flags.StringVar(&g.over.Syslog, "syslog", "", "the syslog's `file`, which may hold a copy of the agent's output, or none")
	root.AddCommand(
		newRun(g), newDiagnose(g), newRetryList(g), newTriage(g), newPrune(g), newRelease(g), newUnfence(g),
		newStatus(g), newIncidents(g), newFleet(g), newFootprints(g), newDoctor(g), newConfig(g), newVersion(),
	)
	return root
}

// globals holds the flags that change the configuration.
type globals struct {
	path   string
	over   config.Overrides
	dryRun bool
}

// daemonFlags adds the flags for what only the daemon does.
func (g *globals) daemonFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringArrayVar(&g.over.Logs, "log", nil, "`source` to follow: a file, folder or glob, docker:NAME, journal:UNIT or - (repeatable)")
	flags.StringArrayVar(&g.over.Webhooks, "webhook", nil, "`URL` that gets json alerts, in place of the configured receivers (repeatable)")
	flags.StringVar(&g.over.Listen, "listen", "", "`address` for /metrics and /healthz (default off)")
	flags.StringVar(&g.over.Archive, "archive", "", "`URL` that records are sent to: s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or file:///DIR")
	g.dryRunFlag(cmd)
}

func (g *globals) dryRunFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&g.dryRun, "dry-run", false, "say what would be removed and why, and change nothing")
}

// configPath is empty unless a file has been named.
func (g *globals) configPath() string { return cmp.Or(g.path, os.Getenv("CRATER_SIDECAR_CONFIG")) }

// readerConfig is config for a command that only looks. The default file is
// closed to plain users, and may have a mistake that the daemon refused to load.
func (g *globals) readerConfig(cmd *cobra.Command) (config.Config, error) {
	cfg, err := g.config(cmd)
	if _, wrong := errors.AsType[usageError](err); err == nil || wrong || g.configPath() != "" {
		return cfg, err
	}
	if !errors.Is(err, fs.ErrPermission) {
		warn(cmd, "using the default settings: %v", err)
	}
	g.path = os.DevNull
	return g.config(cmd)
}

// stateConfig is readerConfig for a command that needs only state_dir. A daemon that has
// refused a file runs on, and a person must still be able to see what it does.
func (g *globals) stateConfig(cmd *cobra.Command) (config.Config, error) {
	dir, known := config.StateDirIn(g.configPath())
	if !known {
		return g.readerConfig(cmd)
	}
	cfg, err := g.config(cmd)
	if _, wrong := errors.AsType[usageError](err); err == nil || wrong {
		return cfg, err
	}
	warn(cmd, "going on despite this, as a running daemon keeps its old settings: %v", err)
	g.path, g.over.StateDir = os.DevNull, cmp.Or(g.over.StateDir, os.Getenv("CRATER_SIDECAR_STATE_DIR"), dir)
	return g.config(cmd)
}

// config is strictConfig, except that a bad receiver or archive only gets a complaint.
func (g *globals) config(cmd *cobra.Command) (config.Config, error) {
	cfg, err := g.strictConfig(cmd)
	if _, usable := errors.AsType[config.ReportingError](err); usable {
		warn(cmd, "going on despite this: %v", err)
		return cfg, nil
	}
	return cfg, err
}

// strictConfig merges flags, the environment, the file and the defaults.
func (g *globals) strictConfig(cmd *cobra.Command) (config.Config, error) {
	env := func(name string) string { return os.Getenv("CRATER_SIDECAR_" + name) }
	over := g.over
	over.Workspace = cmp.Or(over.Workspace, env("WORKSPACE"))
	over.StateDir = cmp.Or(over.StateDir, env("STATE_DIR"))
	over.DockerHost = cmp.Or(over.DockerHost, env("DOCKER_HOST"))
	over.Containerd = cmp.Or(over.Containerd, env("CONTAINERD"))
	over.Syslog = cmp.Or(over.Syslog, env("SYSLOG"))
	over.Archive = cmp.Or(over.Archive, env("ARCHIVE"))
	over.Listen = cmp.Or(over.Listen, env("LISTEN"))
	if len(over.Logs) == 0 && env("LOG") != "" {
		over.Logs = strings.Split(env("LOG"), ",")
	}
	if len(over.Webhooks) == 0 {
		over.Webhooks = strings.Fields(env("WEBHOOK"))
	}
	if cmd.Flags().Changed("dry-run") {
		over.DryRun = &g.dryRun
	} else if text := env("DRY_RUN"); text != "" {
		dry, err := strconv.ParseBool(text)
		if err != nil {
			return config.Config{}, usageError{fmt.Errorf("CRATER_SIDECAR_DRY_RUN is %q: set it to true or false", text)}
		}
		over.DryRun = &dry
	}
	if err := refuseEmpty(cmd, "config", "workspace", "state-dir", "docker-host", "containerd", "syslog"); err != nil {
		return config.Config{}, err
	}

	cfg, err := config.Load(g.configPath(), over)
	if _, ok := errors.AsType[config.FlagError](err); ok {
		return cfg, usageError{err}
	}
	return cfg, err
}
