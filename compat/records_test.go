package compat

import (
	"encoding/json"
	"reflect"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent"
	"github.com/crater-sidecar/crater-sidecar/internal/archive"
	"github.com/crater-sidecar/crater-sidecar/internal/config"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
	"github.com/crater-sidecar/crater-sidecar/internal/triage"
)

// TestJSONOfFullRecords encodes each record that a command prints with every
// field set. That covers the optional fields, which no one run shows. The keys
// only label the recorded facts, and stay as they are when a type moves or is renamed.
func TestJSONOfFullRecords(t *testing.T) {
	t.Parallel()
	today := facts{}
	for name, record := range map[string]reflect.Type{
		"agent.Action":       reflect.TypeFor[incident.Action](),
		"agent.Check":        reflect.TypeFor[agent.Check](),
		"agent.Config":       reflect.TypeFor[config.Config](),
		"agent.Incident":     reflect.TypeFor[incident.Incident](),
		"agent.PruneSummary": reflect.TypeFor[status.PruneSummary](),
		"agent.Status":       reflect.TypeFor[status.Status](),
		"fleet":              reflect.TypeFor[archive.Summary](),
		"triage":             reflect.TypeFor[triage.Result](),
		"watcher.Job":        reflect.TypeFor[crater.Job](),
	} {
		value := reflect.New(record).Elem()
		fill(value)
		text, err := json.Marshal(value.Interface())
		rigtest.Check(t, err)
		today.addTypes(t, name, string(text))
	}
	eachRelease(t, func(t *testing.T, r release) { r.check(t, "json-records.txt", today) })
}

// fill makes every exported part of v other than zero.
func fill(v reflect.Value) {
	switch kind := v.Kind(); {
	case kind == reflect.Struct && v.Type() != reflect.TypeFor[time.Time]():
		for i := range v.NumField() {
			fill(v.Field(i))
		}
	case !v.CanSet():
	case kind == reflect.Struct:
		v.Set(reflect.ValueOf(time.Unix(1, 0)))
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem())
	case kind == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0))
	case kind == reflect.Map:
		key, element := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		fill(key)
		fill(element)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(key, element)
	case kind == reflect.String:
		v.SetString("*")
	case kind == reflect.Bool:
		v.SetBool(true)
	case v.CanInt(), v.CanUint(), v.CanFloat():
		v.Set(reflect.ValueOf(1).Convert(v.Type()))
	}
}
