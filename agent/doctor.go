package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/cargolock"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/ledger"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/running"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/snapshot"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker/condition"
	"github.com/crater-sidecar/crater-sidecar/internal/config"
	"github.com/crater-sidecar/crater-sidecar/internal/describe"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/plaintext"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

// Grade is how a check went.
type Grade string

// The grades. A fault keeps the daemon from protecting the host, or from reporting on it.
const (
	GradeOK      Grade = "ok"
	GradeWarning Grade = "warning"
	GradeFault   Grade = "fault"
)

// Check is one thing that Doctor looked at.
type Check struct {
	Name   string `json:"name"`
	Grade  Grade  `json:"grade"`
	Detail string `json:"detail"`
	// Fix is set unless the grade is GradeOK.
	Fix string `json:"fix,omitempty"`
}

type doctor struct {
	*host
	seen   snapshot.Host
	look   running.Look
	checks []Check
}

func (d *doctor) ok(name, detail string) { d.add(name, GradeOK, detail, "") }

func (d *doctor) add(name string, grade Grade, detail, fix string) {
	d.checks = append(d.checks, Check{Name: name, Grade: grade, Detail: strings.TrimSpace(plaintext.Cause(detail)), Fix: fix})
}

// Doctor checks a host, before or after the daemon is installed. It leaves
// nothing changed, and sends a test to each receiver and the archive only when asked to.
func Doctor(ctx context.Context, cfg config.Config, testAlert bool) ([]Check, error) {
	checks, err := onHost(ctx, cfg, func(ctx context.Context, h *host) ([]Check, error) {
		d := &doctor{host: h}
		d.process()
		d.workspaceFolder()
		running, statusErr := ReadStatus(ctx, cfg)
		d.takeSnapshot(ctx, running)
		d.disks(running)
		d.engines(running)
		if running.Fence.Stage != incident.Fenced {
			d.agentContainer(ctx)
		}
		d.writes()
		d.trialJob(ctx)
		d.syslogCopy()
		if d.client != nil {
			d.contain(running)
			d.fence(ctx, running)
		}
		d.sources(ctx, running)
		d.stateFolder()
		d.alertReceivers(ctx, running, testAlert)
		d.archive(ctx, running, testAlert)
		d.stuckCommand()
		d.daemon(running, statusErr)
		d.agreeWith(running)
		return d.checks, nil
	})
	switch {
	case errors.Is(err, ledger.ErrNewer):
		return []Check{{"state", GradeFault, err.Error(), "Install the newer version again, or move the ledger away."}}, nil
	case errors.Is(err, errHung):
		return []Check{{"mounts", GradeFault, err.Error(), "Repair or unmount it, and run doctor again."}}, nil
	}
	return checks, err
}

func (d *doctor) process() {
	if os.Geteuid() == 0 {
		d.ok("user", "root")
	} else {
		d.add("user", GradeWarning, "not root, so the checks below show this user's rights, not the daemon's", "Run doctor with sudo.")
	}
	if cargolock.SeesHost() {
		d.ok("pid namespace", "the host's")
	} else if d.hasWorkspace() {
		d.add("pid namespace", GradeFault, "not the host's, so a prune cannot wait for the host's cargo and may break a job",
			"Run the daemon on the host, or give its container --pid=host.")
	}
	if kmsg, err := os.Open("/dev/kmsg"); err == nil {
		kmsg.Close()
		d.ok("kernel log", "readable")
	} else {
		d.add("kernel log", GradeWarning, err.Error()+", so alerts cannot name the process that the kernel killed for memory", "Run as root, with CAP_SYSLOG.")
	}
}

func (d *doctor) workspaceFolder() {
	const name = "workspace"
	switch {
	case d.hasWorkspace():
	case d.docker == nil:
		d.add(name, GradeWarning, "no workspace and no Docker are configured, so nothing is pruned", "Set workspace.path or docker.host.")
		return
	default:
		d.ok(name, "none, so only Docker's disk is pruned")
		return
	}
	path := d.cfg.Workspace.Path
	err := rustwide.Check(path)
	if err == nil {
		err = writable(filepath.Join(path, rustwide.CargoHome))
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		d.add(name, GradeFault, path+" does not exist; the daemon would wait for it", "Mount it and start the agent once, or correct workspace.path.")
	case errors.Is(err, rustwide.ErrNotWorkspace):
		d.add(name, GradeFault, err.Error(), "Start the agent once, or set workspace.path to the folder that it mounts at /workspace.")
	case err != nil:
		d.add(name, GradeFault, err.Error(), "Run as root, and mount the workspace read-write.")
	default:
		d.ok(name, path)
		if slot := rustwide.ForeignSlot(path); slot != "" {
			d.add(name, GradeWarning, fmt.Sprintf(
				"%q is not a build folder of crater's, so %s is left alone while a build runs there. Such a build (as on docs.rs) may use crates that its lockfile does not list",
				slot.Dir(), rustwide.CargoHome), "On a crater host, remove that folder. Elsewhere, clean "+rustwide.CargoHome+" between builds yourself.")
		}
		for _, part := range []string{rustwide.CargoHome, rustwide.Builds, rustwide.Cache} {
			info, err := os.Lstat(filepath.Join(path, part))
			if disk, _ := probes.ReadDisk(filepath.Join(path, part)); err == nil && (!info.IsDir() || disk.Device != d.workspaceDir().last().Value.Device) {
				d.add(name, GradeWarning, part+" is a link or another filesystem, so it is never pruned", "Make it a plain folder of the workspace.")
			}
		}
	}
}

