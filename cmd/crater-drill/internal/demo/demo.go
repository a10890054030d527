// Package demo shows the real daemon rescuing a scratch workspace.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/jedib0t/go-pretty/v6/text"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
)

const (
	dependencySize = 3 * rig.MiB
	// patience is how long the daemon gets for each thing it should do.
	patience = 30 * time.Second
)

var crateNames = []string{"alder", "birch", "cedar", "elm", "fir", "hazel", "larch", "maple", "oak", "pine", "rowan", "spruce", "willow", "yew"}

type demo struct {
	out      io.Writer
	disk     disk
	jobs     runner
	receiver *rig.Receiver
	sidecar  *rig.Sidecar
	closers  []io.Closer
}

// Run tells the story on out, with the daemon's binary at sidecar. It fails
// unless the daemon did its work.
func Run(ctx context.Context, sidecar string, out io.Writer) error {
	disk, err := newDisk()
	if err != nil {
		return err
	}
	return runOn(ctx, disk, sidecar, out)
}

func runOn(ctx context.Context, disk disk, sidecar string, out io.Writer) (err error) {
	d := &demo{out: out, disk: disk, closers: []io.Closer{disk}}
	defer func() {
		for _, c := range slices.Backward(d.closers) {
			err = errors.Join(err, c.Close())
		}
	}()
	if err := d.setUp(ctx, sidecar); err != nil {
		return err
	}
	if err := d.play(ctx); err != nil {
		return fmt.Errorf("%w\nThe daemon printed:\n%s", err, d.sidecar.Output())
	}
	return nil
}

func (d *demo) setUp(ctx context.Context, binary string) error {
	workspace, err := rig.NewWorkspace(d.disk.dir + "/workspace")
	if err != nil {
		return err
	}
	scratch, err := rig.NewScratch()
	if err != nil {
		return err
	}
	d.closers = append(d.closers, scratch)
	stream, err := os.Create(scratch.Path("agent.log"))
	if err != nil {
		return err
	}
	d.receiver = rig.NewReceiver()
	d.closers = append(d.closers, stream, d.receiver)

	planter, about := plantRunner{workspace, stream}, "the real cargo, fetching from a git server and a registry on loopback"
	switch cargo, err := newCargoRunner(ctx, workspace, stream); {
	case errors.Is(err, rig.ErrUnavailable):
		d.jobs, about = planter, "STAND-IN: the demo writes cargo's files and log lines ("+reason(err)+")"
	case err != nil:
		return err
	default:
		d.jobs, d.closers = cargo, append(d.closers, cargo.upstream)
	}
	if !d.disk.real() {
		d.jobs = budgetRunner{d.jobs, d.disk, planter}
	}

	d.sidecar, err = rig.NewSidecar(rig.SidecarOptions{
		Binary: binary, Workspace: workspace.Dir, Logs: []string{stream.Name()}, Config: d.disk.config(d.receiver.URL),
	})
	if err != nil {
		return err
	}
	d.closers = append(d.closers, d.sidecar)
	fmt.Fprintln(d.out, "crater-sidecar on a scratch workspace. Nothing else on this machine is touched.")
	fmt.Fprintln(d.out)
	d.field("disk", d.disk.about)
	d.field("jobs", about)
	d.field("daemon", "the real one, following the agent's log; prunes from 75% down to 65%")
	return d.sidecar.Start(ctx)
}

func (d *demo) play(ctx context.Context) error {
	d.heading("1. The disk fills")
	d.note("The daemon is paused for this step. Awake, it would prune before any job failed.")
	if err := d.sidecar.Signal(syscall.SIGSTOP); err != nil {
		return err
	}
	victim, err := d.fill(ctx)
	if err := errors.Join(err, d.sidecar.Signal(syscall.SIGCONT)); err != nil {
		return err
	}
	for _, step := range []func(context.Context) error{d.showVerdict, d.showPrune, d.showAlert} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	d.heading("5. The job that failed runs again")
	switch passed, err := d.runJob(ctx, victim); {
	case err != nil:
		return err
	case !passed:
		return errors.New("the job failed again")
	}
	return d.sidecar.Stop()
}

// fill runs jobs until one fails, and returns that one.
func (d *demo) fill(ctx context.Context) (job, error) {
	for _, name := range crateNames {
		u, err := d.disk.usage()
		if err != nil {
			return job{}, err
		}
		j := job{name, dependencySize}
		if u.Free < 3*dependencySize {
			// Its db fits and its checkout does not, which leaves the disk full.
			j.dependency = u.Free * 2 / 3
		}
		if passed, err := d.runJob(ctx, j); err != nil || !passed {
			return j, err
		}
	}
	return job{}, errors.New("the disk never filled")
}

