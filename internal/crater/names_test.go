package crater

import "testing"

func TestRetryName(t *testing.T) {
	for crate, want := range map[string]string{
		"sha-1-0.10.1": "sha-1", "a-1.0.0-beta-2.0.0": "a", "x-0.1.0+zstd.1.5": "x", "Org/re.po": "Org/re.po", "org/repo/0a1b": "org/repo",
		"": "", "tool (local)": "", "a,b-1.0.0": "", "../..": "",
	} {
		if got := (Job{Crate: crate}).RetryName(); got != want {
			t.Errorf("%q: got %q, want %q", crate, got, want)
		}
	}
}
