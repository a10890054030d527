package compat

import (
	"fmt"
	"go/types"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// apiDescriber lists what a user's code can refer to. Where a type is declared,
// and under what name, does not show. A type is called by its public name, or
// else by the first path that reaches it, as in "(agent.Config.Workspace)". So
// splitting a type in two shows as a change, and so does merging two.
type apiDescriber struct {
	facts facts
	// released limits the walk to a release's names, so that a later name or
	// path cannot rename a type. It is nil when recording.
	released facts
	names    map[*types.TypeName]string
	// queue holds the types whose members are yet to be listed.
	queue []*types.Named
}

func describeAPI(packages []*types.Package, released facts) facts {
	d := &apiDescriber{facts: facts{}, released: released, names: map[*types.TypeName]string{}}
	objects := map[string]types.Object{}
	for _, pkg := range packages {
		for _, name := range pkg.Scope().Names() {
			object, public := pkg.Scope().Lookup(name), strings.TrimPrefix(pkg.Path(), module)+"."+name
			if object.Exported() && d.wants(public) {
				objects[public] = object
			}
		}
	}
	names := slices.Sorted(maps.Keys(objects))
	for _, name := range names {
		if _, isType := objects[name].(*types.TypeName); !isType {
			continue
		}
		if named, ok := types.Unalias(objects[name].Type()).(*types.Named); ok && named.TypeArgs().Len() == 0 {
			d.nameOf(named, name)
		}
	}
	for _, name := range names {
		d.object(name, objects[name])
	}
	for i := 0; i < len(d.queue); i++ {
		d.members(d.queue[i])
	}
	return d.facts
}

func (d *apiDescriber) wants(name string) bool { return d.released == nil || d.released[name] != nil }

// alsoAllow adds a weaker fact, which a release may have had in place of the
// one just added. It is never recorded.
func (d *apiDescriber) alsoAllow(name, fact string) {
	if slices.Contains(d.released[name], fact) {
		d.facts.add(name, fact)
	}
}

// nameOf returns a type's name. One of this module that has none yet takes fresh.
func (d *apiDescriber) nameOf(named *types.Named, fresh string) string {
	object := named.Origin().Obj()
	switch {
	case object.Pkg() == nil:
		return object.Name()
	case !strings.HasPrefix(object.Pkg().Path(), module):
		return object.Pkg().Path() + "." + object.Name()
	case d.names[object] == "":
		d.names[object] = fresh
		d.queue = append(d.queue, named.Origin())
	}
	return d.names[object]
}

func (d *apiDescriber) object(name string, object types.Object) {
	text := d.typeText(object.Type(), name)
	switch object := object.(type) {
	case *types.Const:
		d.facts.add(name, "const "+text+" = "+object.Val().ExactString())
	case *types.Var:
		d.facts.add(name, "var "+text)
	case *types.Func:
		d.facts.add(name, text)
	case *types.TypeName:
		if text != name {
			d.facts.add(name, "same type as "+text)
		}
	}
}

func (d *apiDescriber) members(named *types.Named) {
	name := d.names[named.Obj()]
	kind := "type" + d.typeParams(named.TypeParams(), name)
	switch underlying := named.Underlying().(type) {
	case *types.Struct:
		d.facts.add(name, kind+" struct")
		d.fields(name, named)
	default:
		// An interface is spelled out whole: a new method breaks its implementers.
		d.facts.add(name, kind+" "+d.typeText(underlying, name+".elem"))
	}
	if types.Comparable(named) {
		d.facts.add(name, "comparable")
	}
	onValue := types.NewMethodSet(named)
	for method := range types.NewMethodSet(types.NewPointer(named)).Methods() {
		member := name + "." + method.Obj().Name()
		if !method.Obj().Exported() || !d.wants(member) {
			continue
		}
		text := d.typeText(method.Type(), member)
		if onValue.Lookup(nil, method.Obj().Name()) == nil {
			d.facts.add(member, "pointer method "+text)
		} else {
			d.facts.add(member, "method "+text)
			d.alsoAllow(member, "pointer method "+text)
		}
	}
}

var tagEntry = regexp.MustCompile(`\w+:"[^"]*"`)

func (d *apiDescriber) fields(name string, named *types.Named) {
	tags := map[*types.Var]string{}
	collectFields(named, tags)
	byName := func(a, b *types.Var) int { return strings.Compare(a.Name(), b.Name()) }
	for _, field := range slices.SortedFunc(maps.Keys(tags), byName) {
		member := name + "." + field.Name()
		selected, index, _ := types.LookupFieldOrMethod(named, true, nil, field.Name())
		if !field.Exported() || selected != field || !d.wants(member) {
			continue
		}
		text := d.typeText(field.Type(), member)
		// A literal cannot set a promoted field, but only a type with a public name has literals.
		if len(index) > 1 && !strings.HasPrefix(name, "(") {
			d.facts.add(member, "promoted field "+text)
		} else {
			d.facts.add(member, "field "+text)
			d.alsoAllow(member, "promoted field "+text)
		}
		for _, tag := range tagEntry.FindAllString(tags[field], -1) {
			d.facts.add(member, "tag "+tag)
		}
	}
}

// collectFields gathers a struct's fields, and those of what it embeds, with their tags.
func collectFields(t types.Type, tags map[*types.Var]string) {
	if pointer, ok := t.Underlying().(*types.Pointer); ok {
		t = pointer.Elem()
	}
	s, ok := t.Underlying().(*types.Struct)
	for i := 0; ok && i < s.NumFields(); i++ {
		field := s.Field(i)
		_, seen := tags[field]
		tags[field] = s.Tag(i)
		if field.Embedded() && !seen {
			collectFields(field.Type(), tags)
		}
	}
}

var pathBrackets = strings.NewReplacer("(", "", ")", "")

// typeText spells a type that is reached by path, without the names of parameters.
func (d *apiDescriber) typeText(t types.Type, path string) string {
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		text := d.nameOf(t, "("+pathBrackets.Replace(path)+")")
		if t.TypeArgs().Len() > 0 {
			text += "[" + d.typeList(slices.Collect(t.TypeArgs().Types()), path+".arg") + "]"
		}
		return text
	case *types.Basic:
		return types.Typ[t.Kind()].Name() // byte is uint8
	case *types.TypeParam:
		return fmt.Sprint("T", t.Index())
	case *types.Pointer:
		return "*" + d.typeText(t.Elem(), path)
	case *types.Slice:
		return "[]" + d.typeText(t.Elem(), path+"[]")
	case *types.Array:
		return fmt.Sprintf("[%d]%s", t.Len(), d.typeText(t.Elem(), path+"[]"))
	case *types.Map:
		return "map[" + d.typeText(t.Key(), path+".key") + "]" + d.typeText(t.Elem(), path+"[]")
	case *types.Chan:
		return [...]string{types.SendRecv: "chan ", types.SendOnly: "chan<- ", types.RecvOnly: "<-chan "}[t.Dir()] + d.typeText(t.Elem(), path+"[]")
	case *types.Signature:
		return d.signature(t, path)
	case *types.Struct:
		var parts []string
		for i := range t.NumFields() {
			field := t.Field(i)
			parts = append(parts, strings.TrimSpace(field.Name()+" "+d.typeText(field.Type(), path+"."+field.Name())+" "+t.Tag(i)))
		}
		return "struct{" + strings.Join(parts, "; ") + "}"
	case *types.Interface:
		if !t.IsMethodSet() {
			return t.String()
		}
		var parts []string
		for method := range t.Methods() {
			parts = append(parts, method.Name()+" "+d.typeText(method.Type(), path+"."+method.Name()))
		}
		return "interface{" + strings.Join(parts, "; ") + "}"
	}
	return t.String()
}

func (d *apiDescriber) signature(s *types.Signature, path string) string {
	tuple := func(vars *types.Tuple, path string) string {
		var list []types.Type
		for v := range vars.Variables() {
			list = append(list, v.Type())
		}
		return d.typeList(list, path)
	}
	text := "func" + d.typeParams(s.TypeParams(), path) + "(" + tuple(s.Params(), path+".param")
	if s.Variadic() {
		text += "..."
	}
	if s.Results().Len() == 0 {
		return text + ")"
	}
	return text + ") (" + tuple(s.Results(), path+".result") + ")"
}

func (d *apiDescriber) typeParams(params *types.TypeParamList, path string) string {
	if params.Len() == 0 {
		return ""
	}
	var constraints []types.Type
	for param := range params.TypeParams() {
		constraints = append(constraints, param.Constraint())
	}
	return "[" + d.typeList(constraints, path+".constraint") + "]"
}

func (d *apiDescriber) typeList(list []types.Type, path string) string {
	var parts []string
	for i, t := range list {
		parts = append(parts, d.typeText(t, fmt.Sprint(path, i)))
	}
	return strings.Join(parts, ", ")
}
