package drill

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

const timeOfDay = "15:04:05.000"

// keep saves what is needed to explain a finished run's figures.
func (r *run) keep(ctx context.Context, dir string) (err error) {
	var disks, jobs, purges strings.Builder
	disks.WriteString("time\tworkspace\tby crater's formula\tboot\n")
	for _, s := range r.record.samples {
		fmt.Fprintf(&disks, "%s\t%.4f\t%.4f\t%.4f\n", s.at.UTC().Format(timeOfDay), s.work.Share(), s.work.CraterShare(), s.boot.Share())
	}
	purges.WriteString("time\tby crater's formula\twithout idle data\n")
	for _, p := range r.record.purges {
		fmt.Fprintf(&purges, "%s\t%.4f\t%.4f\n", p.at.UTC().Format(timeOfDay), p.share, p.needed)
	}
	files := map[string]string{"stream.log": r.stream.transcript.String(), "notes.log": r.notes.String()}
	jobs.WriteString("crate\tbuild\toutcome\trecorded\tattempts\twaited\tended\tpauses\tgiven up\n")
	for _, j := range r.record.jobs {
		outcome := r.record.outcomeOf(j)
		_, givenUp := r.record.givenUp(j)
		fmt.Fprintf(&jobs, "%s\t%s\t%s\t%s\t%d\t%.1f\t%s\t%d\t%t\n", j.Crate, j.Worker, outcome, j.Recorded, j.Attempts, j.Waited.Seconds(),
			j.Ended.UTC().Format(timeOfDay), len(r.record.pausesOf(j)), givenUp)
		if outcome != good || givenUp {
			files[fmt.Sprintf("%s-%s-%s.log", outcome, j.Crate.Name, j.Worker)] = j.Output
		}
	}
	files["pauses.tsv"] = "sandbox\tfrom\tto\n"
	for _, p := range r.record.pauses {
		files["pauses.tsv"] += fmt.Sprintf("%.12s\t%s\t%s\n", p.sandbox, p.from.UTC().Format(timeOfDay), p.to.UTC().Format(timeOfDay))
	}
	files["disks.tsv"], files["jobs.tsv"], files["purges.tsv"] = disks.String(), jobs.String(), purges.String()
	if r.sidecar != nil {
		files["daemon.log"] = r.sidecar.Output()
		files["fleet.txt"], _ = r.sidecar.Run(ctx, "fleet") // a failure has ended the run already
		files["footprints.txt"], _ = r.sidecar.Run(ctx, "footprints")
		// A ledger on a full disk may not open.
		files["incidents.jsonl"], err = r.sidecar.Run(ctx, "incidents", "--json")
		if r.setup.mishap.bootRate > 0 {
			err = nil
		}
	}
	err = errors.Join(err, os.MkdirAll(dir, 0o755))
	for name, text := range files {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	return err
}
