package tracker_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker/condition"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

// survey finds 90 GiB in things, and 10 GiB unaccounted for.
func (r recorder) survey() incident.Survey {
	item := func(what string, gib uint64) incident.Usage {
		return incident.Usage{What: what, Bytes: gib << 30, MeasuredAt: r.Now, Unaccounted: what == "?"}
	}
	return incident.Survey{Disk: r.reading(100).Disk(), Began: r.Now, At: r.Now, Partial: true, Items: []incident.Usage{
		item("log", 30), item("target", 25), item("repo", 20), item("repos", 9), item("images", 6), item("?", 10),
	}}
}

func (r recorder) remove(a incident.Action) {
	a.At = r.Now
	r.RecordAction(effect.RecordAction{Resource: disk, Cause: incident.DiskPressure, Action: a})
}

func (r recorder) wantLargest(t *testing.T, want string) {
	t.Helper()
	var got []string
	for _, u := range r.Open()[0].Largest {
		got = append(got, fmt.Sprint(u.What, " ", u.Bytes>>30))
	}
	if got := strings.Join(got, ", "); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

const surveyed = "log 30, target 25, repo 20, ? 10, repos 9, images 6"

func TestWhatMayHaveBeenRemovedIsNotNamedUntilTheNextSurvey(t *testing.T) {
	for name, c := range map[string]struct {
		action incident.Action
		want   string
	}{
		"twice a little": {incident.Action{Kind: incident.GitDB, Bytes: 100 << 20}, surveyed},
		"twice more":     {incident.Action{Kind: incident.GitDB, Bytes: 600 << 20}, "log 30, target 25, repo 20"},
		"the largest":    {incident.Action{Kind: incident.ContainerLog, Bytes: 15 << 30}, ""},
		"a plan":         {incident.Action{Kind: incident.Target, Bytes: 25 << 30, DryRun: true}, surveyed},
		"a failure":      {incident.Action{Kind: incident.Target, Bytes: 25 << 30, Error: "busy"}, surveyed},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRecorder()
			r.run(1, r.full)
			survey := r.survey()
			r.run(1, r.full)
			r.remove(c.action) // while the survey runs
			r.RecordLargest(disk, survey)
			r.remove(c.action)
			r.wantLargest(t, c.want)
			r.RecordLargest(disk, r.survey())
			r.wantLargest(t, surveyed)
		})
	}
}

func TestLargestNeverExceedsTheLatestReading(t *testing.T) {
	r := newRecorder()
	r.run(1, r.full)
	r.RecordLargest(disk, r.survey())
	r.run(1, func() { r.report(condition.DiskPressure, 92, nil) })
	r.wantLargest(t, "log 30, target 25, repo 20, repos 9, images 6, ? 2")
	r.run(1, r.routine)
	r.wantLargest(t, "")
}

func TestAnInterimAnswerReplacesNoFinalOne(t *testing.T) {
	r := newRecorder()
	r.run(1, r.full)
	interim := r.survey()
	interim.Items, interim.Interim = interim.Items[:1], true
	r.RecordLargest(disk, interim)
	r.wantLargest(t, "log 30")
	r.RecordLargest(disk, r.survey())
	r.RecordLargest(disk, interim)
	r.wantLargest(t, surveyed)
}

func TestAListFromBeforeARestartGoesWithTheFirstRemoval(t *testing.T) {
	r := newRecorder()
	r.run(1, r.full)
	r.RecordLargest(disk, r.survey())
	r.Commit()
	r.Restart()
	r.wantLargest(t, surveyed)
	r.Now = r.Now.Add(time.Second)
	r.remove(incident.Action{Kind: incident.Target, What: "builds/w/target"})
	r.wantLargest(t, "")
}

func TestWhatFilledADiskOutlastsItsCure(t *testing.T) {
	r := newRecorder()
	r.run(1, r.full)
	r.RecordLargest(disk, r.survey())
	r.RecordLargest(disk, incident.Survey{At: r.Now})
	if in := r.Open()[0]; len(in.Largest) > 0 || len(in.FilledBy) == 0 || in.FilledBy[0].What != "log" {
		t.Errorf("got %+v and %+v", in.Largest, in.FilledBy)
	}
}
