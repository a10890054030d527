package trial

import (
	"encoding/json"
	"maps"
	"sync"
)

// facts is what the trials have learnt. Its JSON is a stored format, whose fields are only ever added.
type facts struct {
	Sandbox template `json:"sandbox"`
	// Toolchains are those that the daemon last asked for.
	Toolchains []string `json:"toolchains,omitempty"`
	// Started holds, for each toolchain's folder, a digest of its files as they were when it last started.
	Started map[string]string `json:"started,omitempty"`
	// Installs holds the same toolchains as they were when first seen whole.
	Installs map[string]install `json:"installs,omitempty"`
	// Proxies are the programs of rustup's that have been seen in cargo-home.
	Proxies []string `json:"proxies,omitempty"`
	// Linked is the latest image whose linker has started.
	Linked string `json:"linked,omitempty"`
}

// memo is safe for concurrent use.
type memo struct {
	mu    sync.Mutex
	facts facts
}

func (m *memo) load(data []byte) {
	if json.Unmarshal(data, &m.facts) != nil { // knowing less only blames the host for less
		m.facts = facts{}
	}
}

func (m *memo) get() facts {
	m.mu.Lock()
	defer m.mu.Unlock()
	f := m.facts
	f.Started, f.Installs = maps.Clone(f.Started), maps.Clone(f.Installs)
	return f
}

func (m *memo) update(change func(*facts)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change(&m.facts)
}

// Remembered returns what a later daemon, or a command, should know. It changes seldom.
func (t *Trials) Remembered() []byte {
	data, _ := json.Marshal(t.memo.get()) // plain data
	return data
}

// LastToolchains returns those of the daemon's latest trial.
func (t *Trials) LastToolchains() []string { return t.memo.get().Toolchains }
