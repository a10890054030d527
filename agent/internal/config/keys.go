package config

import (
	"fmt"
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
	known := keysOf(reflect.TypeFor[Config](), "")
	dot := strings.LastIndex(key, ".") + 1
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

func keysOf(t reflect.Type, prefix string) []string {
	var keys []string
	for _, field := range reflect.VisibleFields(t) {
		name, _, _ := strings.Cut(field.Tag.Get("toml"), ",")
		if name == "" {
			continue
		}
		keys = append(keys, prefix+name)
		inner := field.Type
		if inner.Kind() == reflect.Slice {
			inner = inner.Elem()
		}
		if inner.Kind() == reflect.Struct {
			keys = append(keys, keysOf(inner, prefix+name+".")...)
		}
	}
	return keys
}