func (d *demo) runJob(ctx context.Context, j job) (passed bool, err error) {
	complaint, err := d.jobs.run(ctx, j)
	if err != nil {
		return false, err
	}
	if complaint == "" {
		return true, d.gauge(j.crate(), "passed")
	}
	err = d.gauge(j.crate(), "FAILED")
	d.note(complaint)
	return false, err
}

// await polls the daemon's incidents until one matches.
func (d *demo) await(ctx context.Context, what string, match func(rig.Incident) bool) (found rig.Incident, err error) {
	err = wait(ctx, what, func() bool {
		incidents, _ := d.sidecar.Incidents(ctx) // the ledger may not exist yet
		i := slices.IndexFunc(incidents, match)
		if i >= 0 {
			found = incidents[i]
		}
		return i >= 0
	})
	return found, err
}

func wait(ctx context.Context, what string, done func() bool) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := rig.Poll(ctx, done); err != nil {
		return fmt.Errorf("wait for %s: %w", what, err)
	}
	return nil
}

func (d *demo) showVerdict(ctx context.Context) error {
	d.heading("2. The verdict: the log accuses, the probes convict")
	incident, err := d.await(ctx, "a verdict", func(i rig.Incident) bool { return len(i.Jobs) > 0 })
	if err != nil {
		return err
	}
	d.field("finding", fmt.Sprintf("%s in %s", incident.Cause, incident.Jobs[0].Crate))
	d.field("verdict", fmt.Sprintf("%s: %s", incident.Verdict, incident.Reason))
	if !d.disk.real() && incident.Verdict != "confirmed" {
		d.note("That is right: the demo wrote the error, and the real disk has room. The prune goes ahead because the probes read it as over its mark.")
	}
	return nil
}

func (d *demo) showPrune(ctx context.Context) error {
	d.heading("3. The prune")
	incident, err := d.await(ctx, "the prune", func(i rig.Incident) bool {
		u, err := d.disk.usage()
		return err == nil && u.Share() < highMark && i.FreedBytes > 0
	})
	if err != nil {
		return err
	}
	var reasons []string
	count, bytes := map[string]int{}, map[string]int64{}
	for _, a := range incident.Actions {
		reason := a.Kind + ": " + a.Why
		if count[reason]++; count[reason] == 1 {
			reasons = append(reasons, reason)
		}
		bytes[reason] += a.Bytes
	}
	for _, reason := range reasons {
		d.field(size(bytes[reason]), fmt.Sprintf("%d × %s", count[reason], reason))
	}
	return d.gauge("workspace", size(incident.FreedBytes)+" freed")
}

func (d *demo) showAlert(ctx context.Context) error {
	d.heading("4. The alert, as the webhook received it")
	// The first message can go out before the job is judged. A later one then names it.
	err := wait(ctx, "alerts of the prune and the job", func() bool {
		_, pruned := d.receiver.Find(func(e rig.Event) bool { return e.Incident.FreedBytes > 0 })
		_, named := d.receiver.Find(func(e rig.Event) bool { return len(e.Incident.Jobs) > 0 })
		return pruned && named
	})
	if err != nil {
		return err
	}
	for _, e := range d.receiver.Events() {
		i := e.Incident
		d.field(strings.TrimPrefix(e.Type, "incident."), i.Summary)
		d.field("", fmt.Sprintf("cause=%s verdict=%s area=%s jobs=%d freed_bytes=%d", i.Cause, i.Verdict, i.Area, len(i.Jobs), i.FreedBytes))
	}
	if !d.disk.real() {
		d.note("The alert describes the real disk that the folder is on, not the budget.")
	}
	return nil
}

const textWidth = 84

func (d *demo) heading(title string) { fmt.Fprintf(d.out, "\n%s\n", title) }

func (d *demo) note(note string) { d.indent("   ", note) }

func (d *demo) field(name, value string) { d.indent(fmt.Sprintf("   %-9s", name), value) }

func (d *demo) indent(lead, body string) {
	for line := range strings.Lines(text.WrapSoft(body, textWidth)) {
		fmt.Fprintln(d.out, lead+strings.TrimSpace(line))
		lead = strings.Repeat(" ", len(lead))
	}
}

func (d *demo) gauge(name, result string) error {
	const width = 30
	u, err := d.disk.usage()
	if err != nil {
		return err
	}
	filled := int(width*u.Share() + 0.5)
	_, err = fmt.Fprintf(d.out, "   %-13s [%s%s] %3.0f%%  %s\n", name, strings.Repeat("#", filled), strings.Repeat(".", width-filled), 100*u.Share(), result)
	return err
}

func size(bytes int64) string { return humanize.IBytes(uint64(bytes)) }

// reason is the short cause of a rig.ErrUnavailable.
func reason(err error) string {
	line, _, _ := strings.Cut(err.Error(), "\n")
	return strings.TrimPrefix(line, rig.ErrUnavailable.Error()+": ")
}
