package watcher

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/rogpeppe/go-internal/txtar"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/position"
)

// releasedPosition is what release 0.1.0 stored for a source after the lines in
// before, and the findings and workers that it then made of the lines in after.
type releasedPosition struct{ name, source, before, position, after, findings, workers string }

func readReleased(t testing.TB, name string) releasedPosition {
	t.Helper()
	archive, err := txtar.ParseFile(filepath.Join("testdata", "positions", name+".txtar"))
	check(t, err)
	part := map[string]string{}
	for _, f := range archive.Files {
		part[f.Name] = string(f.Data)
	}
	line := func(name string) string { return strings.TrimSpace(part[name]) }
	return releasedPosition{name, line("source"), part["before"], line("position"), part["after"], part["findings"], line("workers")}
}

func allReleased(t testing.TB) (all []releasedPosition) {
	t.Helper()
	paths, err := filepath.Glob("testdata/positions/*.txtar")
	check(t, err)
	for _, path := range paths {
		all = append(all, readReleased(t, strings.TrimSuffix(filepath.Base(path), ".txtar")))
	}
	return all
}

// expect compares findings with the release's, but for their source, order and time of reading.
func (r releasedPosition) expect(t *testing.T, got Update) {
	t.Helper()
	var want []crater.Finding
	for line := range strings.Lines(r.findings) {
		var f crater.Finding
		check(t, json.Unmarshal([]byte(line), &f))
		want = append(want, f)
	}
	byID := cmpopts.SortSlices(func(a, b crater.Finding) bool { return a.ID < b.ID })
	if diff := cmp.Diff(want, got.Findings, cmpopts.IgnoreFields(crater.Finding{}, "Source", "At"), byID); diff != "" || got.Gaps != nil {
		t.Errorf("gaps %v, findings (-released +got):\n%s", got.Gaps, diff)
	}
}

// parserIn returns the field that holds the only parser of a source.
func parserIn(s *position.Source) *position.Parser {
	if i := slices.IndexFunc(s.Files, func(f position.File) bool { return f.Parser != nil }); i >= 0 {
		return &s.Files[i].Parser
	}
	return &s.Parser
}

func TestReleasedPositionsAreReadWhole(t *testing.T) {
	rules := testRules(t)
	var migrated string
	for _, r := range allReleased(t) {
		t.Run(r.name, func(t *testing.T) {
			stored, err := position.Decode([]byte(r.position))
			check(t, err)
			state := parserIn(stored.Source)
			saved := (&updateBuffer{rules: rules}).Begin("log", "", *state, true).Save()
			if diff := diffJSON(t, string(*state), string(saved)); diff != "" {
				t.Errorf("the parser did not keep its state:\n%s", diff)
			}
			migrated += storeAgain(t, r.position) + "\n"

			got := liveRunFrom(rules, saved, r.after, true)
			r.expect(t, got.Update)
			if workers, err := json.Marshal(got.Workers); err != nil || string(workers) != r.workers {
				t.Errorf("workers %s, want %s", workers, r.workers)
			}
		})
	}
	// The file is frozen. It holds the same positions as release 6bc0497 stored them.
	stored, err := os.ReadFile("testdata/positions/v2.jsonl")
	check(t, err)
	retiredKey := regexp.MustCompile(`,"(?:s|parser)":\{"origin":[^{]*\{"partial":true\}\}`)
	want := retiredKey.ReplaceAllString(string(stored), "")
	if diff := diffJSON(t, want, migrated); diff != "" {
		t.Errorf("version 2 has changed, which needs a new version:\n%s", diff)
	}
	var reread string
	for line := range strings.Lines(string(stored)) {
		reread += storeAgain(t, line) + "\n"
	}
	if diff := diffJSON(t, want, reread); diff != "" {
		t.Errorf("version 2 is not read whole:\n%s", diff)
	}
}

// diffJSON compares lines of JSON, whatever the order of their keys and names.
func diffJSON(t *testing.T, want, got string) string {
	t.Helper()
	var flatten func(path string, value json.RawMessage) []string
	flatten = func(path string, value json.RawMessage) (leaves []string) {
		var object map[string]json.RawMessage
		var list []json.RawMessage
		switch {
		case json.Unmarshal(value, &object) == nil:
			for key, part := range object {
				leaves = append(leaves, flatten(path+"."+key, part)...)
			}
		case json.Unmarshal(value, &list) == nil:
			for i, part := range list {
				if strings.HasSuffix(path, ".signals") {
					i = 0
				}
				leaves = append(leaves, flatten(fmt.Sprint(path, ".", i), part)...)
			}
		default:
			return []string{path + "=" + string(value)}
		}
		return leaves
	}
	leaves := func(text string) []string {
		return slices.Sorted(slices.Values(flatten("", []byte("["+strings.ReplaceAll(strings.TrimSpace(text), "\n", ",")+"]"))))
	}
	return cmp.Diff(leaves(want), leaves(got))
}

