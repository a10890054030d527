package syslog

// This file tells the agent's lines from the host's.

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"slices"
)

// stampLength is that of env_logger's time, and maxHeader more than rsyslog puts before a message.
const (
	stampLength = len("2026-08-20T10:00:00Z")
	maxHeader   = 400
)

// sorter reads one file's lines in order.
type sorter struct {
	tags []string
	// agent is the latest tag, like "docker[812]", that has had a line of crater's.
	agent []byte
}

func (p *Pruner) newSorter() *sorter { return &sorter{tags: p.tags} }

// isAgents reports a record of the agent's, or a continuation of one. What its docker
// client says for itself is the host's.
func (s *sorter) isAgents(line []byte) bool {
	// No time or host name has a colon and then a space, in any of rsyslog's formats.
	at := bytes.Index(line[:min(len(line), maxHeader)], []byte(": "))
	if at < 0 {
		return false
	}
	tag, message := line[bytes.LastIndexByte(line[:at], ' ')+1:at], line[at+2:]
	target, isRecord := targetOf(message)
	if bytes.Equal(tag, s.agent) && len(tag) > 0 {
		return isRecord || bytes.HasPrefix(message, []byte("    "))
	}
	name, _, _ := bytes.Cut(tag, []byte("["))
	module, _, _ := bytes.Cut(target, []byte("::"))
	if !slices.Contains(s.tags, string(name)) || string(module) != "crater" && string(module) != "rustwide" {
		return false
	}
	s.agent = append(s.agent[:0], tag...)
	return true
}

// targetOf reads "crater::runner" from "[2026-08-20T10:00:00Z INFO  crater::runner] …".
func targetOf(message []byte) (target []byte, ok bool) {
	end := bytes.IndexByte(message, ']')
	if end < stampLength+2 || message[0] != '[' || message[stampLength] != 'Z' || message[stampLength+1] != ' ' {
		return nil, false
	}
	return message[bytes.LastIndexByte(message[:end], ' ')+1 : end], true
}

// eachLine visits every byte of r until visit returns false. A line that is longer than r's
// buffer comes in parts. One that is unfinished, as on a full disk, is never the agent's.
func (s *sorter) eachLine(r *bufio.Reader, visit func(text []byte, agents bool) bool) error {
	for atStart := true; ; {
		text, err := r.ReadSlice('\n')
		agents := atStart && err == nil && s.isAgents(text) && !hasSecondLine(text)
		if len(text) > 0 && !visit(text, agents) || errors.Is(err, io.EOF) {
			return nil
		}
		if atStart = err == nil; !atStart && !errors.Is(err, bufio.ErrBufferFull) {
			return err
		}
	}
}

// hasSecondLine reports a line that a full disk cut short, and that another has run into.
// That one has the same host name, after a time and before a tag.
func hasSecondLine(line []byte) bool {
	header, _, _ := bytes.Cut(line, []byte(": "))
	tagAt := bytes.LastIndexByte(header, ' ')
	hostAt := bytes.LastIndexByte(header[:max(tagAt, 0)], ' ')
	return hostAt >= 0 && bytes.Contains(line[tagAt:], header[hostAt:tagAt+1])
}
