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

func TestCause(t *testing.T) {
	for text, want := range map[string]string{
		`list images: Get "http://%2Frun%2Fdocker.sock/v1.41/images/json": context deadline exceeded`:                                                    "list images: no answer in time",
		`error during connect: Get "http://x/_ping": read unix @->/run/docker.sock: read: connection reset by peer`:                                      "connection reset by peer",
		`rpc error: code = Unavailable desc = connection error: desc = "transport: Error while dialing: dial unix /c.sock: connect: connection refused"`: `"connection refused"`,
		`Put "https://s3.example.org/b/k": dial tcp 127.0.0.1:1: connect: connection refused`:                                                            "connection refused",
		"unlinkat /ws/a: operation not permitted\nopen /ws/b: read-only file system":                                                                     "/ws/a: operation not permitted; /ws/b: read-only file system",
		`Put "http://a/b": EOF`: "it hung up",
		"/GEOFF/log cannot be read: open /GEOFF/log: permission denied": "/GEOFF/log cannot be read: /GEOFF/log: permission denied",
		"it cannot write /ws":              "it cannot write /ws",
		"the probe saw the disk 100% full": "the probe saw the disk 100% full",
	} {
		if got := Cause(text); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
