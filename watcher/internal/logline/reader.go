package logline

import "bytes"

const (
	// headLines is how far down a flattened log may start, under a title.
	headLines = 12
	// flatPrefixes more prefixes in one line show that it was flattened.
	// Fewer are more likely a test's own logging.
	flatPrefixes = 3
	// flatLength is the shortest line that is searched for them.
	flatLength = 200
)

// Reader turns the lines of one log into records. Its exported fields are all
// that a live log needs to carry on after a restart.
type Reader struct {
	// Live makes an Agent prefix count only at the very start of a line. An
	// agent indents whatever continues a message, and a crate writes that.
	Live bool `json:"-"`
	// Lines counts the lines so far.
	Lines int `json:"lines,omitempty"`
	// Prefixed reports that a line with a prefix has been seen.
	Prefixed bool `json:"prefixed,omitempty"`
	// Continued reports that the last JSON entry ended in the middle of a line.
	Continued bool `json:"continued,omitempty"`

	agentMargin int // one more than the least indentation of an Agent prefix
	flattened   bool
	record      Record
	joined      []byte
}

// Line passes the records of one line to emit: usually one, and many if the
// log was flattened.
func (r *Reader) Line(line []byte, emit func(*Record)) {
	r.Lines++
	// Nearly every line of a job's log takes this short cut.
	const stdout, stderr = "[INFO] [stdout]", "[INFO] [stderr]"
	if r.Prefixed && len(line) < flatLength && len(line) >= len(stdout) && isPlain(line) {
		if prefix := line[:len(stdout)]; string(prefix) == stdout || string(prefix) == stderr {
			rec := &r.record
			rec.Text, rec.Line, rec.Style, rec.Voice, rec.Exact = trim(line[len(stdout):]), r.Lines, Job, Stdout, true
			if string(prefix) == stderr {
				rec.Voice = Stderr
			}
			emit(rec)
			return
		}
	}
	text := line
	if !r.Live {
		text = dropMargin(line)
	}
	if HasPrefix(text, "{") {
		if entry, ok := parseEntry(text); ok {
			r.entry(entry.Text(), emit)
			return
		}
	}
	r.text(line, true, emit)
}

// End passes on what is left of an unfinished JSON entry.
func (r *Reader) End(emit func(*Record)) {
	if len(r.joined) > 0 {
		r.entry([]byte("\n"), emit)
	}
}

func (r *Reader) entry(text []byte, emit func(*Record)) {
	// Docker splits at 16 KiB, so a shorter piece was written without its
	// newline by something else, and is a line of its own.
	const shortestPiece = 16000
	exact := !r.Continued || len(r.joined) > 0 // not if a restart took the line's start
	r.Continued = !bytes.HasSuffix(text, []byte("\n")) && (r.Live || len(text) >= shortestPiece)
	r.joined = append(r.joined, text[:min(len(text), MaxLine-len(r.joined))]...)
	if r.Continued && exact {
		return
	}
	for line := range bytes.Lines(r.joined) {
		r.text(line, exact, emit)
		exact = false
	}
	r.joined = nil
}

func (r *Reader) text(line []byte, exact bool, emit func(*Record)) {
	if !isPlain(line) {
		line = clean(line)
	}
	head := !r.Prefixed && r.Lines <= headLines
	line = r.parse(line, exact)
	rec := &r.record
	// In a log that has its newlines, a prefix within a tool's line is only quoted.
	quoted := r.Prefixed && !r.flattened && rec.Voice >= Stdout
	if r.Live && rec.Style == Agent || quoted || !head && len(line) < flatLength {
		r.emit(emit)
		return
	}
	need := flatPrefixes
	if head {
		need = 1
	}
	switch {
	case hasPrefixes(line, need, !r.Live):
		r.flat(line, emit, func(text []byte) int { return nextPrefix(text, !r.Live) })
	case head && !r.Live && rec.Style == Bare && rec.Level == Info && !IsQuotedSource(rec.Text) && isFlatToolOutput(line):
		r.flat(line, emit, nextToolLine)
	default:
		r.emit(emit)
	}
}

func (r *Reader) flat(line []byte, emit func(*Record), next func([]byte) int) {
	r.flattened = true
	for len(line) > 0 {
		end := next(line)
		if end < 0 {
			end = len(line)
		}
		r.record = Record{Line: r.Lines}
		if !r.record.parse(line[:end]) {
			r.record.voice(line[:end])
		}
		r.emit(emit)
		line = line[end:]
	}
}

func (r *Reader) emit(emit func(*Record)) {
	r.Prefixed = r.Prefixed || r.record.Style != Bare
	emit(&r.record)
	r.record = Record{} // lets go of the line
}

// parse fills r.record, and returns line without its wrapping.
func (r *Reader) parse(line []byte, exact bool) []byte {
	rec := &r.record
	*rec = Record{Line: r.Lines}
	margin := 0
	for layer := 0; ; layer++ {
		text := dropMargin(line)
		margin += len(line) - len(text)
		if rec.parse(text) {
			rec.Exact = exact && margin == 0
			if rec.Style == Agent && r.continues(margin) {
				*rec = Record{Line: r.Lines, Text: trim(text)}
			}
			return text
		}
		var ok bool
		line, ok = unwrap(text)
		if !ok || layer == 2 {
			rec.voice(text)
			return text
		}
	}
}

// continues reports whether an Agent prefix this far from the margin is only
// quoted in the rest of an earlier message.
func (r *Reader) continues(margin int) bool {
	if r.Live {
		return !r.record.Exact
	}
	if r.agentMargin == 0 || margin < r.agentMargin {
		r.agentMargin = margin + 1
	}
	const indent = 4 // env_logger's
	return margin+1 >= r.agentMargin+indent
}
