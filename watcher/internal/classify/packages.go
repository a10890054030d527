package classify

import (
	"bytes"
	"slices"
)

// maxLocal bounds the members of a workspace that are remembered.
const maxLocal = 256

// Packages follows which package a build failed on. It is not stored, since a live log
// reports no crate's own failure.
type Packages struct {
	// Failed is the first that cargo could not build, and Local those of the crate itself.
	Failed string
	Local  []string
}

func (p *Packages) add(line *Line) {
	switch {
	case line.Signals&SignalProgress != 0 && line.Signals&SignalSandbox != 0 && len(p.Local) < maxLocal:
		_, rest, _ := bytes.Cut(line.Text, []byte(" "))
		name, _, _ := bytes.Cut(rest, []byte(" "))
		p.Local = append(p.Local, Field(name))
	case p.Failed == "":
		if p.Failed = line.FailedPackage(); p.Failed != "" && bytes.Contains(line.Text, []byte(" (/")) {
			p.Local = append(p.Local, p.Failed)
		}
	}
}

// FailedPackage returns the package that the line says cargo could not build, or nothing.
func (line *Line) FailedPackage() string {
	if !line.IsError || line.Signals&SignalFailed == 0 {
		return ""
	}
	for _, lead := range []string{"could not compile `", "could not document `", "custom build command for `"} {
		if _, rest, ok := bytes.Cut(line.Text, []byte(lead)); ok && bytes.ContainsAny(rest, "` ") {
			return Field(rest[:bytes.IndexAny(rest, "` ")])
		}
	}
	return ""
}

// FailedDependency returns the package that failed, unless it is one of the crate's own.
func (p *Packages) FailedDependency() string {
	if slices.Contains(p.Local, p.Failed) {
		return ""
	}
	return p.Failed
}