func writable(path string) error {
	if err := unix.Access(path, unix.W_OK); err != nil {
		return &fs.PathError{Op: "write to", Path: path, Err: err}
	}
	return nil
}

func (d *doctor) disks(running status.Status) {
	for _, f := range d.seen.Disks {
		if !f.Prunable() {
			continue
		}
		name, summary := f.Resource.Name(), fmt.Sprintf("%s is %s", f.Path, incident.Fullness(f.Reading.Value))
		high := incident.Percent(f.Levels.High)
		switch stuck, ok := stuckOn(running, f.Resource); {
		case ok && f.Reading.Value.Used() >= f.Levels.High:
			d.add(name, GradeFault, fmt.Sprintf("%s, and pruning cannot bring it under its high mark of %g%%. %s", summary, high, describe.Largest(stuck)),
				cmp.Or(stuck.Next, condition.WhileOpen(stuck)))
		case f.NoRoom():
			d.add(name, GradeFault, summary+", so new jobs would fail",
				"Run `crater-sidecar prune --dry-run=false`. If that frees too little, `crater-sidecar incidents ID` names what fills it.")
		case f.Reading.Value.Used() >= f.Levels.High:
			d.add(name, GradeWarning, fmt.Sprintf("%s, over its high mark of %g%%", summary, high), "Run `crater-sidecar prune --dry-run` to see what can be removed.")
		default:
			d.ok(name, summary)
		}
		marks := fmt.Sprintf("%s: low %g%%, high %g%%", name, incident.Percent(f.Levels.Low), high)
		switch purge := plan.PurgeLevel(f.Reading.Value); {
		case f.Workspace && f.Levels.High >= purge:
			d.add("marks", GradeFault,
				fmt.Sprintf("%s; crater's own purge starts first, at %.1f%% of this disk. It stops every worker and deletes all caches", marks, 100*purge),
				fmt.Sprintf(`Set workspace.high below %.1f%%, such as "%.0f%%".`, 100*purge, min(75, 100*purge*0.95)))
		case f.Levels.Low == 0:
			d.add("marks", GradeWarning, marks+"; the low mark asks for more free space than the disk has", "Give the marks as percentages, such as low = \"65%\".")
		default:
			d.ok("marks", marks)
		}
	}
}

func (d *doctor) engines(running status.Status) {
	keys := map[incident.Resource]string{incident.DockerEngine: "docker.host", incident.Containerd: "docker.containerd"}
	for _, s := range d.services {
		name, answer := s.resource.Name(), s.Answer.Last()
		seen := slices.IndexFunc(running.Engines, func(e status.EngineStatus) bool { // only the daemon makes trial writes
			return e.Resource == s.resource && (e.State == probes.StateFull || e.State == probes.StateBroken)
		})
		switch {
		case seen >= 0 && answer.OK():
			d.add(name, GradeFault, fmt.Sprintf("it answers, but cannot make a container (%s): %s", running.Engines[seen].State, running.Engines[seen].Error),
				"Free space on its disk if that is full. Otherwise read `journalctl -u "+name+"`, and restart it.")
		case answer.State == probes.StateDenied:
			d.add(name, GradeFault, "this user may not open "+s.address+": "+answer.Error, "Run as root.")
		case !answer.OK():
			d.add(name, GradeFault, fmt.Sprintf("%s is %s: %s", s.address, answer.State, answer.Error),
				fmt.Sprintf(`Start or restart %s, or correct %s. Set it to "none" on a host that has none.`, name, keys[s.resource]))
		case !s.data.last().OK():
			d.add(name, GradeFault, fmt.Sprintf("its data folder %q cannot be measured: %s", s.data.path, s.data.last().Error),
				"Run as root, on the engine's own host.")
		case answer.Value.ContainerdStore && d.cfg.Docker.Containerd == config.None:
			d.add(name, GradeFault, "it keeps its images in containerd, whose disk is not watched", "Set docker.containerd to containerd's socket.")
		default:
			d.ok(name, fmt.Sprintf("version %s, data in %s", answer.Value.Version, s.data.path))
		}
	}
}

