package plaintext

import (
	"encoding/json"
	"testing"
)

var hiddenTexts = map[string]string{
	"pull https://bot:hunter2@example.org/x failed":            "pull https://(hidden)@example.org/x failed",
	"`git+ssh://ghp_abc@example.org/a.git?rev=1`":              "`git+ssh://(hidden)@example.org/a.git?rev=1`",
	"postgres://u:p@ss&w<rd@db/x and redis://:pw@cache":        "postgres://(hidden)@db/x and redis://(hidden)@cache",
	"https://u:a/b#c?d@example.org/x":                          "https://(hidden)@example.org/x",
	"(https://a.org/f?v=1&access_token=abc.def&page=2): gone":  "(https://a.org/f?v=1&access_token=(hidden)&page=2): gone",
	"https://a.org/f?X-Amz-Credential=A/b&X-Amz-Signature=0f.": "https://a.org/f?X-Amz-Credential=(hidden)&X-Amz-Signature=(hidden).",
	"'https://a.org/f?sv=1&amp;sig=/a%2B='":                    "'https://a.org/f?sv=1&amp;sig=(hidden)'",
	"GET /f?API_KEY=abc":                                       "GET /f?API_KEY=(hidden)",
	"https://a.org/#id_token=abc":                              "https://a.org/#id_token=(hidden)",
	`https:\/\/bob:a\/b@example.org\/r`:                        `https:\/\/(hidden)@example.org\/r`,
	"?u=https%3A%2F%2Fbob%3Apw%40h":                            "?u=https%3A%2F%2F(hidden)%40h",
	"?u=https%253a%252f%252fbob%253apw%2540h":                  "?u=https%253a%252f%252f(hidden)%2540h",
	"u=https%3A%2F%2Fh%2F%3Ftoken%3Dabc":                       "u=https%3A%2F%2Fh%2F%3Ftoken%3D(hidden)",
	"via bob:p@w@proxy:3128: no":                               "via (hidden)@proxy:3128: no",
	"remote=bob:pw@example.org/r.git":                          "remote=(hidden)@example.org/r.git",
	"jdbc:sqlserver://h;user=a;password=pw":                    "jdbc:sqlserver://h;user=a;password=(hidden)",
	"Server=h;Pwd=pw;":                                         "Server=h;Pwd=(hidden);",
	"https://hooks.slack.com/services/T0/B0/abc: gone":         "https://hooks.slack.com/(hidden): gone",
	`https:\/\/discord.com\/api\/v10\/webhooks\/1\/a-b`:        `https:\/\/discord.com\/api\/v10\/webhooks\/(hidden)`,
	"https://bot:hunt…":                                        "https://(hidden)…",
	"https://ghp_ab… ter2@example.org/x":                       "https://(hidden)… (hidden)@example.org/x",
	"https://a.org/f?token=ab…":                                "https://a.org/f?token=(hidden)…",
}

func TestHideSecrets(t *testing.T) {
	for text, want := range hiddenTexts {
		if got := HideSecrets(text); got != want || HideSecrets(got) != got {
			t.Errorf("got %q and then %q, want %q", got, HideSecrets(got), want)
		}
	}
	if got := HideSecrets("https://bot:hunt"); got != "https://(hidden)" {
		t.Errorf("a line that ends in a password became %q", got)
	}
}

func TestHideSecretsInJSON(t *testing.T) {
	for text, want := range hiddenTexts {
		encoded, _ := json.Marshal([]string{text, "a@b"})
		var got [2]string
		if err := json.Unmarshal([]byte(HideSecrets(string(encoded))), &got); err != nil || got != [2]string{want, "a@b"} {
			t.Errorf("got %q, %v, want %q", got, err, want)
		}
	}
}

func TestHideSecretsLeavesTheRest(t *testing.T) {
	for _, text := range []string{
		"https://example.org:8080/@scope/name", "http://[::1]:80/a@b", "`http://localhost:8080`", "unix:///run/docker.sock",
		"registry+https://example.org/index#serde@1.0.0", "https://example.org/a.git?branch=main#0a1b", "https://example.org/lo…",
		"ghcr.io/a/b@sha256:00", "see https://example.org or write to a@example.org", "let key=f()?;",
		"rust:1.80@sha256:00ab", "git@example.org:a/b.git", "journal:crater@a.service", "f::{closure@main.rs:1:2}", "https://github.com/a/webhooks/0a1b",
	} {
		if got := HideSecrets(text); got != text {
			t.Errorf("%q became %q", text, got)
		}
	}
}
