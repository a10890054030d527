package crater

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// A phrase shorter than minPhrase would match nearly every log.
const (
	minPhrase = 6
	maxPhrase = 200
)

// Signature is an operator's own failure wording, matched as a literal phrase.
type Signature struct {
	Phrase string `toml:"phrase" json:"phrase"`
	Cause  Cause  `toml:"cause" json:"cause"`
	// Area and Blame default to what is usual for the cause.
	Area  Area  `toml:"area,omitempty" json:"area,omitempty"`
	Blame Blame `toml:"blame,omitempty" json:"blame,omitempty"`
}

// Validate reports what is wrong with s, and how to mend it.
func (s Signature) Validate() error {
	phrase := strings.TrimSpace(s.Phrase)
	faults := slices.DeleteFunc(Causes(), func(c Cause) bool { return c == CauseNone || c == CauseUnknown })
	areas := []Area{AreaWorkspace, AreaDocker, AreaUnknown}
	switch {
	case len(phrase) < minPhrase || len(phrase) > maxPhrase:
		return fmt.Errorf("phrase %q has %d bytes: give %d to %d", s.Phrase, len(phrase), minPhrase, maxPhrase)
	case strings.ContainsFunc(phrase, unicode.IsControl):
		return errors.New("phrase has a line break or control character: give words from one line")
	case !slices.Contains(faults, s.Cause):
		return fmt.Errorf("cause is %q: use one of %v", s.Cause, faults)
	case s.Area != "" && s.Cause != CauseDiskFull:
		return fmt.Errorf("area is set for cause %s: only disk-full has one, so remove it", s.Cause)
	case s.Area != "" && !slices.Contains(areas, s.Area):
		return fmt.Errorf("area is %q: use one of %v", s.Area, areas)
	case s.Blame != "" && !slices.Contains(Blames(), s.Blame):
		return fmt.Errorf("blame is %q: use one of %v", s.Blame, Blames())
	}
	return nil
}
