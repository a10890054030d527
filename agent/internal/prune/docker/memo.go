package docker

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	memoVersion = 1
	// The bounds of what is remembered. The oldest go first.
	maxImages   = 256
	maxMentions = 8
	maxName     = 512
)

// role says what crater uses an image for. It outlasts the image's names.
type role string

const (
	sandboxRole role = "sandbox"
	agentRole   role = "agent"
)

// imageFacts is what was seen of one image.
type imageFacts struct {
	Role      role      `json:"role,omitempty"`
	FirstSeen time.Time `json:"first_seen,omitzero"`
	// Arrived is its latest pull, load or tag among the engine's events.
	Arrived time.Time `json:"arrived,omitzero"`
	Used    time.Time `json:"used,omitzero"`
	// UsedByOthers is its latest use by a container that is neither the agent nor its sandbox.
	UsedByOthers time.Time `json:"used_by_others,omitzero"`
	// Sandboxed is when its latest sandbox was created. The image is the pin if
	// that was after the agent started, so a restart voids a pin by itself.
	Sandboxed time.Time `json:"sandboxed,omitzero"`
}

// agentFacts is what was last seen of the agent.
type agentFacts struct {
	Started    time.Time `json:"started,omitzero"`
	Repository string    `json:"repository,omitempty"`
	LogPath    string    `json:"log_path,omitempty"`
}

// facts is the stored form. Fields are only ever added within a version.
type facts struct {
	Version int `json:"version"`
	// Engine is the engine's version.
	Engine string                `json:"engine,omitempty"`
	Agent  agentFacts            `json:"agent,omitzero"`
	Images map[string]imageFacts `json:"images,omitempty"`
	// Mentions holds when the agent's log last named each image.
	Mentions map[string]time.Time `json:"mentions,omitempty"`
}

// memo is what the pruner saves across restarts. It is safe for concurrent use.
type memo struct {
	mu sync.Mutex
	facts
}

func loadMemo(data []byte, now time.Time) *memo {
	m := &memo{}
	if json.Unmarshal(data, &m.facts) != nil || m.Version != memoVersion {
		m.facts = facts{Version: memoVersion}
	}
	if m.Images == nil {
		m.Images = map[string]imageFacts{}
	}
	if m.Mentions == nil {
		m.Mentions = map[string]time.Time{}
	}
	// Stored times may be rounded into the future, or date from a wrong clock.
	// Evidence from the future would pass for any later agent's pin.
	for id, f := range m.Images {
		f.FirstSeen, f.Arrived, f.Used = earliest(f.FirstSeen, now), earliest(f.Arrived, now), earliest(f.Used, now)
		f.UsedByOthers = earliest(f.UsedByOthers, now)
		if f.Sandboxed.After(now) {
			f.Sandboxed = time.Time{}
		}
		m.Images[id] = f
	}
	maps.DeleteFunc(m.Mentions, func(_ string, at time.Time) bool { return at.After(now) })
	return m
}

// marshal rounds the times that move with every job, each to its safe side.
func (m *memo) marshal() []byte {
	f := m.snapshot()
	evidence := func(t time.Time) time.Time {
		if started := f.Agent.Started; !started.IsZero() && !t.Before(started) {
			return latest(started, t.Truncate(time.Minute)).UTC()
		}
		return t.Truncate(time.Minute).UTC()
	}
	for id, image := range f.Images {
		for _, use := range []*time.Time{&image.Used, &image.UsedByOthers} {
			if !use.IsZero() {
				*use = use.Add(time.Minute - 1).Truncate(time.Minute).UTC()
			}
		}
		image.FirstSeen, image.Arrived, image.Sandboxed = image.FirstSeen.UTC(), image.Arrived.UTC(), evidence(image.Sandboxed)
		f.Images[id] = image
	}
	for name, at := range f.Mentions {
		f.Mentions[name] = evidence(at)
	}
	keepNewest(f.Images, maxImages, func(f imageFacts) time.Time { return latest(f.FirstSeen, f.Arrived, f.Used) })
	data, _ := json.Marshal(f) // strings and times of this era always encode
	return data
}

func (m *memo) snapshot() facts {
	m.mu.Lock()
	defer m.mu.Unlock()
	f := m.facts
	f.Images, f.Mentions = maps.Clone(f.Images), maps.Clone(f.Mentions)
	return f
}

// note merges new facts about an image. Times only move forward.
func (m *memo) note(id string, update imageFacts, now time.Time) {
	if id == "" {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	old := m.Images[id]
	if old.Role == sandboxRole {
		update.Role = sandboxRole
	}
	m.Images[id] = imageFacts{
		Role: cmp.Or(update.Role, old.Role), FirstSeen: cmp.Or(old.FirstSeen, now),
		Arrived: latest(old.Arrived, update.Arrived), Used: latest(old.Used, update.Used), Sandboxed: latest(old.Sandboxed, update.Sandboxed),
		UsedByOthers: latest(old.UsedByOthers, update.UsedByOthers),
	}
}

// retain forgets the images that a list, asked for at the given time, lacks.
func (m *memo) retain(exists map[string]bool, asked time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.Images, func(id string, f imageFacts) bool { return !exists[id] && f.FirstSeen.Before(asked) })
}

func (m *memo) noteAgent(agent agentFacts) {
	m.mu.Lock()
	defer m.mu.Unlock()
	agent.Repository = cmp.Or(agent.Repository, m.Agent.Repository)
	m.Agent = agent
}

func (m *memo) noteEngine(version string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.Engine = version
}

func (m *memo) noteMention(name string, now time.Time) {
	if name == "" || len(name) > maxName {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.Mentions[name] = now
	keepNewest(m.Mentions, maxMentions, func(at time.Time) time.Time { return at })
}

// keepNewest deletes all but the n newest entries of m.
func keepNewest[V imageFacts | time.Time](m map[string]V, n int, when func(V) time.Time) {
	keys := slices.SortedFunc(maps.Keys(m), func(a, b string) int { return cmp.Or(when(m[b]).Compare(when(m[a])), cmp.Compare(a, b)) })
	for _, key := range keys[min(n, len(keys)):] {
		delete(m, key)
	}
}

func latest(times ...time.Time) time.Time   { return slices.MaxFunc(times, time.Time.Compare) }
func earliest(times ...time.Time) time.Time { return slices.MinFunc(times, time.Time.Compare) }
