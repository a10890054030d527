package docker

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/crater-sidecar/crater-sidecar/internal/engine"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
)

func digestOf(letter string) string { return "sha256:" + strings.Repeat(letter, 64) }

func TestCatalog(t *testing.T) {
	const repo = rig.SandboxImage
	start := time.Date(2026, 8, 20, 10, 0, 30, 0, time.UTC)
	before, after := start.Add(-time.Hour), start.Add(time.Minute)
	// a and b are old sandbox images, c is :latest, d has no name and e is a stranger's.
	base := func() catalog {
		img := func(id string, role role, arrived time.Time, names ...string) image {
			return image{Image: engine.Image{ID: digestOf(id), Names: names}, imageFacts: imageFacts{Role: role, Arrived: arrived}}
		}
		return catalog{opts: Options{SandboxImages: sandboxPatterns}, now: start.Add(time.Hour), agentStarted: start, images: []image{
			img("a", sandboxRole, before.Add(-time.Hour), repo+"@"+digestOf("1")),
			img("b", sandboxRole, before, repo+"@"+digestOf("2")),
			img("c", sandboxRole, after, repo+":latest", repo+"@"+digestOf("3")),
			img("d", "", before),
			img("e", "", before, "redis:7"),
		}}
	}
	settle := func(c *catalog) { c.images[2].Arrived = before }
	choose := func(c *catalog) { c.images[2].Sandboxed = after }
	mention := func(ref string, at time.Time) func(*catalog) {
		return func(c *catalog) { c.mentions = map[string]time.Time{ref: at} }
	}
	for name, test := range map[string]struct {
		change    func(*catalog)
		removable string
	}{
		"pin unknown":                     {func(*catalog) {}, ""},
		":latest came before the agent":   {settle, "abd"},
		"pin from a sandbox":              {func(c *catalog) { c.images[0].Sandboxed = after }, "bd"},
		"a nameless pin":                  {func(c *catalog) { c.images[3].Sandboxed = after }, "ab"},
		"an earlier agent's pin":          {func(c *catalog) { c.images[0].Sandboxed = before }, ""},
		"a stranger looks at a build":     {func(c *catalog) { c.images[4].Sandboxed = after }, ""},
		"pin from the log":                {mention(repo+"@"+digestOf("2"), after), "ad"},
		"nameless pin from the log":       {mention(repo+"@"+digestOf("d"), after), "ab"},
		"an earlier agent's log":          {mention(repo+"@"+digestOf("2"), before), ""},
		"the log gives only a tag":        {mention(repo, after), ""},
		"the log names an unknown image":  {mention(repo+"@"+digestOf("9"), after), ""},
		"evidence beats :latest":          {func(c *catalog) { settle(c); c.images[0].Sandboxed = after }, "bd"},
		"a second repository's tag moved": {func(c *catalog) { settle(c); c.images[1].Names = []string{repo + "-micro:v1"} }, ""},
		"a nameless agent image":          {func(c *catalog) { c.images[3].Role = agentRole }, "d"},
		"no agent":                        {func(c *catalog) { c.agentStarted = time.Time{} }, "abd"},
		"no agent, and crater on the host": {func(c *catalog) {
			c.agentStarted, c.images[0].Sandboxed, c.images[1].Sandboxed = time.Time{}, after, before
		}, "bd"},
		"no :latest":       {func(c *catalog) { c.agentStarted, c.images[2].Names = time.Time{}, []string{repo + ":v3"} }, "abd"},
		"used":             {func(c *catalog) { settle(c); c.used = map[string]bool{digestOf("a"): true} }, "bd"},
		"a stranger's tag": {func(c *catalog) { settle(c); c.images[0].Names = append(c.images[0].Names, "mine:1") }, "bd"},
		"policy unused":    {func(c *catalog) { c.opts.AnyImage = true }, "e"},
		"keep":             {func(c *catalog) { settle(c); c.opts.Keep = []string{"*@" + digestOf("1"), "dddddddddddd"} }, "b"},
		"a parent":         {func(c *catalog) { settle(c); c.images[4].Parent = digestOf("d") }, "ab"},
		"just used":        {func(c *catalog) { settle(c); c.opts.MinAge, c.images[3].Used = time.Hour, after }, "ab"},
		"just replaced":    {func(c *catalog) { choose(c); c.opts.MinAge, c.images[0].Used = time.Hour, after }, "abd"},
		"just replaced, under the containerd store": {func(c *catalog) {
			choose(c)
			c.opts.MinAge, c.images[3].Role, c.images[3].Tagged = time.Hour, sandboxRole, after
		}, "abd"},
		"just used, and the pin is only guessed": {func(c *catalog) { settle(c); c.opts.MinAge, c.images[0].Used = time.Hour, after }, "bd"},
		"just replaced, but the pin is unknown":  {func(c *catalog) { c.opts.MinAge, c.images[0].Used = time.Hour, after }, ""},
		"just used by a stranger": {func(c *catalog) {
			choose(c)
			c.opts.MinAge, c.images[0].Used, c.images[0].UsedByOthers = time.Hour, after, after
		}, "bd"},
		"just used, and no agent runs": {func(c *catalog) { c.agentStarted, c.opts.MinAge, c.images[0].Used = time.Time{}, time.Hour, after }, "bd"},
		"just tagged":                  {func(c *catalog) { settle(c); c.opts.MinAge, c.images[0].Tagged = time.Hour, after }, "bd"},
		"just written":                 {func(c *catalog) { settle(c); c.opts.MinAge, c.images[0].written = time.Hour, after }, "bd"},
		"of unknown age": {func(c *catalog) {
			settle(c)
			c.opts.MinAge, c.images[3].imageFacts = time.Hour, imageFacts{FirstSeen: c.now}
		}, "ab"},
	} {
		c, got := base(), ""
		test.change(&c)
		for _, img := range c.images {
			if _, removable := c.judge(img); removable {
				got += engine.ShortID(img.ID)[:1]
			}
		}
		if got != test.removable {
			t.Errorf("%s: %q may go, want %q", name, got, test.removable)
		}
	}
}

