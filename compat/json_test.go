package compat

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

func decode[T any](t *testing.T, text []byte) (value T) {
	t.Helper()
	if err := json.Unmarshal(text, &value); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return value
}

// addTypes adds the JSON type of every field in text, which has one value a
// line. All elements of an array share a name.
func (f facts) addTypes(t *testing.T, name, text string) {
	t.Helper()
	for line := range strings.Lines(text) {
		switch value := decode[json.RawMessage](t, []byte(line)); value[0] {
		case '{':
			f.add(name, "object")
			for key, field := range decode[map[string]json.RawMessage](t, value) {
				f.addTypes(t, name+"."+key, string(field))
			}
		case '[':
			f.add(name, "array")
			for _, element := range decode[[]json.RawMessage](t, value) {
				f.addTypes(t, name+"[]", string(element))
			}
		case '"':
			f.add(name, "string")
		case 't', 'f':
			f.add(name, "boolean")
		case 'n':
			f.add(name, "null")
		default:
			f.add(name, "number")
		}
	}
}

// addValues adds every value in one JSON text, and the length of each array.
func (f facts) addValues(t *testing.T, name string, text []byte) {
	t.Helper()
	switch value := decode[json.RawMessage](t, text); value[0] {
	case '{':
		for key, field := range decode[map[string]json.RawMessage](t, value) {
			f.addValues(t, name+"."+key, field)
		}
	case '[':
		elements := decode[[]json.RawMessage](t, value)
		f.add(name, fmt.Sprintf("array of %d", len(elements)))
		for i, element := range elements {
			f.addValues(t, fmt.Sprintf("%s[%d]", name, i), element)
		}
	default:
		f.add(name, string(value))
	}
}
