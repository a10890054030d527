package plaintext

import "testing"

func TestLine(t *testing.T) {
	for text, want := range map[string]string{
		"naïve 日本語":               "naïve 日本語",
		"a\tb\r\nc\u2028d\u0085e": "a b  c d e",
		"\x1b]0;title\a\x1b[2J":   "\ufffd]0;title\ufffd\ufffd[2J",
		"\u202egnp.exe\u200b":     "\ufffdgnp.exe\ufffd",
		"\x00\xff\u009b":          "\ufffd\ufffd\ufffd",
	} {
		if got := Line(text); got != want {
			t.Errorf("Line(%q) = %q, want %q", text, got, want)
		}
	}
}
