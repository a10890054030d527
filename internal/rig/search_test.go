package rig

import "testing"

func TestOutputIsSearchedAsCraterDoes(t *testing.T) {
	const typeError = `{"reason":"compiler-message","message":{"level":"error","code":{"code":"E0308"}}}`
	for _, c := range []struct {
		lines []string
		want  reason
	}{
		{[]string{"Killed"}, ""},
		{[]string{"error[E0308]: printed by a build script"}, ""},
		{[]string{typeError, typeError, "Address already in use"}, "compiler-error(E0308)"},
		{[]string{typeError, "x: NO SPACE left on Device"}, reasonNoSpace},
		{[]string{`{"reason":"build-script-executed","env":"no space left on device"}`}, reasonNoSpace},
		{[]string{"collect2: fatal error: ld terminated with signal 7 [Bus error]"}, reasonNoSpace},
		{[]string{"no space left on device", `{"reason":"compiler-message","message":{"level":"error: internal compiler error"}}`}, reasonICE},
	} {
		if got := searchOutput(c.lines); got != c.want {
			t.Errorf("%q: got %q, want %q", c.lines, got, c.want)
		}
	}
	for _, mode := range []Mode{ModeBuild, ModeCheck, ModeTest, ModeRustdoc} {
		for _, s := range mode.craterSteps() {
			if s.command().searched != (s.stage == StageBuild) {
				t.Errorf("%v: searched is %t", s.args, s.command().searched)
			}
		}
	}
}
