package compat

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/txtar"

	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

// cutLogs holds logs that a release read up to a cut, and its positions there.
type cutLogs struct {
	// Dir is where the logs were. Each folder in it is a source.
	Dir       string
	Positions map[string]watcher.Position
	Logs      []cutLog
}

type cutLog struct {
	// Title names the fragment and the cut, and Path is below Dir.
	Title, Path, Identity string
	Before, After         string
}

// TestPositionsAtEveryLine cuts each fragment of the corpus at each line. What a
// parser has noted of a job before the cut must mean the same after an upgrade.
func TestPositionsAtEveryLine(t *testing.T) {
	t.Parallel()
	eachRelease(t, func(t *testing.T, r release) {
		if recording() {
			r.recordCuts(t)
		}
		cuts, dir := decode[cutLogs](t, unpack(t, r.path("cuts/positions.json.gz"))), t.TempDir()
		renames, titles := []string{cuts.Dir, dir}, map[string]string{}
		for _, log := range cuts.Logs {
			path := filepath.Join(dir, log.Path)
			appendText(t, path, log.Before+log.After)
			renames, titles[path] = append(renames, `"`+log.Identity+`"`, `"`+fileIdentity(t, path)+`"`), log.Title
		}
		rename, opts := strings.NewReplacer(renames...), watcher.FollowOptions{Positions: map[string]watcher.Position{}}
		for source, position := range cuts.Positions {
			source = rename.Replace(source)
			opts.Sources, opts.Positions[source] = append(opts.Sources, source), watcher.Position(rename.Replace(string(position)))
		}

		found := map[string][]string{}
		// A failure is reported a second after its last line.
		followUntilQuiet(t, opts, 5*time.Second, func(u watcher.Update) {
			for _, f := range u.Findings {
				var lines []int
				for _, e := range f.Evidence {
					lines = append(lines, e.Line)
				}
				found[f.Source] = append(found[f.Source], fmt.Sprintf("%s/%s/%s by lines %v, killed=%t, id %s", f.Cause, f.Area, f.Blame, lines, f.Killed, f.ID))
			}
		})
		today := facts{}
		for path, title := range titles {
			today.add(title, fmt.Sprint(found[path]))
		}
		r.check(t, "cuts/findings.txt", today)
	})
}

// followUntilQuiet passes on updates, one at a time, until every source has
// sent one and none has come for a while.
func followUntilQuiet(t *testing.T, opts watcher.FollowOptions, quiet time.Duration, use func(watcher.Update)) {
	t.Helper()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	updates, ended, heard := make(chan watcher.Update), make(chan error), map[string]bool{}
	go func() { ended <- watcher.Follow(ctx, opts, func(u watcher.Update) { updates <- u }) }()
	for {
		wait := quiet
		if len(heard) < len(opts.Sources) {
			wait = time.Minute
		}
		select {
		case u := <-updates:
			heard[u.Source] = true
			use(u)
		case <-time.After(wait):
			stop()
		case err := <-ended:
			rigtest.Check(t, err)
			return
		}
	}
}

// corpusCuts returns each fragment cut at each line, and then each pair of
// faults one after the other, which shows whether the first keeps its rank.
func corpusCuts(t *testing.T) (logs []cutLog) {
	t.Helper()
	var faults []txtar.File // the first of each answer
	answer := func(f txtar.File) string { return f.Name[strings.LastIndex(f.Name, ":"):] }
	for _, name := range []string{"faults.txtar", "lookalikes.txtar"} {
		corpus, err := txtar.ParseFile(filepath.Join("..", "testdata", "logs", name))
		rigtest.Check(t, err)
		for _, f := range corpus.Files {
			lines := slices.Collect(bytes.Lines(f.Data))
			for cut := 1; cut <= len(lines); cut++ {
				logs = append(logs, cutLog{
					Title:  fmt.Sprintf("%s, cut after line %d", f.Name, cut),
					Before: string(slices.Concat(lines[:cut]...)), After: string(slices.Concat(lines[cut:]...)),
				})
			}
			if name == "faults.txtar" && !slices.ContainsFunc(faults, func(other txtar.File) bool { return answer(other) == answer(f) }) {
				faults = append(faults, f)
			}
		}
	}
	for _, first := range faults {
		for _, second := range faults {
			logs = append(logs, cutLog{Title: first.Name + ", then " + second.Name, Before: string(first.Data), After: string(second.Data)})
		}
	}
	return logs
}

// recordCuts stops following as soon as the logs are read, so that their
// failures are still in the positions and not yet reported.
func (r release) recordCuts(t *testing.T) {
	t.Helper()
	const perSource = 100 // a source keeps the jobs of 128 files
	cuts := cutLogs{Dir: neutralDir(t), Positions: map[string]watcher.Position{}, Logs: corpusCuts(t)}
	for n, logs := range slices.Collect(slices.Chunk(cuts.Logs, perSource)) {
		source := filepath.Join(cuts.Dir, fmt.Sprint(n))
		for i := range logs {
			logs[i].Path = fmt.Sprintf("%d/%d.log", n, i)
			appendText(t, filepath.Join(cuts.Dir, logs[i].Path), "")
			logs[i].Identity = fileIdentity(t, filepath.Join(cuts.Dir, logs[i].Path))
		}
		follow := func() {
			opts := watcher.FollowOptions{Sources: []string{source}, Positions: map[string]watcher.Position{source: cuts.Positions[source]}}
			followUntilQuiet(t, opts, 100*time.Millisecond, func(u watcher.Update) {
				if u.Position != "" {
					cuts.Positions[source] = u.Position
				}
			})
		}
		follow() // a first start only finds the ends
		for _, log := range logs {
			appendText(t, filepath.Join(cuts.Dir, log.Path), log.Before)
		}
		follow()
	}
	text, err := json.Marshal(cuts)
	rigtest.Check(t, err)
	r.writePacked(t, "cuts/positions.json.gz", text)
}
