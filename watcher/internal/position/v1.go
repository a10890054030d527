package position

// This file is frozen: it describes version 1, which release 0.1.0 writes. It
// differs from version 2 in the parser's state alone.

import (
	"bytes"
	"encoding/json"
)

var (
	// v1Keys gives version 2's key for each one that changed, or "" to drop it.
	v1Keys = map[string]string{
		"parser": "state", "s": "state", "live": "", "lookout": "classifier", "trial": "job",
		"slots": "assignments", "strays": "unattributed", "unsure": "before_gap", "chained": "in_chain",
		"listening": "owns_chain", "heard": "chain_started", "claimed": "attributed", "quiet": "stdout_only",
		"now": "current", "due": "ticks_left", "clues": "explanations", "seen": "signals",
	}
	// v1Signals names the bits of "seen", the lowest first.
	v1Signals = []string{
		"failed", "built", "testing", "tests-passed", "tests-failed", "progress", "sandbox", "rustwide",
		"worker", "repo-cache", "git-source", "build-script", "not-disk", "harmless", "replay",
	}
	// v1Ranks names the values of "rank".
	v1Ranks = []string{"", "symptom", "network", "overflow", "crate", "test", "guess", "crash", "timeout", "cache", "docker", "memory", "disk"}
)

func migrateV1(text []byte) ([]byte, error) { return migrateV1Value("", text, 0) }

// migrateV1Value rewrites the value of a key, and all that is in it.
func migrateV1Value(key string, value json.RawMessage, depth int) (_ json.RawMessage, err error) {
	const deepest = 16
	var number uint
	switch {
	case depth > deepest || string(value) == "null":
		return nil, ErrDamaged
	case key == "v":
		return json.Marshal(2)
	case key == "rank":
		if json.Unmarshal(value, &number) != nil || number >= uint(len(v1Ranks)) {
			return nil, ErrDamaged
		}
		return json.Marshal(v1Ranks[number])
	case key == "seen":
		if json.Unmarshal(value, &number) != nil || number>>len(v1Signals) != 0 {
			return nil, ErrDamaged
		}
		var names []string
		for bit, name := range v1Signals {
			if number>>bit&1 != 0 {
				names = append(names, name)
			}
		}
		return json.Marshal(names)
	case bytes.HasPrefix(value, []byte("[")):
		var list []json.RawMessage
		err = json.Unmarshal(value, &list)
		for i := 0; i < len(list) && err == nil; i++ {
			list[i], err = migrateV1Value("", list[i], depth+1)
		}
		if err != nil {
			return nil, err
		}
		return json.Marshal(list)
	case bytes.HasPrefix(value, []byte("{")) && key != "unsure": // whose keys are workers' names
		var old map[string]json.RawMessage
		if err := json.Unmarshal(value, &old); err != nil {
			return nil, err
		}
		migrated := map[string]json.RawMessage{}
		for key, value := range old {
			newKey, changed := v1Keys[key]
			if !changed {
				newKey = key
			}
			migrated[newKey], err = migrateV1Value(key, value, depth+1)
			if err != nil {
				return nil, err
			}
		}
		delete(migrated, "")
		return json.Marshal(migrated)
	}
	return value, nil
}
