package crater

import "regexp"

var (
	registryCrate = regexp.MustCompile(`^([A-Za-z0-9_][\w-]*)-\d+\.\d+\.\d+[\w.+-]*$`)
	githubCrate   = regexp.MustCompile(`^(\w[\w.-]*/[\w.-]+)(?:/[0-9a-f]+)?$`)
)

// RetryName returns the job's crate as a crater retry list names it: "name"
// without a version, or "org/repo". It is empty for any other kind of crate.
func (j Job) RetryName() string {
	for _, form := range []*regexp.Regexp{registryCrate, githubCrate} {
		if m := form.FindStringSubmatch(j.Crate); m != nil {
			return m[1]
		}
	}
	return ""
}