func (d *doctor) agentContainer(ctx context.Context) {
	if d.docker == nil || !d.dockerService().Answer.Last().OK() {
		return
	}
	const rotate = "Start the agent with --log-opt max-size=100m --log-opt max-file=3."
	name := d.cfg.Docker.Agent
	agent := d.container(ctx, name)
	if !agent.Running {
		d.add("agent", GradeWarning, "no container named "+name+" is running", "Start the agent, or correct docker.agent.")
		return
	}
	d.ok("agent", name+" is running")
	switch {
	case agent.LogPath == "" || agent.LogRotates:
		d.ok("agent's log", "it is bounded: it rotates, or Docker does not keep it in a file")
	case d.cfg.Docker.TrimLogs:
		d.add("agent's log", GradeWarning, "it never rotates; the daemon trims it when Docker's disk passes its high mark", rotate)
	default:
		d.add("agent's log", GradeFault, "it never rotates and docker.trim_logs is off, so it will fill Docker's disk", rotate)
	}
}

func (d *doctor) syslogCopy() {
	const name = "syslog"
	switch copied, err := d.syslog.HasCopy(); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		d.add(name, GradeWarning, err.Error(), "Run doctor with sudo.")
	case copied:
		d.add(name, GradeWarning, d.cfg.Syslog+" gets a copy of the agent's output; the daemon removes those lines when that disk passes its high mark",
			"Start the agent's unit with -p StandardOutput=null -p StandardError=null.")
	default:
		d.ok(name, d.cfg.Syslog+" has no recent copy of the agent's output")
	}
}

func (d *doctor) sources(ctx context.Context, running status.Status) {
	const name = "log"
	if len(d.cfg.Logs) == 0 && len(running.Sources) > 0 {
		d.ok(name, "the daemon follows "+running.Sources[0].Source)
	} else if len(d.cfg.Logs) == 0 {
		d.add(name, GradeWarning, "none is configured, so failed jobs are not recorded; the disks are still protected", "Set `logs` in the configuration.")
	}
	for _, source := range d.cfg.Logs {
		switch container, isDocker := config.ContainerOf(source); {
		case source == "-" || (isDocker && container == d.cfg.Docker.Agent): // checked with the agent
		case isDocker:
			if d.container(ctx, container).ID == "" {
				d.add(name, GradeWarning, source+": there is no such container; the daemon would wait for it", "Start it, or correct `logs` in the configuration.")
			} else {
				d.ok(name, source)
			}
		case strings.HasPrefix(source, "journal:"):
			if _, err := exec.LookPath("journalctl"); err != nil {
				d.add(name, GradeFault, source+" needs journalctl, which is not on the PATH", "Install systemd, or follow another source.")
			} else {
				d.ok(name, source)
			}
		default:
			d.logFiles(source)
		}
	}
}

func (d *doctor) logFiles(source string) {
	matches, _ := filepath.Glob(source) // the configuration refuses a bad pattern
	if _, err := os.Stat(source); err == nil {
		matches = []string{source}
	}
	if len(matches) == 0 {
		d.add("log", GradeWarning, source+" matches nothing yet; the daemon would wait for it", "Check `logs` in the configuration.")
	} else if err := unix.Access(matches[0], unix.R_OK); err != nil {
		d.add("log", GradeFault, fmt.Sprintf("%s cannot be read: %v", matches[0], err), "Run as root.")
	} else {
		d.ok("log", source)
	}
}

func (d *doctor) stateFolder() {
	const name = "state"
	dir := d.cfg.StateDir
	info, err := os.Stat(dir)
	for ; errors.Is(err, fs.ErrNotExist) && dir != "/"; info, err = os.Stat(dir) {
		dir = filepath.Dir(dir) // the daemon makes what is missing
	}
	if err == nil && !info.IsDir() {
		err = fmt.Errorf("%s is not a folder", dir)
	}
	if err == nil {
		err = writable(dir)
	}
	if err != nil {
		d.add(name, GradeFault, err.Error()+", so no incident would be stored", "Run as root, or correct state_dir.")
		return
	}
	if disk, _ := probes.ReadDisk(dir); disk.Writable().Full() {
		d.add(name, GradeWarning, dir+" is on a full disk, so records wait in memory", "Free space there. Pruning and alerts still work.")
		return
	}
	if reader, err := ledger.OpenReader(d.cfg.StateDir); err == nil {
		reader.Close()
	} else if !errors.Is(err, fs.ErrNotExist) {
		d.add(name, GradeWarning, err.Error(), "Start the daemon: it sets a corrupt ledger aside and begins a new one.")
		return
	}
	d.ok(name, d.cfg.StateDir)
}

func (d *doctor) stuckCommand() {
	if len(d.cfg.Stuck.Command) == 0 {
		return
	}
	if path, err := exec.LookPath(d.cfg.Stuck.Command[0]); err == nil {
		d.ok("stuck.command", path)
	} else {
		d.add("stuck.command", GradeFault, "its first word is not a program that can be run",
			`Give the program and each argument a string of its own, like ["systemctl", "poweroff"].`)
	}
}
