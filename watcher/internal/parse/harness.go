package parse

// This file reads the lines that crater and rustwide write themselves.

import (
	"bytes"
	"slices"
	"strings"

	"github.com/distribution/reference"

	"github.com/crater-sidecar/crater-sidecar/watcher/internal/classify"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/logline"
)

// modes gives crater's name for the experiments whose attempts start with each verb.
var modes = []struct{ verb, name string }{
	{"testing ", "build-and-test"},
	{"building ", "build-only"},
	{"checking unstable ", "unstable-features"},
	{"checking ", "check-only"},
	{"linting ", "clippy"},
	{"documenting ", "rustdoc"},
	{"fixing ", "fix"},
}

func cut(text []byte, sep string) (before, after []byte, found bool) {
	return bytes.Cut(text, []byte(sep))
}

func firstWord(text []byte) []byte {
	word, _, _ := cut(text, " ")
	return word
}

// attemptLine is a line like "checking CRATE against TOOLCHAIN for EXPERIMENT".
type attemptLine struct{ mode, crate, toolchain, experiment string }

func attemptStart(text []byte) (attemptLine, bool) {
	for _, mode := range modes {
		if !logline.HasPrefix(text, mode.verb) {
			continue
		}
		crate, rest, ok := cut(text[len(mode.verb):], " against ")
		if !ok || bytes.Contains(bytes.TrimSuffix(crate, []byte(" (local)")), []byte(" ")) {
			break
		}
		toolchain, rest, ok := cut(rest, " for ")
		return attemptLine{mode.name, classify.Field(crate), classify.Field(toolchain), classify.Field(firstWord(rest))}, ok
	}
	return attemptLine{}, false
}

// fetchStart reads the line with which rustwide gets a crate, ahead of its
// first attempt.
func fetchStart(text []byte) (crate string, ok bool) {
	for _, prefix := range []string{"cloning repository ", "updating cached repository "} {
		if logline.HasPrefix(text, prefix) {
			repo := bytes.TrimPrefix(firstWord(text[len(prefix):]), []byte("https://github.com/"))
			return classify.Field(repo), true
		}
	}
	switch {
	case logline.HasPrefix(text, "fetching crate "):
		text = bytes.TrimSuffix(text[len("fetching crate "):], []byte("..."))
	case logline.HasPrefix(text, "building package "): // docs.rs
		text = text[len("building package "):]
	case logline.HasPrefix(text, "crate ") && bytes.HasSuffix(text, []byte(" is already in cache")):
		text = text[len("crate "):]
	default:
		return "", false
	}
	name, rest, _ := cut(text, " ")
	if len(rest) == 0 || rest[0] < '0' || rest[0] > '9' {
		return "", false
	}
	return classify.Field(name) + "-" + strings.TrimSuffix(classify.Field(firstWord(rest)), "..."), true
}

// sameCrate reports whether two names differ at most by a commit.
func sameCrate(a, b string) bool {
	return a == b || strings.Count(a, "/") == 1 && strings.HasPrefix(b, a+"/") || strings.Count(b, "/") == 1 && strings.HasPrefix(a, b+"/")
}

// quotedWord returns the next word that Rust's Debug format quoted, with its
// escapes left in, or nil.
func quotedWord(text []byte) (word, rest []byte) {
	text = bytes.TrimLeft(text, " ")
	if !logline.HasPrefix(text, `"`) {
		return nil, nil
	}
	for i := 1; i < len(text); i++ {
		switch text[i] {
		case '\\':
			i++
		case '"':
			return text[1:i], text[i+1:]
		}
	}
	return nil, nil
}

// dockerSwitches are the options of create, run and pull that take no value.
var dockerSwitches = []string{"--rm", "--init", "-i", "-t", "-it", "-d", "-q", "--quiet", "--detach", "--read-only", "--privileged"}

// sandboxImage returns the image that a harness line pulls or creates a
// sandbox from, or "".
func sandboxImage(text []byte) string {
	var image []byte
	if name, ok := bytes.CutPrefix(text, []byte("pulled image ")); ok {
		image = name
	} else if logline.HasPrefix(text, "running `") {
		verb, rest := commandOf(text).dockerVerb()
		if v := string(verb); v != "create" && v != "pull" && v != "run" {
			return ""
		}
		for image, rest = quotedWord(rest); logline.HasPrefix(image, "-"); image, rest = quotedWord(rest) {
			if !bytes.Contains(image, []byte("=")) && !slices.Contains(dockerSwitches, string(image)) {
				_, rest = quotedWord(rest)
			}
		}
	}
	if len(image) == 0 {
		return ""
	}
	if _, err := reference.ParseAnyReference(string(image)); err != nil {
		return ""
	}
	return string(image)
}

// taskCrate reads the crate and toolchain of "check TOOLCHAIN of crate CRATE".
func taskCrate(text []byte) (crate, toolchain string, ok bool) {
	step, name, ok := cut(text, " of crate ")
	for _, verb := range []string{"build and test ", "find unstable features on ", "build ", "check ", "clippy ", "doc ", "fix "} {
		if logline.HasPrefix(step, verb) {
			toolchain = classify.Field(bytes.TrimSuffix(step[len(verb):], []byte(" (quiet)")))
			break
		}
	}
	crate = classify.Field(firstWord(name))
	if bytes.Contains(name, []byte(" (local)")) {
		crate += " (local)"
	}
	return crate, toolchain, ok && len(name) > 0
}