// storeAgain returns a stored position as it is stored today.
func storeAgain(t *testing.T, text string) string {
	t.Helper()
	stored, err := position.Decode([]byte(text))
	check(t, err)
	state := parserIn(stored.Source)
	*state = (&updateBuffer{rules: testRules(t)}).Begin("log", "", *state, true).Save()
	today, err := position.Encode(stored.Image, stored.Source)
	check(t, err)
	return string(today)
}

// onFile returns a released position as it would be for a new file with the same text.
func onFile(t *testing.T, r releasedPosition) (*follower, string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "agent.log")
	appendTo(t, path, r.before)
	f := follow(t, FollowOptions{Sources: []string{path}})
	f.stop()
	key := regexp.MustCompile(`"k":"[^"]*"`)
	text := key.ReplaceAllString(strings.ReplaceAll(r.position, r.source, path), key.FindString(string(f.seen.Position)))
	f.seen = Update{Position: Position(text)}
	return f, path
}

func (r releasedPosition) await(f *follower) {
	f.t.Helper()
	r.expect(f.t, f.until("the findings", func(u Update) bool { return len(u.Findings) >= strings.Count(r.findings, "\n") }))
}

func TestFileResumesFromAReleasedPosition(t *testing.T) {
	t.Parallel()
	r := readReleased(t, "file-stream")
	f, path := onFile(t, r)
	appendTo(t, path, r.after)
	f.start()
	r.await(f)
}

func TestContainerResumesFromAReleasedPosition(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"docker-file", "docker-api"} {
		r := readReleased(t, name)
		stored, err := position.Decode([]byte(r.position))
		check(t, err)
		e := rigtest.Engine(t, rig.EngineOptions{})
		a := &agentLog{t: t, Agent: rigtest.Agent(t, e, map[string]rig.AgentOptions{"docker-api": throughAPI}[name])}
		appendTo(t, a.LogPath(), r.before)
		a.write(r.after)
		id := strings.TrimSpace(rigtest.Docker(t, e, "inspect", "--format", "{{.Id}}", a.Name))
		f := &follower{t: t, opts: FollowOptions{Sources: []string{"docker:" + a.Name}, DockerHost: e.Host}}
		f.seen.Position = Position(strings.Replace(r.position, `"log":"`+stored.Source.Container, `"log":"`+id, 1))
		f.start()
		t.Cleanup(f.stop)
		r.await(f)
	}
}

func TestUnreadablePositionIsAGap(t *testing.T) {
	t.Parallel()
	r := readReleased(t, "file-stream")
	for name, c := range map[string]struct {
		v2               bool
		from, to, reason string
	}{
		"no JSON":           {false, `^.*`, "{damaged", "damaged"},
		"no version":        {false, `"v":1,`, "", "damaged"},
		"a later version":   {true, `"v":2`, `"v":3`, "version 3, from a later release"},
		"an unknown key":    {true, `"in_chain"`, `"in_chair"`, "damaged"},
		"a negative offset": {true, `"o":`, `"o":-`, "damaged"},
		"a rank too high":   {false, `"rank":12`, `"rank":13`, "damaged"},
		"an unknown bit":    {false, `"seen":\d+`, `"seen":32768`, "damaged"},
		"a null worker":     {false, `"slots":\[`, `"slots":[null,`, "damaged"},
		"another source's":  {false, `^.*`, readReleased(t, "journal").position, "damaged"},
		"an unknown rank":   {true, `"rank":"disk"`, `"rank":"dusk"`, "jobs in progress are lost"},
		"an unknown signal": {true, `"rustwide"`, `"rustwise"`, "jobs in progress are lost"},
		"an unknown cause":  {true, `"disk-full"`, `"disk-fall"`, "jobs in progress are lost"},
	} {
		t.Run(name, func(t *testing.T) {
			f, _ := onFile(t, r)
			text := string(f.seen.Position)
			if c.v2 {
				text = storeAgain(t, text)
			}
			f.seen.Position = Position(regexp.MustCompile(c.from).ReplaceAllLiteralString(text, c.to))
			f.start()
			f.stop()
			if s := f.seen; len(s.Gaps) != 1 || !strings.Contains(s.Gaps[0].Reason, c.reason) || len(s.Findings)+len(s.Workers) > 0 {
				t.Errorf("gaps %v, findings %v, workers %v", s.Gaps, s.Findings, s.Workers)
			}
		})
	}
}

func FuzzPosition(f *testing.F) {
	for _, r := range allReleased(f) {
		f.Add(r.position)
	}
	rules := testRules(f)
	f.Fuzz(func(_ *testing.T, text string) {
		if stored, err := position.Decode([]byte(text)); err == nil {
			liveRunFrom(rules, *parserIn(stored.Source), failedTask(0, "a-1.0.0")+tear, false)
		}
	})
}