func TestPatterns(t *testing.T) {
	for _, c := range []struct {
		pattern, name string
		want          bool
	}{
		{"postgres", "postgres:16", true},
		{"postgres:*", "postgres:16", true},
		{"postgres:15", "postgres:16", false},
		{"postgres", "postgres-tools:1", false},
		{"docker.io/library/postgres:16", "postgres:16", true},
		{"ghcr.io/*", "ghcr.io/a/b/c:1", true},
		{"rustops/crates-build-env*", "rustops/crates-build-env@" + digestOf("1"), true},
		{"ghcr.io/rust-lang/*", "mirror.example/ghcr.io/rust-lang/x:1", false},
		{"[", "postgres:16", false},
	} {
		if got := matches([]string{c.pattern}, c.name); got != c.want {
			t.Errorf("%q covers %q: got %t", c.pattern, c.name, got)
		}
	}
}

func TestRememberedIsSteadyAndErrsOnTheSafeSide(t *testing.T) {
	start := time.Date(2026, 8, 20, 10, 0, 30, 0, time.UTC)
	m := loadMemo(nil, start)
	m.noteAgent(agentFacts{Started: start})
	use := func(id string, d time.Duration) {
		m.note(id, imageFacts{Used: start.Add(d), UsedByOthers: start.Add(d), Sandboxed: start.Add(d)}, start)
	}
	use("earlier", -time.Second)
	use("pin", time.Second)
	stored := m.marshal()
	if use("pin", 20*time.Second); !bytes.Equal(stored, m.marshal()) {
		t.Error("each job changes what must be stored")
	}
	back := loadMemo(stored, start.Add(time.Hour)).Images
	if pin := back["pin"]; pin.Sandboxed.Before(start) || pin.Used.Before(start.Add(20*time.Second)) || pin.UsedByOthers != pin.Used || !back["earlier"].Sandboxed.Before(start) {
		t.Errorf("rounding changed the meaning: %+v", back)
	}
	if pin := loadMemo(stored, start.Add(-time.Hour)).Images["pin"]; !pin.Sandboxed.IsZero() {
		t.Errorf("evidence from the future was believed: %+v", pin)
	}
}

func TestRememberedIsBoundedAndMayBeDamaged(t *testing.T) {
	now := time.Now()
	m := loadMemo(nil, now)
	for i := range 2 * maxImages {
		m.note(fmt.Sprint(i), imageFacts{}, now.Add(time.Duration(i-2*maxImages)*time.Second))
		m.noteMention(fmt.Sprint(i), now.Add(time.Duration(i-2*maxImages)*time.Second))
	}
	back := loadMemo(m.marshal(), now)
	if _, newest := back.Images[fmt.Sprint(2*maxImages-1)]; !newest || len(back.Images) != maxImages || len(back.Mentions) != maxMentions {
		t.Errorf("%d images and %d mentions are stored; the newest is among them: %t", len(back.Images), len(back.Mentions), newest)
	}
	for _, data := range []string{"{", "null", `{"version":2,"engine":"x"}`, `{"version":1,"engine":"x","images":7}`} {
		if diff := cmp.Diff(loadMemo(nil, now).facts, loadMemo([]byte(data), now).facts); diff != "" {
			t.Errorf("%s: %s", data, diff)
		}
	}
}
