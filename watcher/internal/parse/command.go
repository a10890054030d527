package parse

// This file reads which step a "running `…`" line begins.

import (
	"bytes"

	"github.com/crater-sidecar/crater-sidecar/watcher/internal/classify"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/logline"
)

// command is a program that the harness runs.
type command struct {
	// program has no folder, and args are still quoted.
	program, args []byte
}

// commandOf reads a "running `…`" line, in any of the forms that it has had.
func commandOf(text []byte) command {
	text = bytes.TrimPrefix(text[len("running `"):], []byte("Command { std: "))
	// Variables come first, as NAME="value".
	for len(text) > 0 && text[0] != '"' {
		_, after, ok := cut(text, `" `)
		if !ok {
			return command{}
		}
		text = after
	}
	program, args := quotedWord(text)
	return command{program[bytes.LastIndexByte(program, '/')+1:], args}
}

// dockerVerb is empty for another program.
func (c command) dockerVerb() (verb, rest []byte) {
	if string(c.program) != "docker" {
		return nil, nil
	}
	return quotedWord(c.args)
}

func (c command) has(word string) bool { return bytes.Contains(c.args, []byte(`"`+word+`"`)) }

// hostStep is empty for a command that is no step of a job.
func (c command) hostStep() classify.Step {
	switch string(c.program) {
	case "git":
		if c.has("--bare") || c.has("fetch") {
			return classify.StepClone
		}
		if c.has("clone") {
			return classify.StepCheckout
		}
	case "cargo":
		if c.has("metadata") || c.has("read-manifest") {
			return classify.StepManifest
		}
		return classify.StepFetch
	}
	return ""
}

// sandboxStep is that of the cargo which a docker command runs, or will. It is empty if
// there is none.
func (c command) sandboxStep() classify.Step {
	at := bytes.LastIndex(c.args, []byte(`cargo" "`))
	if at < 0 {
		return ""
	}
	verb, rest := quotedWord(c.args[at+len(`cargo"`):])
	if logline.HasPrefix(verb, "+") {
		verb, rest = quotedWord(rest)
	}
	switch string(verb) {
	case "test":
		if !bytes.Contains(rest, []byte(`"--no-run"`)) {
			return classify.StepTest
		}
		return classify.StepBuild
	case "build", "check", "clippy", "doc", "rustdoc", "fix":
		return classify.StepBuild
	}
	return classify.StepQuiet
}

// container returns the first word that is a container's ID.
func (c command) container() string {
	const shortest = 12
	for word, rest := quotedWord(c.args); word != nil; word, rest = quotedWord(rest) {
		if len(word) >= shortest && len(bytes.Trim(word, "0123456789abcdef")) == 0 {
			return classify.Field(word)
		}
	}
	return ""
}
