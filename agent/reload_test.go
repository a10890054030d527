package agent

import (
	"testing"

	"github.com/crater-sidecar/crater-sidecar/internal/alert"
)

func TestAReloadKeepsAReceiverWhoseMistakeRenamesIt(t *testing.T) {
	old := settings{receivers: []alert.Receiver{{Name: "slack-1"}, {Name: "pager"}}}
	next := settings{receivers: []alert.Receiver{{Name: "slak-1", Problem: "bad"}, {Name: "new", Problem: "bad"}, {Name: "pager"}}}
	got := next.withFallbacksFrom(old).receivers
	if got[0] != old.receivers[0] || got[1] != next.receivers[1] {
		t.Errorf("got %+v", got)
	}
}
