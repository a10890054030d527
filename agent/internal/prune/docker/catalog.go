package docker

import (
	"cmp"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/engine"
)

// image is an image with all that is known of it.
type image struct {
	engine.Image
	imageFacts
	// written is when the engine stored it, where its files tell.
	written time.Time
}

// arrival is when the image came to this host, or last got a name. Its build
// date says nothing of that.
func (i image) arrival() time.Time {
	return cmp.Or(latest(i.Tagged, i.written, i.Arrived), i.FirstSeen)
}

func (i image) lastUse() time.Time { return latest(i.arrival(), i.Used) }

func (i image) label() string {
	if len(i.Names) == 0 {
		return engine.ShortID(i.ID)
	}
	if name := engine.ParseImageName(i.Names[0]); name.Digest != "" {
		return name.Repository + "@" + engine.ShortID(name.Digest)
	}
	return i.Names[0]
}

// namedBy reports whether ref, as a log writes it, means this image now, and
// whether it must mean the same later: a tag can move.
func (i image) namedBy(ref string) (now, always bool) {
	want := engine.ParseImageName(ref)
	// Under the containerd store an image's ID is its digest, even with no name.
	if isIDOf(ref, i.Image) || want.Digest == i.ID {
		return true, true
	}
	now = slices.ContainsFunc(i.Names, func(text string) bool {
		name := engine.ParseImageName(text)
		if want.Digest != "" {
			return name.Digest == want.Digest
		}
		return name.Full == want.Full && name.Tag == cmp.Or(want.Tag, "latest")
	})
	return now, now && want.Digest != ""
}

// catalog decides which images may go. It does no I/O.
type catalog struct {
	opts   Options
	now    time.Time
	images []image
	// used holds the images of all containers.
	used map[string]bool
	// agentStarted is zero when no agent runs.
	agentStarted time.Time
	agent        agentFacts
	mentions     map[string]time.Time
}

// judge says whether the image may go, and why.
func (c catalog) judge(img image) (why string, removable bool) {
	foreign := c.foreign(img)
	switch {
	case c.opts.keeps(img.Image):
		return "listed in keep", false
	case c.pinned(img):
		return "the agent's pinned sandbox image", false
	case c.used[img.ID]:
		return "a container uses it", false
	case foreign && !c.opts.AnyImage:
		return "has a name that is not crater's", false
	case c.newest(img):
		return "the newest sandbox or agent image", false
	case c.couldBePin(img):
		return "could be the agent's pinned sandbox image, which is not known yet", false
	case c.hasChild(img):
		return "another image is built on it", false
	case c.now.Sub(img.lastUse()) < c.opts.MinAge && !c.leftByAnUpdate(img):
		return tooRecent, false
	case foreign:
		return `unused, and the policy is "unused"`, true
	case img.Role != "":
		return "superseded " + string(img.Role) + " image", true
	}
	return "dangling", true
}

// leftByAnUpdate reports an image of crater's that was here when the running agent chose
// another. It need not wait for min_age: the agent before used it up to the update, and the
// disk may have no room for both images and for jobs too.
func (c catalog) leftByAnUpdate(img image) bool {
	if img.Role == "" || c.foreign(img) || c.now.Sub(img.UsedByOthers) < c.opts.MinAge {
		return false
	}
	// An agent that was given an image by name is not known from :latest, so a guess is not enough.
	if img.Role == sandboxRole && !c.pinSeen() {
		return false
	}
	arrived := img.arrival()
	if len(img.Names) == 0 { // the containerd store gives the loss of a name as a time of tagging
		arrived = latest(img.written, img.Arrived, img.FirstSeen)
	}
	return arrived.Before(c.agentStarted)
}

func (c catalog) role(name string) role { return roleOf(name, c.opts, c.agent) }

func (c catalog) foreign(img image) bool {
	return slices.ContainsFunc(img.Names, func(name string) bool { return c.role(name) == "" })
}

func (c catalog) hasChild(img image) bool {
	return slices.ContainsFunc(c.images, func(other image) bool { return other.Parent == img.ID })
}

// evidence is the last time that the image was seen as the sandbox image. With
// firm set, a tag in the log does not count.
func (c catalog) evidence(img image, firm bool) time.Time {
	seen := img.Sandboxed
	for ref, at := range c.mentions {
		if now, always := img.namedBy(ref); always || (now && !firm) {
			seen = latest(seen, at)
		}
	}
	return seen
}

// pinned reports whether the agent makes its sandboxes from img. With no agent
// running, crater may be at work outside Docker, so the last image used counts.
func (c catalog) pinned(img image) bool {
	seen := c.evidence(img, false)
	if c.agentStarted.IsZero() {
		return !seen.IsZero() && !slices.ContainsFunc(c.images, func(other image) bool { return c.evidence(other, true).After(seen) })
	}
	return !seen.Before(c.agentStarted)
}

// couldBePin reports whether a running agent may have pinned img unseen. A
// nameless image can be the pin: the containerd store drops an image's digest
// name along with its tag.
func (c catalog) couldBePin(img image) bool {
	candidate := img.Role == sandboxRole || (img.Role == "" && len(img.Names) == 0)
	return candidate && !c.agentStarted.IsZero() && !c.pinKnown()
}

// pinSeen reports that the running agent has made a sandbox, or logged its image's digest.
func (c catalog) pinSeen() bool {
	for _, img := range c.images {
		// Somebody who looks at a build from a container of their own settles nothing.
		sandboxImage := len(img.Names) == 0 || slices.ContainsFunc(img.Names, func(name string) bool { return c.role(name) == sandboxRole })
		if sandboxImage && !c.evidence(img, true).Before(c.agentStarted) {
			return true
		}
	}
	return false
}

func (c catalog) pinKnown() bool {
	if c.pinSeen() {
		return true
	}
	// The agent pins what :latest means as it starts. If no sandbox repository's
	// :latest has moved since, the pin is one of them, and they all stay.
	settled := map[string]bool{}
	for _, img := range c.images {
		for _, text := range img.Names {
			if name := engine.ParseImageName(text); c.role(text) == sandboxRole {
				settled[name.Full] = settled[name.Full] || (name.Tag == "latest" && img.arrival().Before(c.agentStarted))
			}
		}
	}
	for _, ok := range settled {
		if !ok {
			return false
		}
	}
	return len(settled) > 0
}

// newest reports whether img is what the next agent will want from one of
// crater's repositories: its :latest, or failing that its last arrival.
func (c catalog) newest(img image) bool {
	return slices.ContainsFunc(img.Names, func(text string) bool {
		name := engine.ParseImageName(text)
		if c.role(text) == "" {
			return false
		}
		return name.Tag == "latest" || !slices.ContainsFunc(c.images, func(other image) bool {
			return other.ID != img.ID && slices.ContainsFunc(other.Names, func(text string) bool {
				theirs := engine.ParseImageName(text)
				return theirs.Full == name.Full && (theirs.Tag == "latest" || other.arrival().After(img.arrival()))
			})
		})
	})
}
