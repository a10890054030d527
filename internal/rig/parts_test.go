package rig_test

import (
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

func TestPlantedEntriesHaveTheirSizeAndAge(t *testing.T) {
	disk := rigtest.Disk(t, rig.DiskOptions{FS: rig.Tmpfs})
	ws := rigtest.Workspace(t, disk)
	var all []rig.Planted
	for _, plant := range []func(rig.Plant) (rig.Planted, error){ws.PlantGit, ws.PlantRegistry, ws.PlantCached, ws.PlantTarget} {
		before := rigtest.Usage(t, disk).Used()
		p := rigtest.Plant(t, plant, rig.Plant{Name: "worker-0-tc1", Size: 2 * rig.MiB, Files: 4, Age: 48 * time.Hour})
		if grew := rigtest.Usage(t, disk).Used() - before; grew < 2*rig.MiB || grew > 2*rig.MiB+100*rig.KiB {
			t.Errorf("%+v takes %d bytes", p, grew)
		}
		all = append(all, p)
	}
	if info, err := os.Stat(all[0].Dir + "/.cargo-ok"); err != nil || time.Since(info.ModTime()) < 47*time.Hour {
		t.Errorf(".cargo-ok: %v, %v", info, err)
	}
	source, err := ws.PlantSource("worker-1-tc1", all[0])
	rigtest.Check(t, err)
	if lock, _ := os.ReadFile(source + "/Cargo.lock"); !strings.Contains(string(lock), "#"+filepath.Base(all[0].Dir)) {
		t.Errorf("the lockfile does not pin the checkout:\n%s", lock)
	}
	rigtest.Check(t, ws.Purge())
	if slices.ContainsFunc(all, rig.Planted.Present) {
		t.Error("an entry outlived the purge")
	}
}

func TestReceiverDeliversOnlyWhileUp(t *testing.T) {
	r := rigtest.Receiver(t)
	post := func(id string) error {
		resp, err := http.Post(r.URL, "application/json", strings.NewReader(`{"type":"incident.opened","data":{"id":"`+id+`"}}`))
		if err == nil {
			resp.Body.Close()
		}
		return err
	}
	r.SetDown(true)
	if post("lost") == nil {
		t.Error("a receiver that is down answered")
	}
	r.SetDown(false)
	rigtest.Check(t, post("kept"))
	if events := r.Events(); len(r.Requests()) != 2 || len(events) != 1 || events[0].Incident.ID != "kept" {
		t.Errorf("events = %+v", events)
	}
}

func TestSidecarIsKeptFromTheHost(t *testing.T) {
	s := rigtest.Sidecar(t, rig.SidecarOptions{Binary: "echo"})
	out, err := s.Run(t.Context(), "prune", "--all")
	rigtest.Check(t, err)
	for _, want := range []string{"--docker-host none", "--containerd none", "--config " + s.ConfigPath, "--state-dir " + s.StateDir, "--workspace /"} {
		if !strings.Contains(out, want) {
			t.Errorf("%q lacks %q", out, want)
		}
	}
	if err := s.Start(t.Context()); err == nil {
		t.Error("a program that never said READY=1 counts as started")
	}
}
