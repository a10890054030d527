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
	item := func(what string, gib uint64, covers ...string) incident.SurveyItem {
		return incident.SurveyItem{Usage: incident.Usage{What: what, Bytes: gib << 30, MeasuredAt: r.Now, Unaccounted: what == "?"}, Covers: covers}
	}
	return incident.Survey{Disk: r.reading(100).Disk(), At: r.Now, Partial: true, Items: []incident.SurveyItem{
		item("log", 30, "the agent's log"), item("target", 25, "builds/w/target"), item("repo", 20, "db/a", "checkouts/a"),
		item("repos", 9, "db", "checkouts"), item("images", 6, "image"), item("?", 10),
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

func TestARemovalIsTakenOffTheLargest(t *testing.T) {
	for name, c := range map[string]struct {
		action incident.Action
		want   string
	}{
		"a log that grew":       {incident.Action{Kind: incident.ContainerLog, What: "the agent's log", Bytes: 31 << 30}, "target 25, repo 20, ? 10, repos 9, images 6"},
		"a target that shrank":  {incident.Action{Kind: incident.Target, What: "builds/w/target", Bytes: 1 << 30}, "log 30, repo 20, ? 10, repos 9, images 6"},
		"a named checkout":      {incident.Action{Kind: incident.GitCheckout, What: "checkouts/a/1", Bytes: 12 << 30}, "log 30, target 25, ? 10, repos 9, repo 8, images 6"},
		"another repository":    {incident.Action{Kind: incident.GitDB, What: "db/ab", Bytes: 1 << 30}, "log 30, target 25, repo 20, ? 10, repos 8, images 6"},
		"an image":              {incident.Action{Kind: incident.Image, What: "old:1", Bytes: 2 << 30}, "log 30, target 25, repo 20, ? 10, repos 9, images 4"},
		"a plan":                {incident.Action{Kind: incident.Target, What: "builds/w/target", Bytes: 25 << 30, DryRun: true}, surveyed},
		"a failure":             {incident.Action{Kind: incident.Target, What: "builds/w/target", Error: "busy"}, surveyed},
		"an earlier one's rest": {incident.Action{Kind: incident.Trash, What: "builds/w/target", Bytes: 25 << 30}, surveyed},
	} {
		for _, when := range []string{"before", "during", "after"} {
			t.Run(name+" "+when+" the survey", func(t *testing.T) {
				r, want := newRecorder(), c.want
				r.run(1, r.full)
				if when == "before" {
					r.remove(c.action)
					want = surveyed
				}
				r.run(1, r.full)
				survey := r.survey()
				r.run(1, r.full)
				if when == "during" {
					r.remove(c.action)
				}
				r.RecordLargest(disk, survey)
				if when == "after" {
					r.remove(c.action)
				}
				r.wantLargest(t, want)
			})
		}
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
	r.remove(incident.Action{Kind: incident.Target, What: "builds/w/target", Bytes: 25 << 30})
	r.wantLargest(t, "log 30, repo 20, ? 10, repos 9, images 6")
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
