package config

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/pelletier/go-toml/v2/unstable"
)

// keyLines maps each key and table to its line, as far as the text parses.
func keyLines(text []byte) map[string]int {
	lines, entries := map[string]int{}, map[string]int{}
	var parser unstable.Parser
	parser.Reset(text)
	table := ""
	for parser.NextExpression() {
		node := parser.Expression()
		var parts []string
		line := 0
		for it := node.Key(); it.Next(); {
			parts = append(parts, string(it.Node().Data))
			line = parser.Shape(it.Node().Raw).Start.Line
		}
		key := strings.Join(parts, ".")
		switch node.Kind {
		case unstable.ArrayTable:
			entries[key]++
			key += "." + strconv.Itoa(entries[key]-1)
			table = key + "."
		case unstable.Table:
			table = key + "."
		default:
			key = table + key
		}
		lines[key] = line
	}
	return lines
}

// suggestKey names the key that was probably meant, or else the choices.
func suggestKey(key string) string {
	known := slices.Sorted(maps.Keys(keyTypes()))
	dot := strings.LastIndex(key, ".") + 1
	if _, dotted, _ := strings.Cut(key, "."); strings.Contains(dotted, ".") && slices.Contains(known, dotted) {
		table, name, _ := strings.Cut(dotted, ".")
		return fmt.Sprintf("write it as %q under [%s]", name, table)
	}
	nearest := slices.MinFunc(known, func(a, b string) int {
		return levenshtein.ComputeDistance(key, a) - levenshtein.ComputeDistance(key, b)
	})
	if levenshtein.ComputeDistance(strings.ToLower(key), nearest) <= 2 {
		return fmt.Sprintf("did you mean %q?", nearest)
	}
	var siblings []string
	for _, k := range known {
		table, name, nested := strings.Cut(k, ".")
		switch {
		case k == key[dot:]:
			return "move it above the first [table]"
		case nested && name == key[dot:]:
			return fmt.Sprintf("move it under [%s]", table)
		case nested && table+"." == key[:dot]:
			siblings = append(siblings, name)
		case !nested && dot == 0:
			siblings = append(siblings, k)
		}
	}
	return "remove it, or use one of: " + strings.Join(siblings, ", ")
}

// keyTypes gives the type of each key and table, by a name such as "alert.url".
func keyTypes() map[string]reflect.Type {
	types := map[string]reflect.Type{}
	var add func(t reflect.Type, prefix string)
	add = func(t reflect.Type, prefix string) {
		if t.Kind() == reflect.Slice {
			t = t.Elem()
		}
		if t.Kind() != reflect.Struct {
			return
		}
		for _, field := range reflect.VisibleFields(t) {
			if name, _, _ := strings.Cut(field.Tag.Get("toml"), ","); name != "" {
				types[prefix+name] = field.Type
				add(field.Type, prefix+name+".")
			}
		}
	}
	add(reflect.TypeFor[Config](), "")
	return types
}

// formOf says how to write the value of a key, unless its own errors do.
func formOf(key string) string {
	switch t := keyTypes()[key]; {
	case t == nil, t.Kind() == reflect.String:
		return "; text goes in quotes"
	case t.Kind() == reflect.Bool:
		return "; write true or false"
	case t == reflect.TypeFor[[]string]():
		return `; write a list, like ["a", "b"]`
	}
	return ""
}
