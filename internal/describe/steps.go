package describe

import (
	"fmt"
	"strings"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/plaintext"
)

var containWords = map[incident.ContainState]string{
	incident.Paused:     "Paused %s, which %s",
	incident.Resumed:    "Paused %s, which %s, and let it go on",
	incident.Ended:      "Ended %s, which %s, the most of any job: crater files that as out of space",
	incident.TimedOut:   "Paused %s, which %s, until crater timed it out: that result is the daemon's doing",
	incident.Abandoned:  "Paused %s, which %s, and removed its sandbox once the agent had ended",
	incident.WouldPause: "Would pause %s, which %s",
}

// contained names the latest jobs that were paused.
func contained(in incident.Incident) string {
	var parts []string
	for _, c := range in.Contained[max(len(in.Contained)-maxNamed, 0):] {
		c.Crate = plaintext.Clip(c.Crate, 100)
		if c.State == incident.WouldPause && c.GivenUp {
			parts = append(parts, sentence(fmt.Sprintf("Would give up %s, which %s", c.Name(), c.Wrote())))
		} else if words, ok := containWords[c.State]; ok {
			parts = append(parts, sentence(fmt.Sprintf(words, c.Name(), c.Wrote())))
		}
		if c.Emptied && c.State == incident.Paused {
			parts = append(parts, "It is given up and its files go, so do not unpause it.")
		}
	}
	return strings.Join(parts, " ")
}

var fenceWords = map[incident.FenceStage]string{
	incident.Stopping:   "Fenced: the agent is being stopped, since ",
	incident.Fenced:     "Fenced: the agent was stopped, since ",
	incident.Lifted:     "An agent runs again. The last was stopped since ",
	incident.WouldFence: "Would fence the host by stopping the agent, since ",
}

func fence(in incident.Incident) string {
	if words, ok := fenceWords[in.Fence.Stage]; ok {
		return sentence(words + in.Fence.Reason)
	}
	return ""
}
