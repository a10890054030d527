package watcher

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/classify"
)

var (
	looksAtDisk = agentLine("WARN", "crater::utils::disk_usage", "disk usage at 94%, which is over the threshold of 80%")
	wantsPurge  = looksAtDisk + agentLine("WARN", "crater::runner::worker", "declaring interest in worker idle") +
		agentLine("WARN", "crater::runner::worker", "declared interest in workers, waiting for everyone to idle")
	purges   = agentLine("WARN", "crater::runner::worker", "purging all build dirs and caches")
	runsTask = agentLine("INFO", "crater::runner::worker", "running task: check try#abc of crate a-1.0.0")
)

func purgeStages(u Update) (stages []crater.PurgeStage) {
	for _, p := range u.Purges {
		stages = append(stages, p.Stage)
	}
	return stages
}

func TestOnlyTheAgentsOwnLinesShowAPurge(t *testing.T) {
	rules, err := classify.NewRules("", nil)
	rigtest.Check(t, err)
	failsToPurge := agentLine("WARN", "crater::runner::worker", "failed to purge caches: No such file or directory")
	for name, c := range map[string]struct {
		log  string
		want []crater.PurgeStage
	}{
		"a whole purge":             {wantsPurge + runsTask + purges + runsTask + runsTask, []crater.PurgeStage{crater.PurgeWaiting, crater.PurgeDeleting, crater.PurgeOver}},
		"its second half goes on":   {purges + failsToPurge, []crater.PurgeStage{crater.PurgeDeleting}},
		"crater has looked again":   {wantsPurge + looksAtDisk, []crater.PurgeStage{crater.PurgeWaiting, crater.PurgeOver}},
		"a new experiment":          {agentLine("WARN", "crater::agent", "purging all caches") + looksAtDisk, []crater.PurgeStage{crater.PurgeCaches, crater.PurgeOver}},
		"no purge":                  {looksAtDisk + runsTask, nil},
		"printed by a crate":        {prints("stdout", "purging all build dirs and caches") + prints("stderr", strings.TrimSpace(purges)), nil},
		"on a line of its own":      {prints("stdout", "x\n"+strings.TrimSpace(purges)), nil},
		"after a carriage return":   {prints("stdout", "x\r"+strings.TrimSpace(purges)), nil},
		"in an error chain":         {fails("a-1.0.0", wantsPurge+purges), nil},
		"at the end of a job's log": {"[INFO] checking a-1.0.0 against beta for run\n" + wantsPurge + purges, nil},
	} {
		u := liveRun(rules, takes(0, "a-1.0.0")+c.log, false).Update
		if got := purgeStages(u); !slices.Equal(got, c.want) {
			t.Errorf("%s: %v, want %v", name, got, c.want)
		} else if len(got) > 0 && !u.Purges[0].At.Equal(time.Date(2026, 3, 1, 10, 0, 0, 0, time.UTC)) {
			t.Errorf("%s: logged at %s", name, u.Purges[0].At)
		}
	}
}

func TestAFirstStartKeepsOnlyAPurgeThatStillWaits(t *testing.T) {
	rules, err := classify.NewRules("", nil)
	rigtest.Check(t, err)
	for log, want := range map[string][]crater.PurgeStage{wantsPurge + purges: nil, purges + wantsPurge: {crater.PurgeWaiting}} {
		b := &updateBuffer{rules: rules}
		sink := b.Begin("log", "origin", nil, true)
		for line := range strings.Lines(log) {
			sink.Line(time.Time{}, []byte(strings.TrimSuffix(line, "\n")))
		}
		sink.CaughtUp()
		if got := purgeStages(b.Update); !slices.Equal(got, want) {
			t.Errorf("%v, want %v, after:\n%s", got, want, log)
		}
	}
}
